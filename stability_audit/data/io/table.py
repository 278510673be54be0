"""A file as the arguments of an audit: which column plays which role, and how each was read."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from stability_audit.data.io.cells import TEXT, Cells, name_key, named_rows, row_flags
from stability_audit.data.io.columns import ColumnReader, is_text
from stability_audit.data.io.flags import FileFormat, Roles, flag
from stability_audit.data.io.formats import read_cells
from stability_audit.data.io.totals import find_totals
from stability_audit.errors import InputError, listed, unknown_name

_LABELS = ("id", "groups", "sites")
_AMOUNTS = ("sample_weight", "exposure")


@dataclass
class Table:
    """The features, and each other role's column on the same rows."""

    X: pd.DataFrame
    roles: dict[str, pd.Series] = field(default_factory=dict)
    by: pd.DataFrame | None = None
    dropped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The flags that this file has settled, and that a smaller one might leave in doubt.
    settled: dict[str, str] = field(default_factory=dict)


def read_table(path: Path, roles: Roles, form: FileFormat) -> Table:
    """Every column without a role is a feature. A `by` column is one too, unless it is dropped."""
    given = {
        role: name
        for role in ("target", *_LABELS, *_AMOUNTS, "event", "time")
        if (name := getattr(roles, role))
    }
    cells = read_cells(path, form, [*given.values(), *roles.drop])
    named = {role: found for role, name in given.items() for found in _found(cells, [name], role).values()}
    dropped = list(_found(cells, roles.drop, "drop").values())
    by = list(_found(cells, roles.by, "by").values())
    _found(cells, form.categorical, "categorical")
    for role, name in named.items():
        if role != "target" and name == named.get("target"):
            cells.problems.append(
                f"Column {name!r} is both --target and {flag(role)}. Choose another for one."
            )
    if "target" not in named:  # then the header itself may be wrong, and all else would be noise
        cells.refuse_problems()

    features = [name for name in cells.frame if name not in {*named.values(), *dropped}]
    frame = _read_columns(cells, form, dict.fromkeys([*named.values(), *features, *by]), named)
    if named["target"] in frame:
        frame = _with_targets(frame, named["target"], roles.drop_missing_target, cells)
    frame = _with_ids(frame, named, cells)
    return Table(
        frame[features],
        {role: frame[name] for role, name in named.items()},
        frame[by] if by else None,
        dropped,
        cells.notes,
        {name: value for name, value in cells.shown if sum(name in each for each in cells.shown) == 1},
    )


def read_rows_like(path: Path, table: Table, form: FileFormat) -> Table:
    """More rows, such as new subjects: the table's features, and any of its ids, groups and sites."""
    cells = read_cells(path, form, table.X.columns)
    present = set(map(name_key, cells.frame))
    labels = {r: own for r, own in table.roles.items() if r in _LABELS and name_key(own.name) in present}
    by = {} if table.by is None else dict(table.by.items())
    like = dict(table.X.items()) | by | {own.name: own for own in labels.values()}
    option = f"the features of {path.name}"
    spelled = _found(cells, like, option)
    theirs = list(spelled.values())
    renamed = cells.frame[theirs].set_axis(list(spelled), axis=1)
    cells.frame = pd.concat([renamed, cells.frame.drop(columns=theirs)], axis=1)

    named = {role: own.name for role, own in labels.items()}
    frame = _with_ids(_read_columns(cells, form, {own: like[own] for own in spelled}, named), named, cells)
    roles = {role: frame[name] for role, name in named.items()}
    return Table(frame[table.X.columns], roles, frame[list(by)] if by else None, notes=cells.notes)


def read_feature_cells(
    path: Path, feature_names: Sequence[str], id_name: str | None, form: FileFormat
) -> tuple[Cells, pd.Index]:
    """Return the unparsed cells of the features, without rows of totals, and each row's id.

    The ids are the text of column `id_name` if the file has it, and otherwise an unnamed index from 0.
    """
    cells = read_cells(path, form, feature_names)
    columns = _found(cells, feature_names, f"the features of {path.name}")
    has_ids = id_name is not None and name_key(id_name) in map(name_key, cells.frame)
    id_columns = _found(cells, [id_name], "id") if id_name and has_ids else {}

    # These values only serve to detect totals, so errors and notes about them are discarded.
    reader, values = ColumnReader(replace(cells, notes=[], problems=[]), form), {}
    for column in columns.values():
        with suppress(InputError):
            values[column] = reader.values(column)
    _leave_out_totals(cells, pd.DataFrame(values, cells.frame.index), form)

    reader = ColumnReader(cells, form)
    ids = {name: reader.labels(column, pd.Series([""]), exact=True) for name, column in id_columns.items()}
    index = _with_ids(pd.DataFrame(ids, cells.frame.index), dict(zip(["id"], ids, strict=False)), cells).index
    cells.frame = cells.frame[list(columns.values())].set_axis(list(columns), axis=1)
    return cells, index


def column_named(name: str, columns: Iterable[str], option: str) -> str:
    """The column that a user means, whatever its case and spacing."""
    columns = list(columns)
    matches = [name] if name in columns else [c for c in columns if name_key(c) == name_key(name)]
    if len(matches) != 1:
        raise unknown_name(f"column for {option if ' ' in option else flag(option)}:", name, columns)
    return matches[0]


def _found(cells: Cells, names: Iterable[str], option: str) -> dict[str, str]:
    """The column that each name means. A name that means none is a problem."""
    alike, found = defaultdict(list), {}
    for column in cells.frame:
        alike[name_key(column)].append(column)
    for name in names:
        if cells.is_full_of_problems:
            break
        with cells.noting_problems():
            found[name] = column_named(name, alike[name_key(name)] or cells.frame.columns, option)
    return found


def _read_columns(
    cells: Cells, form: FileFormat, wanted: Mapping[str, pd.Series | None], roles: Mapping[str, str]
) -> pd.DataFrame:
    """Those of the wanted columns that can be read, each like its counterpart, on the rows of data."""
    labels = {roles[role] for role in _LABELS if role in roles}
    categorical = set(map(name_key, form.categorical))

    def read(source: Cells) -> pd.DataFrame:
        reader, columns = ColumnReader(source, form), {}
        for name, like in wanted.items():
            with source.noting_problems():
                if name in labels and name_key(name) not in categorical:
                    columns[name] = reader.labels(name, like, exact=name == roles.get("id"))
                else:
                    as_kind = reader.categories if name_key(name) in categorical else reader.values
                    columns[name] = as_kind(name, like)
        return pd.DataFrame(columns, source.frame.index)

    # Totals show only once the numbers are read, and what was said of their cells is then void.
    trial = replace(cells, notes=[], problems=[])
    frame = read(trial)
    if _leave_out_totals(cells, frame.drop(columns=list(labels), errors="ignore"), form):
        frame = read(cells)
    else:
        cells.notes += trial.notes
        cells.problems += trial.problems

    reader, coded = ColumnReader(cells, form), defaultdict(list)
    for name, column in frame.items():
        for code in () if name in labels else reader.suspect_codes(name, column, wanted[name]):
            coded[code].append(name)
    cells.problems += [_about_code(code, frame[names]) for code, names in coded.items()]
    return frame


def _leave_out_totals(cells: Cells, frame: pd.DataFrame, form: FileFormat) -> bool:
    numbers = frame.select_dtypes("number", exclude="timedelta")
    others = cells.frame.drop(columns=numbers.columns)
    text = others[[name for name, column in others.items() if is_text(column)]].astype(TEXT)
    sure, doubtful = (rows.difference(form.keep_row) for rows in find_totals(text, numbers))
    cells.leave_out(sure, "The totals in {} are left out.")
    if len(doubtful):
        cells.problems.append(
            f"There seem to be totals or other statistics in {named_rows(doubtful)}. If so, pass "
            f"{row_flags('--skip-row', doubtful)}. If not, pass {row_flags('--keep-row', doubtful)}."
        )
        cells.leave_out(doubtful)
    return bool(len(sure) or len(doubtful))


def _about_code(code: float, columns: pd.DataFrame) -> str:
    value = str(code).removesuffix(".0")
    row = columns.index[pd.to_numeric(columns.iloc[:, 0], errors="coerce").isin([code])][0]
    # 99 may be an age in the next column, whereas -999 is hardly real anywhere.
    markers = [value] if code <= -99 else [repr(f"{name}={value}") for name in columns]
    missing, real = (" ".join(f"{option} {m}" for m in markers) for option in ("--missing", "--not-missing"))
    return (
        f"{value} lies far from the other values of {listed(columns)}, first in row {row}. "
        f"If it means missing, pass {missing}. If it is real, pass {real}."
    )


def _with_targets(frame: pd.DataFrame, target: str, may_drop: bool, cells: Cells) -> pd.DataFrame:
    missing = frame.index[frame[target].isna()]
    if missing.empty:
        return frame
    found = f"The target {target!r} is missing in {len(missing):,} of {len(frame):,} rows"
    if may_drop:
        cells.notes.append(f"{found}. They are left out.")
    else:
        cell = cells.frame.at[missing[0], target]
        is_word = isinstance(cell, str) and cell.strip() and is_text(frame[target])
        other = f" If {cell!r} is a class, pass --not-missing {cell!r}." if is_word else ""
        cells.problems.append(
            f"{found}, first in row {missing[0]}. Leave them out with --drop-missing-target.{other}"
        )
    return frame.drop(index=missing)


def _with_ids(frame: pd.DataFrame, roles: Mapping[str, str], cells: Cells) -> pd.DataFrame:
    """The last step, which refuses a file with problems. Without an id, a row is known by its place."""
    for role, name in roles.items():
        if role != "target" and name in frame:
            with cells.noting_problems():
                _check_role(role, frame[name])
    cells.refuse_problems()
    if "id" in roles:
        return frame.set_axis(pd.Index(frame[roles["id"]]))
    if frame.index.equals(cells.rows[: len(frame)]):
        return frame.reset_index(drop=True)
    return frame.set_axis(cells.rows.get_indexer(frame.index))


def _check_role(role: str, column: pd.Series) -> None:
    found = f"Column {column.name!r} ({flag(role)})"
    if column.hasnans:
        rows = column.index[column.isna()]
        raise InputError(f"{found} is missing in {len(rows):,} rows, first in row {rows[0]}. Fill them in.")
    if role in _AMOUNTS and len(column) and column.dtype.kind not in "iuf":
        raise InputError(f"{found} must hold numbers, but holds {str(column.iloc[0])!r}.")
    if role == "id" and not column.is_unique:
        repeats = column[column.duplicated()]
        raise InputError(
            f"{found} repeats {str(repeats.iloc[0])!r} in row {repeats.index[0]}. If such rows belong "
            f"together, like one patient's visits, pass --groups {column.name!r} in place of --id."
        )
