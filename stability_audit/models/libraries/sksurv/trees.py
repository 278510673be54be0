"""scikit-survival's trees, forests and booster, which keep their nodes as scikit-learn does."""

from dataclasses import replace
from typing import Any

import numpy as np

from stability_audit.data.schema import Floats
from stability_audit.models.libraries.sklearn.trees import summed
from stability_audit.models.libraries.sksurv import FORESTS, event_times, is_a, node_risks
from stability_audit.models.trees.forest import Forest


def read(estimator: Any, table: Any) -> Forest:
    if is_a(estimator, FORESTS):
        return _forest(estimator)
    trees = estimator.estimators_[:, 0]
    # Dropout leaves each tree with a weight of its own.
    scales = getattr(estimator, "_scale", np.ones(len(trees))) * estimator.learning_rate
    values = [tree.tree_.value[:, 0] * scale for tree, scale in zip(trees, scales, strict=False)]
    return summed(estimator, trees, np.concatenate(values))


def _forest(estimator: Any) -> Forest:
    trees = getattr(estimator, "estimators_", [estimator])
    risks = np.concatenate([node_risks(tree) for tree in trees]) / len(trees) / event_times(estimator)
    forest = summed(estimator, trees, risks[:, None])
    sizes = np.concatenate([tree.tree_.weighted_n_node_samples for tree in trees])

    def gain() -> Floats:
        """A log-rank split has no impurity. This is how far it moves its rows' risks."""
        children = forest.nodes.children
        return (sizes[children] * (risks[children] - risks[:, None]) ** 2).sum(axis=1)

    return replace(forest, find_gain=gain)
