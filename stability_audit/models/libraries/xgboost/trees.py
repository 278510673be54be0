"""XGBoost's trees, from the arrays in its binary model file (Universal Binary JSON).

Its JSON dump takes about as long to write and parse as a whole explanation.

A value goes left if, in single precision, it is below the threshold. A missing value goes where the node
says. XGBoost also adds its leaves in single precision, so with a thousand trees and a mean far larger than
the spread, its output differs from this reading in the fifth digit.
"""

from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.schema import Floats, Ints
from stability_audit.models.libraries.xgboost import booster_of, is_wrapper
from stability_audit.models.trees.forest import (
    Forest,
    Nodes,
    as_matrix,
    category_codes,
    joined_children,
    starts,
)

_TYPES = {"i": ">i1", "U": ">u1", "I": ">i2", "l": ">i4", "L": ">i8", "d": ">f4", "D": ">f8"}
_DTYPES = {ord(marker): np.dtype(name) for marker, name in _TYPES.items()}


def read(estimator: Any, table: Any) -> Forest:
    whole = booster_of(estimator)
    # After early stopping a wrapper predicts with the best round's trees, and a raw booster with all.
    stopped = is_wrapper(estimator) and hasattr(estimator, "best_iteration")
    file = bytes((whole[: estimator.best_iteration + 1] if stopped else whole).save_raw("ubj"))
    left, sizes = _field(file, "left_children")
    right, default_left, condition, column = (
        _field(file, key)[0]
        for key in ("right_children", "default_left", "split_conditions", "split_indices")
    )
    children = joined_children(left, right, sizes, left < 0)
    condition = condition.astype(np.float64)

    # XGBoost sends a split's own categories to the right, so these nodes swap their sides.
    spans, bits = _category_sets(file, sizes)
    categorical = spans[:, 1] > 0
    children[categorical] = children[categorical, ::-1]
    tests = column, np.nextafter(condition, -np.inf), (default_left > 0) != categorical, spans, bits

    value = _leaf_values(file, condition, left, right, sizes)
    dropout = _field(file, "weight_drop")[0]
    if len(dropout):
        value = value * np.repeat(dropout, sizes)[:, None]
    first_output = _field(file, "tree_info")[0].astype(np.int64)
    missing = estimator.missing if is_wrapper(estimator) else np.nan
    categories = _trained_categories(whole, table)
    return Forest(
        Nodes.of(starts(sizes), children, *tests),
        value,
        first_output=first_output,
        mixing=np.eye(first_output.max(initial=0) + value.shape[1]),
        columns=lambda table: _as_seen(table, categories, missing),
        owners=np.arange(whole.num_features()),
        find_gain=lambda: _field(file, "loss_changes")[0].astype(np.float64),
    )


def _field(file: bytes, key: str) -> tuple[Any, list[int]]:
    """All arrays of one name, end to end, and their lengths. Parsing the whole file takes far longer."""
    marker = b"L" + len(key).to_bytes(8) + key.encode() + b"["
    parts, sizes, at, dtype = [], [], 0, np.dtype(np.int64)
    while (at := file.find(marker, at)) >= 0:
        at += len(marker)
        if file[at] != ord("$"):
            numbers = _one_by_one(file, at)
            return numbers, [len(numbers)]
        dtype, size = _DTYPES[file[at + 1]], int.from_bytes(file[at + 4 : at + 12])
        start, at = at + 12, at + 12 + size * dtype.itemsize
        parts.append(file[start:at])
        sizes.append(size)
    return np.frombuffer(b"".join(parts), dtype), sizes


def _one_by_one(file: bytes, at: int) -> Any:
    """An array in which each number carries its own type."""
    size, at, numbers = int.from_bytes(file[at + 2 : at + 10]), at + 10, []
    for _ in range(size):
        dtype = _DTYPES[file[at]]
        numbers.append(np.frombuffer(file, dtype, 1, at + 1).item())
        at += 1 + dtype.itemsize
    return np.array(numbers)


def _leaf_values(file: bytes, condition: Floats, left: Ints, right: Ints, sizes: list[int]) -> Floats:
    """A leaf holds its number in place of a condition, or points to its vector with its right child."""
    vectors, lengths = _field(file, "leaf_weights")
    if not len(vectors):
        return condition[:, None]
    vectors = vectors.reshape((left < 0).sum(), -1).astype(np.float64)
    first = np.repeat(starts(lengths) // vectors.shape[1], sizes)
    return vectors[np.where(left < 0, first + right, 0)]


def _category_sets(file: bytes, sizes: list[int]) -> tuple[Ints, Any]:
    spans = np.zeros((sum(sizes), 2), np.int64)
    codes = _field(file, "categories")[0]
    if not len(codes):
        return spans, ()
    nodes, per_tree = _field(file, "categories_nodes")
    nodes = nodes + np.repeat(starts(sizes), per_tree)
    words = int(codes.max()) // 32 + 1
    spans[nodes, 0], spans[nodes, 1] = np.arange(len(nodes)) * words, words
    bits = np.zeros((len(nodes), words), np.uint32)
    which = np.repeat(np.arange(len(nodes)), _field(file, "categories_sizes")[0])
    np.bitwise_or.at(bits, (which, codes // 32), np.uint32(1) << (codes % 32).astype(np.uint32))
    return spans, bits.ravel()


def _trained_categories(booster: Any, table: Any) -> list[list[Any]] | None:
    """XGBoost recodes a DataFrame's categories to those of training."""
    if not (hasattr(table, "iloc") and "c" in (booster.feature_types or ())):
        return None
    trained = booster.get_categories(export_to_arrow=True)
    return None if trained.empty() else [c.to_pylist() for _, c in trained.to_arrow() if c is not None]


def _as_seen(table: Any, categories: list[list[Any]] | None, missing: float) -> Any:
    if hasattr(table, "tocoo"):
        # What a sparse matrix leaves out is missing, not zero.
        cells, table = table.tocoo(), np.full(table.shape, np.nan)
        table[cells.row, cells.col] = cells.data
    matrix = as_matrix(
        category_codes(table, categories) if isinstance(table, pd.DataFrame) else table, np.float32
    )
    matrix[matrix == np.float32(missing)] = np.nan
    return matrix
