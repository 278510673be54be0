"""LightGBM's trees, from the text of its model file.

A value goes left if it is at most the threshold: in double precision, but in single for an array of integers.
In "rf" mode the margin is the mean of the trees, which the link turns into the prediction. LightGBM's own
`raw_score` is their sum.
"""

import re
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.schema import Floats, Ints
from stability_audit.models.libraries.lightgbm import averaged_rounds, booster_of
from stability_audit.models.trees.forest import Forest, Nodes, as_matrix, category_codes, starts
from stability_audit.models.unreadable import Unreadable

# The bits of a split's decision_type.
_CATEGORICAL, _DEFAULT_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8
_ZERO = float(np.float32(1e-35))


def read(estimator: Any, table: Any) -> Forest:
    """The splits of all trees come first, then their leaves."""
    booster = booster_of(estimator)
    text = booster.model_to_string()
    if "\nis_linear=1\n" in text:
        raise Unreadable("linear_tree puts a linear model in each leaf")
    leaves = _numbers(text, "num_leaves")
    splits = leaves - 1
    first_split, first_leaf = starts(splits), splits.sum() + starts(leaves)

    def padded(of_splits: Any, fill: int = 0) -> Any:
        return np.concatenate([of_splits, np.full((leaves.sum(), *of_splits.shape[1:]), fill)])

    child = np.column_stack([_numbers(text, "left_child"), _numbers(text, "right_child")])
    tree = np.repeat(np.arange(len(leaves)), splits)
    children = np.where(child < 0, first_leaf[tree, None] + ~child, first_split[tree, None] + child)
    kind, threshold = _numbers(text, "decision_type"), _numbers(text, "threshold", np.float64)
    categorical = kind & _CATEGORICAL > 0
    # A split that saw no missing value treats NaN as zero.
    missing_left = np.where(kind & (_ZERO_IS_MISSING | _NAN_IS_MISSING), kind & _DEFAULT_LEFT, threshold >= 0)

    # Splits that count zero as missing test a copy of their column in which it is.
    width, column = booster.num_feature(), _numbers(text, "split_feature")
    copies = (kind & _ZERO_IS_MISSING > 0) & ~categorical
    copied, copy = np.unique(column[copies], return_inverse=True)
    column[copies] = width + copy

    def columns(table: Any) -> Floats:
        matrix = _as_seen(table, booster.pandas_categorical)
        return np.hstack([matrix, np.where(matrix[:, copied] == 0, np.nan, matrix[:, copied])])

    spans = np.zeros((len(kind), 2), np.int64)
    bits: Any = ()
    if categorical.any():
        spans[categorical] = _category_spans(text, tree[categorical], threshold[categorical])
        bits = _numbers(text, "cat_threshold")
    tests = padded(column), padded(threshold), padded((missing_left > 0) & ~categorical), padded(spans)
    value = _numbers(text, "leaf_value", np.float64) / averaged_rounds(estimator)
    outputs = booster.num_model_per_iteration()
    return Forest(
        Nodes.of(np.where(splits > 0, first_split, first_leaf), padded(children, -1), *tests, bits),
        np.concatenate([np.zeros(len(kind)), value])[:, None],
        first_output=np.arange(len(leaves)) % outputs,
        mixing=np.eye(outputs),
        columns=columns,
        owners=np.concatenate([np.arange(width), copied]),
        find_gain=lambda: padded(_numbers(text, "split_gain", np.float64)),
    )


def _numbers(text: str, key: str, kind: type = np.int64) -> Any:
    """The numbers of one field, over all trees."""
    return np.fromstring(" ".join(re.findall(f"\n{key}=(.+)", text)), kind, sep=" ")


def _category_spans(text: str, tree: Ints, threshold: Floats) -> Ints:
    """A categorical split's threshold numbers its set. A tree with k sets lists k + 1 bounds, from 0."""
    lengths = np.diff(_numbers(text, "cat_boundaries"))
    lengths = lengths[lengths > 0]
    which = starts(_numbers(text, "num_cat"))[tree] + threshold.astype(np.int64)
    return np.column_stack([starts(lengths), lengths])[which]


def _as_seen(table: Any, categories: list[list[Any]] | None) -> Any:
    if isinstance(table, pd.DataFrame):
        matrix = as_matrix(category_codes(table, categories), np.float64)
    else:
        matrix = as_matrix(table, np.float64 if table.dtype in (np.float64, object) else np.float32)
    matrix[np.abs(matrix) <= _ZERO] = 0
    return matrix
