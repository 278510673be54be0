"""Writes tables as the sheets of an Excel workbook, in which text is never a number, a date or a formula."""

from collections.abc import Mapping
from typing import IO, Any

import pandas as pd
from openpyxl import Workbook
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.styles import Font

_WIDEST = 120


def write_workbook(tables: Mapping[str, pd.DataFrame], file: IO[bytes]) -> None:
    book = Workbook()
    book.remove(book.active)
    for name, table in tables.items():
        sheet = book.create_sheet(name)
        sheet.freeze_panes = "A2"
        for place, (title, column) in enumerate(table.items(), 1):
            values = [title, *column.tolist()]
            for row, value in enumerate(values, 1):
                if pd.notna(value):
                    _write(sheet.cell(row, place), value)
            header = sheet.cell(1, place)
            header.font = Font(bold=True)
            longest = max(len(str(value)) for value in values if isinstance(value, str | pd.Timestamp))
            sheet.column_dimensions[header.column_letter].width = min(max(longest + 2, 11), _WIDEST)
    book.save(file)


def _write(cell: Any, value: Any) -> None:
    if isinstance(value, str):
        # The format's own escape for the control characters that XML cannot hold.
        cell.value = ILLEGAL_CHARACTERS_RE.sub(lambda found: f"_x{ord(found[0]):04X}_", value)
        cell.data_type, cell.quotePrefix = "s", True
    else:
        cell.value = value.tz_localize(None) if isinstance(value, pd.Timestamp) else value
