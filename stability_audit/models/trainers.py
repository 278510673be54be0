"""Hands one fit's rows to an estimator or a training function, in the form that it takes."""

import inspect
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from stability_audit.data.dataset import Dataset
from stability_audit.data.schema import Floats, Ints, Schema, Table
from stability_audit.data.task import Classification, Survival
from stability_audit.errors import InputError
from stability_audit.models import estimators, inner_splits, weighting
from stability_audit.models.blanking import Blank
from stability_audit.models.displacing import displaced
from stability_audit.models.libraries import library_of
from stability_audit.models.pipeline import PipelineParts
from stability_audit.signatures import get_signature

# The models that training functions have returned, and that would learn on from where they are.
_learning_on: WeakValueDictionary[int, Any] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class _Trainer:
    model: Any
    data: Dataset
    schema: Schema
    blanks: tuple[Blank, ...]
    hold_seed: bool

    def _features(self, rows: Ints, label_rows: Ints, seed: int) -> Table:
        """Shuffled labels would not mislead a detector, so it gets features with other usual values."""
        table = self.data.rows(rows)
        if not (self.data.task.supervised or np.array_equal(rows, label_rows)):
            table = displaced(table, self.schema, seed)
        return PipelineParts(self.blanks, None).transform(table)

    def _targets(self, rows: Ints, *, as_rate: bool) -> tuple[pd.Series, Floats | None]:
        """Targets and weights. A rate weighted by exposure trains as a count with exposure as offset."""
        y, observed = self.data.y.take(rows), self.data.observed[rows]
        if not observed.amounts.any():
            raise InputError("All of its rows have weight 0. Drop such rows before the audit.")
        if as_rate and observed.exposure is not None:
            return pd.Series(observed.per_unit, y.index, name=y.name), observed.amounts
        return y, observed.weights


class EstimatorTrainer(_Trainer):
    def check(self) -> None:
        estimators.require_retrainable(self.model)
        last = estimators.last_estimator(self.model)
        library = library_of(last)
        if library.own_fit(last) and estimators.last_in_pipeline(self.model) is not last:
            raise InputError(f"A search cannot train this {type(last).__name__}. Pass a training function.")
        if (self.data.groups is None or self.data.found_groups) and library.score(last) == "relevance":
            raise InputError(f"{type(last).__name__} ranks the rows of a query. Name the queries in groups=.")
        if self.data.observed.weighted and (resampler := weighting.resampler_in(self.model)) is not None:
            raise InputError(
                f"{type(resampler).__name__} changes the rows, and weights cannot follow them. Balance the "
                "classes with class_weight in its place, or pass a training function."
            )
        if self.data.observed.weighted and not self._takes_weights:
            raise InputError(
                f"{type(last).__name__}.fit takes no sample_weight, or cannot hand it to each model in it, "
                "so it cannot use weights or exposure. Choose a model that does, or pass a training function."
            )

    def fitted(self, rows: Ints, label_rows: Ints, seed: int) -> Any:
        data, X = self.data, self._features(rows, label_rows, seed)
        estimator = estimators.fresh(self.model, seed, hold_seed=self.hold_seed)
        y, weights = self._targets(label_rows, as_rate=True)
        _, first, copies = np.unique(rows, return_index=True, return_counts=True)
        if len(first) < len(rows) and inner_splits.validates_inside(estimator, self._fitted_parts, len(rows)):
            # Copies of a row would leak into the inner validation, so they become its weight.
            rows, X, y = rows[first], X.take(first, axis=0), y.take(first)
            weights = np.ones(len(rows)) if weights is None else weights[first]
            weights = np.multiply(weights, copies) if self._takes_weights else None
        labels, classifies = y.to_numpy(copy=True), isinstance(data.task, Classification)
        last = estimators.last_estimator(estimator)
        if classifies:
            labels = library_of(last).class_labels(labels)
        elif isinstance(data.task, Survival):
            labels = library_of(last).survival_labels(last, data.task, labels)
        groups = None if data.groups is None else data.units[rows]
        units = inner_splits.Units(groups, seed, classifies, data.found_groups)
        with inner_splits.splitting(estimator, self._fitted_parts, units, len(rows)):
            _fit(estimator, estimators.convert_unsupported_polars(estimator, data.form(X)), labels, weights)
        return estimator

    @cached_property
    def _takes_weights(self) -> bool:
        last = estimators.last_estimator(self.model)
        return bool(library_of(last).own_fit(last)) or weighting.takes_weights(self.model)

    @cached_property
    def _fitted_parts(self) -> list[Any]:
        return estimators.fitted_parts(self.model)


class FunctionTrainer(_Trainer):
    def check(self) -> None:
        named = {"seed", "groups", "sample_weight", "exposure", "event"} & self.parameters.keys()
        try:
            get_signature(self.model).bind(None, None, **dict.fromkeys(named))
        except TypeError as error:
            raise InputError(f"A training function must be callable as train(X, y): {error}.") from error
        if isinstance(task := self.data.task, Survival) and task.event_apart and "event" not in named:
            raise InputError("Events were given, so the training function must be train(X, y, event).")
        if (
            "event" in named
            and not isinstance(task, Survival)
            and self.parameters["event"].default is inspect.Parameter.empty
        ):
            raise InputError("The training function takes `event`. Pass event= (--event).")
        if self.data.weights is not None and "sample_weight" not in named:
            raise InputError("Weights were given, so the training function must take `sample_weight`.")
        if self.data.exposure is not None and not {"exposure", "sample_weight"} & named:
            raise InputError(
                "Exposure was given, so the training function must take `exposure` (to use as an offset) "
                "or `sample_weight` (it then gets the rate as its target)."
            )

    def fitted(self, rows: Ints, label_rows: Ints, seed: int) -> Any:
        data, parameters = self.data, self.parameters
        y, weights = self._targets(label_rows, as_rate="exposure" not in parameters)
        exposure = None if data.exposure is None else data.exposure[label_rows]
        groups = rows.copy() if data.groups is None else data.groups.take(rows).to_numpy(copy=True)
        X = data.form(self._features(rows, label_rows, seed))
        labels, event = y.set_axis(X.index) if isinstance(X, pd.DataFrame) else y.to_numpy(copy=True), None
        if isinstance(data.task, Survival) and "event" in parameters:
            labels, event = abs(labels), labels > 0
            if isinstance(event, pd.Series):
                event.name = "event"
        elif isinstance(data.task, Survival) and data.task.fields:
            labels = data.task.structured(y.to_numpy())
        offered = {
            "seed": seed,
            "groups": groups,
            "sample_weight": weights,
            "exposure": exposure,
            "event": event,
        }
        keywords = {
            name: value
            for name, value in offered.items()
            if name in parameters
            and (value is not None or parameters[name].default is inspect.Parameter.empty)
        }
        model = self.model(X, labels, **keywords)
        if model is None:
            raise InputError("The training function returned None. Return the model or a predict function.")
        _require_new(PipelineParts.of(model).estimator)
        return model

    @property
    def parameters(self) -> Any:
        return get_signature(self.model).parameters


def _fit(estimator: Any, X: Any, labels: Any, weights: Floats | None) -> None:
    last = estimators.last_estimator(estimator)
    own_fit = library_of(last).own_fit(last)
    if own_fit and isinstance(estimator, Pipeline):
        if len(steps := estimator[:-1]):
            X = steps.fit_transform(X, labels)
            estimator.steps[:-1] = steps.steps  # With `memory`, it has fitted copies.
        _fit(estimator[-1], X, labels, weights)
    elif own_fit and estimator is last:
        own_fit(X, labels, weights)
    elif weights is None:
        estimator.fit(X, labels)
    else:
        weighting.fit_weighted(estimator, X, labels, weights)


def _require_new(estimator: Any) -> None:
    if getattr(estimator, "warm_start", False) is True or library_of(estimator).has_weights(estimator):
        if _learning_on.get(id(estimator)) is estimator:
            raise InputError(
                f"The training function returned the same {type(estimator).__name__} again, which keeps what "
                "it learnt from other rows. Create the model inside the function."
            )
        _learning_on[id(estimator)] = estimator
