"""Exports an audit's tables as CSV files that a spreadsheet opens safely."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from stability_audit.files import stage_files
from stability_audit.result.tables import spec_of
from stability_audit.stats.evidence import Tables

if TYPE_CHECKING:
    from stability_audit.result.audit_result import AuditResult

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def readable_tables(result: AuditResult) -> Tables:
    """The tables that are meant for people, by file name."""
    tables = {name: table for name, table in result.tables.items() if spec_of(name).readable}
    tables |= {"summary": result.summary, "checks": result.verdict.checks}
    result.cluster_all()
    for name in next(iter(result.cluster_tables.values())):
        each = {explainer: result.cluster_tables[explainer][name] for explainer in result.explainers}
        tables[name] = pd.concat(each, names=["explainer"])
    return tables | {f"effects_{name}": table for name, table in result.effect_tables.items()}


def flat(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its named index levels as columns."""
    named = [name for name in table.index.names if name is not None]
    return table.reset_index(named, allow_duplicates=True).reset_index(drop=True)


def write_csv(result: AuditResult, folder: Path, *, overwrite: bool = False) -> list[Path]:
    tables = {f"{name}.csv": table for name, table in readable_tables(result).items()}
    # subjects.csv and features.csv are likely names for the user's own data too.
    with stage_files(folder, tables, overwrite=overwrite) as staging:
        for name, table in tables.items():
            write_table(table, staging / name)
    return [folder / name for name in tables]


def write_table(table: pd.DataFrame, file: Any) -> None:
    # The byte-order mark is what makes Excel read UTF-8.
    flat(table).map(_as_text).rename(columns=_as_text).to_csv(file, index=False, encoding="utf-8-sig")


def _as_text(cell: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running the user's text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell
