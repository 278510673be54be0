"""The work behind `run` and `demo`: read, audit, and say where the result is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer
from sklearn.datasets import load_diabetes

import stability_audit as sa
from stability_audit.api.recording import fresh_folder, read_from
from stability_audit.cli.arguments import audit_arguments, take
from stability_audit.cli.reading.flags import FileFormat, Roles
from stability_audit.cli.reading.table import Table, read_table
from stability_audit.cli.summary import show_columns, show_result
from stability_audit.cli.terminal import say
from stability_audit.errors import FitError, InputError
from stability_audit.refits.checkpoint import Checkpoint
from stability_audit.tracking import format_rerun_command, way_to_browse

_INTERRUPTED = 130
_TRACKING = ("tracking_uri", "experiment", "run_name", "include_subjects", "include_inputs")
_DIABETES_NAMES = {
    "bp": "blood pressure",
    "s1": "cholesterol",
    "s2": "ldl",
    "s3": "hdl",
    "s4": "cholesterol / hdl",
    "s5": "log triglycerides",
    "s6": "glucose",
}


def audit_file(
    options: dict[str, Any],
    context: typer.Context,
    audit: Callable[..., Any] | None = None,
    save_output: Callable[[Table, FileFormat], object] | None = None,
) -> None:
    """Read the data file, audit it and print the result. `audit` replaces `sa.audit`.

    `save_output` then gets the table and its format. If it fails, the resume command is printed too.
    """
    options = _resolve_options(context.meta.get("tables", {}) | _given(options))
    path, form = options.pop("data"), take(FileFormat, options)
    table = read_table(path, take(Roles, options), form)
    show_columns(path.name, table)
    options.setdefault("out", fresh_folder(path.name.partition(".")[0], options["model"]))
    arguments = audit_arguments(_with_tracking(options), table, form)
    with _suggest_resume(context, options["out"]), read_from(path):
        _audit(arguments, audit)
        if save_output and not options["dry_run"]:
            save_output(table, form)


def audit_demo(options: dict[str, Any], context: typer.Context) -> None:
    options = {"out": fresh_folder("demo", options["model"])} | _resolve_options(_given(options))
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    table = Table(X.rename(columns=_DIABETES_NAMES), {"target": y.rename("progression after a year")})
    show_columns("scikit-learn's diabetes patients", table)
    with _suggest_resume(context, options["out"]):
        _audit(audit_arguments(_with_tracking(options), table, FileFormat()))


def _resolve_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return the audit's options. With --resume, --overwrite applies only to a command's other outputs."""
    if options["resume"] and "out" not in options:
        raise InputError("--resume needs the folder of the audit to resume. Pass it as --out DIR.")
    return options | {"overwrite": options["overwrite"] and not options["resume"]}


def _audit(arguments: dict[str, Any], audit: Callable[..., Any] | None = None) -> None:
    try:
        result = (audit or sa.audit)(**arguments)
    except SystemExit as error:  # its code may be 0, which a pipeline would take for a finished audit
        raise InputError(f"Your own code called sys.exit({error.code!r}), so nothing was audited.") from error
    if arguments.get("dry_run"):
        say(f"\n{result}")
        return
    show_result(result)
    say(f"\nSaved in {result.folder}")
    say(f"Report:  {result.folder / 'report.html'}")
    if result.run_id:
        say(f"MLflow:  runs:/{result.run_id}")
        say(f"Browse:  {way_to_browse(result.run_id)}")


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None and value != []}


def _with_tracking(options: dict[str, Any]) -> dict[str, Any]:
    """The options, with those for MLflow gathered under `track`."""
    settings = {name.removeprefix("tracking_"): options[name] for name in _TRACKING if name in options}
    others = {name: value for name, value in options.items() if name not in _TRACKING}
    return others | {"track": sa.Tracking(**settings, read_only=not options["track"])}


@contextmanager
def _suggest_resume(context: typer.Context, output_directory: Path) -> Iterator[None]:
    """On Ctrl-C or a failed fit or write, print the resume command, if this command has stored fits."""
    checkpoint = Checkpoint.under(output_directory)

    def list_fits() -> set[tuple[Path, int]]:
        return {(path, path.stat().st_mtime_ns) for path in checkpoint.files}

    # Fits that another command left may be of other data, and resuming from them would be refused.
    previous_fits = set() if context.params["resume"] else list_fits()
    try:
        yield
    except KeyboardInterrupt:
        say("\nStopped.")
        if list_fits() - previous_fits:
            say(_format_resume_hint(context, output_directory))
        raise typer.Exit(_INTERRUPTED) from None
    except (FitError, OSError) as error:
        if list_fits() - previous_fits:
            error.add_note(_format_resume_hint(context, output_directory))
        raise


def _format_resume_hint(context: typer.Context, output_directory: Path) -> str:
    """Repeat every argument, since an output such as the file of `fit --save` may still need --overwrite."""
    flags = [] if context.params["out"] else ["--out", str(output_directory)]
    flags += [] if context.params["resume"] else ["--resume"]
    arguments = context.obj
    index = arguments.index("--") if "--" in arguments else len(arguments)  # no flag may follow "--"
    command = format_rerun_command(*arguments[:index], *flags, *arguments[index:])
    return f"Finished fits are kept. To resume:\n  {command}"
