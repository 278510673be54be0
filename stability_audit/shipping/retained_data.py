"""Detects training data inside a fitted model."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.dataset import Dataset
from stability_audit.data.forms import is_foreign
from stability_audit.data.schema import Floats, Schema, as_frame
from stability_audit.models.libraries.calling import dense
from stability_audit.models.predictor import Predictor
from stability_audit.shipping.forgetting import find_data_attribute, find_parts

_MAX_PROBE_CELL_COUNT = 2_000_000
_MAX_CANDIDATE_COUNT = 50
_MAX_UNIQUE_LEVEL_COUNT = 10


def describe_retained_data(model: Predictor, training_rows: Floats, row_count: int) -> str | None:
    """Return what `model` holds of its `row_count` training rows, or None if nothing is detected.

    `training_rows` are some of these, encoded. They are searched for as given and as the estimator gets them.
    """
    probes = [training_rows]
    with suppress(TypeError, ValueError):  # The estimator may take text.
        width = np.shape(model.first.transform(training_rows[:1]))[1]
        probes.append(
            np.asarray(dense(model.first.transform(training_rows[: _MAX_PROBE_CELL_COUNT // width])), float)
        )
    with np.errstate(over="ignore"):
        probes = [probe.astype(np.float32) for probe in probes]

    def describe_part(part: Any) -> str | None:
        if description := find_data_attribute(part):
            return description
        if _is_memorising_tree(part):
            return "training targets, in tree leaves of a single row (raise min_samples_leaf)"
        if not (isinstance(part, np.ndarray | pd.DataFrame) or is_foreign(part)):
            return None
        shape: Any = getattr(part, "shape", ())
        if len(shape) != 2:
            return None
        # A covariance matrix has the features as its columns too, but is square.
        is_frame = isinstance(part, pd.DataFrame) and 1 < shape[0] != shape[1]
        has_features = is_frame and model.schema.names.isin(part.columns).all()
        if has_features or (shape[0] == row_count and shape[1] > 2) or _contains_row(part, probes):
            return f"training rows, in a table of shape {shape}"
        return None

    return next(map(describe_part, find_parts(model.model, describe_part)), None)


def describe_identifiers(schema: Schema, data: Dataset) -> str | None:
    """Describe the first feature that has many levels with at most one person in `data`, as names do."""
    frame = as_frame(data.X)
    for index, feature in enumerate(schema.features):
        if feature.levels is None or len(feature.levels) <= _MAX_UNIQUE_LEVEL_COUNT:
            continue
        person_counts = (
            pd.Series(data.units).groupby(frame.iloc[:, index].to_numpy(object), sort=False).nunique()
        )
        unique_count = np.count_nonzero(~feature.levels.isin(person_counts.index[person_counts > 1]))
        if unique_count > _MAX_UNIQUE_LEVEL_COUNT:
            name = repr(feature.name)
            return f"{unique_count:,} categories of {name} that at most one person has (merge or drop them)"
    return None


def _is_memorising_tree(state: Any) -> bool:
    """Whether `state` is that of a scikit-learn regression tree in which most rows have a leaf each.

    Such a leaf holds the row's target. Across a forest, the leaves with one target also give its features.
    """
    if not (isinstance(state, dict) and state.keys() >= {"nodes", "values", "node_count"}):
        return False
    row_counts = state["nodes"]["n_node_samples"]
    return bool(state["values"].shape[2] == 1 and np.count_nonzero(row_counts == 1) > row_counts[0] / 2)


def _contains_row(table: Any, probes: list[Any]) -> bool:
    """Whether the values of a row of `table` all occur in one row of a probe, in any order."""
    if isinstance(table, pd.DataFrame):
        table = table.select_dtypes("number").to_numpy(float, na_value=np.nan) if len(table) > 1 else None
    if not (isinstance(table, np.ndarray) and table.dtype.kind == "f"):
        return False
    with np.errstate(over="ignore"):
        cells = table.astype(np.float32)
    # Indicators and contrasts are small integers, and would match by chance.
    is_distinctive = np.isfinite(cells) & ((cells != cells.round()) | (np.abs(cells) > 20))
    for probe in probes:
        is_candidate = (np.isin(cells, probe) | np.isnan(cells)).all(axis=1) & (
            is_distinctive.sum(axis=1) > 2
        )
        for row in cells[is_candidate][:_MAX_CANDIDATE_COUNT]:
            matches = [(probe == value).any(axis=1) for value in np.unique(row[~np.isnan(row)])]
            if len(matches) > 2 and np.all(matches, axis=0).any():
                return True
    return False
