"""LightGBM's scikit-learn wrappers and raw boosters."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_classifier
from sklearn.preprocessing import LabelEncoder

from stability_audit.data.task import Score
from stability_audit.models.libraries.base import VALIDATION_SHARE, FitRows, Library
from stability_audit.models.libraries.calling import thread_limit, unspaced
from stability_audit.models.libraries.regularising import ROWS_PER_TREE, Boosting, Steadier, slower_boosting
from stability_audit.models.unreadable import Unreadable

_CLASSIFYING = {"binary", "multiclass", "multiclassova"}
# Random thresholds learn less in each round. At a lower `learning_rate * n_estimators`, they underfit.
_MIN_SHRINKAGE_FOR_EXTRA_TREES = 5
# Each of these overrides `n_estimators`.
_ROUND_ALIASES = (
    "num_iterations",
    "num_iteration",
    "n_iter",
    "num_tree",
    "num_trees",
    "num_round",
    "num_rounds",
    "nrounds",
    "num_boost_round",
    "max_iter",
)
_LOG_LINKED = {"poisson", "gamma", "tweedie"}
_LINKED = {*_CLASSIFYING, *_LOG_LINKED, "cross_entropy", "cross_entropy_lambda", "sqrt"}
_RANKING = {"lambdarank", "rank_xendcg"}
_PATIENCE = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")


class LightGBM(Library):
    mlflow_flavour = "lightgbm"
    side_by_side: ClassVar = {"n_jobs": 1}
    quiet: ClassVar = {"verbose": -1}
    has_multilabel_models = False
    crashing_polars_dtypes = (
        "Categorical",
        "Enum",
        "String",
        "Binary",
        "Decimal",
        "Date",
        "Datetime",
        "Duration",
        "Time",
        "Null",
    )

    def was_trained(self, estimator: Any) -> bool:
        return hasattr(estimator, "booster_")

    def lost_params(self, fitted: Any) -> dict[str, Any]:
        booster, params = fitted.booster_, fitted.get_params()
        if booster.current_iteration() > booster.params.get("num_iterations", fitted.n_estimators):
            raise Unreadable("it was trained on top of another model")
        if booster.params.get("learning_rate") != fitted.learning_rate and "eta" not in params:
            raise Unreadable("its learning rate was changed during or after training")
        if not fitted.best_iteration_:
            return {}
        histories = list(list(fitted.evals_result_.values())[-1].values())
        metrics = [name for name in ",".join(booster.params["metric"]).split(",") if name != "None"]
        if len(histories) > len(metrics) and self.score(fitted) is None:
            raise Unreadable("it stopped early by a function of your own")
        # A callback leaves no trace but the rounds that it waited for. It may never have run out of them.
        waited = len(histories[0]) - fitted.best_iteration_
        patience = waited if len(histories[0]) < fitted.n_estimators else fitted.n_estimators
        lost = {} if _stops(fitted) else {"early_stopping_round": patience}
        # The default metric follows the objective, which changes where a refit lacks a class.
        return lost if metrics == [booster.params["objective"]] else lost | {"metric": metrics}

    def validation_share(self, estimator: Any, fitted: Any, rows: int, *, grouped: bool) -> float:
        return VALIDATION_SHARE * _stops(estimator)

    def fit_keywords(
        self, estimator: Any, fitted: Any, rows: FitRows, held: FitRows | None
    ) -> dict[str, Any]:
        keywords: dict[str, Any] = {}
        if fitted is not None and (positions := fitted.booster_.params.get("categorical_column")):
            trained = self.trained_names(fitted)
            if hasattr(rows.X, "columns") and trained[0] != "Column_0":
                names = {trained[position] for position in positions}
                positions = [i for i, name in enumerate(rows.X.columns) if unspaced(name) in names]
            keywords["categorical_feature"] = list(positions)
        if held:
            # A classifier encodes the labels in `y`, but not those in `eval_y`.
            labels = LabelEncoder().fit(rows.y).transform(held.y) if is_classifier(estimator) else held.y
            keywords |= {"eval_X": held.X, "eval_y": labels}
            keywords["eval_sample_weight"] = None if held.weights is None else [held.weights]
        if self.score(estimator):
            keywords["group"] = np.unique(rows.groups, return_counts=True)[1]
            keywords["eval_group"] = held and [np.unique(held.groups, return_counts=True)[1]]
        return keywords

    def regularised(self, estimator: Any) -> Iterable[Steadier]:
        own = estimator.get_params()
        # GOSS draws rows in its own way, and refuses another.
        bags = "goss" not in (own["boosting_type"], own.get("data_sample_strategy"))
        rows = {"subsample": min(own["subsample"], ROWS_PER_TREE), "subsample_freq": 1} if bags else {}
        rounds_name = next(filter(own.get, _ROUND_ALIASES), "n_estimators")
        is_converged = own["learning_rate"] * own[rounds_name] >= _MIN_SHRINKAGE_FOR_EXTRA_TREES
        thresholds = {"extra_trees": True} if is_converged else {}

        def settings(step: Boosting) -> dict[str, Any]:
            shape = {"max_depth": step.depth, **thresholds, "feature_fraction_bynode": step.columns}
            return shape | {"learning_rate": step.rate, rounds_name: step.rounds} | rows

        return slower_boosting(own["max_depth"], own["learning_rate"], own[rounds_name], settings)

    def monotone(self, estimator: Any, directions: list[int]) -> dict[str, Any]:
        return {"monotone_constraints": directions}

    def intercept_beside_offset(self, estimator: Any) -> float | None:
        return None if _LOG_LINKED.isdisjoint(_objective(estimator)) else 0

    def score(self, estimator: Any) -> Score | None:
        if hasattr(estimator, "fit"):
            return (
                "relevance" if "LGBMRanker" in (base.__name__ for base in type(estimator).__mro__) else None
            )
        return None if _RANKING.isdisjoint(_objective(estimator)) else "relevance"

    def log_odds_per_margin(self, estimator: Any) -> float:
        name, *options = _objective(estimator)
        return float(dict(option.split(":") for option in options)["sigmoid"]) if name == "binary" else 1

    def trained_names(self, estimator: Any) -> list[str]:
        fitted = hasattr(booster_of(estimator), "model_to_string")
        return _header(estimator)["feature_names"].split(" ") if fitted else []

    def classifies(self, estimator: Any) -> bool:
        return hasattr(estimator, "classes_") or not _CLASSIFYING.isdisjoint(_objective(estimator))

    def quantile(self, estimator: Any) -> float | None:
        estimates_one = _objective(estimator)[0] == "quantile"
        return float(booster_of(estimator).params.get("alpha", 0.9)) if estimates_one else None

    def response(self, estimator: Any, table: Any, classification: bool) -> Any:
        if classification and _objective(estimator) == ["custom"]:
            return None
        return self._ask(getattr(estimator, "predict_proba", estimator.predict), estimator, table)

    def margin(self, estimator: Any, table: Any, classification: bool) -> Any:
        return self._ask(estimator.predict, estimator, table, raw_score=True) / averaged_rounds(estimator)

    def adds_up_on_margin(self, estimator: Any) -> bool:
        return hasattr(estimator, "classes_") or not _LINKED.isdisjoint(_objective(estimator))

    def holds_trees(self, estimator: Any) -> bool:
        return True

    def walks_slowly(self, estimator: Any) -> bool:
        return type(estimator).__module__.startswith("lightgbm.")

    def _ask(self, method: Any, estimator: Any, table: Any, **options: bool) -> Any:
        # LightGBM itself goes by position, whatever the columns are called.
        return method(self.in_trained_order(estimator, table), num_threads=thread_limit(), **options)


LIBRARY = LightGBM()


def booster_of(estimator: Any) -> Any:
    return getattr(estimator, "booster_", estimator)


def averaged_rounds(estimator: Any) -> int:
    """What the sum of trees is divided by. In random-forest mode the raw score leaves that step out."""
    if "average_output" not in _header(estimator):
        return 1
    booster = booster_of(estimator)
    return int(booster.best_iteration if booster.best_iteration > 0 else booster.current_iteration())


def _stops(estimator: Any) -> bool:
    return any((estimator.get_params().get(name) or 0) > 0 for name in _PATIENCE)


def _objective(estimator: Any) -> list[str]:
    """The objective's one true name, whichever alias was used, followed by its options."""
    return _header(estimator).get("objective", "custom").split()


def _header(estimator: Any) -> dict[str, str]:
    text = booster_of(estimator).model_to_string(num_iteration=1).partition("\n\n")[0]
    return {key: value for key, _, value in (line.partition("=") for line in text.split("\n"))}
