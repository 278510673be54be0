"""Reads the sheet of a workbook that holds the table."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

from stability_audit.data.io.cells import TEXT, Cells, name_key
from stability_audit.data.io.flags import FileFormat
from stability_audit.data.io.layout import ROWS_SEARCHED, Header, cut_out_table, find_header
from stability_audit.data.io.limits import check_size
from stability_audit.errors import InputError, listed, unknown_name

_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>/]*><[fiv]')
_LARGEST_SPAN = 20_000_000  # of a sheet that has fewer bytes than that


@dataclass
class _Sheet:
    """The filled rows, numbered from 1, and the merged areas, as their rows and columns."""

    grid: pd.DataFrame
    merged: list[tuple[slice, slice]]
    header: Header

    @cached_property
    def names(self) -> set[str]:
        return _keys(self.grid[self.grid.index == self.header.row])

    @cached_property
    def entries(self) -> set[str]:
        return _keys(self.grid[:ROWS_SEARCHED]) - self.names

    def describes(self, other: _Sheet) -> bool:
        """A codebook names the same columns as the data, but one to a row."""
        return 2 * len(other.names & self.entries) > len(other.names)


def read_workbook(path: Path, form: FileFormat, keys: set[str]) -> Cells:
    if is_zipfile(path):
        with ZipFile(path) as archive:
            check_size(path.name, bytes=sum(part.file_size for part in archive.infolist()))
            for part in archive.infolist():
                if part.filename.startswith("xl/worksheets/") and part.file_size < _LARGEST_SPAN:
                    _refuse_stray_cells(archive.read(part), path.name)
    has_merged = path.suffix.lower() != ".ods"  # calamine does not give those of OpenDocument
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            titles = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
            if form.sheet not in (None, *titles):
                raise unknown_name("--sheet", form.sheet, titles)
            sheets = {
                t: _read_sheet(book, t, has_merged, form, keys)
                for t in ([form.sheet] if form.sheet else titles)
            }
    except CalamineError as error:
        raise InputError(f"Cannot read {path.name}: {error}") from error

    def merit(title: str) -> tuple[int, bool]:
        sheet = sheets[title]
        return sheet.header.expected_names, not (
            sheet.grid.empty or any(map(sheet.describes, sheets.values()))
        )

    title = max(sheets, key=merit)
    header = _unmerge(sheets[title], form)
    cells = Cells(path.name, sheets[title].grid.astype(TEXT))
    if len(sheets) > 1:
        cells.notes.append(f"Read sheet {title!r} of {listed(titles)}. --sheet picks another.")
    cut_out_table(cells, header, form, keys)
    if empty := [name for name, column in cells.frame.items() if (column == "").all()]:
        cells.notes.append(f"{listed(empty)}: no values. Formulas have none until a spreadsheet saves them.")
    return cells


def _refuse_stray_cells(sheet: bytes, name: str) -> None:
    """A sheet takes memory for all that it spans, so one far cell makes a few kilobytes gigabytes."""
    if not (filled := _FILLED_CELL.findall(sheet)):
        return
    right, bottom = max(filled, key=lambda cell: (len(cell[0]), cell[0])), filled[-1]
    width = sum(26**place * (letter - ord("@")) for place, letter in enumerate(reversed(right[0])))
    if width * int(bottom[1]) > _LARGEST_SPAN:
        ends = " and ".join(dict.fromkeys(b"".join(cell).decode() for cell in (right, bottom)))
        raise InputError(
            f"A sheet of {name} is nearly empty but reaches {ends}, which spans more than {_LARGEST_SPAN:,} "
            "cells. Delete the stray cells far from the table, even if they hold only a space."
        )


def _read_sheet(
    book: CalamineWorkbook, title: str, has_merged: bool, form: FileFormat, keys: set[str]
) -> _Sheet:
    def as_text(cell: Any) -> str:
        if isinstance(cell, float):  # a workbook has no other type of number
            return str(int(cell)) if cell.is_integer() else str(cell).replace(".", form.decimal or ".")
        return str(cell).strip()

    sheet = book.get_sheet_by_name(title, load_merged_cells=has_merged)
    rows = {}
    for number, row in enumerate(sheet.iter_rows(), 1):
        if sheet.start and row.count("") < len(row):
            cells = enumerate(row, sheet.start[1])
            rows[number] = {i: text for i, cell in cells if cell != "" and (text := as_text(cell))}
    filled = {number: row for number, row in rows.items() if row}
    grid = pd.DataFrame(list(filled.values()), list(filled), dtype=object).sort_index(axis=1)
    grid = grid.where(grid.notna(), "")
    areas = sheet.merged_cell_ranges if has_merged else []
    merged = [(slice(top + 1, bottom + 1), slice(left, right)) for (top, left), (bottom, right) in areas]
    first = zip(grid.index, grid[:ROWS_SEARCHED].to_numpy().tolist(), strict=False)
    return _Sheet(grid, merged, find_header(first, form, keys))


def _unmerge(sheet: _Sheet, form: FileFormat) -> Header:
    """Gives each cell of a merged area its value. The header ends where its merged names do."""
    grid, header = sheet.grid, sheet.header
    values = grid.to_numpy(copy=True)
    for rows, columns in sheet.merged:
        if rows.start not in grid.index or columns.start not in grid.columns:
            continue
        down = grid.index.slice_indexer(rows.start, rows.stop)
        across = grid.columns.slice_indexer(columns.start, columns.stop)
        if rows.start == sheet.header.row and form.header is not False:
            header = replace(header, row=max(header.row, grid.index[down][-1]))
        # A title or a remark that spans the columns stays one cell.
        is_data = rows.start > sheet.header.row and (values[down.start] != "").sum() > 1
        values[down, across if is_data else across.start] = values[down.start, across.start]
    sheet.grid = pd.DataFrame(values, grid.index, grid.columns)
    return header


def _keys(grid: pd.DataFrame) -> set[str]:
    return set(map(name_key, set(grid.to_numpy().ravel()))) - {""}
