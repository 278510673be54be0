"""scikit-learn's estimators, anything with the same methods, and plain predict functions."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from joblib import parallel_config

from stability_audit.data.schema import Ints
from stability_audit.data.task import Score
from stability_audit.errors import InputError
from stability_audit.models.libraries.base import FitRows, Library
from stability_audit.models.libraries.calling import unlabelled
from stability_audit.models.libraries.regularising import Steadier
from stability_audit.models.libraries.sklearn.network import read_mlp
from stability_audit.models.libraries.sklearn.regularising import regularised
from stability_audit.models.networks.layers import Backend, Layer

_BOOSTERS = ("GradientBoosting", "HistGradientBoosting", "AdaBoost")
_OF_ANY_MODEL = ("Bagging", "AdaBoost")
_OF_TREES = ("DecisionTree", "RandomForest", "ExtraTrees", "GradientBoosting", "HistGradientBoosting")
_FAMILIES = {name + kind: name for name in _OF_TREES + _OF_ANY_MODEL for kind in ("Classifier", "Regressor")}
_ON_NUMBERS_ALONE = ("sklearn.linear_model.", "sklearn.svm.", "sklearn.neural_network.")
# These have an entry for each training row, and predicting needs none of them.
_PER_ROW_ATTRIBUTES = ("_sample_weight", "oob_prediction_", "oob_decision_function_", "cv_results_")
_AUTOMATIC_EARLY_STOPPING_ROWS = 10_000


class ScikitLearn(Library):
    mlflow_flavour = "sklearn"

    def validation_share(self, estimator: Any, fitted: Any, rows: int, *, grouped: bool) -> float:
        # Of those that draw rows to stop early, only these boosters can be given them instead.
        if not (grouped and str(own_name(estimator)).startswith("HistGradientBoosting")):
            return 0
        share = stops_early(estimator, rows) * (estimator.validation_fraction or 0)
        return float(share if share < 1 else share / rows)

    def fit_keywords(
        self, estimator: Any, fitted: Any, rows: FitRows, held: FitRows | None
    ) -> dict[str, Any]:
        if not held:
            return {}
        estimator.set_params(early_stopping=True)  # "auto" would count only the rows that are left
        return {"X_val": held.X, "y_val": held.y, "sample_weight_val": held.weights}

    def regularised(self, estimator: Any) -> Iterable[Steadier]:
        return regularised(estimator, name) if (name := own_name(estimator)) else ()

    def monotone(self, estimator: Any, directions: list[int]) -> dict[str, Any]:
        # Forests have the setting too, but then refuse missing values.
        return {"monotonic_cst": directions} if str(own_name(estimator)).startswith("HistGradient") else {}

    def column_order(self, estimator: Any, table: Any) -> Ints | None:
        # A model of unknown make may need more columns than it names.
        return super().column_order(estimator, table) if hasattr(estimator, "feature_names_in_") else None

    def classifies(self, estimator: Any) -> bool:
        named = hasattr(estimator, "classes_") or hasattr(estimator, "predict_proba")
        return named and not self.score(estimator)

    def may_classify(self, estimator: Any) -> bool:
        return not (hasattr(estimator, "get_params") and hasattr(estimator, "predict"))

    def score(self, estimator: Any) -> Score | None:
        if any(base.__module__.startswith("pyod.") for base in type(estimator).__mro__):
            return "abnormality"
        is_density = hasattr(estimator, "score_samples") and not hasattr(estimator, "predict")
        return "normality" if is_density or "OutlierMixin" in _ancestors(estimator) else None

    def quantile(self, estimator: Any) -> float | None:
        name = str(own_name(estimator))
        if name == "QuantileRegressor" or ("GradientBoosting" in name and estimator.loss == "quantile"):
            return float(getattr(estimator, "quantile", None) or estimator.alpha)
        return None

    def response(self, estimator: Any, table: Any, classification: bool) -> Any:
        if self.score(estimator):
            return self.margin(estimator, table, classification)
        if classification and hasattr(estimator, "predict_proba"):
            return self._ask(estimator, "predict_proba", table)
        if classification and hasattr(estimator, "decision_function"):
            return None
        if hasattr(estimator, "predict"):
            answer = self._ask(estimator, "predict", table)
            return _as_votes(answer, getattr(estimator, "classes_", ())) if classification else answer
        if callable(estimator):
            return estimator(table)
        raise InputError(
            f"Expected a fitted model or a predict function, but got {type(estimator).__name__}."
        )

    def margin(self, estimator: Any, table: Any, classification: bool) -> Any | None:
        if self.score(estimator):
            # A detector's `predict` is only the side of a threshold on which this lies.
            for method in ("decision_function", "score_samples"):
                if hasattr(estimator, method):
                    return self._ask(estimator, method, table)
            raise InputError(f"This {type(estimator).__name__} cannot score new rows. Set novelty=True.")
        if classification:
            if hasattr(estimator, "predict_proba") and not self.adds_up_on_margin(estimator):
                return None  # Its decision function, if it has one, need not be the log-odds.
            if getattr(estimator, "decision_function_shape", None) == "ovo":
                # Its columns would be pairs of classes. The setting changes nothing else.
                estimator = copy.copy(estimator)
                estimator.decision_function_shape = "ovr"
            has_margin = hasattr(estimator, "decision_function")
            return self._ask(estimator, "decision_function", table) if has_margin else None
        return np.log(self._ask(estimator, "predict", table)) if _has_log_link(estimator) else None

    def adds_up_on_margin(self, estimator: Any) -> bool:
        if not self.classifies(estimator):
            return _has_log_link(estimator) or bool(self.score(estimator))
        boosted = any(base.__name__.startswith(_BOOSTERS) for base in type(estimator).__mro__)
        return boosted or hasattr(estimator, "coef_") or has_only_margin(estimator)

    def log_odds_per_margin(self, estimator: Any) -> float:
        ancestors = _ancestors(estimator)
        if "AdaBoostClassifier" in ancestors:
            return float(1 / (estimator.n_classes_ - 1))
        return 2 if "GradientBoostingClassifier" in ancestors and estimator.loss == "exponential" else 1

    def without_outcomes(self, part: Any, *, curves: bool) -> dict[str, Any] | None:
        if own_name(part) == "_BinMapper":
            # Its thresholds are quantiles of the training values. Predicting needs only the categories.
            pairs = zip(part.bin_thresholds_, part.is_categorical_, strict=True)
            return dict(part.__getstate__()) | {
                "bin_thresholds_": [values if needed else values[:0].copy() for values, needed in pairs]
            }
        attributes = getattr(part, "__dict__", {}) if own_name(part) else {}
        per_row = [name for name in _PER_ROW_ATTRIBUTES if isinstance(attributes.get(name), np.ndarray)]
        return dict(part.__getstate__()) | dict.fromkeys(per_row) if per_row else None

    def holds_trees(self, estimator: Any) -> bool:
        return tree_family(estimator) is not None

    def walks_slowly(self, estimator: Any) -> bool:
        return (own_name(estimator) or "").startswith("HistGradientBoosting")

    def for_trees(self, table: Any) -> Any:
        return table  # Its encoder of categories tells polars' null from pandas' NaN.

    def read_layers(self, estimator: Any, table: Callable[[], Any]) -> tuple[list[Layer], Backend] | None:
        return read_mlp(estimator)

    def _ask(self, estimator: Any, method: str, table: Any) -> Any:
        table = self.in_trained_order(estimator, table)
        if hasattr(estimator, "feature_names_in_") and _only_checks_names(estimator):
            table = unlabelled(labelled := table, estimator.feature_names_in_)
            if table is not labelled:
                estimator = copy.copy(estimator)
                del estimator.feature_names_in_
        if getattr(estimator, "n_jobs", None) in (None, 1):
            return getattr(estimator, method)(table)
        # A forest's threads add up its trees as they finish, which changes the last digits.
        with parallel_config(backend="sequential"):
            return getattr(estimator, method)(table)


LIBRARY = ScikitLearn()


def own_name(thing: Any) -> str | None:
    """The name of its class, if that is scikit-learn's own and no subclass, which may do anything."""
    return type(thing).__name__ if type(thing).__module__.startswith("sklearn.") else None


def selects_a_model(estimator: Any) -> bool:
    return type(estimator).__module__.startswith("sklearn.model_selection")


def stops_early(estimator: Any, rows: int) -> bool:
    params = estimator.get_params(deep=False)
    stops = params.get("early_stopping", "validation_fraction" in params and params.get("n_iter_no_change"))
    return bool(rows > _AUTOMATIC_EARLY_STOPPING_ROWS if stops == "auto" else stops)


def tree_family(estimator: Any) -> str | None:
    """The kind of model that says how an estimator joins its trees, or None if it is not made of trees."""
    family = next((_FAMILIES[name] for name in _ancestors(estimator) if name in _FAMILIES), None)
    if family in _OF_ANY_MODEL and tree_family(without_resampler(estimator.estimators_[0])) != "DecisionTree":
        return None
    return family


def without_resampler(member: Any) -> Any:
    """imbalanced-learn's bags put each of their models behind one."""
    resampled = type(member).__module__ == "imblearn.pipeline" and len(member.steps) == 2
    return member[1] if resampled and hasattr(member[0], "fit_resample") else member


def _as_votes(answer: Any, classes: Any) -> Any:
    """Labels as a probability of 1 for their class. Any other answer stays as it is."""
    votes = np.asarray(answer, object).reshape(-1, 1) == np.asarray(classes, object)
    return votes if len(votes) == len(answer) and votes.any(axis=1).all() else answer


def _only_checks_names(estimator: Any) -> bool:
    if type(estimator).__module__.startswith(_ON_NUMBERS_ALONE):
        return not hasattr(estimator, "estimator_")
    own = own_name(estimator) and tree_family(estimator)
    return bool(own) and getattr(estimator, "is_categorical_", None) is None


def _has_log_link(estimator: Any) -> bool:
    ancestors = _ancestors(estimator)
    if "TweedieRegressor" in ancestors:
        return bool(estimator.link == "log" or (estimator.link == "auto" and estimator.power > 0))
    if "HistGradientBoostingRegressor" in ancestors:
        link = getattr(estimator.loss, "link", None)  # of a loss that is given as an object
        return estimator.loss in ("poisson", "gamma") or type(link).__name__ == "LogLink"
    return "PoissonRegressor" in ancestors or "GammaRegressor" in ancestors


def _ancestors(estimator: Any) -> list[str]:
    # By name, so that a model of another kind does not pay for importing sklearn.ensemble.
    return [base.__name__ for base in type(estimator).__mro__ if base.__module__.startswith("sklearn.")]


def has_only_margin(estimator: Any) -> bool:
    """Whether it has a `decision_function` and no probabilities."""
    return hasattr(estimator, "decision_function") and not hasattr(estimator, "predict_proba")
