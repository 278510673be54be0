"""Reads a kernel machine as a weighted sum of Gaussian bumps, one around each of its centres."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from stability_audit.data.schema import Floats, Ints
from stability_audit.models.batching import batches
from stability_audit.models.libraries.calling import dense
from stability_audit.models.libraries.sklearn import own_name
from stability_audit.models.predictor import Predictor
from stability_audit.models.traced import TracedColumns
from stability_audit.models.unreadable import Unreadable, reading_insides

_WITH_NAMED_KERNEL = {"SVR", "NuSVR", "SVC", "NuSVC", "OneClassSVM", "KernelRidge"}
_PROCESS = "GaussianProcessRegressor"
_MOST_CELLS_FROM_SPARSE = 2**26


@dataclass(frozen=True)
class Bumps:
    """Up to a constant, the model's own output is the sum of weight * exp(-|columns - centre|²).

    `columns` holds the rows that it was read on, and column j comes from feature `owners[j]`.
    """

    columns: Floats
    owners: Ints
    centres: Floats
    weights: Floats

    def at(self, columns: Floats) -> Floats:
        parts = (columns[some] for some in batches(len(columns), len(self.centres) + 1))
        return np.concatenate(
            [np.exp(-cdist(part, self.centres, "sqeuclidean")) @ self.weights for part in parts]
        )


def is_rbf_machine(model: Predictor) -> bool:
    name = own_name(estimator := model.parts.estimator)
    return name == _PROCESS or (name in _WITH_NAMED_KERNEL and estimator.kernel == "rbf")


@reading_insides()
def read_bumps(model: Predictor, rows: Floats) -> Bumps:
    """An RBF machine on these encoded rows."""
    estimator = model.parts.estimator
    if model.classifies:
        _require_decision_scale(model)
    inputs = TracedColumns.of(model, rows)
    if inputs.projection is not None:
        raise Unreadable("a step before the kernel mixes several features into one column")
    centres, weights, gamma = _expansion(estimator)
    columns = inputs.matrix
    if (
        sparse.issparse(centres)
        and (len(rows) + centres.shape[0]) * centres.shape[1] > _MOST_CELLS_FROM_SPARSE
    ):
        raise Unreadable(f"its {centres.shape[1]:,} sparse columns are too many to fill in")
    scales = np.sqrt(np.asarray(gamma, np.float64))
    return Bumps(
        dense(columns) * scales, inputs.owners, dense(centres) * scales, np.ravel(weights).astype(float)
    )


def _require_decision_scale(model: Predictor) -> None:
    if len(model.own_classes) > 2:
        raise Unreadable("with more than two classes, a support vector machine's score counts votes")
    if hasattr(model.parts.estimator, "predict_proba"):
        raise Unreadable("its probabilities are no sum of kernels (without probability=True it is exact)")
    if model.scale != "margin":
        raise Unreadable("its probabilities are no sum of kernels (with output='margin' it is exact)")


def _expansion(estimator: Any) -> tuple[Any, Any, Any]:
    """The centres, their weights, and gamma, which may differ between columns."""
    if own_name(estimator) == _PROCESS:
        terms = [(height, gamma) for height, gamma in _terms(estimator.kernel_) if np.any(gamma)]
        if len(terms) != 1:
            raise Unreadable(f"its kernel is a sum of {len(terms)} RBF kernels")
        height, gamma = terms[0]
        return estimator.X_train_, height * estimator._y_train_std * estimator.alpha_, gamma
    if own_name(estimator) == "KernelRidge":
        gamma = 1 / estimator.X_fit_.shape[1] if estimator.gamma is None else estimator.gamma
        return estimator.X_fit_, estimator.dual_coef_, gamma
    return estimator.support_vectors_, dense(estimator.dual_coef_), estimator._gamma


def _terms(kernel: Any) -> list[tuple[float, Any]]:
    """A Gaussian process's kernel as a sum of bumps, each with its height and gamma. A constant's is 0."""
    match own_name(kernel):
        case "RBF":
            return [(1, 0.5 / np.square(kernel.length_scale))]
        case "ConstantKernel":
            return [(kernel.constant_value, 0)]
        case "WhiteKernel":  # It acts only in training.
            return []
        case "Sum":
            return _terms(kernel.k1) + _terms(kernel.k2)
        case "Product":
            return [(a * b, g + h) for a, g in _terms(kernel.k1) for b, h in _terms(kernel.k2)]
    raise Unreadable(f"its kernel holds {type(kernel).__name__}, and only RBF is read")
