"""What the statistics get to know about subjects and features, from the user's options."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from stability_audit.data.dataset import column_of
from stability_audit.data.forms import is_foreign, plain
from stability_audit.errors import InputError, unknown_name

_STORABLE = ("string", "integer", "floating", "boolean", "datetime64", "datetime", "date")


def storable(labels: pd.Index) -> pd.Index:
    """Ids or names as they are where a file can hold them, and as text where they mix types."""
    if isinstance(labels, pd.CategoricalIndex):
        labels = labels.astype(labels.categories.dtype)
    if labels.dtype.kind in "biuf":
        return pd.Index(labels.to_numpy(), name=labels.name)  # a nullable dtype would not come back as one
    if labels.inferred_type in _STORABLE:
        return labels.infer_objects()
    return pd.Index([str(label) for label in labels])


def by_names(by: Any) -> list[str]:
    if isinstance(by := plain(by), pd.Series):
        return [str(by.name or "by")]
    return [str(name) for name in (by if pd.api.types.is_list_like(by) else [by])]


def by_columns(by: Any, frame: pd.DataFrame) -> pd.DataFrame | None:
    """`by` as a table on the frame's rows: from names of its columns, or from vectors of their own."""
    if by is None:
        return None
    if is_foreign(by) and len(by := plain(by)) == len(frame):
        by = by.set_axis(frame.index)
    if isinstance(by, pd.Series):
        by = {by.name or "by": by}
    if isinstance(by, pd.DataFrame | Mapping):
        columns = {str(name): column_of(frame, values, f"by[{name!r}]") for name, values in by.items()}
    else:
        names = list(by) if pd.api.types.is_list_like(by) else [by]
        if len(names) == len(frame) and not set(names) <= set(frame.columns):
            raise InputError("by takes names of columns. Give a vector a name: by={'sex': values}.")
        for name in names:
            if name not in frame.columns:
                raise unknown_name("column for by:", name, frame.columns)
        columns = {str(name): frame[name] for name in names}
    return pd.DataFrame(columns) if columns else None
