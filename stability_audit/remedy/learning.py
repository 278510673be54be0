"""Remedies that learn from the data. Each fit learns from its own rows, or the audit would be circular."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.schema import Floats
from stability_audit.explainers.base import Request
from stability_audit.explainers.shap import Shap
from stability_audit.models.columnwise import owners
from stability_audit.models.estimators import with_last
from stability_audit.models.libraries import library_of
from stability_audit.models.libraries.calling import dense
from stability_audit.models.training import Lesson
from stability_audit.models.wrapper import Wrapper
from stability_audit.resampling.draws import derived_seed

_ROWS, _BACKGROUND = 48, 16
_ROUGH = Shap(tolerance=0.2, max_rows=1024)
_FEWEST_FEATURES = 3
_PAIRS = 2
# Rank correlations: of a feature with its attribution, and with a column that is only that feature rescaled.
_ONE_WAY, _RESCALED = 0.6, 0.999


class _Learning(Wrapper):
    def __init__(self, estimator: Any, random_state: Any = None) -> None:
        self.estimator = estimator
        self.random_state = random_state


class StableFeatures(_Learning):
    """The estimator on those features whose attributions agree between halves of its training rows."""

    @property
    def trainings(self) -> float:
        return 2 * _PAIRS + 1

    def learn(self, lesson: Lesson, seed: int) -> tuple[Any, ...]:
        _, values = _explained_by_halves(lesson, _PAIRS, seed)
        first, second = values[::2], values[1::2]
        shared, noise = (each.mean(axis=(0, 1)) for each in (first * second, (first - second) ** 2 / 2))
        kept = shared > noise
        kept[np.argsort(-shared)[:_FEWEST_FEATURES]] = True
        return (lesson.fitted(seed, kept),)


class Monotone(_Learning):
    """The estimator, held to rise or fall with each feature where both halves of its training rows do."""

    @property
    def trainings(self) -> float:
        return 4  # two halves, and all rows without and with constraints

    def learn(self, lesson: Lesson, seed: int) -> tuple[Any, ...]:
        rows, values = _explained_by_halves(lesson, 1, seed)
        trends = np.array([_rank_correlations(rows, half) for half in values])
        directions = np.trunc(
            (np.sign(trends) * (np.abs(trends) > _ONE_WAY)).mean(axis=0)
        )  # 0 unless all agree
        directions[lesson.schema.categorical] = 0

        # Constraints are on the columns behind a Pipeline's steps, which only a fitted one can tell.
        free = lesson.trained(seed)
        features = owners(free.parts, free.schema, rows)
        columns = pd.DataFrame(dense(free.transform(rows))).apply(pd.to_numeric, errors="coerce")
        follows = _rank_correlations(rows[:, features], columns.to_numpy(float, na_value=np.nan))
        signs = directions[features] * np.sign(follows) * (np.abs(follows) > _RESCALED)
        signs *= 1 if free.mixing[-1, 0] > 0 else -1  # the explained class may be the model's first

        def constrained(estimator: Any) -> Any:
            estimator.set_params(**library_of(estimator).monotone(estimator, signs.astype(int).tolist()))
            return estimator

        recipe = replace(lesson.recipe, model=with_last(lesson.recipe.model, constrained))
        return (replace(lesson, recipe=recipe).fitted(seed),)


def _explained_by_halves(lesson: Lesson, pairs: int, seed: int) -> tuple[Floats, Floats]:
    """Some encoded rows, and their (half, row, feature) attributions, each pair's halves side by side."""
    rng = np.random.default_rng(derived_seed(seed, "probes"))
    rows, background = (rng.permutation(lesson.encoded)[:count] for count in (_ROWS, _BACKGROUND))
    halves = [half for pair in range(pairs) for half in lesson.halves(derived_seed(seed, "halves", pair))]
    models = [half.trained(derived_seed(seed, "half", number)) for number, half in enumerate(halves)]
    outputs = models[0].outputs_to_explain(rows)
    requests = (Request(model, rows, outputs, background, seed) for model in models)
    return rows, np.array([_ROUGH.explain(request).values for request in requests])


def _rank_correlations(first: Floats, second: Floats) -> Floats:
    """Column by column, over the rows that both know. A column that does not vary has 0."""
    unknown = np.isnan(first) | np.isnan(second)
    ranks = [pd.DataFrame(each).mask(unknown).rank() for each in (first, second)]
    return np.asarray(ranks[0].corrwith(ranks[1]).fillna(0))
