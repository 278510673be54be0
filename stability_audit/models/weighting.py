"""Gets row weights to the estimators that learn the target, however they are nested."""

from typing import Any

import sklearn
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object

from stability_audit.data.schema import Floats
from stability_audit.models.estimators import fresh, is_search, nested
from stability_audit.models.libraries.sklearn import own_name
from stability_audit.signatures import get_signature

_WEIGHT = "sample_weight"
_MEMBERS = ("estimator", "estimators", "final_estimator", "regressor")
# Without metadata routing, only these and the searches hand any keyword on to the estimator in them.
_HANDING_ON = {"TransformedTargetRegressor": "regressor", "RFE": "estimator"}
_DRAWING_BY_WEIGHT = ("Bagging", "AdaBoostRegressor")
# By default these make a scorer of their own, which cannot be asked to take weights.
_OWN_SCORER = ("RFECV", "LogisticRegressionCV")


def resampler_in(estimator: Any) -> Any:
    """A step, if any, that adds, drops or reorders rows in training. Weights would not follow them."""
    return next((part for part in nested(estimator) if hasattr(part, "fit_resample")), None)


def takes_weights(estimator: Any) -> bool:
    if resampler_in(estimator) is not None:
        return False
    return bool(_keyword(estimator)) or _routes(fresh(estimator, 0, hold_seed=True))


def fit_weighted(estimator: Any, X: Any, y: Any, weights: Floats) -> None:
    """Fit an estimator of our own. It uses metadata routing if the user has that on, or if it must."""
    keyword = _keyword(estimator)
    routed = (not keyword or sklearn.get_config()["enable_metadata_routing"]) and _routes(estimator)
    with sklearn.config_context(enable_metadata_routing=routed):
        estimator.fit(X, y, **{_WEIGHT if routed else str(keyword): weights})


def _keyword(estimator: Any) -> str | None:
    """The keyword under which weights reach all that learn the target, without metadata routing."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner = _keyword(last)
        return inner and f"{name}__{inner}"
    if attribute := "estimator" if is_search(estimator) else _HANDING_ON.get(str(own_name(estimator))):
        inner = getattr(estimator, attribute)
        return _WEIGHT if inner is None else _keyword(inner)
    parameters = get_signature(estimator.fit).parameters
    takes = _WEIGHT in parameters
    if not own_name(estimator) or str(own_name(estimator)).startswith(("Stacking", "Voting")):
        takes |= any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return _WEIGHT if takes and all(_keyword(each) == _WEIGHT for each in _members(estimator)) else None


def _members(estimator: Any) -> list[Any]:
    """The estimators directly inside one of scikit-learn's that learn the target for it."""
    if isinstance(estimator, Pipeline):
        return [estimator.steps[-1][1]]
    if (kind := own_name(estimator)) is None or kind.startswith(_DRAWING_BY_WEIGHT):
        return []
    held = [getattr(estimator, name, None) for name in _MEMBERS]
    members = [each for item in held for each in (dict(item).values() if isinstance(item, list) else [item])]
    return [member for member in members if hasattr(member, "fit")]


def _routes(estimator: Any) -> bool:
    """Ask for weights wherever the user has not said either way. Whether they then reach every learner."""
    with sklearn.config_context(enable_metadata_routing=True):
        for part in nested(estimator):
            _request(part, "fit", wanted=is_classifier(part) or is_regressor(part))
            _request(part, "score", wanted=True)
            if own_name(part) in _OWN_SCORER and part.scoring in (None, "warn"):
                part.scoring = "accuracy" if is_classifier(part) else "r2"
            if own_name(part) and getattr(part, "scoring", None) not in (None, "loss"):
                part.scoring = _weighted_scoring(part.scoring)
        try:
            return _reached(estimator)
        except NotImplementedError:  # AdaBoost has no routing.
            return False


def _reached(estimator: Any) -> bool:
    consumed = get_routing_for_object(estimator).consumes("fit", [_WEIGHT])
    return bool(consumed) and all(_reached(each) or _declines(each) for each in _members(estimator))


def _requests(part: Any, method: str) -> dict[str, Any]:
    routing = get_routing_for_object(part)
    # A part that routes to others keeps its own requests apart.
    return getattr(getattr(getattr(routing, "_self_request", routing), method, None), "requests", {})


def _declines(part: Any) -> bool:
    return _requests(part, "fit").get(_WEIGHT) is False


def _request(part: Any, method: str, *, wanted: bool) -> None:
    if hasattr(part, setter := f"set_{method}_request") and _WEIGHT in (requests := _requests(part, method)):
        # The user's alias for the weights is a yes.
        getattr(part, setter)(sample_weight=wanted if requests[_WEIGHT] is None else bool(requests[_WEIGHT]))


def _weighted_scoring(scoring: Any) -> Any:
    if isinstance(scoring, list | tuple | set | dict):
        named = scoring if isinstance(scoring, dict) else {name: name for name in scoring}
        return {name: _weighted_scoring(each) for name, each in named.items()}
    scorer = get_scorer(scoring)
    _request(scorer, "score", wanted=True)
    return scorer
