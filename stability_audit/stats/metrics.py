"""The metrics of accuracy. Each is written once, in terms of weighted means over the held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import numpy as np
import scipy

from stability_audit.data.schema import Floats, Ints
from stability_audit.data.task import Ranking
from stability_audit.stats.evidence import HeldOut
from stability_audit.stats.measures import SKILL

MISCALIBRATION = "miscalibration"


@dataclass(eq=False)
class Pairing:
    """Each row's target, set against the response of the row that it has `met`: its own, or another's.

    `mean` is a weighted mean over the last axis. `ranks` spares working them out again.
    """

    rows: HeldOut
    met: Ints
    mean: Callable[[Floats], Floats]
    ranks: dict[int, Ints] | None = None

    @np.errstate(divide="ignore", invalid="ignore")
    def metrics(self) -> dict[str, Floats]:
        apart = () if self.rows.recalibrated is None else (MISCALIBRATION,)
        found = {name: METRICS[name].of(self) for name in (*self.rows.observed.task.metrics, *apart, "skill")}
        return {name: np.where(np.isfinite(values), values, np.nan) for name, values in found.items()}

    @cached_property
    def target(self) -> Floats:
        return self.rows.observed.per_unit

    @cached_property
    def response(self) -> Floats:
        return self.rows.response.take(self.met, axis=0)

    @cached_property
    def loss(self) -> Floats:
        return self.mean(self.rows.observed.task.losses(self.target[None], self.response))

    def skill(self) -> Floats:
        if isinstance(self.rows.observed.task, Ranking):
            return 2 * self.concordance - 1  # A constant has half of the pairs wrong.
        return 1 - self._judged_loss / self._constant_loss

    def miscalibration(self) -> Floats:
        return (self.loss - self._judged_loss) / self._constant_loss

    def mae(self) -> Floats:
        return self.mean(np.abs(self.response - self.target))

    def r(self) -> Floats:
        # Measured from a typical value, the moments keep their digits and a constant is exactly zero.
        y, fit = self.target - self.target[0], self.response - self.rows.response[0]
        return self._covariance(y, fit) / np.sqrt(self._covariance(y, y) * self._covariance(fit, fit))

    def r2(self) -> Floats:
        y = self.target - self.target[0]
        return 1 - self.loss / self._covariance(y, y)

    def auc(self) -> Floats:
        ranks = self.ranks or class_ranks(self.rows)
        return np.mean([self._area(label, rank[self.met]) for label, rank in ranks.items()], axis=0)

    @cached_property
    def concordance(self) -> Floats:
        """The share of pairs in the right order, among those that one model has scored and that compete."""
        from stability_audit.data.concordance import right_pairs  # Numba is slow to import.

        rows, task = self.rows, self.rows.observed.task
        assert isinstance(task, Ranking)
        queries, weights = rows.queries, rows.observed.amounts
        blocks, ranks = rows.scored_together(), task.ranks(rows.response)[self.met]
        counts = right_pairs(*task.levels(self.target), blocks, weights, np.vstack([ranks, 0 * ranks[:1]]))
        right, pairs = counts[:-1], 2 * counts[-1]
        share = self.mean(right) / self.mean(pairs)
        # A row that `mean` leaves out also leaves the pairs of the other groups' rows.
        return 2 * share - right @ weights / (pairs @ weights) if queries is None else share

    @cached_property
    def _judged_loss(self) -> Floats:
        if (recalibrated := self.rows.recalibrated) is None:
            return self.loss
        return self.mean(
            self.rows.observed.task.losses(self.target[None], recalibrated.take(self.met, axis=0))
        )

    @cached_property
    def _constant_loss(self) -> Floats:
        return self.mean(self.rows.observed.task.losses(self.target, self.rows.constant))

    def _covariance(self, first: Floats, second: Floats) -> Floats:
        return self.mean(first * second) - self.mean(first) * self.mean(second)

    def _area(self, label: int, ranks: Ints) -> Floats:
        """The area under one class's ROC curve, from the share of the other side that each row outranks.

        Both sides' shares average to the area. Counting each side's departure from it makes the value move
        correctly when `mean` leaves rows out, as in DeLong's variance.
        """
        members, mean = (self.target == label).astype(np.float64), self.mean
        weights, width = self.rows.observed.amounts, int(ranks.max()) + 1
        cells = ranks + width * np.arange(len(ranks))[:, None]

        def share_below(side: Floats) -> Floats:
            shares = np.tile(weights * side / (weights @ side), len(ranks))
            at_rank = np.bincount(cells.ravel(), shares, width * len(ranks)).reshape(len(ranks), width)
            return (at_rank.cumsum(axis=1) - at_rank / 2).take(cells)

        wins, losses = members * share_below(1 - members), (1 - members) * (1 - share_below(members))
        area = wins @ weights / (members @ weights)
        return mean(wins) / mean(members) + mean(losses) / mean(1 - members) - area


def class_ranks(rows: HeldOut) -> dict[int, Ints]:
    """The dense ranks of each class's probabilities. Of two classes, the second says it all."""
    task = rows.observed.task
    labels = np.unique(task.strata(rows.observed.target)) if task.multiclass else range(1, len(task.classes))
    return {int(label): np.unique(rows.response[:, label], return_inverse=True)[1] for label in labels}


def _above_zero(value: float, steps: Floats) -> Floats:
    return value * np.exp(steps / value)


def _below_one(value: float, steps: Floats) -> Floats:
    return 1 - _above_zero(1 - value, -steps)


def _share(value: float, steps: Floats) -> Floats:
    return scipy.special.expit(scipy.special.logit(value) + steps / (value * (1 - value)))


@dataclass(frozen=True)
class Metric:
    label: str
    of: Callable[[Pairing], Floats]
    # Takes steps from a value on a scale without ends, where the errors are nearer to normal.
    stepped: Callable[[float, Floats], Floats] = _above_zero

    @property
    def is_loss(self) -> bool:
        return self.stepped is _above_zero

    @np.errstate(all="ignore")
    def interval(self, value: float, reach: float) -> Floats:
        """The value and its bounds."""
        exact = reach <= 1e-12 * abs(value)
        return np.append(value, [value, value] if exact else self.stepped(value, reach * np.array([-1, 1])))


METRICS = {
    "mae": Metric("Mean absolute error", Pairing.mae),
    "r": Metric(
        "Correlation with the target", Pairing.r, lambda r, steps: np.tanh(np.arctanh(r) + steps / (1 - r**2))
    ),
    "r2": Metric("R²", Pairing.r2, _below_one),
    "auc": Metric("AUC", Pairing.auc, _share),
    "concordance": Metric("Concordance", attrgetter("concordance"), _share),
    "log_loss": Metric("Log loss", attrgetter("loss")),
    "pinball_loss": Metric("Pinball loss", attrgetter("loss")),
    "deviance": Metric("Deviance", attrgetter("loss")),
    MISCALIBRATION: Metric("Skill lost to poor calibration", Pairing.miscalibration),
    SKILL.name: Metric(SKILL.label, Pairing.skill, _below_one),
}
