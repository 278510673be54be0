"""Four ready-made models that take a raw table as it is.

None of them tunes itself on an inner split, because a patient's other visits or a bootstrap's copies would
leak across it. Each penalty follows from the size of the table instead.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn import ensemble, linear_model, neural_network
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from stability_audit.data.schema import Floats, Schema, Table
from stability_audit.data.survival import fields_of
from stability_audit.data.task import Classification, Rate, Survival, Task
from stability_audit.errors import InputError, unknown_name
from stability_audit.models.encoder import TableEncoder
from stability_audit.models.hazards import cox_exposure
from stability_audit.models.libraries import library_of
from stability_audit.models.libraries.regularising import Steadier

_MOST_ROWS_PER_TREE = 50_000
_GRADIENT_STEPS = 600
_BINS, _FEW_COLUMNS = 255, 10
_FEWEST_EPOCHS = 5


def preset(name: str, schema: Schema, task: Task) -> Preset:
    if name not in PRESETS:
        raise unknown_name("model", name, PRESETS)
    return Preset(name, schema, task)


class Preset(BaseEstimator):
    """Fitting makes `pipeline_`: a `TableEncoder` and a plain scikit-learn estimator sized for the data."""

    def __init__(
        self, name: str, schema: Schema, task: Task, random_state: int | None = None, regularisation: int = 0
    ) -> None:
        self.name = name
        self.schema = schema
        self.task = task
        self.random_state = random_state
        # Which of `regularisations` to apply, counted from 1.
        self.regularisation = regularisation

    def regularisations(self) -> list[Steadier]:
        """Those of its kind of estimator. Their settings follow only from the size of the table."""
        return _regularisations(_KINDS[self.name]())

    def fit(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Preset:
        trees = self.name in ("forest", "boosting")
        encoder = TableEncoder(self.schema, impute=not trees, one_hot=self.name != "boosting")
        encoder.set_output(transform="default")
        if isinstance(self.task, Rate) and not np.any(y):
            raise InputError("All of its rows have a target of 0. A rate needs more rows with events.")
        # Weights average 1, so that their unit does not change how hard a penalty bites.
        weights = (
            None if sample_weight is None else np.asarray(sample_weight) / np.asarray(sample_weight).mean()
        )
        training = _Training(
            self.task,
            self.random_state,
            encoder,
            encoder.fit_transform(X),
            np.asarray(y),
            weights,
            self.regularisation,
        )
        if isinstance(self.task, Survival):
            training = _as_rate(
                training, TableEncoder(self.schema).set_output(transform="default").fit_transform(X)
            )
        self.pipeline_ = Pipeline([("encode", encoder), ("model", _TRAINERS[self.name](training))])
        return self

    def predict(self, X: Table) -> NDArray[Any]:
        return self.pipeline_.predict(X)

    @available_if(lambda self: isinstance(self.task, Classification))
    def predict_proba(self, X: Table) -> Floats:
        return self.pipeline_.predict_proba(X)

    @property
    def classes_(self) -> NDArray[Any]:
        return self.pipeline_.classes_

    def __sklearn_clone__(self) -> Preset:
        # The schema never changes, and copying a wide one takes longer than a linear fit.
        return Preset(**self.get_params(deep=False))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier" if isinstance(self.task, Classification) else "regressor"
        if isinstance(self.task, Survival):
            tags.estimator_type = None
        return tags

    def __repr__(self) -> str:
        return f"preset({self.name!r}{f', regularisation={self.regularisation}' * bool(self.regularisation)})"


@dataclass(frozen=True)
class _Training:
    task: Task
    seed: int | None
    encoder: TableEncoder
    table: Floats
    y: NDArray[Any]
    weights: Floats | None
    regularisation: int
    # For survival, the ridge penalty of the Cox regression that its exposure comes from.
    cox_penalty: float | None = None

    def fit(self, estimator: Any, *, centre: float = 0, unit: float = 1) -> Any:
        y = self.y if isinstance(self.task, Classification) else (self.y - centre) / unit
        if self.regularisation:
            estimator = _regularisations(estimator)[self.regularisation - 1].applied(estimator)
        weighted = {} if self.weights is None else {"sample_weight": self.weights}
        return estimator.fit(self.table, y, **weighted)

    def mean_and_deviation(self) -> tuple[float, float]:
        mean = np.average(self.y, weights=self.weights)
        return float(mean), float(np.sqrt(np.average((self.y - mean) ** 2, weights=self.weights)))


def _as_rate(training: _Training, table: Floats) -> _Training:
    """Survival as events for each unit of a Cox regression's baseline hazard. `table` is that one's."""
    y, fields = training.y, fields_of(training.y)
    target = np.where(y[fields[0]], y[fields[1]], -y[fields[1]]) if fields else y
    weights = np.ones(len(y)) if training.weights is None else training.weights
    # As for the other linear presets. What a hazard leaves open has the variance of Gumbel's distribution.
    penalty = len(training.encoder.schema) / (np.pi**2 / 6)
    exposure = cox_exposure(table, target, weights, penalty)
    rate = (target > 0) / np.where(exposure > 0, exposure, 1)
    return replace(training, task=Rate(1.0), y=rate, weights=weights * exposure, cox_penalty=penalty)


def _regularisations(estimator: Any) -> list[Steadier]:
    return list(library_of(estimator).regularised(estimator))


def logistic_regression(prior_variance: float, **settings: Any) -> Any:
    """scikit-learn 1.10 replaces `C` by its inverse, `alpha`, but imbalanced-learn requires 1.9."""
    model = linear_model.LogisticRegression(**settings)
    penalty = {"alpha": 1 / prior_variance} if hasattr(model, "alpha") else {"C": prior_variance}
    return model.set_params(**penalty)


def _linear(training: _Training) -> Any:
    """Each penalty is the prior that all features together explain about as much as they leave open."""
    features = len(training.encoder.schema)
    if isinstance(training.task, Classification):
        return training.fit(logistic_regression(np.pi**2 / 3 / features, max_iter=1000))
    if not isinstance(training.task, Rate):
        return training.fit(linear_model.Ridge(alpha=features))
    mean, deviation = training.mean_and_deviation()
    rows, columns = training.table.shape
    alpha = features * max(deviation / mean, 1) ** 2 / rows
    if training.cox_penalty and training.weights is not None:
        alpha = training.cox_penalty / (training.weights @ training.y)  # which gives Cox's own slopes
    glm = linear_model.TweedieRegressor(
        power=training.task.power,
        link="log",
        alpha=alpha,
        solver="newton-cholesky" if rows > 10 * columns else "lbfgs",
        max_iter=1000,
    )
    training.fit(glm, unit=mean).intercept_ += np.log(mean)
    return glm


def _forest(training: _Training) -> Any:
    rows = len(training.table)
    drawn = min(rows, _MOST_ROWS_PER_TREE)
    settings = {"min_samples_leaf": max(3, drawn // 500), "max_samples": drawn, "random_state": training.seed}
    if isinstance(training.task, Classification):
        return training.fit(ensemble.RandomForestClassifier(**settings))
    criterion = "poisson" if isinstance(training.task, Rate) else "squared_error"
    forest = training.fit(ensemble.RandomForestRegressor(criterion=criterion, max_features=1 / 3, **settings))
    if training.cox_penalty:
        forest._sample_weight = None  # It keeps the weights, which here tell each row's duration.
    return forest


def _boosting(training: _Training) -> Any:
    rows, task = len(training.table), training.task
    small = rows < 2000
    settings = {
        "learning_rate": 0.05 if small else 0.1,
        "max_depth": 3 if small else 5,
        "min_samples_leaf": int(np.clip(rows // 20, 2, max(20, rows // 1000))),
        "l2_regularization": 1.0,
        "early_stopping": False,
        "categorical_features": training.encoder.coded_ if training.encoder.coded_.any() else None,
        "random_state": training.seed,
    }
    if training.weights is not None:
        training = replace(training, table=_binned(training.table))
    if isinstance(training.task, Classification):
        return training.fit(ensemble.HistGradientBoostingClassifier(**settings))
    # There is no Tweedie loss here. Poisson's estimates the same mean, and allows zeros too.
    loss = "squared_error" if not isinstance(task, Rate) else "poisson" if task.power < 2 else "gamma"
    return training.fit(ensemble.HistGradientBoostingRegressor(loss=loss, **settings))


def _binned(table: Floats) -> Floats:
    """With weights, scikit-learn takes longer to bin a column than to train on it, unless it has few values.

    So where many columns have more, each value becomes the nearest of 255. The trees split midway between
    those, and so treat a raw value as they do its rounded one.
    """
    fine = [j for j, column in enumerate(table.T) if len(pd.unique(column)) > _BINS + 1]
    if len(fine) <= _FEW_COLUMNS:
        return table
    table = table.copy()
    for column in (table[:, j] for j in fine):
        known = ~np.isnan(column)
        values = np.unique(np.quantile(column[known], (np.arange(_BINS) + 0.5) / _BINS, method="nearest"))
        column[known] = values[np.searchsorted((values[:-1] + values[1:]) / 2, column[known])]
    return table


def _mlp(training: _Training) -> Any:
    rows = len(training.table)
    batch = min(rows, int(np.clip(rows // 100, 64, 1024)))
    epochs = max(_FEWEST_EPOCHS, _GRADIENT_STEPS // ceil(rows / batch))
    settings = {
        "hidden_layer_sizes": (64, 32),
        "alpha": 5 * np.sqrt(len(training.encoder.schema)) * batch / rows,  # it counts once in every batch
        "learning_rate_init": 0.003,
        "batch_size": batch,
        "max_iter": epochs,
        "n_iter_no_change": epochs,
        "random_state": training.seed,
    }
    if isinstance(training.task, Classification):
        return _fit_network(training, neural_network.MLPClassifier(**settings))
    # The network learns a target of size 1. Its last layer then takes over the target's real unit.
    mean, deviation = training.mean_and_deviation()
    if isinstance(training.task, Rate):
        network = _fit_network(training, neural_network.MLPRegressor(loss="poisson", **settings), unit=mean)
        network.intercepts_[-1] += np.log(mean)
        return network
    unit = deviation or 1
    network = _fit_network(training, neural_network.MLPRegressor(**settings), centre=mean, unit=unit)
    network.coefs_[-1] *= unit
    network.intercepts_[-1] = network.intercepts_[-1] * unit + mean
    return network


def _fit_network(training: _Training, network: Any, *, centre: float = 0, unit: float = 1) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the number of steps is fixed on purpose
        training.fit(network, centre=centre, unit=unit)
    if network.n_iter_ < network.max_iter:
        raise KeyboardInterrupt  # scikit-learn swallows Ctrl-C and hands back a half-trained network
    return network


_TRAINERS: dict[str, Callable[[_Training], Any]] = {
    "linear": _linear,
    "forest": _forest,
    "boosting": _boosting,
    "mlp": _mlp,
}
_KINDS = {
    "linear": linear_model.Ridge,
    "forest": ensemble.RandomForestRegressor,
    "boosting": ensemble.HistGradientBoostingRegressor,
    "mlp": neural_network.MLPRegressor,
}
PRESETS = tuple(_TRAINERS)
