"""CatBoost's trees, from its binary model file, whose schema is in catboost/libs/model/flatbuffers.

CatBoost numbers all the yes-or-no tests of a model, and a row that passes a node's test goes right. Tests of
numbers are read here. Those of categories rest on hashes and target statistics, so the model is asked.
A number passes if, in single precision, it is above the border. `nan_mode` decides for a missing one.
"""

from typing import Any, NamedTuple

import numpy as np

from stability_audit.data.schema import Bools, Floats, Ints
from stability_audit.models.libraries.calling import thread_limit
from stability_audit.models.libraries.catboost.flatbuffer import FlatTable
from stability_audit.models.trees.forest import Forest, Nodes, as_matrix, starts
from stability_audit.models.unreadable import Unreadable

# The fields of the schema's TModelTrees.
_OUTPUTS, _SPLITS, _SIZES, _, _CATEGORICAL, _NUMERIC, _ONE_HOT, _STATISTICS = range(8)
_LEAF_VALUES, _LEAF_WEIGHTS, _STEPS, _LEAF_OF_NODE, _, _ESTIMATED = range(8, 14)
_NAN_PASSES = 2
_COMBINED = -1


class _Shape(NamedTuple):
    """For each node its children, its test if it splits, and else its number among all leaves."""

    roots: Ints
    children: Ints
    test: Ints
    leaf: Ints


def read(estimator: Any, table: Any) -> Forest:
    file = estimator._serialize_model()
    trees = _trees(file)
    if trees.tables(_ESTIMATED):
        raise Unreadable("CatBoost derives features from text or embeddings")
    shape = _uneven(trees) if len(trees.array(_STEPS, "<u4")) else _symmetric(trees)
    numeric, column, threshold, missing_left = _numeric_tests(trees)
    splits = shape.children[:, 0] >= 0
    asked = np.unique(shape.test[splits & (shape.test >= len(column))])
    categorical = _categorical_tests(trees)
    sources = categorical[asked - len(column)]
    if np.any(sources == _COMBINED):
        raise Unreadable(
            "CatBoost splits on combinations of categories (max_ctr_complexity=1 turns that off)"
        )

    # Each test of a category gets a column of its own, which holds the answer.
    column = np.concatenate([column, np.zeros(len(categorical) + 1, np.int64)])
    column[asked] = len(numeric) + np.arange(len(asked))
    threshold = np.pad(threshold, (0, len(categorical) + 1))
    missing_left = np.pad(missing_left, (0, len(categorical) + 1))
    nodes = Nodes.of(shape.roots, shape.children, *(a[shape.test] for a in (column, threshold, missing_left)))
    ask = _Questions(estimator, file, nodes, shape, asked) if len(asked) else None

    def columns(table: Any) -> Any:
        numbers = table.iloc[:, numeric] if hasattr(table, "iloc") else table[:, numeric]
        matrix = as_matrix(numbers, np.float32)
        return np.hstack([matrix, ask(table)]) if ask else matrix

    outputs = trees.number(_OUTPUTS, "i")
    value = (
        trees.array(_LEAF_VALUES, "<f8").reshape(-1, outputs)[shape.leaf] * estimator.get_scale_and_bias()[0]
    )
    return Forest(
        nodes,
        value,
        first_output=np.zeros(len(shape.roots), np.int64),
        mixing=np.eye(outputs),
        columns=columns,
        owners=np.concatenate([numeric, sources]),
        find_gain=lambda: _gain(nodes, value, trees.array(_LEAF_WEIGHTS, "<f8"), shape.leaf),
    )


def _trees(file: Any) -> FlatTable:
    # The file opens with four letters and a length.
    return FlatTable.behind(file, 8).table(1)


def _symmetric(trees: FlatTable) -> _Shape:
    """Each tree has one test for each level, and the last is the top one. Its nodes go level by level."""
    depths = trees.array(_SIZES, "<i4").astype(np.int64)
    leaves = 1 << depths
    sizes = 2 * leaves - 1
    roots = starts(sizes)
    local = np.arange(sizes.sum()) - np.repeat(roots, sizes)
    leaf = local - np.repeat(leaves - 1, sizes)
    splits = leaf < 0
    left = np.arange(len(local)) + local + 1
    children = np.column_stack([np.where(splits, left, -1), np.where(splits, left + 1, -1)])
    level = np.frexp(local + 1)[1] - 1
    test = np.append(trees.array(_SPLITS, "<i4"), 0)[np.repeat(np.cumsum(depths) - 1, sizes) - level]
    return _Shape(roots, children, test, np.where(splits, 0, leaf + np.repeat(starts(leaves), sizes)))


def _uneven(trees: FlatTable) -> _Shape:
    """Each node says how far off its children are. With only one, it is also the leaf on its other side."""
    steps = trees.array(_STEPS, "<u4").view("<u2").reshape(-1, 2).astype(np.int64)
    count, splits = len(steps), steps.any(axis=1)
    children = np.where(splits[:, None], np.arange(count)[:, None] + steps, -1)
    own_leaf = (steps == 0) & splits[:, None]
    children[own_leaf] = count + np.arange(own_leaf.sum())
    doubled = np.flatnonzero(own_leaf.any(axis=1))
    leaf = np.where(steps.all(axis=1), 0, trees.array(_LEAF_OF_NODE, "<u4")) // trees.number(_OUTPUTS, "i")
    return _Shape(
        starts(trees.array(_SIZES, "<i4")),
        np.pad(children, ((0, len(doubled)), (0, 0)), constant_values=-1),
        np.pad(np.where(splits, trees.array(_SPLITS, "<i4"), 0), (0, len(doubled))),
        np.concatenate([leaf, leaf[doubled]]).astype(np.int64),
    )


def _numeric_tests(trees: FlatTable) -> tuple[Ints, Ints, Floats, Bools]:
    """The table's numeric columns, and for each test of a number its column, border and side for NaN."""
    features = trees.tables(_NUMERIC)
    borders = [feature.array(3, "<f4") for feature in features]
    column = np.repeat(np.arange(len(features)), [len(of_feature) for of_feature in borders])
    positions = np.array([feature.number(2, "i", -1) for feature in features], np.int64)
    missing_left = np.array([feature.number(5, "b") != _NAN_PASSES for feature in features], bool)
    return positions, column, np.concatenate([[], *borders]), missing_left[column]


def _categorical_tests(trees: FlatTable) -> Ints:
    """The table's column behind each test of a category."""
    position = {f.number(0, "i", -1): f.number(1, "i", -1) for f in trees.tables(_CATEGORICAL)}
    sources = []
    for feature in trees.tables(_ONE_HOT):
        sources += [position[feature.number(0, "i", -1)]] * len(feature.array(1, "<i4"))
    for statistic in trees.tables(_STATISTICS):
        parts = statistic.table(0).table(0).table(0)
        categories, others = parts.array(0, "<i4"), len(parts.array(1, "<i8")) + len(parts.array(2, "<i8"))
        source = position[categories[0]] if len(categories) == 1 and not others else _COMBINED
        sources += [source] * len(statistic.array(1, "<f4"))
    return np.array(sources, np.int64)


class _Questions:
    """Gets the answers to tests from copies of the model in which each of them is the top of a tree."""

    def __init__(self, estimator: Any, file: bytes, nodes: Nodes, shape: _Shape, tests: Ints) -> None:
        from catboost import CatBoost

        right = np.zeros(len(shape.leaf), bool)
        for depth, level in enumerate(nodes.levels()):
            right[nodes.children[level]] = right[level, None] if depth else [False, True]
        is_leaf = nodes.children[:, 0] < 0
        self._right_of_top = np.zeros(shape.leaf.max() + 1, bool)
        self._right_of_top[shape.leaf[is_leaf]] = right[is_leaf]
        self._first_leaf = starts(estimator.get_tree_leaf_counts())

        hosts = np.flatnonzero(~is_leaf[nodes.roots])
        sizes = _trees(file).array(_SIZES, "<i4")
        tops = starts(sizes) if len(_trees(file).array(_STEPS, "<u4")) else np.cumsum(sizes) - 1
        self._copies = []
        for some in np.split(tests, range(len(hosts), len(tests), len(hosts))):
            edited, used = bytearray(file), hosts[: len(some)]
            _trees(edited).array(_SPLITS, "<i4")[tops[used]] = some
            self._copies.append((CatBoost().load_model(blob=bytes(edited)), used))

    def __call__(self, table: Any) -> Bools:
        leaves = [
            model.calc_leaf_indexes(table, ntree_end=int(used[-1]) + 1, thread_count=thread_limit())[:, used]
            + self._first_leaf[used]
            for model, used in self._copies
        ]
        return self._right_of_top[np.hstack(leaves)]


def _gain(nodes: Nodes, value: Floats, leaf_weights: Floats, leaf: Ints) -> Floats:
    """CatBoost keeps no gains. This is the weighted sum of squares between the two sides of each split."""
    if not len(leaf_weights):
        return np.full(len(value), np.nan)
    weight, mean, gain = leaf_weights[leaf], value.copy(), np.zeros(len(value))
    for level in reversed(list(nodes.levels())):
        left, right = nodes.children[level].T
        weight[level] = weight[left] + weight[right]
        share = np.divide(weight[left], weight[level], out=np.zeros(len(level)), where=weight[level] > 0)
        mean[level] = mean[right] + share[:, None] * (mean[left] - mean[right])
        gain[level] = share * weight[right] * np.square(mean[left] - mean[right]).sum(axis=1)
    return gain
