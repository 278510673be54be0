"""Polars tables and sparse matrices. They are held as DataFrames and arrays, and a model gets them back."""

import math
import sys
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.limits import require_within_limits


class Form:
    """The kind of table that a user gave. This one is for DataFrames and arrays, which stay as they are."""

    name: str | None = None

    def __call__(self, table: Any) -> Any:
        """A DataFrame or an array as a table of this kind."""
        return table

    def held(self, table: Any) -> Any:
        """`plain`, for a table of any kind that is bound for a model of this one."""
        return plain(table)


PLAIN = Form()


@dataclass(frozen=True)
class Sparse(Form):
    """CSR, as a SciPy matrix or array.

    XGBoost takes an omitted cell for missing, and a stored zero for 0. So that both come back as they were,
    a stored zero is held as -0.0, which is 0 to all else.
    """

    name = "sparse"
    is_matrix: bool = True

    def __call__(self, table: Any) -> Any:
        from scipy import sparse

        cells = np.asarray(table)
        cells = cells.astype(_floats_for(cells.dtype), copy=False)
        stored = (cells != 0) | np.signbit(cells)
        matrix = (sparse.csr_matrix if self.is_matrix else sparse.csr_array)(stored)
        matrix.data = cells[stored] + 0
        return matrix

    def held(self, table: Any) -> Any:
        # A dense table has no stored zeros, whatever their sign.
        if isinstance(table, pd.DataFrame):
            return table.mask(table == 0, 0)
        return plain(table) if is_foreign(table) or np.ndim(table) == 0 else np.asarray(table) + 0


@dataclass(frozen=True)
class Polars(Form):
    """`dtypes` are by column. A missing number is null, except in the columns `with_nan`."""

    name = "polars"
    dtypes: tuple[tuple[str, Any], ...] = ()
    with_nan: frozenset[str] = frozenset()

    def __call__(self, table: Any) -> Any:
        import polars

        if not isinstance(table, pd.DataFrame):
            return table  # for a model that was trained on an array
        made = polars.from_pandas(table)
        now, casts = made.schema, []
        for name, dtype in self.dtypes:
            if name in self.with_nan and name in now:
                casts.append(polars.col(name).cast(dtype).fill_null(np.nan))
            elif now.get(name, dtype) != dtype and _holds(dtype, made[name]):
                casts.append(polars.col(name).cast(dtype))
        return made.with_columns(casts)


def form_of(*tables: Any) -> Form:
    """That of the first table that is neither a DataFrame nor an array.

    Only the very first counts as sparse: dense rows keep their zeros, whatever their background.
    """
    if _is_sparse(tables[0]):
        return Sparse(sys.modules["scipy.sparse"].isspmatrix(tables[0]))
    for table in tables:
        if _is_polars(table, "DataFrame", "LazyFrame"):
            frames = [each.lazy().collect() for each in tables if _is_polars(each, "DataFrame", "LazyFrame")]
            columns = [column for frame in frames for column in frame.get_columns()]
            with_nan = {each.name for each in columns if each.dtype.is_float() and each.is_nan().any()}
            with_null = {each.name for each in columns if each.has_nulls()}
            return Polars(tuple(frames[0].schema.items()), frozenset(with_nan - with_null))
    return PLAIN


def form_named(name: str | None) -> Form:
    """For rows that were saved with only the name of their form."""
    return next(form for form in (PLAIN, Sparse(), Polars()) if form.name == name)


def plain(value: Any) -> Any:
    """A polars table or Series as pandas', a sparse matrix as an array, and anything else as it is."""
    if _is_sparse(value):
        require_within_limits(cells=math.prod(value.shape))
        stored = value.tocoo().astype(_floats_for(value.dtype))
        stored.sum_duplicates()
        cells = np.zeros(value.shape, stored.dtype)
        cells[stored.coords] = np.where(stored.data == 0, -0.0, stored.data)
        return cells
    if _is_polars(value, "Series"):
        return plain(value.to_frame("column"))["column"].rename(value.name or None)
    if _is_polars(value, "DataFrame", "LazyFrame"):
        polars = sys.modules["polars"]
        return value.lazy().cast({polars.Decimal: polars.Float64}).collect().to_pandas()
    return value


def is_foreign(value: Any) -> bool:
    """Whether `plain` would convert it."""
    return _is_sparse(value) or _is_polars(value, "DataFrame", "LazyFrame", "Series")


def find_polars_columns(table: Any, dtype_names: Collection[str]) -> list[str]:
    """Return the names of the columns with one of these dtypes, if `table` is from polars."""
    if not _is_polars(table, "DataFrame"):
        return []
    return [name for name, dtype in table.schema.items() if type(dtype).__name__ in dtype_names]


def _floats_for(dtype: np.dtype) -> type:
    return np.float32 if dtype == np.float32 else np.float64


def _holds(dtype: Any, column: Any) -> bool:
    """Whether a cast loses nothing. New rows may have fractions or levels that training lacked."""
    cast = column.cast(dtype, strict=False)
    return bool(
        cast.null_count() == column.null_count() and (not dtype.is_integer() or (cast == column).all())
    )


def _is_sparse(value: Any) -> bool:
    return (sparse := sys.modules.get("scipy.sparse")) is not None and bool(sparse.issparse(value))


def _is_polars(value: Any, *kinds: str) -> bool:
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(value, tuple(getattr(polars, kind) for kind in kinds))
