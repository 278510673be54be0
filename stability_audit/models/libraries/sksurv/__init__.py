"""scikit-survival's estimators, known by their methods and attributes alone."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from stability_audit.data.schema import Floats
from stability_audit.data.task import Score
from stability_audit.models.libraries.base import Library
from stability_audit.models.libraries.regularising import Steadier
from stability_audit.models.libraries.sklearn.regularising import regularised

_COX = {"CoxPHSurvivalAnalysis", "CoxnetSurvivalAnalysis"}
_BOOSTER, _COMPONENTWISE = "GradientBoostingSurvivalAnalysis", "ComponentwiseGradientBoostingSurvivalAnalysis"
FORESTS = {"RandomSurvivalForest", "ExtraSurvivalTrees", "SurvivalTree"}
_LINEAR = {*_COX, _COMPONENTWISE, "IPCRidge", "FastSurvivalSVM"}
_OF_ROWS = {"_train_y", "_sample_weight", "oob_prediction_"}
_OF_TIMES = {"unique_times_", "cum_baseline_hazard_", "baseline_survival_"}


class ScikitSurvival(Library):
    def regularised(self, estimator: Any) -> Iterable[Steadier]:
        if is_a(estimator, {_BOOSTER}):
            return regularised(estimator, _BOOSTER)
        if is_a(estimator, {"CoxPHSurvivalAnalysis"}) and np.isscalar(estimator.alpha):
            return regularised(estimator, "Ridge")
        if is_a(estimator, FORESTS) and (own := estimator.min_samples_leaf) >= 1:
            return [Steadier("larger leaves", {"min_samples_leaf": max(own, 3) * times}) for times in (3, 6)]
        return ()

    def classifies(self, estimator: Any) -> bool:
        return False

    def score(self, estimator: Any) -> Score | None:
        if is_a(estimator, {_BOOSTER, _COMPONENTWISE}):
            return "hazard" if estimator.loss == "coxph" else "duration"
        if is_a(estimator, {"IPCRidge"}) or getattr(estimator, "rank_ratio", 1) < 1:
            return "duration"
        if is_a(estimator, _COX):
            return "hazard"
        return None if hasattr(estimator, "transform") and not hasattr(estimator, "predict") else "risk"

    def response(self, estimator: Any, table: Any, classification: bool) -> Any:
        answer = estimator.predict(self.in_trained_order(estimator, table))
        return answer / event_times(estimator) if is_a(estimator, FORESTS) else answer

    def margin(self, estimator: Any, table: Any, classification: bool) -> Any:
        answer = self.response(estimator, table, classification)
        return np.log(answer) if self.score(estimator) == "duration" else answer

    def adds_up_on_margin(self, estimator: Any) -> bool:
        return self.score(estimator) != "risk"

    def without_outcomes(self, part: Any, *, curves: bool) -> dict[str, Any] | None:
        if not (dropped := vars(part).keys() & (_OF_ROWS if curves else _OF_ROWS | _OF_TIMES)):
            return None
        kept = {name: each for name, each in vars(part).items() if name not in dropped}
        return kept | _as_with_low_memory(part) if is_a(part, FORESTS) and not curves else kept

    def holds_trees(self, estimator: Any) -> bool:
        return is_a(estimator, {_BOOSTER, *FORESTS})

    def is_linear(self, estimator: Any) -> bool:
        return is_a(estimator, _LINEAR)

    def weights(self, estimator: Any) -> Any:
        if is_a(estimator, {"CoxnetSurvivalAnalysis"}):
            return estimator.coef_[:, -1]  # It predicts with the last penalty of its path.
        if is_a(estimator, {_COMPONENTWISE}):
            return estimator.coef_[1:]  # after the intercept
        # A machine that only ranks has weights for the time, and predicts their opposite.
        return -estimator.coef_ if self.score(estimator) == "risk" else estimator.coef_


LIBRARY = ScikitSurvival()


def is_a(estimator: Any, kinds: set[str]) -> bool:
    return any(base.__name__ in kinds for base in type(estimator).__mro__)


def encoded_sources(encoder: Any) -> list[int]:
    """For each column that its OneHotEncoder makes, the position of the column that it is made from."""
    source: dict[str, int] = {}
    for position, name in enumerate(encoder.feature_names_in_):
        levels = encoder.categories_.get(name, ())
        source |= dict.fromkeys([name, *(f"{name}={level}" for level in levels)], position)
    return [source[name] for name in encoder.get_feature_names_out()]


def event_times(forest: Any) -> int:
    """A forest's risk is its cumulative hazard summed over these, so it would double with the rows."""
    return int(forest.is_event_time_.sum())


def node_risks(tree: Any) -> Floats:
    """Each node holds its cumulative hazard at each time, or with `low_memory` their sum already."""
    hazards = tree.tree_.value[:, :, 0]
    return hazards[:, 0] if tree.low_memory else hazards @ tree.is_event_time_


def _as_with_low_memory(model: Any) -> dict[str, Any]:
    """The attributes by which a forest or tree keeps one risk for each node, in place of a curve."""
    one = np.ones(1, np.intp)
    changes = {"low_memory": True, "n_outputs_": 1, "is_event_time_": np.ones(event_times(model), bool)}
    if not hasattr(model, "tree_"):
        return changes
    kind, (features, *_), state = model.tree_.__reduce__()
    nodes = kind(features, one, 1)
    nodes.__setstate__(state | {"values": np.ascontiguousarray(node_risks(model)).reshape(-1, 1, 1)})
    return changes | {"tree_": nodes, "n_classes_": one}
