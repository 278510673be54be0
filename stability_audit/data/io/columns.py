"""Decides what a column holds. In doubt, it stops and names the flags that settle the matter."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_hashable

from stability_audit.data.io import words
from stability_audit.data.io.cells import TEXT, Cells, example, fits, name_key, tidy
from stability_audit.data.io.codes import suspect_codes
from stability_audit.data.io.dates import read_clock_times, read_dates
from stability_audit.data.io.flags import FileFormat
from stability_audit.data.io.numbers import NumberReader, whole_as_integers
from stability_audit.errors import InputError, listed

_USUAL_BLANKS = ["", "NA", "NaN", "?"]


class ColumnReader:
    """Gives the columns of one file their types. `like` is the same column in a file that was read before."""

    def __init__(self, cells: Cells, form: FileFormat) -> None:
        self.cells, self.form = cells, form
        self.numbers = NumberReader(cells, form.decimal)

    def values(self, name: str, like: pd.Series | None = None) -> pd.Series:
        """The column as numbers, dates, booleans or text."""
        if like is not None and is_text(like):
            return self._words(self._levels(name), like)
        column = self._typed(name)
        if like is not None and like.notna().any() and is_text(column) and column.notna().any():
            raise InputError(
                f"Column {name!r} holds text such as {example(column.dropna())}, unlike the table."
            )
        if column.dtype.kind in "iuf" and (
            markers := parse_numeric_markers(select_markers(self.form.missing, name))
        ):
            return column.mask(column.isin(markers))  # -999 is also -999.0
        return column

    def categories(self, name: str, like: pd.Series | None = None) -> pd.Series:
        """The column as text, whatever it looks like: 007 is not 7, and site NA is a site."""
        return self._words(self._levels(name), like, na_is_level=True)

    def labels(self, name: str, like: pd.Series | None = None, *, exact: bool = False) -> pd.Series:
        """The column as names of things, which are integers if all are written as such."""
        column, as_text = self.cells.frame[name], like is not None and is_text(like)
        if infer_dtype(column) != "string" and not as_text:
            return column if exact or not is_text(column) else self._declared(column)
        if not as_text and not self.form.missing and (integers := _integers(column)) is not None:
            return integers
        text = self._words(self._levels(name), like, na_is_level=True, respell=not exact)
        return text if as_text or (integers := _integers(text)) is None else integers

    def suspect_codes(self, name: str, column: pd.Series, like: pd.Series | None = None) -> list[float]:
        """The numbers in a column that may mean missing, and of which the user has said nothing."""
        if is_text(column):
            levels = pd.Series(column.dropna().unique(), dtype=TEXT)
            codes = parse_numeric_markers(set(levels[fits(levels, r"-99+(\.0)?")]))
        elif column.dtype.kind in "iuf":
            together = column if like is None or like.dtype.kind not in "iuf" else pd.concat([like, column])
            codes = [code for code in suspect_codes(together) if (column == code).any()]
        else:
            return []
        real = parse_numeric_markers(select_markers(self.form.not_missing, name))
        return [float(code) for code in codes if code not in real]

    def _typed(self, name: str) -> pd.Series:
        column = self.cells.frame[name]
        if isinstance(column.dtype, pd.CategoricalDtype):
            return self._declared(column) if is_text(column) else column
        kind = infer_dtype(column)
        if kind in ("decimal", "empty"):
            return column.astype(np.float64)
        if kind == "date":
            return pd.to_datetime(column)
        if kind == "mixed" and not column.map(is_hashable).all():
            raise InputError(f"Column {name!r} holds lists or records. Pass --drop {name!r}.")
        if kind != "string":
            return column
        filled = column.astype(TEXT).dropna()
        if (numbers := self.numbers.plain(filled[~filled.isin(_USUAL_BLANKS)])) is not None:
            return numbers.reindex(column.index)
        levels = self._levels(name)
        known = levels.without(words.MISSING_AMONG_NUMBERS | select_markers(self.form.missing, name))
        if known.empty:
            text = self._words(levels)
            return text if text.notna().any() else text.astype(np.float64)
        for parse in (
            self.numbers.read,
            lambda text: read_dates(text, self.form.date_format, self.cells.shown),
            read_clock_times,
            _booleans,
        ):
            if (parsed := parse(known)) is not None:
                return levels.spread(parsed)
        self.numbers.refuse_if_mostly_numbers(known)
        return self._words(levels)

    def _declared(self, column: pd.Series) -> pd.Series:
        """Categories keep their type and order, unless they are misspelled or stand for missing."""
        text = self._words(self._levels(column.name), na_is_level=True)
        same = text.nunique() == column.nunique() and text.count() == column.count()
        return column if same else text

    def _words(
        self,
        levels: _Levels,
        like: pd.Series | None = None,
        na_is_level: bool = False,
        respell: bool = True,
    ) -> pd.Series:
        name = levels.text.name
        known = set() if like is None or not is_text(like) else set(like.dropna().unique())
        missing = select_markers(self.form.missing, name)
        real = select_markers(self.form.not_missing, name)
        missing |= {f"{marker}.0" for marker in missing if marker.startswith("-")}
        text = levels.without(missing | (words.MISSING - real))
        doubtful = text.str.lower().isin({"na", *words.DASHES} - real) & ~text.isin(known)
        if doubtful.any():
            others = pd.Series(sorted(known), dtype=TEXT) if known else text[~doubtful].drop_duplicates()
            dashes = text.isin(words.DASHES)
            if (doubtful & dashes).any() and words.dash_is_level(others):
                doubtful &= ~dashes
            if na_is_level or ((text[doubtful] == "NA").any() and words.na_is_level(others, name)):
                doubtful &= dashes
            text = text[~doubtful]
        if respell:
            counts = levels.counts[text.index].groupby(text.to_numpy(), sort=False).sum().to_dict()
            if better := words.respellings(counts, known, self.form.case, name):
                self.cells.notes.append(
                    f"Column {name!r}: {listed(better)} read as {listed(dict.fromkeys(better.values()))}. "
                    "--case keep tells capitals apart."
                )
                text = text.map(lambda level: better.get(level, level))
        return levels.spread(text.astype(str))

    def _levels(self, name: str) -> _Levels:
        return _Levels(self.cells.frame[name])


class _Levels:
    """A column's distinct cells, so that each is read once. Each stands at the row where it first occurs."""

    def __init__(self, column: pd.Series) -> None:
        self.rows = column.index
        self.codes, distinct = pd.factorize(column)
        _, first, counts = np.unique(self.codes, return_index=True, return_counts=True)
        filled = slice(len(first) - len(distinct), None)  # the code of a missing cell, -1, comes first
        cells = whole_as_integers(pd.Series(np.asarray(distinct), self.rows[first[filled]], name=column.name))
        self.text = to_text(cells)
        self.counts = pd.Series(counts[filled], self.text.index)

    def without(self, markers: set[str]) -> pd.Series:
        return self.text[~self.text.str.lower().isin(markers)]

    def spread(self, read: pd.Series) -> pd.Series:
        """What was read of the levels, on all rows. The other rows are missing."""
        positions = np.append(read.index.get_indexer(self.text.index), -1)[self.codes]
        if read.dtype == bool and (positions < 0).any():
            read = read.astype("boolean")
        return read.reset_index(drop=True).reindex(positions).set_axis(self.rows)


def is_text(column: pd.Series) -> bool:
    values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    return infer_dtype(values) == "string"


def select_markers(markers: Iterable[str], name: str) -> set[str]:
    """Return, in lower case, the global markers and those scoped to column `name` as COL=TEXT."""
    parts = ((marker, *marker.rpartition("=")) for marker in markers)
    return {
        (value if scope and name_key(scope) == name_key(name) else marker).strip().lower()
        for marker, scope, _, value in parts
    }


def to_text(cells: pd.Series) -> pd.Series:
    # Exports write ="007" so that a spreadsheet shows 007.
    return cells.map(tidy).astype(TEXT).str.replace(r'^="([^"]*)"$', r"\1", regex=True)


def _integers(text: pd.Series) -> pd.Series | None:
    text = text.astype(TEXT)
    if text.hasnans or not fits(text, r"(0|-?[1-9]\d{0,17})(\.0)?").all():
        return None
    return text.str.replace(".0", "", regex=False).astype("int64[pyarrow]").astype(np.int64)


def parse_numeric_markers(markers: set[str]) -> list[float]:
    pointed = [re.sub(r",(\d\d?)$", r".\1", marker) for marker in markers]
    return pd.to_numeric(pd.Series(pointed), errors="coerce").dropna().tolist() if markers else []


def _booleans(text: pd.Series) -> pd.Series | None:
    lower = text.str.lower()
    return (lower == "true").astype(bool) if lower.isin(["true", "false"]).all() else None
