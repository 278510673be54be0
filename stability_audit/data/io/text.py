"""Reads delimited text, which may be compressed."""

import bz2
import csv
import gzip
import io
import lzma
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from stability_audit.data.io.cells import TEXT, Cells, named_rows, row_flags
from stability_audit.data.io.flags import FileFormat
from stability_audit.data.io.layout import ROWS_SEARCHED, cut_out_table, find_header
from stability_audit.data.io.limits import check_size
from stability_audit.errors import InputError

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}

_SEPARATORS = ",;\t|"
_BINARY = re.compile(r"[\x01-\x08]|(\0[^\0]){3}")


def read_delimited(path: Path, form: FileFormat, keys: set[str]) -> Cells:
    chosen = "\t" if form.separator in ("\\t", "tab") else form.separator
    if chosen is not None and len(chosen) != 1:
        raise InputError(f"--separator is one character or 'tab', not {chosen!r}.")
    lines, notes = open_text(path, form)
    top = [line.lstrip("\ufeff") for line in islice(lines, ROWS_SEARCHED)]
    marks = chosen or _SEPARATORS
    check_size(path.name, columns=max((line.count(mark) + 1 for line in top for mark in marks), default=0))
    headers = {mark: find_header(enumerate(_split(top, mark), 1), form, keys) for mark in marks}
    separator = max(headers, key=headers.__getitem__)
    header = headers[separator]

    # pandas would pad a short row with blanks, which hides shifted values and a file that was cut off.
    lines.seek(0)
    widths = pd.Series(np.fromiter(_widths(lines, separator, path.name), np.int32))
    widths.index += 1
    if not widths.any():
        raise InputError(f"{path.name} is empty.")
    width = int(widths[header.row])
    if width <= 1:
        raise InputError(
            f"{path.name} seems to have one column. Name the mark between them with --separator."
        )
    check_size(path.name, rows=len(widths), columns=width)

    lines.seek(0)
    grid = pd.read_csv(
        lines,
        sep=separator,
        header=None,
        names=range(width),
        usecols=range(width),
        dtype=TEXT,
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
    )
    grid.index += 1
    cells = Cells(path.name, grid if widths.all() else grid[widths > 0], separator, notes)
    cut_out_table(cells, header, form, keys)
    if len(ragged := cells.frame.index[widths[cells.frame.index] != width]):
        remedy = (
            f"Put quotes around values that hold {separator!r}, or leave out {named_rows(ragged)} "
            f"with {row_flags('--skip-row', ragged)}."
        )
        if len(ragged) == len(cells.frame) and widths[ragged].nunique() == 1:
            remedy = (
                "So has every other row. Give the header a field for each, which may be empty: first if "
                f"the rows start with their names, as R saves them, or last if they end in {separator!r}."
            )
        cells.problems.append(
            f"The table has {width} fields, but row {ragged[0]} has {widths[ragged[0]]}. {remedy}"
        )
        cells.leave_out(ragged)
    return cells


def open_text(path: Path, form: FileFormat) -> tuple[IO[str], list[str]]:
    """The file's lines, and a note if its encoding had to be assumed."""
    with OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
        _check_unpacked_size(file, path.name)
        file.seek(0)
        text, encoding = _decoded(file.read(), form.encoding, path.name)
    if _BINARY.search(text[:1000]):
        raise InputError(
            f"{path.name} is not text. Unpack it or give it the ending of its format, such as .xlsx or .dta. "
            "If it is text, name its encoding, such as --encoding utf-16-le."
        )
    sure = form.encoding or encoding.startswith("utf")
    notes = [] if sure else [f"Read as {encoding} text. If letters look wrong, pass --encoding."]
    # A StringIO would take four bytes for each character.
    return io.TextIOWrapper(io.BytesIO(text.replace("\0", "").lstrip("\ufeff").encode()), "utf-8"), notes


def _check_unpacked_size(file: IO[bytes], name: str) -> None:
    size = rows = cells = 0
    while piece := file.read(2**22):
        size += len(piece)
        rows += piece.count(b"\n") or piece.count(b"\r")
        cells += len(piece) - len(piece.translate(None, _SEPARATORS.encode()))
        check_size(name, bytes=size, rows=rows, cells=cells)


def _decoded(data: bytes, encoding: str | None, name: str) -> tuple[str, str]:
    if encoding is None:
        from bs4 import UnicodeDammit

        read = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"])
        return read.unicode_markup or "", read.original_encoding or "utf-8"
    try:
        return data.decode(encoding), encoding
    except UnicodeError as error:
        raise InputError(f"{name} is not {encoding} text. Pass another --encoding, or none.") from error


def _split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _widths(lines: Iterable[str], separator: str, name: str) -> Iterator[int]:
    """How many fields each row has, and 0 for a blank one."""
    reader: Any = _split(lines, separator)
    line = 0
    for number, row in enumerate(reader, 1):
        if reader.line_num > line + 1 and len(row) > 2:
            # A line break within quotes is fine, but a quote that was never closed swallows whole rows.
            rest = (part for cell in row for part in cell.split("\n")[1:])
            if any(part.count(separator) == len(row) - 1 for part in rest):
                raise InputError(
                    f"Row {number} of {name} opens a quote that runs into the next rows. Close or remove it."
                )
        line = reader.line_num
        yield len(row) if any(map(str.strip, row)) else 0
