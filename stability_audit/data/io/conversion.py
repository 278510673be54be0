"""Converts the cells of a new column to the type that its feature had in training.

A cell may be text or a typed value. Its result depends on the feature and the `FileFormat`. The other
cells count only where they settle a date order or a decimal mark that the `FileFormat` leaves open.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_hashable

from stability_audit.data.io import words
from stability_audit.data.io.cells import TEXT, example, name_key
from stability_audit.data.io.columns import parse_numeric_markers, select_markers, to_text
from stability_audit.data.io.dates import has_utc_offset, parse_dates, parse_durations
from stability_audit.data.io.flags import FileFormat
from stability_audit.data.io.numbers import MAX_EXACT_INTEGER, parse_numbers
from stability_audit.data.schema import Feature
from stability_audit.data.spelling import case_may_matter, spelling_key
from stability_audit.data.widening import NUMERIC_TYPES
from stability_audit.errors import InputError, listed

_BOOLEANS = {"true": 1.0, "false": 0.0}


@dataclass
class ColumnConverter:
    """Converts one column. `feature.levels` are the levels that occur in the training rows.

    The column's index must be unique, and error messages cite it. The private methods take the distinct
    cells, each indexed by the first row that has it.
    """

    feature: Feature
    file_format: FileFormat
    # Filled by `convert`: the level for each text that differs from it only by case or spaces.
    respellings: dict[str, str] = field(default_factory=dict)

    def convert(self, column: pd.Series) -> pd.Series:
        """Return `column` as numbers, dates, durations or levels. Any other cell raises `InputError`."""
        column = column.rename(str(self.feature.name))
        if (
            self.feature.levels is None
            and column.dtype.kind in "biuf"
            and self.feature.dtype.kind not in "mM"
        ):
            return self._mask_missing_codes(column)
        if self.feature.levels is None and column.dtype == self.feature.dtype and column.dtype.kind in "mM":
            return column
        try:
            codes, distinct = pd.factorize(column)
        except TypeError:
            raise self._make_type_error(column[~column.map(is_hashable)]) from None
        first_rows = np.unique(codes, return_index=True)[1][int((codes < 0).any()) :]
        cells = pd.Series(list(distinct), column.index[first_rows], object, column.name)

        if self.feature.levels is None:
            values = self._parse_values(cells)
            return pd.Series(values.array.take(codes, allow_fill=True), column.index)
        levels = self._match_levels(cells)
        if all(type(a) is type(b) and a == b for a, b in zip(levels, cells, strict=True)):
            return column
        result = column.to_numpy(object, copy=True)
        result[codes >= 0] = np.fromiter(levels, object)[codes[codes >= 0]]
        return pd.Series(result, column.index, object)

    def _parse_values(self, cells: pd.Series) -> pd.Series:
        dtype = self.feature.dtype
        if dtype.kind not in "mM":
            return self._parse_numbers(cells)
        values = self._parse_times(cells, is_date=dtype.kind == "M", timezone=getattr(dtype, "tz", None))
        try:
            return values.astype(dtype)
        except ValueError as error:
            raise InputError(
                f"Column {cells.name!r} holds a value that {dtype} cannot hold: {error}"
            ) from error

    def _parse_numbers(self, cells: pd.Series) -> pd.Series:
        is_number = np.array([isinstance(cell, Real | Decimal | np.bool_) for cell in cells], dtype=bool)
        numbers = cells[is_number].astype(np.float64)
        if not is_number.all():
            text = self._drop_missing(to_text(cells[~is_number]))
            # Adding 0 removes the sign of -0.0, which marks a stored zero of a sparse matrix.
            parsed = parse_numbers(text, self.file_format.decimal) + 0.0
            if parsed.hasnans:
                parsed = parsed.fillna(text[parsed.isna()].str.lower().map(_BOOLEANS).astype(np.float64))
            if parsed.hasnans:
                raise self._make_type_error(text[parsed.isna()])
            numbers = pd.concat([numbers, parsed])
        return self._mask_missing_codes(numbers.reindex(cells.index))

    def _parse_times(self, cells: pd.Series, *, is_date: bool, timezone: Any = None) -> pd.Series:
        text = self._drop_missing(to_text(_format_cells(cells)))
        values = parse_dates(text, self.file_format.date_format) if is_date else parse_durations(text)
        if values.hasnans:
            raise self._make_type_error(text[values.isna()])
        if timezone is not None:
            if len(naive := text[~has_utc_offset(text)]):
                raise InputError(
                    f"Column {cells.name!r} had the time zone {timezone} in training, and now holds "
                    f"{example(naive)}, which has none. Add an offset, such as Z or +01:00."
                )
            values = values.dt.tz_localize("UTC").dt.tz_convert(timezone)
        return values.reindex(cells.index)

    def _match_levels(self, cells: pd.Series) -> list[Any]:
        """Return each cell's level, `feature.blank` if it is missing, or else its parsed value."""
        by_value = {level: level for level in self._levels}
        if self._level_type == "integer":
            self._require_exact_integers(cells)
        if not self._missing_codes and all(cell in by_value for cell in cells):
            return [by_value[cell] for cell in cells]

        text = to_text(_format_cells(cells))
        by_text = {_normalise_bounds(str(level)): level for level in self._levels}
        is_missing = self._is_missing_code(text)
        results, unmatched = {}, []
        keys = map(_normalise_bounds, text)
        for label, cell, key, is_code in zip(cells.index, cells, keys, is_missing, strict=True):
            if is_code:
                results[label] = self.feature.blank
            elif cell in by_value:
                results[label] = by_value[cell]
            elif self._level_type not in ("string", *NUMERIC_TYPES) and key in by_text:
                results[label] = by_text[key]
            else:
                unmatched.append(label)
        if unmatched:
            results |= dict(zip(unmatched, self._parse_levels(cells.loc[unmatched]), strict=True))
        values = (results[label] for label in cells.index)
        return [self.feature.blank if pd.isna(value) else by_value.get(value, value) for value in values]

    def _parse_levels(self, cells: pd.Series) -> list[Any]:
        """Parse cells that do not equal a level as values of the levels' type."""
        level = next(iter(self._levels), None)
        if self._level_type in NUMERIC_TYPES:
            return self._parse_numeric_levels(cells)
        if self._level_type in ("date", "datetime", "datetime64"):
            dates = self._parse_times(cells, is_date=True, timezone=getattr(level, "tzinfo", None))
            return list(dates if isinstance(level, datetime) else dates.dt.date)
        if self._level_type in ("timedelta", "timedelta64"):
            return list(self._parse_times(cells, is_date=False))
        if self._level_type == "string":
            self._require_text(cells)
        text = to_text(_format_cells(cells))
        values = [self._match_text(cell, cell_text) for cell, cell_text in zip(cells, text, strict=True)]
        if isinstance(self.feature.dtype, pd.PeriodDtype | pd.IntervalDtype):
            return [
                self._cast_level(value, cells.loc[[label]])
                for label, value in zip(cells.index, values, strict=True)
            ]
        return values

    def _cast_level(self, value: Any, cell: pd.Series) -> Any:
        """Return `value` in the feature's dtype, which cannot hold an unknown level as text."""
        try:
            return pd.array([value], self.feature.dtype)[0]
        except (TypeError, ValueError) as error:
            raise self._make_type_error(cell) from error

    def _parse_numeric_levels(self, cells: pd.Series) -> list[Any]:
        numbers = self._parse_numbers(cells)
        if self._level_type == "boolean":
            if (is_invalid := numbers.notna() & ~numbers.isin([0, 1])).any():
                raise self._make_type_error(cells[is_invalid])
            return [number if np.isnan(number) else bool(number) for number in numbers]
        by_number = {float(level): level for level in self._levels}
        levels = []
        for cell, number in zip(cells, numbers, strict=True):
            if abs(number) >= MAX_EXACT_INTEGER and str(cell).removeprefix("-").isdecimal():
                levels.append(int(cell))
            else:
                levels.append(by_number.get(number, int(number) if number.is_integer() else number))
        return levels

    def _match_text(self, cell: Any, text: str) -> Any:
        """Return the level that `text` spells, NaN for a missing value, or else the unknown value."""
        case = self.file_format.case
        if candidates := self._levels_by_spelling.get(spelling_key(text, case)):
            if text not in candidates and (len(candidates) > 1 or case_may_matter([text, *candidates], case)):
                raise InputError(
                    f"Column {self.feature.name!r} holds {text!r}, and training had {listed(candidates)}. "
                    "Spell it as in training. If it is another category, give it a name that differs by "
                    "more than case and spaces."
                )
            level_text = text if text in candidates else next(iter(candidates))
            if isinstance(cell, str):
                self.respellings[cell] = level_text
            return candidates[level_text]
        if self._denotes_missing(text):
            return np.nan
        return text if isinstance(cell, str) or self._level_type == "string" else cell

    def _denotes_missing(self, text: str) -> bool:
        """Apply the rules of `ColumnReader` for a text column, with the levels as its other cells."""
        name, token = str(self.feature.name), text.lower()
        if token in select_markers(self.file_format.not_missing, name):
            return False
        if token not in ("na", *words.DASHES):
            return token in words.MISSING
        levels = pd.Series(list(map(str, self._levels)), dtype=TEXT)
        if token != "na":
            return not words.dash_is_level(levels)
        is_declared = name_key(name) in map(name_key, self.file_format.categorical)
        return not (is_declared or (text == "NA" and words.na_is_level(levels, name)))

    def _require_text(self, cells: pd.Series) -> None:
        """A number may stand for text only if the levels are written like it: 7 does not identify "007"."""
        is_text = np.array([isinstance(cell, str) for cell in cells], dtype=bool)
        if is_text.all():
            return
        levels = pd.Series(list(self._levels), dtype=object)
        numbers = pd.to_numeric(levels, errors="coerce").dropna()
        is_canonical = _format_cells(numbers) == levels[numbers.index]
        accepts_numbers = len(numbers) > 0 and is_canonical.all()
        for position, (cell, text) in enumerate(zip(cells, _format_cells(cells), strict=True)):
            is_number = isinstance(cell, Real) and not isinstance(cell, bool)
            is_valid = accepts_numbers if is_number else spelling_key(text, None) in self._levels_by_spelling
            if not (is_text[position] or is_valid):
                raise self._make_type_error(cells.iloc[[position]])

    def _require_exact_integers(self, cells: pd.Series) -> None:
        is_rounded = [isinstance(cell, float) and abs(cell) >= MAX_EXACT_INTEGER for cell in cells]
        if any(is_rounded):
            raise InputError(
                f"Column {cells.name!r} holds the float {example(cells[is_rounded])}, which is too "
                "large to identify an integer category. Send it as text."
            )

    def _mask_missing_codes(self, numbers: pd.Series) -> pd.Series:
        codes = parse_numeric_markers(self._missing_codes)
        if not codes or numbers.dtype.kind == "b" or not (is_code := numbers.isin(codes)).any():
            return numbers
        return numbers.mask(is_code)

    def _is_missing_code(self, text: pd.Series) -> pd.Series:
        codes = self._missing_codes
        return text.str.lower().isin(codes | {f"{code}.0" for code in codes if code.startswith("-")})

    def _drop_missing(self, text: pd.Series) -> pd.Series:
        return text[~(text.str.lower().isin(words.MISSING_AMONG_NUMBERS) | self._is_missing_code(text))]

    def _make_type_error(self, cells: pd.Series) -> InputError:
        if self.feature.levels is None:
            expected = {"M": "dates", "m": "durations"}.get(self.feature.dtype.kind, "numbers")
        else:
            expected = "text" if self._level_type == "string" else f"{self._level_type} values"
        flags = {"numbers": "--decimal or --missing", "dates": "--date-format or --missing"}.get(expected)
        alternative = f", or pass {flags} to `fit` or `explain`" if flags else ""
        return InputError(
            f"Column {self.feature.name!r} held {expected} in training, and now holds "
            f"{example(cells)}. Give it the type and format of training{alternative}."
        )

    @cached_property
    def _missing_codes(self) -> set[str]:
        return select_markers(self.file_format.missing, str(self.feature.name))

    @cached_property
    def _levels(self) -> list[Any]:
        assert self.feature.levels is not None
        return self.feature.levels.dropna().tolist()

    @cached_property
    def _level_type(self) -> str:
        # Text levels that few people share are not stored, so a text feature may have none.
        return infer_dtype(self._levels) if self._levels else "string"

    @cached_property
    def _levels_by_spelling(self) -> dict[str, dict[str, Any]]:
        levels: dict[str, dict[str, Any]] = defaultdict(dict)
        for level in self._levels:
            levels[spelling_key(str(level), self.file_format.case)][str(level)] = level
        return levels


def _normalise_bounds(text: str) -> str:
    """pandas writes the interval (0, 30] as "(0.0, 30.0]" if its column has a missing value."""
    return re.sub(r"\.0(?=[,\])])", "", text)


def _format_cells(cells: pd.Series) -> pd.Series:
    """Return each cell as text. A column with missing values stores 7 as 7.0, which gives "7" here."""

    def format_cell(cell: Any) -> str:
        if isinstance(cell, float) and cell.is_integer():
            return str(int(cell))
        return cell.isoformat() if isinstance(cell, date) else str(cell)

    return pd.Series(map(format_cell, cells), cells.index, object, cells.name)
