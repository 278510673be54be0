"""Translates a user's table to one float matrix and back.

Engines mix and perturb rows as floats: a number stands for itself, a category for its position among the
feature's levels, and NaN for missing. The model still sees the names and dtypes that it was trained on.
"""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from stability_audit.data.forms import PLAIN, Form, form_of, plain
from stability_audit.errors import InputError, listed, unknown_name

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]
type Table = Any  # a DataFrame of pandas or polars, a sparse matrix, or anything like a 2-D array

_LARGEST_EXACT_INTEGER = 2**53
_FEWEST_IN_BLOCK = 16


@dataclass(eq=False)
class Feature:
    """One column. It has `levels` if it holds categories, text or booleans, and is `whole` if integral.

    `blank` is how a column of objects writes a missing value. Encoders tell None from NaN, so in text that
    has both, the rarer one is a level.
    """

    name: Hashable
    dtype: Any
    levels: pd.Index | None = None
    whole: bool = False
    blank: Any = np.nan

    @classmethod
    def of(cls, column: pd.Series) -> Feature:
        dtype = column.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            return cls(column.name, dtype, dtype.categories)
        if dtype.kind in "mM":
            return cls(column.name, dtype, whole=True)
        boxed = types.is_object_dtype(dtype)
        blank, *other_blanks = _blanks(column) if boxed else [np.nan]
        numbers = column.dropna().infer_objects() if boxed else column
        if numbers.dtype.kind in "iuf":
            values = numbers.to_numpy(np.float64, na_value=np.nan)
            if numbers.dtype.kind == "f" or not np.any(np.abs(values) >= _LARGEST_EXACT_INTEGER):
                dtype = _Boxed(any(map(types.is_integer, column))) if boxed else dtype
                return cls(column.name, dtype, whole=bool(_is_whole(values)), blank=blank)
        try:
            known = sorted(column.dropna().unique(), key=str)
        except TypeError as error:
            raise InputError(
                f"Column {column.name!r} holds lists or other compound values. Give each cell one value."
            ) from error
        levels = pd.Index([*known, *other_blanks], dtype=dtype, tupleize_cols=False)
        return cls(column.name, dtype, levels, blank=blank)

    @property
    def categorical(self) -> bool:
        return self.levels is not None

    def encode(self, column: pd.Series) -> Floats:
        if self.levels is not None:
            codes, known = np.full(len(column), -1), column.notna().to_numpy()
            # pandas finds no 1 among booleans.
            flags = self.dtype.kind == "b" and column.dtype.kind in "iuf"
            codes[known] = (self.levels.astype(float) if flags else self.levels).get_indexer(column[known])
            for code in np.flatnonzero(self.levels.isna()):
                codes[[type(cell) is type(self.levels[code]) for cell in column] & ~known] = code
            unseen = column[(codes < 0) & known]
            if len(unseen):
                raise unknown_name(f"value of {self.name!r}:", unseen.iloc[0], self.levels)
            return np.where(codes < 0, np.nan, codes)
        if self.dtype.kind in "mM":
            times = column.astype(self.dtype)
            return np.where(times.isna(), np.nan, times.array.view("int64"))
        return column.to_numpy(np.float64, na_value=np.nan)

    def decode(self, values: Floats) -> Any:
        """The values as a one-dimensional array of the column's own dtype."""
        missing = np.isnan(values)
        if self.levels is not None:
            codes = np.where(missing, -1, values).astype(np.int64)
            if isinstance(self.dtype, pd.CategoricalDtype):
                return pd.Categorical.from_codes(codes, dtype=self.dtype)
            if types.is_object_dtype(self.dtype):
                return pd.Series(np.append(self.levels.to_numpy(), [self.blank])[codes], dtype=object)
            decoded = self.levels.array.take(codes, allow_fill=bool(missing.any()))
            return pd.Series(decoded, dtype=self.dtype, copy=False)
        if self.dtype.kind in "mM":
            ticks = np.where(missing, 0, values).astype(np.int64)
            return pd.Series(ticks).astype(self.dtype).mask(missing)
        if isinstance(self.dtype, _Boxed):
            cells = values.astype(object)
            whole = self.dtype.integers & (values == np.rint(values)) & np.isfinite(values)
            cells[whole], cells[missing] = [int(value) for value in values[whole]], self.blank
            return pd.Series(cells, dtype=object)
        if self.dtype.kind in "iu":
            values = np.rint(values)
        if isinstance(self.dtype, np.dtype):
            return values.astype(self.dtype)
        return pd.Series(values).astype(self.dtype)


@dataclass(frozen=True)
class _Boxed:
    """The dtype of numbers that are stored as Python objects. With `integers`, the whole ones are ints."""

    integers: bool
    kind: str = "O"


@dataclass(frozen=True, eq=False)
class Schema:
    """The features of a table. `array_dtype` is set where the model takes arrays, not DataFrames."""

    features: tuple[Feature, ...]
    array_dtype: np.dtype | None = None
    form: Form = PLAIN

    @classmethod
    def of(cls, table: Table, *others: Table, form: Form | None = None) -> Schema:
        """The schema of `table`, widened only as far as is needed to hold the rows of the others too."""
        form, table = form or form_of(table), plain(table)
        frame = as_frame(table)
        for other in others:
            frame = _stacked(frame, aligned(other, frame.columns))
        dtypes, names = frame.dtypes.tolist(), frame.columns.tolist()
        block, rest = _block_and_rest(dtypes)
        features = {i: Feature.of(frame.iloc[:, i]) for i in rest}
        if block:
            whole = _is_whole((frame.iloc[:, block] if rest else frame).to_numpy()).tolist()
            features |= {i: Feature(names[i], dtypes[i], None, w) for i, w in zip(block, whole, strict=True)}
        array_dtype = None if isinstance(table, pd.DataFrame) else np.result_type(*set(dtypes))
        return cls(tuple(features[i] for i in range(len(names))), array_dtype, form)

    def __len__(self) -> int:
        return len(self.features)

    @cached_property
    def names(self) -> pd.Index:
        return pd.Index([feature.name for feature in self.features], name="feature", tupleize_cols=False)

    @cached_property
    def categorical(self) -> Bools:
        return np.array([feature.categorical for feature in self.features])

    def position(self, feature: Hashable) -> int:
        """Where a feature stands. The columns of an array also answer to their numbers."""
        if feature in self.names:
            return int(self.names.get_loc(feature))
        if (
            self.array_dtype is not None
            and isinstance(feature, int | np.integer)
            and 0 <= feature < len(self)
        ):
            return int(feature)
        raise unknown_name("feature", feature, self.names)

    def encode(self, table: Table) -> Floats:
        """The table as a (row, feature) matrix. A DataFrame's columns are matched by name."""
        frame, (block, rest) = aligned(table, self.names), self._parts
        if not rest:
            return np.array(frame.to_numpy(np.float64, na_value=np.nan), order="C")
        matrix = np.empty(frame.shape)
        if block:
            matrix[:, block] = frame.iloc[:, block].to_numpy(np.float64, na_value=np.nan)
        for position in rest:
            matrix[:, position] = self.features[position].encode(frame.iloc[:, position])
        return matrix

    def decode(self, matrix: Floats) -> Table:
        """A fresh table, in the form that the model takes."""
        return self.form(self.plain(matrix))

    def plain(self, matrix: Floats) -> Table:
        """A fresh DataFrame or array."""
        if self.array_dtype is None:
            return self.frame(matrix)
        if self.array_dtype.kind == "f":
            return matrix.astype(self.array_dtype)
        return self.frame(matrix).to_numpy(self.array_dtype, copy=True)

    def frame(self, matrix: Floats) -> pd.DataFrame:
        """The matrix as a DataFrame with the user's names and dtypes."""
        block, rest = self._parts
        if not rest:
            return pd.DataFrame(matrix.astype(self.features[0].dtype), columns=self._columns, copy=False)
        frame = pd.DataFrame({i: self.features[i].decode(matrix[:, i]) for i in rest})
        if block:
            floats = matrix[:, block].astype(self.features[block[0]].dtype, copy=False)
            frame = pd.concat([frame, pd.DataFrame(floats, columns=block, copy=False)], axis=1)
            frame = frame.sort_index(axis=1)
        return frame.set_axis(self._columns, axis=1)

    @cached_property
    def _columns(self) -> pd.Index:
        return self.names.rename(None)

    @cached_property
    def _parts(self) -> tuple[list[int], list[int]]:
        return _block_and_rest([feature.dtype for feature in self.features])


def _block_and_rest(dtypes: list[Any]) -> tuple[list[int], list[int]]:
    """The columns of the commonest float dtype, which convert in one step, and those that go one by one."""
    kinds = list(map(type, dtypes))
    common = max(np.dtypes.Float64DType, np.dtypes.Float32DType, key=kinds.count)
    if kinds.count(common) < min(len(kinds), _FEWEST_IN_BLOCK):
        return [], list(range(len(kinds)))
    block = [i for i, kind in enumerate(kinds) if kind is common]
    return block, [i for i, kind in enumerate(kinds) if kind is not common]


def _blanks(column: pd.Series) -> list[Any]:
    """One of each kind of missing value in a column of objects, the commonest first."""
    cells = column[column.isna()].tolist()
    example = {type(cell): cell for cell in cells}
    return [example[kind] for kind, _ in Counter(map(type, cells)).most_common()] or [np.nan]


def _is_whole(values: Floats) -> Any:
    return (np.isnan(values) | (values == np.rint(values))).all(axis=0)


def as_frame(table: Table) -> pd.DataFrame:
    """The table as a DataFrame with distinct column names. An array's columns become x0, x1, ..."""
    table = plain(table)
    if isinstance(table, pd.DataFrame):
        if table.columns.has_duplicates:
            repeated = table.columns[table.columns.duplicated()].unique()
            raise InputError(f"Column names occur more than once: {listed(repeated)}. Rename or drop them.")
        return table
    if hasattr(table, "to_pandas"):
        raise InputError(f"A {type(table).__module__} table is not supported. Pass X.to_pandas().")
    array = np.asarray(table)
    if array.ndim != 2:
        raise InputError(f"Expected a table of rows and columns, but got an array of shape {array.shape}.")
    if array.dtype.kind not in "biuf":
        # From the table itself, since NumPy has turned the numbers of a mixed list into text.
        array = np.asarray(table, object)
    return pd.DataFrame(array, columns=[f"x{i}" for i in range(array.shape[1])], dtype=array.dtype)


def aligned(table: Table, names: pd.Index) -> pd.DataFrame:
    """The table with just these columns: a DataFrame's by name, and an array's by position."""
    frame = as_frame(table := plain(table))
    if not isinstance(table, pd.DataFrame):
        if frame.shape[1] != len(names):
            raise InputError(f"Expected {len(names)} columns, but got an array with {frame.shape[1]}.")
        return frame.set_axis(names, axis=1)
    if frame.columns.equals(names):
        return frame
    absent = names.difference(frame.columns, sort=False)
    if len(absent):
        raise InputError(f"A table lacks the features {listed(absent)}. All tables need the same columns.")
    return frame[names]


def _stacked(frame: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """Both tables' rows, in the first one's dtypes wherever that loses nothing."""
    stacked = pd.concat([frame, other], ignore_index=True)
    for name in frame.columns[stacked.dtypes.to_numpy() != frame.dtypes.to_numpy()]:
        dtype, added = frame[name].dtype, other[name]
        if isinstance(dtype, pd.CategoricalDtype):
            unseen = [level for level in added.dropna().unique() if level not in dtype.categories]
            dtype = pd.CategoricalDtype([*dtype.categories, *unseen], dtype.ordered) if unseen else dtype
        elif isinstance(dtype, pd.StringDtype) and added.dtype.kind in "iuf" and added.notna().any():
            raise _numbers_and_text(name)
        elif dtype.kind in "biuf":
            try:
                numbers = added.to_numpy(np.float64, na_value=np.nan)
            except (TypeError, ValueError) as error:
                raise _numbers_and_text(name) from error
            if not _holds(dtype, numbers):
                dtype = np.dtype(np.float64)
        stacked[name] = stacked[name].astype(dtype)
    return stacked


def _numbers_and_text(name: Hashable) -> InputError:
    return InputError(
        f"Column {name!r} holds numbers in one table and text in another. Give both the dtype of training."
    )


def _holds(dtype: Any, numbers: Floats) -> bool:
    try:
        converted = pd.Series(numbers).astype(dtype).to_numpy(np.float64, na_value=np.nan)
    except TypeError, ValueError:
        return False
    return np.array_equal(converted, numbers, equal_nan=True)
