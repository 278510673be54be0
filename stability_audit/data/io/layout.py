"""Finds the table in a grid of text: its header, and the rows and columns that are no part of it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise

import pandas as pd

from stability_audit.data.io.cells import Cells, name_key, tidy
from stability_audit.data.io.flags import FileFormat
from stability_audit.data.io.words import MISSING
from stability_audit.errors import InputError, listed

ROWS_SEARCHED = 100

_NUMERAL = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")
_NO_VALUE = {".", "na", *MISSING}


@dataclass(frozen=True, order=True)
class Header:
    """The better header is the greater. In a file without one, this is the first row of data."""

    expected_names: int
    names: int
    row: int = field(compare=False)


def find_header(rows: Iterable[tuple[int, list[str]]], form: FileFormat, keys: set[str]) -> Header:
    """Of the numbered rows with the most expected names, the first that is too full to be a title."""
    candidates = []
    for number, row in rows:
        expected = len(keys.intersection(map(name_key, row)))
        names = sum(bool(cell.strip()) if expected else any(map(str.isalpha, cell)) for cell in row)
        if form.header is False:
            expected, names = 0, len(row)
        if number not in form.skip_row and any(map(str.strip, row)):
            candidates.append(Header(expected, names, number))
    best = max(candidates, default=Header(0, 0, 1))
    rivals = (row for row in candidates if row.expected_names == best.expected_names)
    return next((row for row in rivals if 2 * row.names > best.names), best)


def cut_out_table(cells: Cells, header: Header, form: FileFormat, keys: set[str]) -> None:
    """Reduces a grid without empty rows, whose columns are numbered from 0, to its table."""
    grid = cells.frame
    if grid.empty:
        raise InputError(f"{cells.name} is empty.")
    if form.header is False:
        names = [f"column_{position + 1}" for position in grid.columns]
    else:
        names, cells.frame = grid.loc[header.row].tolist(), grid.loc[header.row + 1 :]
        cells.rows = cells.frame.index
        cells.leave_out(_repeats(cells.frame, names), "The header is repeated in {}, left out.")
        if form.header is None and _is_data(names, cells.frame[:ROWS_SEARCHED], header):
            raise InputError(
                f"{cells.name} seems to have no header: row {header.row} holds {listed(names)}. Pass "
                f"--no-header, which names the columns column_1 to column_{len(names)}. "
                "If those are the names, pass --header."
            )
        if units := _units(cells.frame[:ROWS_SEARCHED]) - {*form.skip_row, *form.keep_row}:
            (row,) = units
            cells.problems.append(
                f"Row {row} seems to hold units. If so, pass --skip-row {row}. If not, pass --keep-row {row}."
            )
            cells.leave_out(units)
        if header.row > 1:
            cells.notes.append(f"The header is row {header.row}. What stands above it is left out.")
    cells.leave_out(_footnotes(cells.frame).difference(form.keep_row), "The remarks in {} are left out.")
    name_columns(cells, names, form, _asides(cells.frame, names, keys))


def name_columns(
    cells: Cells, header: Iterable[object], form: FileFormat, asides: Iterable[int] = ()
) -> None:
    cells.leave_out(form.skip_row, "--skip-row leaves out {}.")
    names = pd.Index([tidy(name) for name in header], dtype=object)
    unused = (names == "") | names.str.fullmatch(r"Unnamed: \d+")
    for position in unused.nonzero()[0]:
        if (cells.frame.iloc[:, position] != "").any():
            cells.notes.append(f"Column {position + 1} has no name and is left out. Name it to use it.")
    for position in asides:
        cells.notes.append(f"{names[position]!r} stands apart from the table and is left out.")
        unused[position] = True
    if len(repeated := names[names.duplicated() & ~unused].unique()):
        cells.problems.append(f"Column names occur more than once: {listed(repeated)}. Rename them.")
    kept = ~unused & ~names.duplicated()
    cells.frame = cells.frame.loc[:, kept].set_axis(names[kept].tolist(), axis=1)


def _repeats(body: pd.DataFrame, names: list[str]) -> pd.Index:
    """The rows that equal the header, as where files were joined."""
    rows = body.index
    for name, (_, column) in zip(names, body.items(), strict=True):
        same = column.str.lstrip("\ufeff") == name.lstrip("\ufeff")
        if (rows := rows.intersection(body.index[same.to_numpy(bool)])).empty:
            break
    return rows


def _is_data(names: list[str], body: pd.DataFrame, header: Header) -> bool:
    """Whether the supposed header is like the rows below: no word above numbers, and values that recur."""
    numerals, recurring = [], 0
    for name, (_, column) in zip(map(str.strip, names), body.items(), strict=True):
        below = [cell.strip() for cell in column]
        if name and _are_numbers(below):
            if _NUMERAL.fullmatch(name):
                numerals.append(float(name.replace(",", ".")))
            elif name not in below and name.lower() not in _NO_VALUE:
                return False
        elif name:
            recurring += name in below
    # Years, wavelengths and positions are names too, and they ascend.
    if header.expected_names and not recurring and all(a < b for a, b in pairwise(numerals)):
        return False
    return 2 * (len(numerals) + recurring) > len(names)


def _units(body: pd.DataFrame) -> set[int]:
    """The first row, if it has no number above the columns of numbers, and words above most of them."""
    above = []
    for first, *below in body.to_numpy().T if len(body) else ():
        if _are_numbers(below):
            if _NUMERAL.fullmatch(first.strip()):
                return set()
            above.append(first.strip().lower() not in _NO_VALUE)
    return {body.index[0]} if sum(above) >= max(2, len(above) / 2) else set()


def _are_numbers(cells: list[str]) -> bool:
    return 2 * sum(bool(_NUMERAL.fullmatch(cell.strip())) for cell in cells) > len(cells)


def _footnotes(body: pd.DataFrame) -> pd.Index:
    """The last rows, if an empty row sets them off and each is one cell of several words."""
    gaps = (body.index[1:] - body.index[:-1] > 1).nonzero()[0]
    last = body.iloc[gaps[-1] + 1 :] if len(gaps) and body.shape[1] > 2 else body[:0]
    filled = ([cell.strip() for cell in row if cell.strip()] for row in last[:ROWS_SEARCHED].to_numpy())
    remarks = all(len(row) == 1 and re.search(r"[^\W\d].* ", row[0]) for row in filled)
    return last.index if remarks and len(last) <= ROWS_SEARCHED else last.index[:0]


def _asides(body: pd.DataFrame, names: list[str], keys: set[str]) -> list[int]:
    """The positions of figures beside the table: past an empty column, and filled only near the top."""
    named = [position for position, name in enumerate(names) if name.strip()]
    for left, right in pairwise(named):
        if body.columns[right] - body.columns[left] > 1:
            beside = [position for position in named if position >= right]
            lower = body.iloc[len(body) // 4 :, beside]
            if len(body) and (lower == "").all(axis=None) and not keys & set(map(name_key, names[right:])):
                return beside
    return []
