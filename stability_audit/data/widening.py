"""Makes room in a schema for rows that come after training. What it has encoded so far keeps its codes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from stability_audit.data.schema import Bools, Feature, Ints, Schema, Table, aligned
from stability_audit.errors import InputError

NUMERIC_TYPES = ("integer", "floating", "mixed-integer-float", "boolean", "decimal")


def widened(schema: Schema, table: Table) -> Schema:
    """With the table's unseen levels, and dtypes that hold its cells. If it needs none, this very schema."""
    features = list(schema.features)
    for position, column, strays in _strays(schema, table):
        features[position] = _holding(features[position], column[strays])
    if features == list(schema.features):
        return schema
    boxed = schema.array_dtype is None or schema.array_dtype.kind not in "biu"
    return replace(
        schema, features=tuple(features), array_dtype=schema.array_dtype if boxed else np.dtype(np.float64)
    )


def alike_in_dtypes(schema: Schema, table: Table) -> list[Ints]:
    """The rows, in sets that need the same dtypes. One row's odd cell then changes nothing for another."""
    keys = [
        np.where(strays, pd.factorize(column)[0] if _is_declared(schema.features[position]) else 0, -1)
        for position, column, strays in _strays(schema, table)
        if _is_declared(schema.features[position]) or schema.features[position].dtype.kind != "O"
    ]
    if not keys:
        return [np.arange(len(table))]
    kinds = np.unique(keys, axis=1, return_inverse=True)[1].ravel()
    return np.split(np.argsort(kinds, kind="stable"), np.bincount(kinds).cumsum()[:-1])


def _strays(schema: Schema, table: Table) -> Iterator[tuple[int, pd.Series, Bools]]:
    """The columns with cells that their feature cannot hold, and which cells those are."""
    frame = aligned(table, schema.names)
    for position, (feature, dtype) in enumerate(zip(schema.features, frame.dtypes.tolist(), strict=True)):
        if feature.levels is None and (dtype == feature.dtype or dtype.kind == feature.dtype.kind == "f"):
            continue
        column = frame.iloc[:, position]
        strays = _odd_numbers(feature, column) if feature.levels is None else odd_levels(feature, column)
        if strays.any():
            yield position, column, strays


def odd_levels(feature: Feature, column: pd.Series) -> Bools:
    """The cells that are none of the levels, and the missing ones that the dtype cannot hold."""
    assert feature.levels is not None
    known, cells = column.notna().to_numpy(), np.asarray(column, dtype=object)
    kinds = {infer_dtype(feature.levels.to_numpy(), skipna=True), infer_dtype(cells[known])}
    if "string" in kinds and not kinds.isdisjoint(NUMERIC_TYPES):
        raise _other_kind(feature, column)
    # By Python's equality: pandas finds no 1 among booleans.
    levels = set(feature.levels.dropna())
    unseen = np.zeros(len(column), dtype=bool)
    unseen[known] = [cell not in levels for cell in cells[known]]
    if feature.dtype.kind == "b" and not set(cells[unseen]) <= {True, False}:
        raise _other_kind(feature, column[unseen])
    return unseen | (~known & _lacks_missing(feature.dtype))


def _odd_numbers(feature: Feature, column: pd.Series) -> Bools:
    if (column.dtype.kind in "mM" and feature.dtype.kind not in "mM") or (
        feature.dtype.kind in "mM" and column.dtype.kind in "biuf" and column.notna().any()
    ):
        raise _other_kind(feature, column)
    try:
        numbers = feature.encode(column)
    except (TypeError, ValueError) as error:
        raise _other_kind(feature, column[pd.to_numeric(column, errors="coerce").isna()]) from error
    if feature.dtype.kind not in "iu":
        return np.zeros(len(column), dtype=bool)
    limits = np.iinfo(getattr(feature.dtype, "numpy_dtype", feature.dtype))
    held = (numbers == np.rint(numbers)) & (limits.min <= numbers) & (numbers <= limits.max)
    return np.where(np.isnan(numbers), _lacks_missing(feature.dtype), ~held)


def _holding(feature: Feature, strays: pd.Series) -> Feature:
    if feature.levels is None:
        return replace(feature, dtype=np.dtype(np.float64), whole=False)
    levels = [*feature.levels, *strays.dropna().unique()]
    if _is_declared(feature):
        dtype = pd.CategoricalDtype(levels, feature.dtype.ordered)
        return replace(feature, dtype=dtype, levels=dtype.categories)
    dtype = feature.dtype
    if strays.hasnans:
        dtype = pd.array(feature.levels.to_numpy()).dtype
    return replace(feature, dtype=dtype, levels=pd.Index(levels, dtype=dtype, tupleize_cols=False))


def _is_declared(feature: Feature) -> bool:
    """Whether the levels are part of the dtype."""
    return isinstance(feature.dtype, pd.CategoricalDtype)


def _lacks_missing(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biu"


def _other_kind(feature: Feature, cells: pd.Series) -> InputError:
    example = next(iter(cells.dropna().tolist()), None)
    if feature.levels is None:
        held = "times" if feature.dtype.kind in "mM" else "numbers"
    else:
        held = (
            "text" if feature.levels.inferred_type == "string" else f"{feature.levels.inferred_type} values"
        )
    return InputError(
        f"Column {feature.name!r} held {held} in training, and now holds {example!r}. Give it the dtype of "
        "training."
    )
