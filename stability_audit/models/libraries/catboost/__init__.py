"""CatBoost's models."""

import copy
import json
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from stability_audit.data.schema import Floats
from stability_audit.data.task import Score, Survival
from stability_audit.errors import InputError
from stability_audit.models.libraries.base import VALIDATION_SHARE, FitRows, Library
from stability_audit.models.libraries.calling import thread_limit, unlabelled
from stability_audit.models.libraries.regularising import Boosting, Steadier, slower_boosting
from stability_audit.models.unreadable import Unreadable

_TASKS = {"CatBoostClassifier": "classification", "CatBoostRegressor": "regression"}
_CLASSIFYING = ("Logloss", "CrossEntropy", "MultiClass", "Focal")
_LOG_LINKED = ("Poisson", "Tweedie")
_RANKING = ("PairLogit", "YetiRank", "Query", "Stochastic", "LambdaMart", "GroupQuantile")
_SCORES: dict[str, Score] = {"Cox": "hazard", "SurvivalAft": "duration"}
_KINDS = ("cat_features", "text_features", "embedding_features")
_STOPPING = ("early_stopping_rounds", "od_wait", "od_type", "od_pval", "use_best_model")
_SYNONYMS = (
    ("depth", "max_depth"),
    ("learning_rate", "eta"),
    ("iterations", "n_estimators", "num_boost_round", "num_trees"),
    ("rsm", "colsample_bylevel"),
)
_ROUNDS = 1000


class CatBoost(Library):
    mlflow_flavour = "catboost"
    side_by_side: ClassVar = {"thread_count": 1, "allow_writing_files": False}
    quiet: ClassVar = {"verbose": 0}
    crashing_polars_dtypes = ("Categorical",)

    def declared_task(self, estimator: Any) -> str | None:
        return _TASKS.get(type(estimator).__name__)

    def unfitted(self, estimator: Any) -> Any:
        # `clone` rejects a constructor that copies its lists.
        params = copy.deepcopy(estimator.get_params())
        return type(estimator)(**{"params": params} if type(estimator).__name__ == "CatBoost" else params)

    def survival_labels(self, estimator: Any, task: Survival, target: Floats) -> Any:
        if self.score(estimator) == "hazard":
            return target
        return np.column_stack([np.abs(target), np.where(target > 0, target, -1)])  # -1 is no upper bound

    def was_trained(self, estimator: Any) -> bool:
        return hasattr(estimator, "is_fitted") and bool(estimator.is_fitted())

    def lost_params(self, fitted: Any) -> dict[str, Any]:
        given, params = json.loads(fitted.get_metadata().get("params", "{}")), fitted.get_params()
        if "flat_params" not in given:
            raise Unreadable("it does not hold its settings, as a sum of models does not")
        if fitted.tree_count_ > given["boosting_options"]["iterations"]:
            raise Unreadable("it was trained on top of another model")
        stopping = {name: value for name, value in given["flat_params"].items() if name in _STOPPING}
        return {} if "early_stopping_rounds" in params else stopping

    def validation_share(self, estimator: Any, fitted: Any, rows: int, *, grouped: bool) -> float:
        params = estimator.get_params()
        if share := params.get("eval_fraction"):
            return float(share) * grouped
        if fitted is not None:
            # Any rows that it was given to validate on also set its learning rate and its last tree.
            return VALIDATION_SHARE * (fitted.get_best_iteration() is not None)
        return VALIDATION_SHARE * any(map(params.get, _STOPPING))

    def fit_keywords(
        self, estimator: Any, fitted: Any, rows: FitRows, held: FitRows | None
    ) -> dict[str, Any]:
        from catboost import Pool

        ranks, params = self.score(estimator) == "relevance", estimator.get_params()
        kinds = {name: params[name] if name in params else _columns(fitted, name) for name in _KINDS}
        keywords = {name: columns for name, columns in kinds.items() if columns and name not in params}
        keywords |= {"group_id": rows.groups} if ranks else {}
        if held:
            groups = held.groups if ranks else None
            keywords["eval_set"] = Pool(held.X, held.y, weight=held.weights, group_id=groups, **kinds)
            if "eval_fraction" in params:
                estimator.set_params(eval_fraction=0)
        return keywords

    def regularised(self, estimator: Any) -> Iterable[Steadier]:
        own = estimator.get_params()
        # It refuses a setting under two of its names.
        depth, rate, rounds, columns = (next(filter(own.get, names), names[0]) for names in _SYNONYMS)
        samples_columns = not _trains_on_gpu(estimator)  # CatBoost rejects `rsm` on a GPU.

        def settings(step: Boosting) -> dict[str, Any]:
            column_sampling = {columns: step.columns} if samples_columns else {}
            schedule = {} if step.rate is None else {rate: step.rate, rounds: step.rounds}
            return {depth: step.depth, **column_sampling, **schedule}

        current = own.get(depth), own.get(rate), own.get(rounds, _ROUNDS)
        return slower_boosting(*current, settings, samples_columns=samples_columns)

    def monotone(self, estimator: Any, directions: list[int]) -> dict[str, Any]:
        return {} if _trains_on_gpu(estimator) else {"monotone_constraints": directions}

    def intercept_beside_offset(self, estimator: Any) -> float | None:
        return 0 if _loss(estimator).startswith(_LOG_LINKED) else None

    def score(self, estimator: Any) -> Score | None:
        params = estimator.get_params()
        named = params.get("objective", params.get("loss_function"))
        loss = (_loss(estimator) if estimator.is_fitted() else str(named)).partition(":")[0]
        ranks = loss.startswith(_RANKING) or type(estimator).__name__ == "CatBoostRanker"
        return "relevance" if ranks else _SCORES.get(loss)

    def seed_names(self, params: Mapping[str, Any]) -> list[str]:
        # It lists only the parameters that were set.
        return super().seed_names(params) or ["random_seed"]

    def classifies(self, estimator: Any) -> bool:
        if not estimator.is_fitted():
            raise InputError(f"This {type(estimator).__name__} is not fitted. Fit it first.")
        return len(estimator.classes_) > 0 or _loss(estimator).startswith(_CLASSIFYING)

    def quantile(self, estimator: Any) -> float | None:
        if _loss(estimator) != "Quantile":
            return None
        return float(_loss_settings(estimator)["params"].get("alpha", 0.5))

    def response(self, estimator: Any, table: Any, classification: bool) -> Any:
        if self.classifies(estimator):
            return self._ask(estimator, table, "Probability")
        return self._ask(
            estimator, table, "Exponent" if _loss(estimator).startswith(_LOG_LINKED) else "RawFormulaVal"
        )

    def margin(self, estimator: Any, table: Any, classification: bool) -> Any:
        return self._ask(estimator, table, "RawFormulaVal")

    def adds_up_on_margin(self, estimator: Any) -> bool:
        return self.classifies(estimator) or _loss(estimator).startswith((*_LOG_LINKED, *_SCORES))

    def holds_trees(self, estimator: Any) -> bool:
        return True

    def _ask(self, estimator: Any, table: Any, kind: str) -> Any:
        table = unlabelled(self.in_trained_order(estimator, table), estimator.feature_names_)
        options = {} if type(estimator).__name__ == "CatBoostRanker" else {"prediction_type": kind}
        return estimator.predict(table, thread_count=thread_limit(), **options)


LIBRARY = CatBoost()


def _trains_on_gpu(estimator: Any) -> bool:
    return bool(estimator.get_params().get("task_type") == "GPU")


def _columns(fitted: Any, kind: str) -> list[Any] | None:
    """The columns that a fitted model took for this kind. An array's are named by their numbers."""
    if fitted is None or not (positions := getattr(fitted, f"get_{kind[:-1]}_indices")()):
        return None
    names = [fitted.feature_names_[position] for position in positions]
    return list(positions) if names == list(map(str, positions)) else names


def _loss(estimator: Any) -> str:
    return str(_loss_settings(estimator).get("type", ""))


def _loss_settings(estimator: Any) -> Any:
    # Unlike get_all_params, this also answers for a sum of models.
    metadata = estimator.get_metadata()
    params = json.loads(metadata.get("params", "{}"))
    loss = (
        json.loads(metadata["loss_function"]) if "loss_function" in metadata else params.get("loss_function")
    )
    return loss or {}
