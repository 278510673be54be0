"""The work behind `remedies`: read, search, and say what to change."""

import shlex
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from typing import Any

import pandas as pd
import typer

import stability_audit as sa
from stability_audit.cli.arguments import model_named
from stability_audit.cli.auditing import audit_file
from stability_audit.cli.terminal import STATUS_STYLES, say, show_table
from stability_audit.data.io.flags import FileFormat, Roles
from stability_audit.formats import fixed, percent, signed
from stability_audit.options import OPTIONS
from stability_audit.remedy.config import typed_as
from stability_audit.remedy.found import CONFIG, PAGE, Remedies
from stability_audit.tracking import way_to_browse
from stability_audit.verdict.advice import TO_SEARCH

type _Columns = dict[str, tuple[str, Callable[[Any], str]]]

_STABILITY_COLUMNS: _Columns = {
    "status": ("status", str),
    "outcome": ("outcome", str),
    "replicability": ("median replicability", fixed),
    "reason_survival": ("reasons kept", percent),
    "cost": ("cost", "{:.2g}".format),
}
_PREDICTION_COLUMNS: _Columns = {
    "skill_change": ("change in skill", signed),
    "miscalibration": ("miscalibration", partial(fixed, digits=3)),
    "decision_change": ("decisions changed", percent),
    "retraining_decision_change": ("by retraining alone", percent),
    "flagged_share": ("beyond the cutoff", percent),
}


def search_file(options: dict[str, Any], context: typer.Context, names: list[str], budget: float) -> None:
    """The best candidate's audit is shown as `run` shows one, and the search below it."""
    searches: list[Remedies] = []

    def search(*, dry_run: bool, **arguments: Any) -> Any:
        if dry_run:
            say(f"\nThe search costs at most about {budget:g} times this audit.")
            return sa.audit(**arguments, dry_run=True)
        own = {name: model_named(name) for name in names}
        searches.append(sa.remedies(**arguments, candidates=own, budget=budget))
        audit = searches[0].audit
        say(f"\nThe audit of {searches[0].best!r}", "bold")
        advice = [text for text in audit.verdict.advice if text != TO_SEARCH]
        return replace(audit, verdict=replace(audit.verdict, advice=advice))

    with typed_as(_flags(options)):
        audit_file(options, context, search)
    for found in searches:
        _show(found)


def _flags(options: dict[str, Any]) -> dict[str, Any]:
    """Those that were given about the file, its columns and the audit."""
    names = [*(field.name for field in (*fields(Roles), *fields(FileFormat))), *OPTIONS]
    unset = {"drop_missing_target": False}
    return {name: options[name] for name in names if options[name] not in (unset.get(name), [])}


def _show_columns(table: pd.DataFrame, columns: _Columns) -> None:
    """Print those `columns` of `table` that hold a value. Each has a heading and a formatter."""
    shown = {name: column for name, column in columns.items() if table[name].notna().any()}
    say()
    show_table(
        ["candidate", *(heading for heading, _ in shown.values())],
        (
            [name, *(formatter(row[key]) for key, (_, formatter) in shown.items())]
            for name, row in table.iterrows()
        ),
    )


def _show(found: Remedies) -> None:
    _show_columns(found.table, _STABILITY_COLUMNS)
    _show_columns(found.table.query("fits > 0"), _PREDICTION_COLUMNS)
    say(f"\n{found.headline}", f"bold {STATUS_STYLES[found.status]}")
    for sentence in [*found.warnings, *found.sentences]:
        say(sentence)
    assert found.folder is not None
    say(f"\nPage:    {found.folder / PAGE}")
    say(f"Audit:   {found.audit.folder} is that of {found.best!r}, so give gate this folder")
    if found.audit is not found.original:
        say(f"Before:  {found.original.folder} is that of the model as it was")
    config = shlex.quote(str(found.folder / CONFIG))
    say(f"Recipe:  give run or fit --config {config}, which holds {found.best!r} and your flags")
    if found.run_id:
        say(f"MLflow:  runs:/{found.run_id}")
        say(f"Browse:  {way_to_browse(found.run_id)}")
