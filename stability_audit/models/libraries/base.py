"""What an adapter may say about its library."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils import get_tags

from stability_audit.data.forms import plain
from stability_audit.data.schema import Floats, Ints
from stability_audit.data.task import Score, Survival
from stability_audit.models.libraries.calling import in_order, positions_of
from stability_audit.models.libraries.regularising import Steadier

if TYPE_CHECKING:
    from stability_audit.models.networks.layers import Backend, Layer
    from stability_audit.models.trees.forest import Forest

# A user's wrapper may keep its columns under any library's name for them.
_COLUMN_NAMES = ("feature_names_in_", "feature_name_", "feature_name", "feature_names_", "feature_names")
# The share of its rows that a booster holds out to stop early, where its settings name none.
VALIDATION_SHARE = 0.2
# Trains an estimator in place, on a table, its labels and any weights.
type OwnFit = Callable[[Any, Any, Floats | None], None]


class FitRows(NamedTuple):
    """Rows as an estimator's `fit` gets them. Those of one group are next to each other."""

    X: Any
    y: Any
    weights: Any
    groups: Any


class Term(NamedTuple):
    """A fitted model inside another. Its outputs count `weight` times.

    It tells the outer model's class `against_rest` from the others, or else answers for its `classes`.
    Both are positions among the outer model's classes.
    """

    model: Any
    weight: float = 1
    classes: Ints | None = None
    against_rest: int | None = None


class Library(ABC):
    """The defaults are scikit-learn's conventions. An adapter imports its library only inside methods."""

    mlflow_flavour: ClassVar[str | None] = None
    # Settings for every refit, which runs beside others, and those that stop its logging.
    side_by_side: ClassVar[Mapping[str, Any]] = {}
    quiet: ClassVar[Mapping[str, Any]] = {}
    # Then a model could pass for a training function.
    models_are_callable: ClassVar[bool] = False
    has_multilabel_models: ClassVar[bool] = True
    # Its native code can end the process on a polars column of these dtypes.
    crashing_polars_dtypes: ClassVar[tuple[str, ...]] = ()
    # If it has a global generator of its own: seeds that, and then puts it back.
    seeded: Callable[[int], AbstractContextManager[None]] | None = None
    # If it has a number of threads of its own, which outranks OpenMP's: makes that 1, and then puts it back.
    on_one_thread: Callable[[], AbstractContextManager[None]] | None = None

    # If its `fit` takes settings that `get_params` lacks: whether an estimator has been fitted or loaded.
    was_trained: Callable[[Any], bool] | None = None

    # Training

    def declared_task(self, estimator: Any) -> str | None:
        kind = get_tags(estimator).estimator_type if hasattr(estimator, "__sklearn_tags__") else None
        return {"classifier": "classification", "regressor": "regression"}.get(str(kind))

    def unfitted(self, estimator: Any) -> Any:
        return clone(estimator, safe=False)

    def settings(self, estimator: Any) -> dict[str, Any]:
        return estimator.get_params() if hasattr(estimator, "get_params") else {}

    def own_fit(self, estimator: Any) -> OwnFit | None:
        """For an estimator whose `fit(X, y)` will not do."""
        return None

    def has_weights(self, model: Any) -> bool:
        """Whether it is a network, which a copy or another call of `fit` does not reset."""
        return False

    def lost_params(self, fitted: Any) -> dict[str, Any]:
        """The parameters that a copy needs to train as this estimator did, or else `Unreadable`."""
        return {}

    def validation_share(self, estimator: Any, fitted: Any, rows: int, *, grouped: bool) -> float:
        """The share of its rows that `fit` must be given apart, to stop early. `fitted` is its original."""
        return 0

    def fit_keywords(
        self, estimator: Any, fitted: Any, rows: FitRows, held: FitRows | None
    ) -> dict[str, Any]:
        """What `fit` needs beside the rows: those held out, a ranker's groups, and what `fitted` was told."""
        return {}

    def seed_names(self, params: Mapping[str, Any]) -> list[str]:
        names = (name for name in params if name in ("random_state", "seed") or name.endswith("_seed"))
        # scikit-learn gives a deprecated parameter this default. The global generator is then used.
        return [
            name for name in names if not (isinstance(params[name], str) and params[name] == "deprecated")
        ]

    def class_labels(self, labels: Any) -> Any:
        """The labels in a form that its classifiers take."""
        return labels

    def survival_labels(self, estimator: Any, task: Survival, target: Floats) -> Any:
        """The signed durations in the form that this survival model takes."""
        return task.structured(target)

    def intercept_beside_offset(self, estimator: Any) -> float | None:
        """Of a booster with a log link: the part of its margin that it leaves out when given an offset."""
        return None

    def with_logged_settings(self, estimator: Any, logged: Callable[[], dict[str, str]]) -> Any:
        """An estimator that trains as this one did before it was saved in MLflow, or else `Unreadable`."""
        return estimator

    def regularised(self, estimator: Any) -> Iterable[Steadier]:
        """Ways to make an unfitted estimator steadier, the mildest first."""
        return ()

    def monotone(self, estimator: Any, directions: list[int]) -> dict[str, Any]:
        """The settings, if it has any, that make it rise (1) or fall (-1) with each of its columns."""
        return {}

    # Asking

    def trained_names(self, estimator: Any) -> list[str]:
        """The column names that an estimator remembers."""
        for attribute in _COLUMN_NAMES:
            if (names := getattr(estimator, attribute, None)) is not None:
                return list(map(str, names() if callable(names) else names))
        return []

    def column_order(self, estimator: Any, table: Any) -> Ints | None:
        """Where the estimator's columns stand in the table, or None if it is to be taken as it is."""
        if not (isinstance(table, pd.DataFrame) and (names := self.trained_names(estimator))):
            return None
        positions = positions_of(names, table.columns.tolist())
        return None if positions in (None, list(range(table.shape[1]))) else np.array(positions)

    def in_trained_order(self, estimator: Any, table: Any) -> Any:
        return in_order(table, self.column_order(estimator, table))

    def classifies(self, estimator: Any) -> bool:
        """Whether a fitted estimator is known to be a classifier."""
        return hasattr(estimator, "classes_")

    def classes(self, estimator: Any) -> Any:
        """The labels behind a classifier's columns, if it names them."""
        return getattr(estimator, "classes_", ())

    def may_classify(self, estimator: Any) -> bool:
        """Whether a model that is not known as a classifier could be one."""
        return False

    def score(self, estimator: Any) -> Score | None:
        """What the output is, if it only orders rows. The estimator need not be fitted."""
        return None

    def quantile(self, estimator: Any) -> float | None:
        """The quantile of the target that a fitted regression estimates, if it is made for one."""
        return None

    @abstractmethod
    def response(self, estimator: Any, table: Any, classification: bool) -> Any:
        """Predictions, class probabilities (of two, the positive one will do), or None for margins only."""

    @abstractmethod
    def margin(self, estimator: Any, table: Any, classification: bool) -> Any | None:
        """The output before the link function, or None where the estimator has no such scale."""

    def adds_up_on_margin(self, estimator: Any) -> bool:
        """Whether the margin is the estimator's natural scale, as for boosters and GLMs."""
        return False

    def log_odds_per_margin(self, estimator: Any) -> float:
        """Some classifiers' own margins are a multiple of the log-odds."""
        return 1

    def ends_in_sigmoid(self, estimator: Any, table: Any) -> bool:
        """Whether a model that names no classes is seen to return a probability, or its logarithm."""
        return False

    # Shipping

    def without_outcomes(self, part: Any, *, curves: bool) -> dict[str, Any] | None:
        """If an object of this library keeps its training rows or outcomes: its attributes without those.

        With `curves` it keeps what its survival curves are made of, which tells when each event was.
        """
        return None

    # Reading

    def holds_trees(self, estimator: Any) -> bool:
        return False

    def walks_slowly(self, estimator: Any) -> bool:
        """Whether its own predictions take many times as long as those from a reading of its trees.

        Never for a subclass, which may change too few predictions for a sample of them to show it.
        """
        return False

    def for_trees(self, table: Any) -> Any:
        """The estimator's input as its reader of trees takes it: a polars table becomes pandas'."""
        return plain(table) if hasattr(table, "columns") else table

    def read_trees(self, estimator: Any, table: Any) -> Forest:
        """A forest from the estimator's own input to its own columns, up to a constant.

        The reader is `read` in the adapter's module `trees`, which loads late because it needs Numba.
        """
        return import_module(f"{type(self).__module__}.trees").read(estimator, table)

    def terms(self, estimator: Any, *, on_margin: bool) -> list[Term]:
        """The models, if any, that it is a weighted sum of on this scale."""
        return []

    def is_linear(self, estimator: Any) -> bool:
        return hasattr(estimator, "coef_")

    def weights(self, estimator: Any) -> Any:
        """Of a linear model, by (output, column) or by column."""
        return estimator.coef_

    def linear_terms(self, estimator: Any, table: Any) -> tuple[Any, Floats, Ints] | None:
        """If the model makes its own design matrix: that, its weights, and the column behind each term."""
        return None

    def read_layers(self, estimator: Any, table: Callable[[], Any]) -> tuple[list[Layer], Backend] | None:
        """The layers, if the estimator is a plain chain of dense ones."""
        return None
