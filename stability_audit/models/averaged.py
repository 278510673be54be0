"""The mean of refits, as an estimator."""

from math import ceil
from numbers import Real
from typing import Any

import numpy as np

from stability_audit.data.schema import Bools
from stability_audit.errors import InputError, require_count
from stability_audit.models.training import Lesson
from stability_audit.models.wrapper import Wrapper
from stability_audit.resampling.draws import derived_seed


class Averaged(Wrapper):
    """A scikit-learn estimator that averages several refits of a model, which makes it more stable.

    The mean is taken on the log-odds for boosters and logistic regression, on the logarithm for count models,
    and otherwise on the prediction or probability. SHAP stays exact, because the Shapley values of a mean are
    the mean of its members' values. Averaging does little for a linear model, which needs a stronger penalty
    instead.

    The audit option `ensemble=5` audits `sa.Averaged(model, members=5)`. Its verdict fails a `fitted` model
    that has fewer members.

    Args:
        estimator: An estimator, a Pipeline, a training function or a preset's name.
        members: The number of refits. Each has its own training seed.
        rows: The share of the rows that each member trains on, drawn without replacement. Groups stay whole,
            and classes keep their balance.
        columns: The share of the columns that each member sees. The others are held at their median or
            commonest value, so a Pipeline still finds its columns.
        random_state: The seed from which the members' seeds, rows and columns are drawn.

    Examples:
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> tree = DecisionTreeRegressor(max_depth=4)
        >>> averaged = sa.Averaged(tree, members=5, rows=0.8, columns=0.6, random_state=0).fit(X, y)
        >>> sa.explain(averaged, X[:5], X[:100]).engine
        'tree'
    """

    def __init__(
        self,
        estimator: Any,
        members: int = 10,
        rows: float = 1.0,
        columns: float = 1.0,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.members = members
        self.rows = rows
        self.columns = columns
        self.random_state = random_state

    @property
    def trainings(self) -> float:
        return self.members

    def check(self) -> None:
        require_count("members", self.members, 1)
        for name, share in ("rows", self.rows), ("columns", self.columns):
            if isinstance(share, bool) or not (isinstance(share, Real) and 0 < float(share) <= 1):
                raise InputError(f"{name} must be a share above 0 and at most 1, but is {share!r}.")

    def learn(self, lesson: Lesson, seed: int) -> tuple[Any, ...]:
        seeds = [seed, *(derived_seed(seed, "member", number) for number in range(1, self.members))]
        return tuple(
            lesson.some_rows(self.rows, derived_seed(own, "rows")).fitted(own, kept)
            for own, kept in zip(seeds, self._kept_columns(len(lesson.schema), seed), strict=True)
        )

    def _kept_columns(self, width: int, seed: int) -> list[Bools]:
        """Each member takes the columns that have been seen least, so that none is lucky or left out."""
        rng = np.random.default_rng(derived_seed(seed, "columns"))
        kept = np.zeros((self.members, width), dtype=bool)
        for own in kept:
            own[np.argsort(kept.sum(axis=0) + rng.random(width))[: ceil(self.columns * width)]] = True
        return list(kept)
