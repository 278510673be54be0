"""scikit-learn's trees, forests, bagged trees and boosters.

A value goes left if it is at most the threshold: in single precision, but in double for histogram boosting. A
missing value goes where the node says, and so does an unseen category.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stability_audit.data.schema import Floats
from stability_audit.models.libraries.sklearn import tree_family, without_resampler
from stability_audit.models.libraries.sklearn.categorical_splits import (
    has_categorical_features,
    read_category_bitsets,
)
from stability_audit.models.trees.forest import Forest, Nodes, as_matrix, joined_children, starts
from stability_audit.models.unreadable import Unreadable


def read(estimator: Any, table: Any) -> Forest:
    return _READERS[str(tree_family(estimator))](estimator)


def _single(estimator: Any) -> Forest:
    return summed(estimator, [estimator], _values([estimator]))


def _averaged(estimator: Any) -> Forest:
    trees = estimator.estimators_
    return summed(estimator, trees, _values(trees) / len(trees))


def _bagged(estimator: Any) -> Forest:
    trees = list(map(without_resampler, estimator.estimators_))
    values = [_values([tree]) for tree in trees]
    if hasattr(estimator, "classes_"):
        # A bag may lack a class.
        values = [v @ np.eye(estimator.n_classes_)[t.classes_] for v, t in zip(values, trees, strict=True)]
    value = np.concatenate(values) / len(trees)
    return _join_members(estimator, trees, value, estimator.estimators_features_)


def _voted(estimator: Any) -> Forest:
    if not hasattr(estimator, "classes_"):
        raise Unreadable("AdaBoostRegressor takes the median of its trees, not their sum")
    trees, classes = estimator.estimators_, estimator.n_classes_
    weights = estimator.estimator_weights_[: len(trees)] / estimator.estimator_weights_.sum()
    votes = np.eye(classes)[_values(trees).argmax(axis=1)] * classes / (classes - 1)
    value = votes * np.repeat(weights, [tree.tree_.node_count for tree in trees])[:, None]
    return _join_members(estimator, trees, value, [np.arange(estimator.n_features_in_)] * len(trees))


def _join_members(estimator: Any, trees: Sequence[Any], value: Floats, feature_subsets: Any) -> Forest:
    """Read trees that were fitted as separate estimators, each on its row of `feature_subsets`."""
    forest, subsets = summed(estimator, trees, value), np.array(feature_subsets)
    if not any(map(has_categorical_features, trees)):
        return replace(forest, nodes=forest.nodes._replace(column=subsets[forest.tree, forest.nodes.column]))

    def encode_for_each_tree(table: Any) -> Any:
        """Each tree has separate category codes, and therefore a separate block of columns."""
        matrix = np.asarray(table)
        return np.hstack([_encode_table(tree, matrix[:, subsets[index]]) for index, tree in enumerate(trees)])

    nodes = forest.nodes._replace(column=forest.tree * subsets.shape[1] + forest.nodes.column)
    return replace(forest, nodes=nodes, columns=encode_for_each_tree, owners=subsets.ravel())


def _encode_table(estimator: Any, table: Any, precision: type = np.float32) -> Any:
    """Return the matrix that the estimator's nodes test, with its codes for categories."""
    if has_categorical_features(estimator):
        table = estimator._preprocess_X(table, reset=False)
    return as_matrix(table, precision)


def _boosted(estimator: Any) -> Forest:
    if estimator.init_ != "zero" and not type(estimator.init_).__name__.startswith("Dummy"):
        raise Unreadable(f"its boosting starts from another model, {type(estimator.init_).__name__}")
    trees, (rounds, outputs) = estimator.estimators_.ravel(), estimator.estimators_.shape
    forest = summed(estimator, trees, _values(trees) * estimator.learning_rate)
    return replace(forest, first_output=np.tile(np.arange(outputs), rounds), mixing=np.eye(outputs))


def _values(trees: Sequence[Any]) -> Floats:
    return np.concatenate([tree.tree_.value for tree in trees])[:, 0]


def summed(estimator: Any, trees: Sequence[Any], value: Floats) -> Forest:
    node, sizes = _stacked([tree.tree_.__getstate__()["nodes"] for tree in trees])
    children = joined_children(node["left_child"], node["right_child"], sizes, node["left_child"] < 0)
    tests = node["feature"], node["threshold"], node["missing_go_to_left"]

    def gain() -> Floats:
        loss = node["impurity"] * node["weighted_n_node_samples"]
        return loss - loss[children].sum(axis=1)

    return Forest(
        Nodes.of(starts(sizes), children, *tests, *read_category_bitsets(trees, node, sizes)),
        value,
        first_output=np.zeros(len(trees), np.int64),
        mixing=np.eye(value.shape[1]),
        columns=partial(_encode_table, estimator),
        owners=np.arange(estimator.n_features_in_),
        find_gain=gain,
    )


def _histogram_boosted(estimator: Any) -> Forest:
    trees = [tree for one_round in estimator._predictors for tree in one_round]
    node, sizes = _stacked([tree.nodes for tree in trees])
    children = joined_children(node["left"], node["right"], sizes, node["is_leaf"] == 1)
    sets = [tree.raw_left_cat_bitsets for tree in trees]
    words = sets[0].shape[1]
    first_set = np.repeat(starts([len(of_tree) for of_tree in sets]), sizes)
    spans = np.column_stack([first_set + node["bitset_idx"], node["is_categorical"]]) * words
    tests = node["feature_idx"], node["num_threshold"], node["missing_go_to_left"]
    outputs, categorical = estimator.n_trees_per_iteration_, estimator.is_categorical_
    return Forest(
        Nodes.of(starts(sizes), children, *tests, spans, np.concatenate(sets).ravel()),
        node["value"].reshape(-1, 1).copy(),
        first_output=np.arange(len(trees)) % outputs,
        mixing=np.eye(outputs),
        columns=partial(_encode_table, estimator, precision=np.float64),
        # The model moves its categorical columns to the front.
        owners=np.arange(estimator.n_features_in_)
        if categorical is None
        else np.argsort(~categorical, kind="stable"),
        find_gain=lambda: node["gain"],
    )


def _stacked(records: list[Any]) -> tuple[Any, list[int]]:
    # np.concatenate would compare the fields of every pair of arrays, at many times the cost.
    joined = b"".join([array.tobytes() for array in records])
    return np.frombuffer(joined, records[0].dtype), [len(array) for array in records]


_READERS = {
    "DecisionTree": _single,
    "RandomForest": _averaged,
    "ExtraTrees": _averaged,
    "Bagging": _bagged,
    "AdaBoost": _voted,
    "GradientBoosting": _boosted,
    "HistGradientBoosting": _histogram_boosted,
}
