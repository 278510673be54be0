"""Global surrogates: a small tree and a linear model, each trained to imitate the model's output."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.schema import Floats, Ints
from stability_audit.data.task import Task
from stability_audit.effects.base import Effect, Examined, Measured, tidy
from stability_audit.effects.glm.terms import Basis, texts
from stability_audit.effects.grids import Grid
from stability_audit.effects.sample import Sample
from stability_audit.stats.correlation import unit_vectors, with_the_others
from stability_audit.stats.evidence import Tables

KINDS = ("tree", "linear")
_FEWEST_ROWS_IN_LEAF = 5
# The tree's column, the number of grid points that lie below the cut, and whether the rule holds above it.
type _Condition = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class GlobalSurrogates(Effect):
    """Both learn on two thirds of the sample, which is in random order, and are judged on the last third.

    The tree cuts only at grid points, so that its rules can recur word for word in another refit.
    """

    sample: Sample
    grids: Sequence[Grid]
    depth: int = 3

    def keys(self) -> Tables:
        return {
            "surrogate": pd.DataFrame({"kind": KINDS}),
            "surrogate_terms": pd.DataFrame(
                {"term": [text for basis in self._bases for text in basis.labels()]}
            ),
            "surrogate_features": pd.DataFrame({"feature": [grid.feature.name for grid in self.grids]}),
        }

    def measure(self, examined: Examined) -> Measured:
        from sklearn.linear_model import Ridge
        from sklearn.tree import DecisionTreeRegressor

        outputs, cut = examined.model(self.sample.rows), 2 * len(self.sample) // 3
        weights, judged = self.sample.weights[:cut] * len(self.sample), self.sample[cut:]
        steps = np.column_stack([self._steps(grid, level) for grid, level in self._tree_columns])
        terms = np.hstack([basis.columns(self.sample.rows) for basis in self._bases])
        units = np.where(np.ptp(terms[:cut], axis=0) > 0, terms[:cut].std(axis=0), 1)
        # The tree's stopping rule is absolute, so it learns an output of size 1.
        mean, size = outputs.mean(axis=0), outputs.std(axis=0).max() or 1
        tree = DecisionTreeRegressor(
            max_depth=self.depth, min_samples_leaf=_FEWEST_ROWS_IN_LEAF, random_state=0
        )
        tree.fit(steps[:cut], (outputs[:cut] - mean) / size, weights)
        line = Ridge(alpha=1e-3).fit(terms[:cut] / units, outputs[:cut], weights)
        imitations = np.stack(
            [
                tree.predict(steps[cut:]).reshape(len(judged), -1) * size + mean,
                line.predict(terms[cut:] / units).reshape(len(judged), -1),
            ]
        )
        errors = ((imitations - outputs[cut:]) ** 2).sum(axis=2) @ judged.weights
        leaves, paths = zip(*_paths(tree.tree_, 0, ()), strict=True)
        owners = np.array([self.grids.index(grid) for grid, _ in self._tree_columns])
        return {
            "surrogate.fidelity": 1 - errors / (judged.variance(outputs[cut:]) or np.nan),
            "surrogate_terms.coefficient": line.coef_.reshape(-1, len(units)).T / units[:, None],
            "surrogate_features.share": np.bincount(owners, tree.feature_importances_),
            "imitation.outputs": imitations,
            "leaves.paths": np.array([[*path, *[(-1, 0, 0)] * (self.depth - len(path))] for path in paths]),
            "leaves.effect": tree.tree_.value[list(leaves), :, 0] * size + mean,
            "leaves.share": tree.tree_.weighted_n_node_samples[list(leaves)] / weights.sum(),
        }

    def laid_out(self, measured: Measured, task: Task) -> Tables:
        return super().laid_out(measured, task) | {"surrogate_rules": self._rules(measured, task)}

    def summary(self, refits: Sequence[Measured], task: Task) -> Tables:
        """Adds how alike the refits' surrogates are, and how often the most typical tree's rules recur."""
        tables = super().summary(refits, task)
        imitations = np.stack([refit["imitation.outputs"] for refit in refits], axis=1)
        centred = (imitations - imitations.mean(axis=2, keepdims=True)).reshape(len(KINDS), len(refits), -1)
        with_others = with_the_others(unit_vectors(centred))
        tables["surrogate"]["agreement"] = with_others.mean(axis=1)
        used = [refit["surrogate_features.share"] > 0 for refit in refits]
        tables["surrogate_features"]["used"] = np.mean(used, axis=0)
        rules = self._rules(refits[with_others[0].argmax()], task)
        found = [{self._rule(path) for path in refit["leaves.paths"]} for refit in refits]
        recurs = [np.mean([rule in own for own in found]) for rule in rules["rule"]]
        return tables | {"surrogate_rules": rules.assign(recurs=recurs)}

    @cached_property
    def _bases(self) -> list[Basis]:
        return [Basis.of(grid, self.sample.rows) for grid in self.grids]

    @cached_property
    def _tree_columns(self) -> list[tuple[Grid, int | None]]:
        """One column for a number, and one for each level of a category."""
        return [(grid, level) for grid in self.grids for level in _levels(grid)]

    def _steps(self, grid: Grid, level: int | None) -> Ints:
        """A number's count of grid points below it, where missing counts as lowest; or 1 for the level."""
        values = self.sample.rows[:, grid.position]
        if level is None:
            return np.where(np.isnan(values), -1, np.searchsorted(grid.points, values))
        return (values == grid.points[level]).astype(np.int64)

    def _rules(self, measured: Measured, task: Task) -> pd.DataFrame:
        rules = [self._rule(path) for path in measured["leaves.paths"]]
        keys = pd.DataFrame({"rule": rules, "share": measured["leaves.share"]})
        return tidy(keys, {"effect": measured["leaves.effect"]}, task)

    def _rule(self, path: Floats) -> str:
        """The conditions of a path, in the order of the features and without those that others imply."""
        parts = []
        for column in np.unique(path[path[:, 0] >= 0, 0]):
            grid, level = self._tree_columns[column]
            name, values, own = grid.feature.name, texts(grid), path[path[:, 0] == column]
            above, below = own[own[:, 2] == 1, 1], own[own[:, 2] == 0, 1]
            if level is not None:
                parts.append(f"{name} {'=' if len(above) else '≠'} {values[level]}")
                continue
            if len(above):
                parts.append(f"{name} > {values[above.max()]}" if above.max() >= 0 else f"{name} known")
            if len(below):
                gaps = not len(above) and np.isnan(self.sample.rows[:, grid.position]).any()
                bound = f"{name} ≤ {values[below.min()]}" + " (or missing)" * int(gaps)
                parts.append(bound if below.min() >= 0 else f"{name} missing")
        return " and ".join(parts) or "all rows"


def _levels(grid: Grid) -> Sequence[int | None]:
    if not grid.feature.categorical:
        return [None]
    return range(len(grid))


def _paths(
    tree: Any, node: int, path: tuple[_Condition, ...]
) -> Iterator[tuple[int, tuple[_Condition, ...]]]:
    if tree.children_left[node] < 0:
        yield node, path
        return
    column, cut = int(tree.feature[node]), int(np.floor(tree.threshold[node]))
    yield from _paths(tree, tree.children_left[node], (*path, (column, cut, 0)))
    yield from _paths(tree, tree.children_right[node], (*path, (column, cut, 1)))
