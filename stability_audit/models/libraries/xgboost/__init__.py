"""XGBoost's scikit-learn wrappers and raw boosters."""

import ast
import json
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy import special

from stability_audit.data.schema import Floats
from stability_audit.data.task import Score, Survival
from stability_audit.errors import InputError
from stability_audit.models.libraries.base import VALIDATION_SHARE, FitRows, Library, OwnFit
from stability_audit.models.libraries.calling import unlabelled
from stability_audit.models.libraries.regularising import ROWS_PER_TREE, Boosting, Steadier, slower_boosting
from stability_audit.models.unreadable import Unreadable
from stability_audit.signatures import get_signature

_DEFAULT_RATE = 0.3
_CLASSIFYING = ("binary:", "multi:")
_LOG_LINKED = ("count:poisson", "reg:gamma", "reg:tweedie")
_LINKED = (*_CLASSIFYING, *_LOG_LINKED, "reg:logistic", "survival:")
_SCORES: dict[str, Score] = {"survival:cox": "hazard", "survival:aft": "duration"}
# These objectives predict margins or labels, where others predict probabilities.
_LINKS_LEFT_OUT = {"binary:logitraw": special.expit, "multi:softmax": partial(special.softmax, axis=1)}


class XGBoost(Library):
    mlflow_flavour = "xgboost"
    side_by_side: ClassVar = {"n_jobs": 1}

    def class_labels(self, labels: Any) -> Any:
        return np.unique(labels, return_inverse=True)[1]

    def survival_labels(self, estimator: Any, task: Survival, target: Floats) -> Any:
        return target

    def own_fit(self, estimator: Any) -> OwnFit | None:
        return partial(_fit_between_bounds, estimator) if self.score(estimator) == "duration" else None

    def was_trained(self, estimator: Any) -> bool:
        return is_wrapper(estimator) and bool(estimator.__sklearn_is_fitted__())

    def lost_params(self, fitted: Any) -> dict[str, Any]:
        # Loading turns the intercept that was learnt into a parameter.
        learnt = _learner(fitted)["learner_model_param"]["boost_from_average"] == "1"
        if (
            fitted.booster
            and fitted.base_score is not None
            and (learnt or isinstance(fitted.base_score, list))
        ):
            raise Unreadable("load_model restores its trees, but not the settings that grew them")
        if fitted.get_booster().num_boosted_rounds() > fitted.get_num_boosting_rounds():
            raise Unreadable("it was trained on top of another model")
        return {}

    def validation_share(self, estimator: Any, fitted: Any, rows: int, *, grouped: bool) -> float:
        return VALIDATION_SHARE * bool(estimator.early_stopping_rounds or _stoppers(estimator))

    def fit_keywords(
        self, estimator: Any, fitted: Any, rows: FitRows, held: FitRows | None
    ) -> dict[str, Any]:
        keywords: dict[str, Any] = {}
        if ranks := self.score(estimator) == "relevance":
            keywords |= {"qid": rows.groups, "sample_weight": _group_weights(rows)}
        if held:
            weights = _group_weights(held) if ranks else held.weights
            keywords |= {"eval_set": [held[:2]], "sample_weight_eval_set": [weights], "verbose": False}
            keywords |= {"eval_qid": [held.groups]} if ranks else {}
            for stopper in _stoppers(estimator):
                # A callback that has been used still holds the scores of that training.
                stopper.stopping_history, stopper.best_scores, stopper.current_rounds = {}, {}, 0
                stopper.data = None
        return keywords

    def regularised(self, estimator: Any) -> Iterable[Steadier]:
        if estimator.booster == "gblinear" or "XGBRF" in type(estimator).__name__:
            return ()
        rows = {"subsample": min(estimator.subsample or 1, ROWS_PER_TREE)}
        params = estimator.get_params()
        rate_name = "eta" if params.get("eta") and not params["learning_rate"] else "learning_rate"

        def settings(step: Boosting) -> dict[str, Any]:
            shape = {"max_depth": step.depth, "colsample_bynode": step.columns}
            return shape | {rate_name: step.rate, "n_estimators": step.rounds} | rows

        rate, rounds = params[rate_name] or _DEFAULT_RATE, estimator.get_num_boosting_rounds()
        return slower_boosting(estimator.max_depth, rate, rounds, settings)

    def monotone(self, estimator: Any, directions: list[int]) -> dict[str, Any]:
        return {} if estimator.booster == "gblinear" else {"monotone_constraints": tuple(directions)}

    def intercept_beside_offset(self, estimator: Any) -> float | None:
        if not _objective(estimator).startswith(_LOG_LINKED):
            return None
        return math.log(float(_learner(estimator)["learner_model_param"]["base_score"].strip("[]")))

    def score(self, estimator: Any) -> Score | None:
        if hasattr(estimator, "fit") and "qid" in get_signature(estimator.fit).parameters:
            return "relevance"
        if is_wrapper(estimator):
            # A regressor can be given a ranker's objective, but no queries.
            ranks = str(estimator.objective).startswith("rank:") and not hasattr(estimator, "predict_proba")
            return "order" if ranks else _SCORES.get(str(estimator.objective))
        return (
            "relevance" if _objective(estimator).startswith("rank:") else _SCORES.get(_objective(estimator))
        )

    def with_logged_settings(self, estimator: Any, logged: Callable[[], dict[str, str]]) -> Any:
        """Its file keeps the trees alone, so a clone of what it loads would train with the defaults."""
        params, booster = logged(), estimator.get_booster()
        rounds = params.get("n_estimators", params.get("num_boost_round"))
        if rounds is None or not estimator.get_xgb_params().keys() <= params.keys():
            raise Unreadable(
                "XGBoost's own format drops the training settings, and they were not all logged as params "
                "(mlflow.log_params(model.get_params()), or autologging)"
            )
        settings = {name: _parsed(params[name]) for name in estimator.get_params().keys() & params.keys()}
        if "c" in (booster.feature_types or ()):
            settings["enable_categorical"] = True  # autologging leaves it out
        # A callback cannot be logged, so the refits then train for as many rounds as it chose.
        chosen = getattr(estimator, "best_iteration", booster.num_boosted_rounds() - 1) + 1
        settings["n_estimators"] = _parsed(rounds) if settings.get("early_stopping_rounds") else chosen
        return type(estimator)(**settings | {"callbacks": None})

    def classifies(self, estimator: Any) -> bool:
        return hasattr(estimator, "predict_proba") or _objective(estimator).startswith(_CLASSIFYING)

    def quantile(self, estimator: Any) -> float | None:
        levels = _learner(estimator)["objective"].get("quantile_loss_param", {}).get("quantile_alpha")
        return float(levels.strip("[]()").split(",")[0]) if levels else None

    def response(self, estimator: Any, table: Any, classification: bool) -> Any:
        if link := _LINKS_LEFT_OUT.get(_objective(estimator)):
            return link(self.margin(estimator, table, classification))
        return getattr(estimator, "predict_proba", estimator.predict)(self._input(estimator, table))

    def margin(self, estimator: Any, table: Any, classification: bool) -> Any:
        return estimator.predict(self._input(estimator, table), output_margin=True)

    def adds_up_on_margin(self, estimator: Any) -> bool:
        return hasattr(estimator, "predict_proba") or _objective(estimator).startswith(_LINKED)

    def holds_trees(self, estimator: Any) -> bool:
        return bool(_learner(estimator)["gradient_booster"]["name"] != "gblinear")

    def _input(self, estimator: Any, table: Any) -> Any:
        table = self.in_trained_order(estimator, table)
        if getattr(estimator, "booster", None) != "gblinear":  # which insists on the names
            table = unlabelled(table, booster_of(estimator).feature_names)
        if is_wrapper(estimator):
            return table
        from xgboost import DMatrix

        # A booster refuses an array unless it comes with the names of training.
        names = None if hasattr(table, "columns") else estimator.feature_names
        return DMatrix(table, feature_names=names, enable_categorical=True)


LIBRARY = XGBoost()


def is_wrapper(estimator: Any) -> bool:
    return hasattr(estimator, "get_booster")


def booster_of(estimator: Any) -> Any:
    return estimator.get_booster() if is_wrapper(estimator) else estimator


def _fit_between_bounds(estimator: Any, X: Any, target: Floats, weights: Floats | None) -> None:
    """AFT learns from bounds on each duration. The wrapper cannot be given them, so its matrices get them."""

    def bounded(*, label: Floats, **others: Any) -> Any:
        bounds = {"label_lower_bound": np.abs(label), "label_upper_bound": np.where(label > 0, label, np.inf)}
        matrix = type(estimator)._create_dmatrix(estimator, label=np.abs(label), **others)
        matrix.set_info(**bounds)
        return matrix

    estimator._create_dmatrix = bounded
    estimator.fit(X, target, sample_weight=weights)
    del estimator._create_dmatrix


def _stoppers(estimator: Any) -> list[Any]:
    return [callback for callback in estimator.callbacks or () if hasattr(callback, "stopping_history")]


def _group_weights(rows: FitRows) -> Any:
    if rows.weights is None:
        return None
    _, first, groups = np.unique(rows.groups, return_index=True, return_inverse=True)
    if np.any((weights := np.asarray(rows.weights))[first][groups] != weights):
        raise InputError("XGBoost's rankers weigh whole groups. Give all rows of a group the same weight.")
    return weights[first]


def _objective(estimator: Any) -> str:
    return str(_learner(estimator)["objective"]["name"])


def _learner(estimator: Any) -> Any:
    return json.loads(booster_of(estimator).save_config())["learner"]


def _parsed(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except ValueError, SyntaxError:
        return float(text) if text in ("nan", "inf") else text
