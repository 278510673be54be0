"""What an audit collects, and the statistics work on."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stability_audit.data.observations import Observations
from stability_audit.data.schema import Bools, Floats, Ints
from stability_audit.stats.permutation import codes
from stability_audit.stats.reasons.codes import Coder

# (subject, fit, feature), of any float dtype. It may be mapped from disk: read it in blocks of subjects.
type Attributions = NDArray[Any]
type Tables = dict[str, pd.DataFrame]


@dataclass(frozen=True, eq=False)
class Evidence:
    """One explainer's attributions. A control is None where it was not made.

    Fit i is the same model for all subjects of a fold, and another one in the next fold.
    """

    refits: Attributions
    # Disjoint training rows: each row of `pairs` names two fits of `halves`, or of `refits` without them.
    pairs: Ints | None = None
    halves: Attributions | None = None
    # Each four in a row were trained on the four disjoint quarters of the training rows.
    quarters: Attributions | None = None
    # twins[:, i] has the rows of fit pairs[i, 0] and a new training seed.
    twins: Attributions | None = None
    # repeats[:, i] explains the very model of twins[:, i] with a new explainer seed.
    repeats: Attributions | None = None
    # Models trained on shuffled labels.
    shuffled: Attributions | None = None
    # (subject, 1, feature): the model trained on the whole training part, and the user's own `fitted`.
    whole: Attributions | None = None
    shipped: Attributions | None = None

    @property
    def parts(self) -> dict[str, Attributions]:
        """The attributions that are there, by name."""
        return {name: part for name, part in vars(self).items() if np.ndim(part) == 3 and part.shape[1]}


@dataclass(frozen=True, eq=False)
class Drops:
    """How far the whole-part model's output falls when a subset of features takes background values."""

    subsets: Bools  # (subset, feature)
    falls: Floats  # (subject, subset)


@dataclass(frozen=True, eq=False)
class Cohort:
    """What is known about the subjects and features, apart from their attributions."""

    subjects: pd.Index
    features: pd.Index
    # A row per subject: always "fold"; "group", "site" and "class" (the one explained) where they exist.
    # Where copies have joined groups, "given_group" is the user's name for the subject's own.
    design: pd.DataFrame
    # A row per subject: the columns that the user asked for results by.
    by: pd.DataFrame | None = None
    # The subjects' targets: numbers, 0 and 1 for two classes, or the labels of more as objects.
    target: NDArray[Any] | None = None
    # Encoded (row, feature) sample of X, for correlations between features, and which are categories.
    sample: Floats | None = None
    categorical: Bools | None = None
    # False where training takes no seed and its twins came out equal.
    seed_varied: bool = True
    # How many rows the data set has, where that is known.
    rows: int | None = None
    # Where the verdict is about sums of features: how they are summed.
    summing: Coder | None = None

    @property
    def judged(self) -> pd.Index:
        """The entries of the explanations that are judged: the features, or their sets."""
        return self.features if self.summing is None else self.summing.names


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Each held-out row's target and the response of its fold's whole-part model."""

    observed: Observations
    response: Floats
    # The same shape: the best constant for the fold's training part.
    constant: Floats
    folds: Ints
    groups: Ints | None = None
    sites: pd.Categorical | None = None
    # Where a classifier's probabilities are poorly calibrated: those that its skill is taken on.
    recalibrated: Floats | None = None
    # Where a score only orders the rows of one query.
    queries: Ints | None = None

    def __len__(self) -> int:
        return len(self.folds)

    def scored_together(self) -> Ints:
        """Folds differ in their models' offsets, so they stay apart. Those of a single group are pooled."""
        if self.queries is not None:
            return codes(self.queries, self.folds)
        groups = np.arange(len(self)) if self.groups is None else self.groups
        by_fold = np.unique(codes(self.folds, groups), return_index=True)[1]
        return np.where(np.bincount(self.folds[by_fold])[self.folds] == 1, -1, self.folds)

    def __getitem__(self, rows: Ints) -> HeldOut:
        return replace(self, **{name: part[rows] for name, part in vars(self).items() if part is not None})
