"""The base of estimators that are made of refits of another model."""

import copy
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from stability_audit.data.dataset import Dataset
from stability_audit.data.schema import Floats, Table, aligned, as_frame
from stability_audit.data.survival import concordance_of
from stability_audit.data.task import Survival

if TYPE_CHECKING:
    from stability_audit.models.predictor import Predictor
    from stability_audit.models.training import Lesson


def _may_classify(wrapper: Wrapper) -> bool:
    if hasattr(wrapper, "predictor_"):
        return wrapper.predictor_.classifies
    return get_tags(wrapper).estimator_type != "regressor"


class Wrapper(BaseEstimator, ABC):
    """Once fitted, it is the mean of its `members_`.

    `estimator` is whatever an audit takes. The members are trained by a `Recipe`, in an audit and in `fit`
    alike, so that the model that ships is the one that was audited.
    """

    estimator: Any
    random_state: Any
    members_: tuple[Any, ...]
    predictor_: Predictor

    @abstractmethod
    def learn(self, lesson: Lesson, seed: int) -> tuple[Any, ...]:
        """The fitted members."""

    @property
    @abstractmethod
    def trainings(self) -> float:
        """How many times as long as its estimator it takes to train, about."""

    def check(self) -> None:
        """Raise an `InputError` for a setting that cannot be used."""

    def fit(
        self,
        X: Table,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        exposure: Any = None,
        task: str = "auto",
        event: Any = None,
    ) -> Self:
        """Train the members. The arguments mean the same as in `sa.audit`."""
        from stability_audit.models.training import Recipe, task_of  # which imports this module

        companions = {"groups": groups, "sample_weight": sample_weight, "exposure": exposure, "event": event}
        data = Dataset.to_fit(X, y, task=task_of(self, task), **companions)
        rows, seed = np.arange(len(data)), check_random_state(self.random_state).randint(2**31 - 1)
        trained = Recipe(self, data, data.schema()).train(rows, rows, int(seed), "auto")
        self.members_ = trained.model.members_
        return self.answering_as(trained)

    def answering_as(self, predictor: Predictor) -> Self:
        """Take over how a predictor reads the members: its task, classes and scale."""
        self.predictor_ = predictor.on_tables()
        self.n_features_in_ = len(predictor.schema)
        if predictor.schema.array_dtype is None:
            self.feature_names_in_ = np.asarray(predictor.schema.names, dtype=object)
        if predictor.classifies:
            self.classes_ = predictor.task.classes.sort_values().to_numpy()
        return self

    def predict(self, X: Table) -> Any:
        """Return the mean prediction, or a classifier's most probable class.

        If the estimator has a decision threshold, the mean is compared with the members' mean threshold.
        """
        check_is_fitted(self)
        if self.predictor_.has_threshold:
            return self.predictor_.labels(self._table(X))
        if self.predictor_.classifies:
            return self.classes_[self.predict_proba(X).argmax(axis=1)]
        return self._response(X)

    @available_if(_may_classify)
    def predict_proba(self, X: Table) -> Floats:
        """Return a classifier's probabilities, with a column for each of `classes_`."""
        check_is_fitted(self)
        return self._response(X)[:, self.predictor_.task.classes.argsort()]

    def score(self, X: Table, y: Any, sample_weight: Any = None) -> float:
        """Return accuracy for a classifier, R² for a regression, or the concordance for survival."""
        check_is_fitted(self)
        if isinstance(self.predictor_.task, Survival):
            return concordance_of(y, self.predict(X), sample_weight)
        kind = ClassifierMixin if _may_classify(self) else RegressorMixin
        return float(kind.score(self, X, y, sample_weight))

    def _response(self, X: Table) -> Floats:
        return self.predictor_.response(self._table(X))

    def _table(self, X: Table) -> Table:
        schema = self.predictor_.schema
        named, X = schema.array_dtype is None, schema.form.held(X)
        table = aligned(X if named else as_frame(X).to_numpy(), schema.names)
        return table if named else table.to_numpy()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "members_")

    def __sklearn_tags__(self) -> Tags:
        if not hasattr(self.estimator, "__sklearn_tags__") or isinstance(self.estimator, type):
            return super().__sklearn_tags__()
        return copy.deepcopy(get_tags(self.estimator))


def innermost(model: Any) -> Any:
    """The model inside any wrappers."""
    return innermost(model.estimator) if isinstance(model, Wrapper) else model


def trainings(model: Any) -> float:
    """How many trainings of the innermost model one of this model takes."""
    return model.trainings * trainings(model.estimator) if isinstance(model, Wrapper) else 1
