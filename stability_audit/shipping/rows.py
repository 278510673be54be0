"""Reads new rows. Tables from Python, files and requests all pass through `read_rows`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.io.conversion import ColumnConverter
from stability_audit.data.io.flags import FileFormat
from stability_audit.data.schema import Bools, Schema, Table, aligned
from stability_audit.data.widening import odd_levels
from stability_audit.errors import InputError, listed
from stability_audit.shipping.profile import TrainingProfile


@dataclass(frozen=True, eq=False)
class NewRows:
    # The features, in the order and with the value types and spellings of training.
    frame: pd.DataFrame
    # (row, feature) masks. An unknown category is out of distribution if all training levels are known.
    is_unknown_category: Bools
    is_out_of_distribution: Bools
    warning_messages: list[str]

    def format_remark_columns(self) -> dict[str, list[str]]:
        """Return the notices' columns that list the flagged cells of each row."""
        names = self.frame.columns
        unknown: list[list[str]] = [[] for _ in range(len(self.frame))]
        flagged: list[list[str]] = [[] for _ in range(len(self.frame))]
        for row, position in np.argwhere(self.is_out_of_distribution):
            flagged[row].append(str(names[position]))
        for position in np.flatnonzero(self.is_unknown_category.any(axis=0)):
            cells = self.frame.iloc[:, position].to_numpy(object)
            for row in np.flatnonzero(self.is_unknown_category[:, position]):
                unknown[row].append(f"{names[position]}={cells[row]}")
        return {
            "unknown_categories": list(map("; ".join, unknown)),
            "out_of_distribution": list(map("; ".join, flagged)),
        }


def read_rows(rows: Table, schema: Schema, profile: TrainingProfile, reading: Mapping[str, Any]) -> NewRows:
    """Convert `rows` to the features of `schema`, and check them against `profile`.

    `reading` holds fields of `FileFormat`: the conventions of the file that the explainer was fitted on.
    """
    file_format = FileFormat(**{name: value for name, value in reading.items() if value})
    frame = _select_features(rows, schema)
    index = frame.index
    frame = frame.set_axis(index.to_flat_index() if index.is_unique else pd.RangeIndex(len(index)))
    is_unknown, messages = np.zeros(frame.shape, dtype=bool), []
    for position, (feature, dtype) in enumerate(zip(schema.features, frame.dtypes.tolist(), strict=True)):
        levels = profile.features[position].levels
        is_numeric = levels is None and dtype.kind in "biuf" and feature.dtype.kind not in "mM"
        if is_numeric and not file_format.missing:
            continue
        converter = ColumnConverter(replace(feature, levels=levels), file_format)
        column = converter.convert(frame.iloc[:, position])
        frame.isetitem(position, column)
        if respellings := converter.respellings:
            messages.append(
                f"Column {feature.name!r}: {listed(respellings)} read as "
                f"{listed(dict.fromkeys(respellings.values()))}, as in training."
            )
        if levels is not None:
            is_unknown[:, position] = odd_levels(converter.feature, column) & column.notna().to_numpy()
        if is_unknown[:, position].any():
            messages.append(
                f"Column {feature.name!r} holds {listed(column[is_unknown[:, position]].unique())}, which "
                "the explainer does not know from training. Check the spelling, or review the answers for "
                "these rows."
            )

    is_outside = profile.check_rows(schema, frame)
    if is_outside.any():
        messages.append(
            f"Column {listed(schema.names[is_outside.any(axis=0)])} is out of distribution in "
            f"{is_outside.any(axis=1).sum():,} of {len(frame):,} rows: a value is far outside the training "
            "range, or is missing though none was in training. Review the answers for these rows."
        )
    has_all_levels = np.array([feature.has_all_levels for feature in profile.features])
    return NewRows(frame.set_axis(index), is_unknown, is_outside | (is_unknown & has_all_levels), messages)


def _select_features(rows: Table, schema: Schema) -> pd.DataFrame:
    """Return the features' columns in training order: a DataFrame's by name, and an array's by position."""
    names, rows = schema.names, schema.form.held(rows)
    if isinstance(rows, pd.Series | dict):
        raise InputError("Pass a table, also for one row: X.loc[[label]] or pandas.DataFrame([row]).")
    if not isinstance(rows, pd.DataFrame) or rows.columns.equals(names):
        return aligned(rows, names)
    if schema.array_dtype is not None and names[0] not in rows:
        return aligned(rows.to_numpy(), names).set_axis(rows.index)
    # In a file or a JSON record, every column name is text.
    renames = {str(name): name for name in names if not isinstance(name, str) and name not in rows}
    return aligned(rows.rename(columns=renames) if renames else rows, names)
