"""Reads a file, by its ending, into named columns of cells. What the cells mean is left to `columns`."""

import csv
import lzma
import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd

from stability_audit.data.io.cells import TEXT, Cells, name_key
from stability_audit.data.io.flags import FileFormat
from stability_audit.data.io.layout import name_columns
from stability_audit.data.io.limits import check_size
from stability_audit.data.io.numbers import whole_as_integers
from stability_audit.data.io.text import OPENERS, open_text, read_delimited
from stability_audit.errors import InputError

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# Stata, SPSS and SAS, each with pyreadstat's name for it.
_STATISTICAL = {
    ".dta": "dta",
    ".sav": "sav",
    ".zsav": "sav",
    ".por": "por",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
}
_NO_ANSWER = re.compile(
    r"missing.*|refus.*|unknown|(don.?t|do not) know|no answer|not (applicable|asked)|n/?a|dk|iap",
    re.IGNORECASE,
)
_DAMAGE = (OSError, EOFError, ValueError, LookupError, BadZipFile, csv.Error, lzma.LZMAError, zlib.error)


def read_cells(path: Path, form: FileFormat, expected: Iterable[str]) -> Cells:
    """The table in a file. Its header is the row that holds the `expected` column names."""
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}.")
    try:
        cells = _read(path, form, set(map(name_key, expected)))
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"Cannot read {path.name}: {error}") from error
    except MemoryError as error:
        raise InputError(f"{path.name} does not fit in memory. Audit a sample of its rows.") from error
    if cells.frame.empty:
        cells.refuse_problems()
        raise InputError(f"{path.name} has no rows of data.")
    return cells


def _read(path: Path, form: FileFormat, keys: set[str]) -> Cells:
    ending = path.suffix.lower()
    if ending in _WORKBOOKS:
        from stability_audit.data.io.workbook import read_workbook

        return read_workbook(path, form, keys)
    notes: list[str] = []
    if ending in (".parquet", ".pq"):
        frame = _read_parquet(path)
    elif ending in _STATISTICAL:
        frame = _read_statistical(path, _STATISTICAL[ending], form)
    elif (path.with_suffix("") if ending in OPENERS else path).suffix.lower() == ".arff":
        frame, notes = _read_arff(path, form)
    else:
        return read_delimited(path, form, keys)
    cells = Cells(path.name, frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), notes=notes)
    name_columns(cells, frame.columns, form)
    return cells


def _read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow.parquet import read_metadata

    size = read_metadata(path)
    check_size(path.name, rows=size.num_rows, columns=size.num_columns)
    frame = pd.read_parquet(path)
    return frame.reset_index(drop=not any(frame.index.names))


def _read_statistical(path: Path, kind: str, form: FileFormat) -> pd.DataFrame:
    import pyreadstat

    read = getattr(pyreadstat, f"read_{kind}")
    options = {"encoding": form.encoding} if form.encoding and kind != "por" else {}
    try:
        _, size = read(str(path), metadataonly=True, **options)
        check_size(path.name, rows=size.number_rows or 0, columns=size.number_columns)
        frame, about = read(str(path), dates_as_pandas_datetime=True, **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise InputError(f"Cannot read {path.name} as a Stata, SPSS or SAS file: {error}") from error

    labels = about.variable_value_labels
    return pd.DataFrame({name: _labelled(column, labels.get(name, {})) for name, column in frame.items()})


def _labelled(column: pd.Series, labels: dict[Any, str]) -> pd.Series:
    """The labels, if each value has one. Else the values, less those with a label such as "refused"."""
    if column.notna().any() and column.dropna().isin(list(labels)).all():
        return column.map(labels).astype(TEXT)
    unanswered = [value for value, label in labels.items() if _NO_ANSWER.fullmatch(label.strip())]
    return whole_as_integers(column.mask(column.isin(unanswered)).infer_objects())


def _read_arff(path: Path, form: FileFormat) -> tuple[pd.DataFrame, list[str]]:
    import arff

    lines, notes = open_text(path, form)
    try:
        content = arff.load(lines, return_type=arff.DENSE_GEN)
        kinds, rows = dict(content["attributes"]), []
        for row in content["data"]:  # a sparse file's size shows only as it is read
            rows.append(row)
            check_size(path.name, rows=len(rows), columns=len(kinds))
    except arff.BadAttributeType as error:
        raise InputError(f"Cannot read {path.name}: {error} Declare dates as 'string'.") from error
    except arff.ArffException as error:
        raise InputError(f"Cannot read {path.name} as ARFF: {error}") from error

    def declared(column: pd.Series) -> pd.Series:
        if isinstance(levels := kinds[column.name], list):
            return column.astype(pd.CategoricalDtype(pd.Series(levels).dropna().unique()))
        return whole_as_integers(column)

    frame = pd.DataFrame(rows, columns=list(kinds))
    return pd.DataFrame({name: declared(column) for name, column in frame.items()}), notes
