"""A generalised linear model whose terms are tables: each row of the data lies in one cell of each term."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse, special

from stability_audit.data.observations import Observations
from stability_audit.data.schema import Floats, Ints
from stability_audit.data.task import Classification, Rate, Task
from stability_audit.effects.sample import totals
from stability_audit.models.batching import batches
from stability_audit.resampling.parts import Members

# The positions of a term's features: none for the intercept, one for a main effect, two for a pair.
type Key = tuple[int, ...]

# A weak prior, with a deviation of 2 on the margin. It keeps a band without a single claim finite.
PRIOR_PRECISION = 0.25
_MOST_STEPS = 100
# Moves of the margin: below the first the curvature has hardly changed, and below the second nothing has.
_SMALL_MOVE, _NO_MOVE = 0.3, 1e-6


@dataclass(frozen=True)
class Family:
    """Logistic for two classes, Tweedie with a log link for counts and costs, else least squares."""

    task: Task

    @property
    def link(self) -> str:
        if isinstance(self.task, Classification):
            return "logit"
        return "log" if isinstance(self.task, Rate) else "identity"

    def margin(self, mean: float) -> float:
        return float({"logit": special.logit, "log": np.log, "identity": float}[self.link](mean))

    def mean(self, margin: Floats) -> Floats:
        if self.link == "identity":
            return margin
        return special.expit(margin) if self.link == "logit" else np.exp(margin)

    def response(self, margin: Floats) -> Floats:
        """What the task takes its loss on."""
        return self.mean(np.outer(margin, [-1, 1]) if self.link == "logit" else margin)

    def variance(self, mean: Floats) -> Floats:
        """Up to the dispersion."""
        if isinstance(self.task, Rate):
            return mean**self.task.power
        return mean * (1 - mean) if self.link == "logit" else np.ones_like(mean)

    def derivatives(self, target: Floats, margin: Floats) -> tuple[Floats, Floats]:
        """The slope of each row's log-likelihood in its margin, and the expected curvature."""
        mean = self.mean(margin)
        if isinstance(self.task, Rate) and self.task.power != 1:
            tilt = mean ** (1 - self.task.power)
            return tilt * (target - mean), tilt * mean
        return target - mean, self.variance(mean)


@dataclass(frozen=True, eq=False)
class Portfolio:
    """The rows that a GLM learns from, with what the constant model says about their noise."""

    observed: Observations

    @cached_property
    def family(self) -> Family:
        return Family(self.observed.task)

    @cached_property
    def target(self) -> Floats:
        return self.observed.per_unit

    @cached_property
    def amounts(self) -> Floats:
        return self.observed.amounts

    @cached_property
    def level(self) -> float:
        return self.family.margin(float(np.average(self.target, weights=self.amounts)))

    @cached_property
    def spread(self) -> float:
        """The size of a large effect on the margin."""
        if self.family.link != "identity":
            return 1.0
        return float(np.sqrt(np.average((self.target - self.level) ** 2, weights=self.amounts)))

    @cached_property
    def claim(self) -> float:
        """The curvature that tells as much as one claim does about a rate, or one row about a mean."""
        return dispersion(*Glm.constant(self).derivatives) / self.spread**2

    @cached_property
    def claims(self) -> float:
        """How much all rows tell, in that unit."""
        return float(Glm.constant(self).derivatives[1].sum() / self.claim)


def dispersion(slopes: Floats, curvatures: Floats) -> float:
    """A ratio of sums, which a claim on a day's exposure does not blow up as it does Pearson's mean."""
    return float(slopes @ slopes / curvatures.sum())


@dataclass(frozen=True, eq=False)
class Term:
    """`cells` has each row's cell, and `columns` each cell's part of the design: (cell, coefficient)."""

    cells: Ints
    columns: Floats

    @property
    def size(self) -> int:
        return self.columns.shape[1]

    def summed(self, values: Floats) -> Floats:
        return totals(self.cells, values, len(self.columns))


@dataclass(frozen=True, eq=False)
class Glm:
    """It has a `margin` for every row, and learns from each by its `weights`: 0 for one that is held out."""

    portfolio: Portfolio
    weights: Floats
    terms: Mapping[Key, Term]
    coefficients: Mapping[Key, Floats]
    margin: Floats

    @classmethod
    def constant(cls, portfolio: Portfolio) -> Glm:
        count, level = len(portfolio.target), portfolio.level
        intercept = Term(np.zeros(count, np.int64), np.ones((1, 1)))
        return cls(
            portfolio, portfolio.amounts, {(): intercept}, {(): np.array([level])}, np.full(count, level)
        )

    @property
    def size(self) -> int:
        return sum(term.size for term in self.terms.values())

    @cached_property
    def derivatives(self) -> tuple[Floats, Floats]:
        """For every row, held out or not."""
        slopes, curvatures = self.portfolio.family.derivatives(self.portfolio.target, self.margin)
        return self.portfolio.amounts * slopes, self.portfolio.amounts * curvatures

    def effects(self, key: Key) -> Floats:
        """What each cell of a term adds to the margin."""
        return self.terms[key].columns @ self.coefficients[key]

    def on(self, rows: Ints) -> Glm:
        """The same terms, fitted to these rows alone."""
        weights = np.zeros(len(self.weights))
        weights[rows] = self.portfolio.amounts[rows]
        return replace(self, weights=weights).refitted()

    def refitted(self) -> Glm:
        return self._solved(list(self.terms))

    def changed(self, new: Mapping[Key, Term]) -> Glm:
        """With these terms, fitted while the others hold still. A term without columns goes."""
        terms, coefficients, margin = dict(self.terms), dict(self.coefficients), self.margin
        for key, term in new.items():
            before = self.effects(key) if key in terms else np.zeros(len(term.columns))
            terms[key], coefficients[key] = term, np.linalg.pinv(term.columns, 1e-8) @ before
            margin = margin + (term.columns @ coefficients[key] - before)[term.cells]
            if not term.size:
                del terms[key], coefficients[key]
        start = replace(self, terms=terms, coefficients=coefficients, margin=margin)
        return start._solved([(), *(key for key in new if key in terms)])

    def errors(self, units: Ints) -> dict[Key, Floats]:
        """The standard error of each cell's effect, by the sandwich formula over units: groups or rows."""
        keys, (slopes, curvatures) = list(self.terms), self.derivatives
        members = Members(units)
        noise = np.diag(self._prior(keys)) * self.portfolio.claim * self.portfolio.spread**2
        for some in batches(len(members), self.size):
            rows = members.of(np.arange(len(members))[some])
            by_unit = sparse.csr_array((slopes[rows], (units[rows] - some.start, np.arange(len(rows)))))
            scores = by_unit @ self._design(keys, rows)
            noise += scores.T @ scores
        inverse = np.linalg.inv(self._curvature(keys, curvatures))
        covariance = inverse @ noise @ inverse
        errors: dict[Key, Any] = {}
        for key, own in self._places(keys):
            columns = self.terms[key].columns
            errors[key] = np.sqrt((columns @ covariance[own, own] * columns).sum(axis=1).clip(0))
        return errors

    def _solved(self, keys: list[Key]) -> Glm:
        """Fisher scoring for the coefficients of these terms."""
        portfolio, terms, prior = self.portfolio, [self.terms[key] for key in keys], self._prior(keys)
        values, margin = np.concatenate([self.coefficients[key] for key in keys]), self.margin
        places, moved = dict(self._places(keys)), np.inf
        for _ in range(_MOST_STEPS):
            slopes, curvatures = (
                self.weights * d for d in portfolio.family.derivatives(portfolio.target, margin)
            )
            if moved > _SMALL_MOVE:
                inverse, moved = np.linalg.inv(self._curvature(keys, curvatures)), 0
            step = inverse @ (np.concatenate([t.summed(slopes) @ t.columns for t in terms]) - prior * values)
            move: Any = sum(
                (t.columns @ step[own])[t.cells] for t, own in zip(terms, places.values(), strict=True)
            )
            reach = np.abs(move).max() / portfolio.spread
            share = self._safe_share(margin, move, values, step, prior) if reach > _SMALL_MOVE else 1
            values, margin, moved = values + share * step, margin + share * move, moved + share * reach
            if reach < _NO_MOVE or portfolio.family.link == "identity":
                break
        solved = {key: values[own] for key, own in places.items()}
        return replace(self, coefficients={**self.coefficients, **solved}, margin=margin)

    def _safe_share(self, margin: Floats, move: Floats, values: Floats, step: Floats, prior: Floats) -> float:
        """The step is halved until the likelihood no longer falls more steeply at its end than it rose."""

        def slope(share: float) -> float:
            slopes = self.portfolio.family.derivatives(self.portfolio.target, margin + share * move)[0]
            return float((self.weights * slopes) @ move - (prior * (values + share * step)) @ step)

        share, start = 1.0, abs(slope(0))
        with np.errstate(all="ignore"):
            while not slope(share) >= -start / 2 and share > _NO_MOVE:
                share /= 2
        return share

    def _places(self, keys: Iterable[Key]) -> Iterator[tuple[Key, slice]]:
        start = 0
        for key in keys:
            yield key, slice(start, start := start + self.terms[key].size)

    def _prior(self, keys: list[Key]) -> Floats:
        precision = PRIOR_PRECISION * self.portfolio.claim
        return np.concatenate([np.full(self.terms[key].size, precision if key else 0.0) for key in keys])

    def _design(self, keys: list[Key], rows: Ints | slice) -> Floats:
        return np.hstack([self.terms[key].columns.take(self.terms[key].cells[rows], axis=0) for key in keys])

    def _curvature(self, keys: list[Key], curvatures: Floats) -> Floats:
        total = np.diag(self._prior(keys))
        for rows in batches(len(curvatures), len(total), 2**17 * (1 + len(total) // 64)):
            design = self._design(keys, rows)
            design *= np.sqrt(curvatures[rows, None])
            total += design.T @ design
        return total
