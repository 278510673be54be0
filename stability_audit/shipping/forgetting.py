"""Keeps the training rows, other than the background, out of what is shipped."""

import io
import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.dataset import Dataset
from stability_audit.data.forms import is_foreign
from stability_audit.data.schema import Floats, Schema, as_frame
from stability_audit.models.inner_splits import reduce_without_groups
from stability_audit.models.libraries import library_of
from stability_audit.models.predictor import Predictor
from stability_audit.options import is_table
from stability_audit.pickling import CodePickler
from stability_audit.privacy import FEWEST_PEOPLE
from stability_audit.tracking import Tracking
from stability_audit.tracking.stores import without_password

# The attributes in which libraries keep training data, and what they hold.
_DATA_ATTRIBUTES = {
    "support_vectors_": "support vectors, which are training rows",
    "quantiles_": "a table of quantiles, which are training values",
    **dict.fromkeys(("_fit_X", "X_fit_", "X_train_", "component_indices_"), "training rows"),
    **dict.fromkeys(("_train_y", "timeline", "unique_times_", "cum_baseline_hazard_", "ufailt"), "durations"),
}


@dataclass(frozen=True)
class NotSaved:
    """Stands in a saved explainer for a parameter that held data, a connection or a password."""


def without_rare_text(schema: Schema, background: Floats, data: Dataset, model: Any) -> tuple[Schema, Floats]:
    """The schema and background without the text that few people have and the model drops, such as names."""
    features, frame, in_model = list(schema.features), as_frame(data.X), _texts_in(model)
    for position, feature in enumerate(features):
        levels = feature.levels
        if levels is None or isinstance(feature.dtype, pd.CategoricalDtype) or feature.dtype.kind == "b":
            continue
        people = pd.Series(data.units).groupby(feature.encode(frame.iloc[:, position])).nunique()
        common = people.index[people >= FEWEST_PEOPLE]
        kept = np.isin(np.arange(len(levels)), [*common, *background[:, position]]) | levels.isna()
        kept |= levels.isin(in_model)
        features[position] = replace(feature, levels=pd.Index(list(levels[kept]), dtype=levels.dtype))
    smaller = replace(schema, features=tuple(features))
    return smaller, smaller.encode(schema.frame(background))


def without_outcomes(predictor: Predictor, rows: Floats) -> Predictor:
    """A copy without all the training rows and outcomes that it can answer for these rows without.

    A risk score needs none, but the user's own function may ask a model for its survival curves.
    """
    for curves in False, True:
        pickler = _Forgetful(file := io.BytesIO(), curves=curves)
        pickler.dump(predictor.model)
        if not pickler.forgot:
            break
        with suppress(Exception):  # The user's code may raise anything for what it misses.
            smaller = replace(predictor, model=pickle.loads(file.getvalue()))
            if np.allclose(smaller(rows), predictor(rows), rtol=1e-9, atol=1e-12):
                return smaller
    return predictor


class _Forgetful(CodePickler):
    def __init__(self, file: io.BytesIO, *, curves: bool) -> None:
        super().__init__(file)
        self.curves, self.forgot = curves, False

    def reducer_override(self, part: Any) -> Any:
        if reduced := reduce_without_groups(part):
            self.forgot = True
            return reduced
        if (kept := library_of(part).without_outcomes(part, curves=self.curves)) is None:
            return super().reducer_override(part)
        self.forgot = True
        return object.__new__, (type(part),), kept


def may_be_saved(name: str, value: Any, rows: int) -> bool:
    """Whether a parameter holds nothing of these many training rows. A function drags along its globals."""
    if isinstance(value, Tracking):
        return without_password(value.uri) == str(value.uri)
    if name in ("subjects", "background", "client"):
        return not is_table(value) and isinstance(value, int | np.integer | str | None)

    def is_data(part: Any) -> bool:
        if isinstance(part, list | tuple | pd.Index | np.ndarray):
            return getattr(part, "ndim", 1) > 0 and len(part) == rows
        return (
            isinstance(part, pd.DataFrame | pd.Series) or is_foreign(part) or bool(find_data_attribute(part))
        )

    try:
        return not holds(value, is_data)
    except Exception:  # Pickling may raise anything.
        return False


def find_data_attribute(attributes: Any) -> str | None:
    """Return what training data an object with this `__dict__` is known to keep, if any."""
    if not isinstance(attributes, dict):
        return None
    return next(
        (f"{content} ({name})" for name, content in _DATA_ATTRIBUTES.items() if name in attributes), None
    )


def holds(value: Any, matches: Callable[[Any], bool]) -> bool:
    """Whether any part of the value's pickle matches."""
    return bool(find_parts(value, matches))


def _texts_in(value: Any) -> set[str]:
    return set(find_parts(value, lambda part: isinstance(part, str)))


def find_parts(value: Any, matches: Callable[[Any], object]) -> list[Any]:
    """Pickling goes no deeper into a part that matches."""
    found = []

    def noted(part: Any) -> int | None:
        if not matches(part):
            return None
        found.append(part)
        return len(found)

    pickler = CodePickler(io.BytesIO())
    pickler.persistent_id = noted
    pickler.dump(value)
    return found
