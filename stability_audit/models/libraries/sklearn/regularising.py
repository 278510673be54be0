"""Three steps of regularisation for scikit-learn's estimators. A subclass may mean anything, and has none."""

from collections.abc import Iterator
from math import inf
from typing import Any

import numpy as np

from stability_audit.models.libraries.regularising import ROWS_PER_TREE, Boosting, Steadier, slower_boosting

_TIMES = (10, 100, 1000)
_RIDGES = ("Ridge", "RidgeClassifier", "KernelRidge", "HuberRegressor")
# Their penalty counts for each row, where a ridge's counts once.
_BY_ROW = ("PoissonRegressor", "GammaRegressor", "TweedieRegressor", "SGDClassifier", "SGDRegressor")


def regularised(estimator: Any, name: str) -> Iterator[Steadier]:
    own = estimator.get_params(deep=False)
    if "GradientBoosting" in name:
        yield from _boosting(own)
    elif name.startswith(("RandomForest", "ExtraTrees", "DecisionTree")):
        yield from _trees(name, own)
    elif name.startswith("MLP"):
        for times, least in (3, 0.5), (10, 3), (30, 15):
            yield Steadier("more weight decay", {"alpha": _rounded(max(own["alpha"] * times, least))})
    elif name.startswith("KNeighbors"):
        for times in 2, 4, 8:
            yield Steadier(f"{times} times the neighbours", {"n_neighbors": own["n_neighbors"] * times})
    elif name in ("SVC", "SVR"):
        for times in 3, 10, 30:
            yield Steadier(f"a penalty {times} times as strong", {"C": _rounded(own["C"] / times)})
    else:
        yield from _linear(name, own)


def _linear(name: str, own: dict[str, Any]) -> Iterator[Steadier]:
    from sklearn.linear_model import ElasticNet, Ridge

    for times in _TIMES:
        stronger = f"a penalty {times:,} times as strong"
        if name == "LinearRegression":
            yield Steadier("a ridge penalty", {"alpha": times}, Ridge)
        elif name in ("Lasso", "ElasticNet"):
            # More of the lasso's own penalty would only pick more fiercely among correlated features.
            sparse, ridge = own["alpha"] * own.get("l1_ratio", 1), times**0.5 / 30
            alpha = own["alpha"] + ridge
            words = "a ridge penalty beside the lasso's"
            yield Steadier(
                words, {"alpha": _rounded(alpha), "l1_ratio": _rounded(sparse / alpha)}, ElasticNet
            )
        elif name in ("RidgeCV", "RidgeClassifierCV"):
            yield Steadier(stronger, {"alphas": [_rounded(each * times) for each in np.ravel(own["alphas"])]})
        elif name == "LogisticRegression" and "alpha" in own and not isinstance(own["C"], str):
            # scikit-learn 1.10 deprecates `C` for its inverse, `alpha`, and rejects a model that sets both.
            words, alpha = (stronger, times / own["C"]) if own["C"] < inf else ("a ridge penalty", times)
            yield Steadier(words, {"alpha": _rounded(alpha)}, reset_params=("C",))
        elif name in (*_RIDGES, *_BY_ROW, "LogisticRegression") and np.isreal(own.get("alpha", "")):
            least = 1e-3 if name in _BY_ROW else 0.1
            words = stronger if own["alpha"] >= least else "a stronger penalty"
            yield Steadier(words, {"alpha": _rounded(max(own["alpha"], least) * times)})
        elif name in ("LogisticRegression", "LinearSVC", "LinearSVR"):
            if own["C"] == inf or own.get("penalty", "") is None:
                penalty = {"penalty": "l2"} if own.get("penalty", "") is None else {}
                yield Steadier("a ridge penalty", {"C": 1 / times} | penalty)
            else:
                yield Steadier(stronger, {"C": _rounded(own["C"] / times)})


def _boosting(own: dict[str, Any]) -> Iterator[Steadier]:
    rounds = "max_iter" if "max_iter" in own else "n_estimators"
    rows = {"subsample": min(own["subsample"], ROWS_PER_TREE)} if "subsample" in own else {}

    def settings(step: Boosting) -> dict[str, Any]:
        shape = {"max_depth": step.depth, "max_features": step.columns}
        return shape | {"learning_rate": step.rate, rounds: step.rounds} | rows

    return slower_boosting(own["max_depth"], own["learning_rate"], own[rounds], settings)


def _trees(name: str, own: dict[str, Any]) -> Iterator[Steadier]:
    from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

    def leaves(least: int) -> dict[str, Any]:
        size = own["min_samples_leaf"]
        return {"min_samples_leaf": max(size, least) if size >= 1 else size}

    if name.startswith("DecisionTree"):
        for depth in 5, 3, 2:
            shallow = {"max_depth": min(own["max_depth"] or depth, depth)}
            yield Steadier(f"a tree of depth {depth} at most, with larger leaves", shallow | leaves(10))
        return
    kind = ExtraTreesClassifier if name.endswith("Classifier") else ExtraTreesRegressor
    yield Steadier("larger leaves, each split from 30% of the columns", leaves(5) | {"max_features": 0.3})
    for columns, least in (0.7, 3), (0.3, 5):
        words = f"splits at random points, each from {columns:.0%} of the columns"
        yield Steadier(words, leaves(least) | {"max_features": columns}, kind)


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
