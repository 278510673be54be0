"""Traces the columns that the category_encoders package makes, by the names that it gives them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stability_audit.data.schema import Ints
from stability_audit.models.unreadable import Unreadable


def sources_of(step: Any, table: Callable[[], Any]) -> Ints:
    """For each output column of a fitted encoder, the position of its input column."""
    kind = type(step).__name__
    if kind == "NestedCVWrapper":
        return sources_of(step.feature_encoder, table)
    if kind == "PolynomialWrapper":
        encoder, outputs = next(iter(step.feature_encoders.values())), step.transform(table().copy()).columns
    else:
        encoder, outputs = step, step.get_feature_names_out()
    encoded = list(encoder.cols)
    if getattr(encoder, "composite_cols", None) or (kind == "HashingEncoder" and len(encoded) > 1):
        raise Unreadable(f"the step {kind} mixes several features into one column")

    source = {name: name for name in encoder.feature_names_in_}
    for entry in mapping if isinstance(mapping := getattr(step, "mapping", None), list) else ():
        source |= dict.fromkeys(getattr(entry.get("mapping"), "columns", ()), entry["col"])

    def named_after(output: Any) -> Any:
        """An intercept, which is constant, and a hashed column go to the first."""
        stems = [name for name in encoded if str(output).startswith(f"{name}_")]
        return max(stems, key=lambda name: len(str(name)), default=encoded[0])

    position = {name: number for number, name in enumerate(encoder.feature_names_in_)}
    return np.array([position[source[name] if name in source else named_after(name)] for name in outputs])
