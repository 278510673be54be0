"""The commands on saved audits, and the demo. Each imports what it needs when it is called."""

from pathlib import Path
from typing import Annotated, Any

import typer

import stability_audit as sa
from stability_audit import tracking
from stability_audit.cli.flags import with_flags
from stability_audit.cli.run import Experiment, IncludeInputs, IncludeSubjects, RunName, Uri
from stability_audit.cli.terminal import say
from stability_audit.errors import InputError, StorageError
from stability_audit.files import new_file, require_unused, write_own
from stability_audit.options import COLUMN_MM
from stability_audit.processes import collector_paused

_EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}

Saved = Annotated[str, typer.Argument(metavar="DIR", help="A saved audit, or `runs:/<run id>`.")]
PolicyFile = Annotated[Path | None, typer.Option(metavar="FILE", help="A TOML file of thresholds.")]
JUnit = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the outcome as JUnit XML.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", metavar="", help="Replace any file that is in the way.")
]
_JUNIT_OPENING = r'<\?xml[^>]*>\s*<testsuites[^>]*>\s*<testsuite name="stability-audit\.'


def _show_version(asked: bool) -> None:
    if asked:
        say(sa.__version__)
        raise typer.Exit


def version(
    _: Annotated[
        bool, typer.Option("--version", metavar="", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@with_flags("refits", "out", "resume", "overwrite", "track", "n_jobs")
def demo(
    context: typer.Context,
    model: Annotated[
        str, typer.Option(metavar="NAME", help="`linear`, `forest`, `boosting` or `mlp`.")
    ] = "linear",
    **options: Any,
) -> None:
    """Audit a preset model on scikit-learn's diabetes data. It needs no network."""
    if options["track"]:
        tracking.start_early()
    with collector_paused(freeze=True):
        from stability_audit.cli.auditing import audit_demo

    audit_demo(options | {"model": model}, context)


def report(
    folder: Saved,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The default is `report.html` in DIR, or `report-<run id>.html`."),
    ] = None,
    csv: Annotated[Path | None, typer.Option(metavar="DIR", help="Also export the tables as CSV.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the HTML report of a saved audit again.

    It replaces an earlier report. It replaces any other file only with `--overwrite`.
    """
    from stability_audit.report import write_report

    result = _load_audit(folder)
    page = out or (result.folder / "report.html" if result.folder else Path(f"report-{result.run_id}.html"))
    write_report(result, page, overwrite=overwrite)
    say(f"Report: {page}")
    if csv:
        result.to_csv(csv, overwrite=overwrite)
        say(f"Tables: {csv}")


def paper(
    folder: Saved,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")] = Path("paper"),
    explainer: Annotated[
        str | None, typer.Option(metavar="NAME", help="The default is the explainer that will ship.")
    ] = None,
    expected_false: Annotated[
        float, typer.Option(metavar="X", help="How many wrongly selected features you accept, on average.")
    ] = 1,
    width_mm: Annotated[
        float, typer.Option(metavar="MM", help="The width of the figures in millimetres.")
    ] = COLUMN_MM,
    shareable: Annotated[
        bool,
        typer.Option(
            "--shareable", metavar="", help="Leave out single subjects, and small sites and levels."
        ),
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write the methods paragraph, tables and figures for a paper.

    It selects the features that you can claim, and prints the paragraph. docs/guides/write-a-paper.md shows
    the result.
    """
    result = _load_audit(folder).shareable() if shareable else _load_audit(folder)
    result.to_paper(out, explainer, expected_false, width_mm=width_mm, overwrite=overwrite)
    say(result.methods(explainer, expected_false))
    say(f"\nAll of it: {out / 'audit.md'} and {out / 'audit.tex'}")


def gate(folder: Saved, policy: PolicyFile = None, junit: JUnit = None, overwrite: Overwrite = False) -> None:
    """Check a saved audit against its own policy, or against another.

    Nothing is trained. The exit code is 0 for pass, 1 for fail and 3 for inconclusive.

    ```sh
    stability-audit gate audits/v2 --policy policy.toml --junit gate.xml
    ```
    """
    with collector_paused(freeze=True):
        from stability_audit.cli.summary import show_checks, show_verdict

    result = _load_audit(folder)
    verdict = result.judge(policy) if policy else result.verdict
    show_checks(verdict)
    show_verdict(verdict)
    _conclude(verdict, junit, overwrite)


def compare(
    versions: Annotated[
        list[str], typer.Argument(metavar="DIR DIR...", help="Saved audits, from the oldest to the newest.")
    ],
    audit: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Compare model files, not audits, on this audit's subjects."),
    ] = None,
    policy: PolicyFile = None,
    allow_change: Annotated[
        bool, typer.Option("--allow-change", metavar="", help="Report changed explanations, but do not fail.")
    ] = False,
    junit: JUnit = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write an HTML page.")] = None,
    changes: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write each subject's old and new reasons as CSV."),
    ] = None,
    overwrite: Overwrite = False,
    track: Annotated[bool, typer.Option("--track", metavar="", help="Also log it to MLflow.")] = False,
    tracking_uri: Uri = None,
    experiment: Experiment = None,
) -> None:
    """Rank audits, and check the newest against the one before it.

    It fails if the newest is less stable, or explains people differently. The exit codes are those of `gate`.
    To compare explanations, the audits must share their subjects, so run the newer one with `--baseline`. See
    docs/guides/monthly-retraining.md.

    ```sh
    stability-audit compare audits/v1 audits/v2 --out compare.html
    stability-audit compare july.joblib august.joblib --audit audits/july
    ```
    """
    with collector_paused(freeze=True):
        from stability_audit.api.comparing import named_candidates
        from stability_audit.cli.summary import show_comparison

    if changes:
        require_unused(changes, overwrite=overwrite)
    where = sa.Tracking(uri=tracking_uri, experiment=experiment, read_only=not track)
    candidates = audits = named_candidates(versions if audit is None else [audit], where)
    if audit is not None:
        from stability_audit.cli.arguments import model_named

        candidates = {name: model_named(name) for name in versions}
    lender = None if audit is None else audits[audit]
    comparison = sa.compare(candidates, policy=policy, audit=lender, allow_change=allow_change, track=where)
    show_comparison(comparison)
    if out:
        from stability_audit.report import write_comparison

        write_comparison(comparison, audits, out, overwrite=overwrite)
        say(f"\nPage: {out}")
    if changes:
        from stability_audit.result.spreadsheets import write_table

        with new_file(changes, overwrite=overwrite) as file:
            write_table(comparison.changes, file)
        say(f"Reasons: {changes}")
    if comparison.run_id:
        _show_logged(comparison.run_id)
    _conclude(comparison, junit, overwrite)


def log(
    context: typer.Context,
    source: Annotated[
        str,
        typer.Argument(
            metavar="PATH", help="A saved audit, comparison or explainer, or an audit's `runs:/<run id>`."
        ),
    ],
    register: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Register the explainer under this name. It is a pickle, so load only what you trust.",
        ),
    ] = None,
    tracking_uri: Uri = None,
    experiment: Experiment = None,
    run_name: RunName = None,
    include_subjects: IncludeSubjects = None,
    include_inputs: IncludeInputs = False,
) -> None:
    """Log a saved audit or comparison to MLflow, or register a saved explainer.

    Logging again completes the same run. Registering again adds a version.

    ```sh
    stability-audit log audits/v1 --tracking-uri http://127.0.0.1:5000
    stability-audit log explainer.joblib --register credit-reasons
    ```
    """
    where = sa.Tracking(
        uri=tracking_uri,
        experiment=experiment,
        run_name=run_name,
        include_subjects=include_subjects,
        include_inputs=include_inputs,
    )
    path = Path(source)
    if register is not None:
        _register_file(path, register, where)
        return
    if path.is_file():
        raise InputError(
            f"{path} is a file, not a directory. To register a saved explainer, pass --register NAME."
        )
    tracking.start_early()
    saved = (
        tracking.ComparisonRun.load(path) if tracking.ComparisonRun.is_saved_in(path) else _load_audit(source)
    )
    try:
        _show_logged(saved.log(where))
    except StorageError as error:
        error.add_note(f"Nothing is lost. To log it later:\n  {tracking.format_rerun_command(*context.obj)}")
        raise


def ui(
    tracking_uri: Uri = None,
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="The port on 127.0.0.1.")] = 5000,
) -> None:
    """Browse the logged audits in MLflow's web interface."""
    tracking.serve_ui(tracking_uri, port)


def _load_audit(location: str) -> sa.AuditResult:
    """Unlike `sa.load`, this never unpickles a file."""
    from stability_audit.api.saved import load_audit

    return load_audit(location)


def _register_file(path: Path, name: str, settings: tracking.Tracking) -> None:
    from stability_audit.cli.explaining import warn_unless_passed
    from stability_audit.cli.fitting import register_explainer
    from stability_audit.shipping.loading import load_explainer

    tracking.require_model_name(name)
    explainer = load_explainer(path)
    warn_unless_passed(explainer)
    say(f"Registered as {register_explainer(explainer, path, name, settings)}")


def _show_logged(run_id: str) -> None:
    say(f"Logged as runs:/{run_id}")
    say(f"Browse: {tracking.way_to_browse(run_id)}", stderr=True)  # scripts read the id from the output


def _conclude(outcome: Any, junit: Path | None, overwrite: bool) -> None:
    if junit:
        write_own(junit, outcome.to_junit(), _JUNIT_OPENING, overwrite=overwrite)
    raise typer.Exit(_EXIT_CODES[outcome.status])
