"""The entry point: audit, search, confirm, record."""

import shlex
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

from stability_audit.api.audit import Planned
from stability_audit.api.recording import fresh_folder
from stability_audit.data.schema import Table
from stability_audit.errors import AuditWarning, InputError
from stability_audit.options import DEFAULT_BUDGET, Options, spell_out
from stability_audit.remedy.candidates import users_own
from stability_audit.remedy.found import Remedies, require_as_written, require_room_in, save_for_resuming
from stability_audit.remedy.predictions import SubsetDecisions
from stability_audit.remedy.search import Search
from stability_audit.tracking import Tracking, command_to_log

_LEAST_BUDGET = 3


def remedies(
    model: Any,
    X: Table,
    y: Any,
    *,
    candidates: Any = None,
    budget: float = DEFAULT_BUDGET,
    **options: Unpack[Options],
) -> Remedies:
    """Audit a model and, unless it passes, search for the simplest change that does.

    A change counts only if it costs no measurable accuracy or calibration, and does not change far more
    decisions than retraining does. The candidates and the search are described in docs/method/remedies.md.
    Pass the `reason_codes` that you will ship, with their cutoff, or the search stabilises only the overall
    pattern of attributions.

    With the option `out`, that folder gets the audit of your model. Its subfolder `remedies/` gets the files
    of `Remedies.save` and each candidate's fits. `resume=True` continues from there, also from the folder of
    a plain audit. It refuses to start if you have edited a file that it would replace.

    Args:
        model, X, y: As for `sa.audit`, and so are all other options.
        candidates: Your own models to try as well, as a list or as a dictionary from names to models.
        budget: The most to spend, counted in audits of `model`. An averaged candidate gets half this many
            members, so raise it for a model that depends much on its seed.

    Returns:
        A `sa.Remedies`.

    Examples:
        >>> quick = {"explainers": "shap", "effects": None, "refits": 12, "track": False, "n_jobs": 1}
        >>> found = sa.remedies(Ridge(), X, y, subjects=100, **quick)
        >>> found.original.verdict.status, found.status, found.best
        ('inconclusive', 'pass', 'regularised 1')
    """
    if isinstance(budget, bool) or not (isinstance(budget, Real) and _LEAST_BUDGET <= budget < 1e6):
        raise InputError(
            f"budget (--budget) is a number of audits, at least {_LEAST_BUDGET}: one of the model, one to "
            f"search and one to confirm. It is {budget!r}."
        )
    if isinstance(options.get("cv"), Iterator):
        options["cv"] = list(options["cv"])  # the confirmation reads it again
    with _each_warning_once():
        planned = Planned.of(model, X, y, options)
        setup, out = planned.setup, planned.setup.options["out"]
        own = users_own(candidates, setup)
        folder = None if out is None else Path(out, "remedies")
        if folder:
            _require_writable(folder, setup.options)

        with (
            planned.run_locked(SubsetDecisions.from_setup(setup)) as (audit, measured),
            nullcontext(folder) if folder else TemporaryDirectory(prefix="stability-audit-") as scratch,
        ):
            search = Search(X, y, setup, measured, audit, budget, Path(scratch))
            found = Remedies.of(search, search.best(own), options)
            if folder:
                _require_writable(folder, setup.options)  # a file may have been edited during the search
                found.folder = save_for_resuming(found, folder)
    if planned.tracking and not planned.tracking.read_only:
        try:
            found.log(planned.tracking)
        except Exception as error:  # The search is not lost to a tracking server that is down.
            recovery = _save_for_logging(found, planned.tracking)
            warnings.warn(
                f"The search could not be logged to MLflow: {error}\n{recovery}", AuditWarning, stacklevel=2
            )
    return found


def _save_for_logging(search_result: Remedies, tracking: Tracking) -> str:
    """Save a search that has no directory yet, and return the instructions for logging it later."""
    method = "call its method log()"
    if search_result.folder:
        flags = shlex.join(["--resume", "--out", str(search_result.folder.parent)])
        method += f", or repeat it with resume=True ({flags}), which reuses its fits"
    else:
        directory = fresh_folder()
        try:
            search_result.audit.folder = search_result.audit.save(directory)
            search_result.folder = search_result.save(directory / "remedies")
        except Exception as error:  # Pickling the recipe may raise anything.
            return f"Nor could it be saved ({error}), so call its methods save(folder) and log()."
    assert search_result.audit.folder is not None
    return (
        f"It is saved in {search_result.folder}. To log it later, {method}. To log only the audit of "
        f"{search_result.best!r}:\n  {command_to_log(search_result.audit.folder, tracking)}"
    )


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """Python forgets what it has shown whenever the filters are touched, as they are in every fit."""
    show, shown = warnings.showwarning, set()

    def show_once(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if (key := (str(message), category)) not in shown:
            shown.add(key)
            show(message, category, *where, **more)

    warnings.showwarning = show_once
    try:
        yield
    finally:
        warnings.showwarning = show


def _require_writable(folder: Path, options: Options) -> None:
    require_room_in(folder, overwrite=options["overwrite"] or options["resume"])
    if not options["overwrite"]:
        require_as_written(folder)


spell_out(remedies)
