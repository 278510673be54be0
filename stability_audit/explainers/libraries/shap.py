"""The shap package, on the audit's background, scale and class."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any, ClassVar, Literal, Self

import numpy as np

from stability_audit.data.schema import Floats
from stability_audit.errors import require_positive, unknown_name
from stability_audit.explainers.base import Attributed, Explainer, Request
from stability_audit.explainers.probing import differs
from stability_audit.explainers.trust import confirm, mixed_rows
from stability_audit.models.seeding import seeded
from stability_audit.models.unreadable import Unreadable

_ALGORITHMS = ("auto", "permutation", "kernel")
_MOST_ENUMERATED = 10  # features, as in shap.Explainer
_MOST_NODES = 2**15 - 1  # shap's interventional kernel numbers a tree's nodes in 16 bits


@dataclass(frozen=True, kw_only=True)
class ShapLibrary(Explainer):
    """The "shap-library" explainer: the shap package itself, for when that is what you ship.

    It is much slower than `sa.Shap`.

    It uses the whole background and keeps every feature. If shap refuses the model, or its linear or tree
    values do not add up to the model's own output, its exact or permutation explainer takes over. NumPy's
    global generator is seeded for the call and then restored.

    Args:
        algorithm: "auto" chooses as `shap.Explainer` does. A bare linear or tree model on numeric columns
            gets that explainer, and any other gets the exact one up to 10 features and the permutation one
            beyond. "permutation" or "kernel" forces that explainer.
        effort: A factor on the package's default number of samples.

    Examples:
        >>> sa.explain(model, X[:5], X[:100], method=sa.ShapLibrary()).engine
        'shap.LinearExplainer'
    """

    name: ClassVar[str] = "shap-library"
    algorithm: Literal["auto", "permutation", "kernel"] = "auto"
    effort: float = 1.0

    def __post_init__(self) -> None:
        if self.algorithm not in _ALGORITHMS:
            raise unknown_name("algorithm", self.algorithm, _ALGORITHMS)
        require_positive("effort", self.effort)

    def with_more_samples(self, factor: float) -> Self:
        return replace(self, effort=self.effort * factor)

    def explain(self, request: Request) -> Attributed:
        base = request.model(request.background).mean(axis=0)
        algorithm: str = self.algorithm
        fallback = None
        if algorithm == "auto":
            try:
                if read := _by_reading_the_model(request, base):
                    return read
            except Unreadable as reason:
                fallback = str(reason)
            algorithm = "exact" if request.rows.shape[1] <= _MOST_ENUMERATED else "permutation"
        values = np.array([self._by_asking(request, row, algorithm) for row in range(len(request.rows))])
        engine = f"shap.{algorithm.title()}Explainer"
        return Attributed(values, base[request.outputs], engine, algorithm == "exact", fallback=fallback)

    def _by_asking(self, request: Request, subject: int, algorithm: str) -> Floats:
        import shap

        # shap takes cells that are merely close for equal, so it gets stand-ins: row numbers of this table.
        table = np.vstack([request.rows[subject], request.background])
        stand_ins = differs(table, table[0]) * np.arange(len(table), dtype=float)[:, None]
        row, background, width = stand_ins[:1], stand_ins[1:], table.shape[1]
        if not background.any():
            return np.zeros(width)

        def predict(sources: Floats) -> Floats:
            cells = np.take_along_axis(table, np.asarray(sources, dtype=np.intp), axis=0)
            return request.model(cells)[:, request.outputs[subject]]

        seed = int(np.random.SeedSequence([request.seed, subject]).generate_state(1)[0])
        with seeded(seed):  # shap draws only from NumPy's global generator
            np.random.set_state(dict(np.random.MT19937(seed).state))  # noqa: NPY002
            if algorithm == "kernel":
                samples = ceil(self.effort * (2 * width + 2048))
                explainer = shap.KernelExplainer(predict, background)
                return explainer.shap_values(row, nsamples=samples, l1_reg=False, silent=True)[0]
            if algorithm == "exact":
                return shap.ExactExplainer(predict, _masker(background))(row, silent=True).values[0]
            samples = max(ceil(self.effort * max(500, 2 * width + 1)), 2 * width + 1)
            explainer = shap.PermutationExplainer(predict, _masker(background), seed=seed)
            return explainer(row, max_evals=samples, silent=True).values[0]


def _by_reading_the_model(request: Request, base: Floats) -> Attributed | None:
    """shap's linear or tree values, or None for a model of which shap reads nothing."""
    import shap

    model, estimator = request.model, request.model.parts.estimator
    if model.parts.steps or any(feature.dtype.kind not in "biuf" for feature in model.schema.features):
        return None
    rows = np.vstack([request.rows, mixed_rows(request)])
    numbers, background = (
        model.schema.frame(table).to_numpy(np.float64, na_value=np.nan)
        for table in (rows, request.background)
    )
    masker = _masker(background)
    try:
        if shap.LinearExplainer.supports_model_with_masker(estimator, masker):
            explainer = shap.LinearExplainer(estimator, masker)
            values = explainer.shap_values(numbers)
        elif shap.TreeExplainer.supports_model_with_masker(estimator, masker):
            explainer = shap.TreeExplainer(estimator, masker, feature_perturbation="interventional")
            if explainer.model.children_left.shape[1] > _MOST_NODES:
                raise OverflowError("a tree has too many nodes")
            values = explainer.shap_values(numbers, check_additivity=False)
        else:
            return None
        values = np.reshape(values, (*rows.shape, -1)) @ model.mixing
    except Exception as error:  # shap refuses with plain Exception too
        raise Unreadable(f"shap cannot read this model: {error}") from error
    confirm(base + values.sum(axis=1), model(rows))
    engine = f"shap.{type(explainer).__name__}"
    return Attributed(request.own(values), base[request.outputs], engine, deterministic=True)


def _masker(background: Floats) -> Any:
    import shap

    return shap.maskers.Independent(background, max_samples=len(background))
