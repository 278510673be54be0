"""The kinds of target. A task says how its target is encoded, balanced, explained and judged."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd

from stability_audit.data.schema import Bools, Floats, Ints
from stability_audit.errors import InputError, listed, unknown_name
from stability_audit.limits import require_within_limits

type Scale = Literal["prediction", "probability", "margin"]
# What a model's output is, where it only orders rows. A hazard or duration has its logarithm as the margin.
type Score = Literal["order", "relevance", "hazard", "duration", "risk", "normality", "abnormality"]

TASKS = ("auto", "regression", "classification", "survival", "ranking", "anomaly")
OUTPUTS = ("auto", "prediction", "probability", "margin")
_MOST_NUMBERED_CLASSES = 10
_LABELS = ("string", "mixed", "mixed-integer")
# Keeps the loss of a confident mistake finite. It is where scikit-learn clips probabilities, too.
_FLOOR = float(np.finfo(np.float64).eps)


class Task(ABC):
    """A model's response is what its loss is taken on: (row,) numbers, or (row, class) probabilities."""

    # As `task=` spells it.
    name: ClassVar[str] = "regression"
    response_scale: ClassVar[Scale] = "prediction"
    loss_name: ClassVar[str]
    # What held-out rows are scored by, beside skill.
    metrics: ClassVar[tuple[str, ...]]
    # Whether models learn from the target. Otherwise it only judges them.
    supervised: ClassVar[bool] = True
    # Sorted, but for a positive class of two, which is last. A target that is a quantity has none.
    classes: pd.Index = pd.Index([])
    # Of more than two, the position of the one to explain. Without it, each subject has its predicted one.
    positive: int | None = None

    @property
    def multiclass(self) -> bool:
        """Whether there is an output for each class. Otherwise there is one in all."""
        return len(self.classes) > 2

    def encode(self, y: pd.Series) -> Floats:
        return np.asarray(y, np.float64)

    def strata(self, target: Floats) -> Ints:
        """For each row, the kind that every draw keeps in balance."""
        return np.zeros(len(target), dtype=np.int64)

    def covariate(self, target: Floats) -> Floats:
        """The target as one number that attributions can be correlated with."""
        return target

    def check_output(self, output: str) -> None:
        if output not in OUTPUTS:
            raise unknown_name("output", output, OUTPUTS)
        if output == "probability" != self.response_scale:
            raise InputError(
                "A regression or score has no probability. Use output='prediction' or output='margin'."
            )

    def explaining(self, positive: Any) -> Task:
        """This task with the class that the user wants explained."""
        raise InputError(f"positive names a class, but this is a {self.name}. Leave it out.")

    def best_constant(self, target: Floats, weights: Floats) -> Floats:
        """The one response with the least loss."""
        return np.asarray(weights @ target / weights.sum())

    def scores(self, response: Floats) -> Floats:
        """What a cutoff is held against: the prediction, or the probability of the explained class."""
        return response if response.ndim == 1 else response[:, -1 if self.positive is None else self.positive]

    def with_link(self, target: Floats) -> Task:
        """The task that judges a model which reaches this target through a link function."""
        return self

    @abstractmethod
    def losses(self, target: Floats, response: Floats) -> Floats: ...


@dataclass(frozen=True)
class Regression(Task):
    loss_name = "squared error"
    metrics = ("mae", "r", "r2")

    def with_link(self, target: Floats) -> Task:
        return Rate.of(target) if target.min() >= 0 else self

    def losses(self, target: Floats, response: Floats) -> Floats:
        return (target - response) ** 2


@dataclass(frozen=True)
class Rate(Task):
    """Counts or costs, for each unit of exposure. `power` is Tweedie's: 1 for Poisson, 2 for Gamma."""

    power: float

    loss_name = "deviance"
    metrics = ("deviance",)

    @classmethod
    def of(cls, totals: Floats) -> Rate:
        return cls(1.0 if np.all(totals == np.rint(totals)) else 1.5)

    def losses(self, target: Floats, response: Floats) -> Floats:
        mean, power = np.maximum(response, _FLOOR), self.power
        ratio = target / mean
        if power == 1:
            return 2 * (target * np.log(np.where(ratio > 0, ratio, 1)) - target + mean)
        if power == 2:
            return 2 * (ratio - np.log(ratio) - 1)
        shape = ratio ** (2 - power) / ((1 - power) * (2 - power)) - ratio / (1 - power) + 1 / (2 - power)
        return 2 * mean ** (2 - power) * shape


@dataclass(frozen=True)
class Quantile(Task):
    """The response is meant to lie above this share of the targets."""

    level: float

    loss_name = "pinball loss"
    metrics = ("pinball_loss", "r")

    def best_constant(self, target: Floats, weights: Floats) -> Floats:
        return np.asarray(np.quantile(target, self.level, weights=weights, method="inverted_cdf"))

    def losses(self, target: Floats, response: Floats) -> Floats:
        return (target - response) * (self.level - (target < response))


class Classification(Task):
    """The encoded target is a position among the classes."""

    name = "classification"
    response_scale = "probability"
    loss_name = "log loss"
    metrics = ("auc", "log_loss")

    def __init__(self, classes: pd.Index, positive: int | None = None) -> None:
        self.classes, self.positive = classes, positive

    def explaining(self, positive: Any) -> Task:
        # A flag gives text.
        matches = [
            i for i, label in enumerate(self.classes) if label == positive or str(label) == str(positive)
        ]
        if not matches:
            raise unknown_name("class for positive:", positive, self.classes)
        if self.multiclass:
            return Classification(self.classes, matches[0])
        return Classification(self.classes[[1 - matches[0], matches[0]]])

    def encode(self, y: pd.Series) -> Floats:
        return self.classes.get_indexer(y).astype(np.float64)

    def strata(self, target: Floats) -> Ints:
        return target.astype(np.int64)

    def best_constant(self, target: Floats, weights: Floats) -> Floats:
        return np.bincount(self.strata(target), weights, len(self.classes)) / weights.sum()

    def losses(self, target: Floats, response: Floats) -> Floats:
        chosen = np.take_along_axis(response, target.astype(np.intp)[..., None], axis=-1)[..., 0]
        return -np.log(np.maximum(chosen, _FLOOR, dtype=np.float64))


@dataclass(frozen=True)
class Ranking(Task):
    """The response is a score, and only its order counts: it is `rising` with the target, or else falling."""

    rising: bool = True
    within_groups: bool = False

    name = "ranking"
    loss_name = "discordance"
    metrics = ("concordance",)

    def strata(self, target: Floats) -> Ints:
        return (target > 0).astype(np.int64)

    def levels(self, target: Floats) -> tuple[Ints, Bools]:
        """Each target's rank, and whether it is known to be no higher."""
        return np.unique(target, return_inverse=True)[1], np.ones(len(target), bool)

    def ranks(self, response: Floats) -> Ints:
        return np.unique(response if self.rising else -response, return_inverse=True)[1]

    def losses(self, target: Floats, response: Floats) -> Floats:
        """Each row's pairs in the wrong order, in units that make their mean 1 less the concordance."""
        from stability_audit.data.concordance import right_pairs  # Numba is slow to import.

        ranks = self.ranks(response)
        right, tied = right_pairs(
            *self.levels(target), 0 * ranks, np.ones(len(target)), np.array([ranks, 0 * ranks])
        )
        return (2 * tied - right) / (2 * tied.mean() or 1)


@dataclass(frozen=True)
class Survival(Ranking):
    """The target is a duration, which is negative where it is censored. The response is a risk."""

    rising: bool = False
    # How the user gave it: as a structured array with these fields, with the events apart, or else signed.
    fields: tuple[str, str] | None = None
    event_apart: bool = False

    name = "survival"

    def explaining(self, positive: Any) -> Task:
        return self  # It named the event, when the target was read.

    def levels(self, target: Floats) -> tuple[Ints, Bools]:
        # A row that is censored at the time of another's event has outlived it.
        return 2 * RiskSets(target).place + (target < 0), target > 0

    def covariate(self, target: Floats) -> Floats:
        """Log-rank scores: the row's event, less the events that its time at risk leads one to expect."""
        return (target > 0) - RiskSets(target).hazards(np.where(target > 0, 1.0, 0), np.ones(len(target)))

    def structured(self, target: Floats) -> Any:
        """As scikit-survival takes it."""
        event, time = self.fields or ("event", "time")
        return np.asarray(np.rec.fromarrays([target > 0, np.abs(target)])).view([(event, "?"), (time, "f8")])


class RiskSets:
    """For each distinct duration in a survival target, the rows that lasted at least so long."""

    def __init__(self, target: Floats) -> None:
        self.place = np.unique(np.abs(target), return_inverse=True)[1]

    def totals(self, values: Floats) -> Floats:
        return np.bincount(self.place, values)[::-1].cumsum()[::-1]

    def hazards(self, events: Floats, risks: Floats) -> Floats:
        """Breslow's cumulative baseline hazard at each row's duration."""
        counts = np.bincount(self.place, events)
        return np.cumsum(counts / np.where(counts > 0, self.totals(risks), 1))[self.place]


class Anomaly(Ranking):
    """The target marks some rows as anomalies, by the rarer of its two values."""

    name = "anomaly"
    supervised = False

    def encode(self, y: pd.Series) -> Floats:
        counts = y.value_counts().sort_index(ascending=False)
        if len(counts) != 2:
            raise InputError(
                f"An anomaly detector is judged by a target of two values, the rarer of which marks the "
                f"anomalies, but this one holds {listed(counts.index)}."
            )
        return (y == counts.idxmin()).to_numpy(np.float64)


# The task that judges each kind of score.
SCORES: dict[Score, Ranking] = {
    "order": Ranking(),
    "relevance": Ranking(within_groups=True),
    "hazard": Survival(),
    "duration": Survival(),
    "risk": Survival(),
    "normality": Anomaly(rising=False),
    "abnormality": Anomaly(),
}


def task_for(y: pd.Series, name: str, *, has_exposure: bool) -> Task:
    """The task of that name, or with "auto" the one that the target suggests."""
    if name not in TASKS:
        raise unknown_name("task", name, TASKS)
    distinct = y.unique()
    if len(distinct) < 2:
        raise InputError(f"The target has {len(distinct)} distinct values, so there is nothing to learn.")
    numeric = y.dtype.kind in "biuf"
    if not (numeric or (labels := pd.api.types.infer_dtype(distinct)) in _LABELS):
        raise InputError(
            f"The target holds {labels} values, such as {listed(distinct, 3)}. Store a quantity as numbers, "
            "and classes as text."
        )
    if numeric and not np.isfinite(y).all():
        raise InputError(f"{np.isinf(y).sum()} targets are infinite. Correct or drop those rows.")
    if name == "auto":
        few = numeric and len(distinct) <= _MOST_NUMBERED_CLASSES and np.all(distinct.astype(float) % 1 == 0)
        name = "classification" if not has_exposure and (few or not numeric) else "regression"
    if name in ("regression", "ranking") and not numeric:
        raise InputError(f"A {name} needs numbers, but the target holds {listed(distinct)}.")
    if name == "regression":
        if has_exposure and y.min() < 0:
            raise InputError("With exposure the target is a count or a cost, but it holds negative values.")
        return Rate.of(y.to_numpy(np.float64)) if has_exposure else Regression()
    if has_exposure:
        raise InputError("exposure is for counts and costs. Give any other model sample_weight instead.")
    if name != "classification":
        return Ranking() if name == "ranking" else Anomaly()
    if len(distinct) > max(_MOST_NUMBERED_CLASSES, len(y) / 3):
        raise InputError(
            f"The target has {len(distinct)} classes in {len(y)} rows, such as {listed(distinct, 3)}: too "
            "few members of each. If it is a quantity, store it as numbers and use a regressor."
        )
    require_within_limits(classes=len(distinct))
    try:
        return Classification(pd.Index(distinct).sort_values())
    except TypeError as error:
        raise InputError(f"The target mixes text and numbers: {listed(distinct)}.") from error
