"""The "shap" explainer: interventional Shapley values from the first engine that takes the model."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import ClassVar, Literal, Self

import numpy as np

from stability_audit.data.schema import Floats
from stability_audit.errors import InputError, require_count, unknown_name
from stability_audit.explainers.additive import additive_values
from stability_audit.explainers.base import Attributed, Explainer, Request
from stability_audit.explainers.deep import deep_values
from stability_audit.explainers.rbf import rbf_values
from stability_audit.explainers.trees import tree_values
from stability_audit.explainers.trust import confirmed_offset, mixed_rows
from stability_audit.models.predictor import Predictor
from stability_audit.models.terms import terms_of
from stability_audit.models.unreadable import Unreadable, reading_insides

_ENGINES = ("auto", "sampler")


@dataclass(frozen=True, kw_only=True)
class Shap(Explainer):
    """The "shap" explainer: Shapley values against the background, exact for most common models.

    Which models are read exactly is listed in docs/reference/models.md. All others go to a sampler, which
    `tolerance` and `max_rows` control. The sampler is replaced by an exact enumeration if 2^features x
    background rows fit in `max_rows`, and if also there are at most 6 features, or all subjects together need
    at most 262,144 rows, or `tolerance` is 0.

    Args:
        engine: "auto" reads the model where it can. "sampler" treats every model as a black box.
        tolerance: The sampler stops for a subject once the norm of its standard errors is this share of the
            norm of its attributions. An error of 5% lowers a correlation between refits by 0.25%.
        max_rows: The most rows that the sampler sends to the model for one subject, even if the tolerance is
            not met. One further pass over the background may be shared by all subjects.

    Examples:
        >>> sa.explain(model, X[:5], X[:100], method=sa.Shap()).engine
        'additive'
        >>> sampled = sa.explain(model, X[:5], X[:100], method=sa.Shap(engine="sampler", tolerance=0.01))
        >>> sampled.engine, sampled.standard_errors.shape
        ('sampler', (5, 10))
    """

    name: ClassVar[str] = "shap"

    engine: Literal["auto", "sampler"] = "auto"
    tolerance: float = 0.05
    max_rows: int = 32_768

    def __post_init__(self) -> None:
        if self.engine not in _ENGINES:
            raise unknown_name("engine", self.engine, _ENGINES)
        if not (isinstance(self.tolerance, Real) and 0 <= self.tolerance < 1):
            raise InputError(
                f"tolerance is {self.tolerance!r}. Pass a share from 0 to under 1, such as 0.05."
            )
        require_count("max_rows", self.max_rows, 1)

    def with_more_samples(self, factor: float) -> Self:
        tolerance = self.tolerance / math.sqrt(factor)
        return replace(self, tolerance=tolerance, max_rows=math.ceil(self.max_rows * factor))

    def explain(self, request: Request) -> Attributed:
        try:
            answer = read_values(request) if self.engine == "auto" else None
        except Unreadable as reason:
            return self._sampled(request, str(reason))
        return answer or self._sampled(request, _why_unread(request.model) if self.engine == "auto" else None)

    def _sampled(self, request: Request, reason: str | None) -> Attributed:
        from stability_audit.explainers.sampler import black_box_values  # Numba is slow to import.

        answer = black_box_values(request, tolerance=self.tolerance, max_rows=self.max_rows)
        return replace(answer, fallback=reason and f"{request.model.name} cannot be read, because {reason}")


@reading_insides()
def read_values(request: Request) -> Attributed | None:
    """The answer of an engine that reads the model's insides, if there is one for its kind."""
    if request.model.members:
        return _read_members(request) if request.model.is_mean_of_members else None
    if terms := terms_of(request.model):
        return _read_terms(request, terms)
    return tree_values(request) or additive_values(request) or rbf_values(request) or deep_values(request)


def _read_members(request: Request) -> Attributed | None:
    """Shapley values are linear in the model, so an average's are the mean of its members'."""
    answers = []
    for member in request.model.members:
        answer = read_values(replace(request, model=member))
        if answer is None:
            return None
        answers.append(answer)
    return replace(
        answers[0],
        values=np.mean([answer.values for answer in answers], axis=0),
        base_values=np.mean([answer.base_values for answer in answers], axis=0),
    )


def _read_terms(request: Request, terms: list[tuple[Predictor, Floats]]) -> Attributed:
    """And so a weighted sum's are that sum of its terms'."""
    answers = []
    for term, weights in terms:
        outputs = request.outputs if term.mixing.shape[1] > 1 else np.zeros_like(request.outputs)
        try:
            answer = read_values(replace(request, model=term, outputs=outputs))
            if answer is None:
                raise Unreadable(_why_unread(term))
        except Unreadable as reason:
            raise Unreadable(f"it holds {term.name}, and {reason}") from reason
        answers.append(replace(answer, values=weights[request.outputs, None] * answer.values))

    count, size = len(request.rows), len(request.background)
    rows = np.vstack([request.rows, request.background, mixed_rows(request)])
    truth = request.model(rows)
    confirmed_offset(np.sum([term(rows) * weights for term, weights in terms], axis=0), truth)
    base_values = truth[count : count + size].mean(axis=0)[request.outputs]
    return replace(
        answers[0], values=np.sum([each.values for each in answers], axis=0), base_values=base_values
    )


def _why_unread(model: Predictor) -> str:
    """Why no engine takes the model, where none has tried and failed."""
    first = model.first
    if model.members and not model.is_mean_of_members:
        return f"the mean of its members is not taken on the scale of the {model.scale}"
    if first.is_function:
        return "a function shows only its outputs (the fitted model itself may be exact)"
    if first.library.is_linear(first.parts.estimator):
        return f"its terms add up to the margin, not to the {model.scale}"
    if first.library.has_weights(first.parts.estimator):
        return "of networks, only plain chains of dense layers in PyTorch or scikit-learn are read"
    return "no exact engine knows this kind of model"
