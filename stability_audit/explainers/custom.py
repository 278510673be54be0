"""A user's own explainer: one function from a model and two tables to attributions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from stability_audit.data.schema import Floats, Schema, Table
from stability_audit.errors import InputError, listed
from stability_audit.explainers.base import Attributed, Explainer, Request
from stability_audit.models.predictor import Predictor
from stability_audit.signatures import get_signature

_REQUIRED = ("model", "rows", "background", "seed")
_OPTIONAL = ("predict", "output", "columns", "classes")


@dataclass(frozen=True, repr=False)
class Custom(Explainer):
    """Wraps `function(model, rows, background, seed)`, which returns a (row, feature) array.

    The function also gets those of these keyword arguments that its signature names:

    - `predict`: from a table to a (row, output) array on the scale that is being explained.
    - `columns`: for each row, the column of `predict` to explain.
    - `output`: the name of that scale.
    - `classes`: for each row, the label of the class to explain, or None in a regression.
    """

    name: ClassVar[str] = "custom"
    function: Callable[..., Any]

    def __post_init__(self) -> None:
        try:
            get_signature(self.function).bind(*_REQUIRED, **dict.fromkeys(self._wanted))
        except TypeError as error:
            raise InputError(
                f"The explainer {self._label} must take (model, rows, background, seed), and may name "
                f"{listed(_OPTIONAL)} after them: {error}."
            ) from None

    def __repr__(self) -> str:
        return f"Custom({self._label})"

    def explain(self, request: Request) -> Attributed:
        # The function knows the user's kind of model, so it meets an ensemble one member at a time.
        members = request.model.members or (request.model,)
        values = np.mean([self._ask(member, request) for member in members], axis=0)
        return Attributed(values, request.model(request.background).mean(axis=0)[request.outputs], self.name)

    @property
    def _label(self) -> str:
        function = getattr(self.function, "func", self.function)
        return getattr(function, "__qualname__", type(function).__qualname__)

    @property
    def _wanted(self) -> list[str]:
        return [name for name in _OPTIONAL if name in get_signature(self.function).parameters]

    def _ask(self, model: Predictor, request: Request) -> Floats:
        schema = model.schema

        def predict(table: Table) -> Floats:
            return model(schema.encode(table))

        offered = {
            "predict": predict,
            "output": model.scale,
            "columns": request.outputs.copy(),
            "classes": classes_explained(request),
        }
        answer = self.function(
            model.model,
            schema.decode(request.rows),
            schema.decode(request.background),
            request.seed % 2**32,
            **{name: offered[name] for name in self._wanted},
        )
        return self._checked(answer, schema, request.rows.shape)

    def _checked(self, answer: Any, schema: Schema, shape: tuple[int, ...]) -> Floats:
        if isinstance(answer, pd.DataFrame) and set(answer.columns) == set(schema.names):
            answer = answer[schema.names]
        try:
            values = np.array(getattr(answer, "values", answer), dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The explainer {self._label} returned a {type(answer).__name__} that is no array of numbers."
            ) from error
        if values.shape != shape:
            found = "nothing" if answer is None else f"shape {values.shape}"
            hint = " Name `classes` in its signature to pick each row's class." if values.ndim == 3 else ""
            raise InputError(
                f"The explainer {self._label} returned {found}. Expected {shape}: one attribution for each "
                f"row and each of the table's own columns.{hint}"
            )
        broken = ~np.isfinite(values).all(axis=0)
        if broken.any():
            raise InputError(
                f"The explainer {self._label} returned NaN or infinity for {listed(schema.names[broken])}. "
                "Return 0 for a feature that plays no part."
            )
        return values


def classes_explained(request: Request) -> np.ndarray | None:
    """The label of each row's class. Of two classes, the one output is the second's."""
    task = request.model.task
    return (
        task.classes.to_numpy()[request.outputs + (not task.multiclass)] if request.model.classifies else None
    )
