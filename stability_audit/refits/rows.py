"""Which rows are the subjects and the background."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.dataset import Dataset
from stability_audit.data.schema import Ints, Table, as_frame
from stability_audit.errors import InputError
from stability_audit.options import OPTIONS, Options, is_table
from stability_audit.refits import baseline
from stability_audit.refits.baseline import Lent
from stability_audit.refits.cohort import by_columns, by_names, storable
from stability_audit.resampling import folds
from stability_audit.resampling.draws import derived_seed


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows in the user's form: `positions` in the data, or None for a table of their own."""

    table: Table
    ids: pd.Index
    positions: Ints | None = None

    @classmethod
    def of(cls, data: Dataset, rows: Table | Ints) -> Rows:
        if np.ndim(rows) == 1:
            return cls(data.rows(rows), data.ids[rows], rows)
        return cls(rows, as_frame(rows).index)

    def take(self, some: Ints) -> Rows:
        """Of a table of their own. Those of an array keep their numbers."""
        table = self.table if hasattr(self.table, "take") else np.asarray(self.table)
        return Rows(table.take(some, axis=0), self.ids[some])

    def part_of(self, column: pd.Series | None) -> pd.Series | None:
        """These rows' groups or sites. A table of their own has them if it has a column of that name."""
        if column is None:
            return None
        if self.positions is not None:
            return column.take(self.positions)
        if not isinstance(self.table, pd.DataFrame) or column.name not in self.table.columns:
            return None
        if missing := self.table[column.name].isna().sum():
            raise InputError(f"Column {column.name!r} is missing for {missing} subjects. Fill it in.")
        return self.table[column.name]


def lender(options: Options) -> Any:
    """The baseline, if the subjects are its own."""
    return None if is_table(options["subjects"]) else options["baseline"]


def chosen_subjects(data: Dataset, splits: list[folds.Split], options: Options) -> Lent:
    if is_table(options["subjects"]):
        return Lent(_table(options["subjects"], "subjects"))
    if options["baseline"] is not None:
        return baseline.subjects(options["baseline"], data, splits)
    every_fold = folds.folds_differ(data, options["cv"])
    return Lent(folds.choose_subjects(splits, options["subjects"], options["seed"], every_fold=every_fold))


def chosen_background(data: Dataset, options: Options) -> Lent:
    if is_table(options["background"]):
        return Lent(_table(options["background"], "background"))
    seed = derived_seed(options["seed"], "background")
    if options["baseline"] is not None:
        lent = baseline.background(options["baseline"], data, seed)
        as_before = options["baseline"].record.settings.get("background")
        if options["background"] in (OPTIONS["background"].default, as_before, len(lent.rows)):
            return lent
        note = (
            f"The audit keeps the {len(lent.rows):,} background rows of its baseline. To use "
            f"background={options['background']}, start a new series: audit without baseline=."
        )
        return replace(lent, notes=(*lent.notes, note))
    count = min(options["background"], len(data))
    return Lent(np.sort(np.random.default_rng(seed).choice(len(data), count, replace=False)))


def subjects_by(X: Table, subjects: Rows, options: Options) -> pd.DataFrame | None:
    """On the rows of X, or on the subjects' own table."""
    by, own_table = options["by"], subjects.positions is None
    earlier = lender(options) if by is not None and own_table else None
    stored = None if earlier is None else baseline.by(earlier, by_names(by), subjects.ids)
    if stored is not None:
        return stored
    if (
        earlier is not None
        and baseline.follows_ids(earlier)
        and isinstance(by, pd.Series | pd.DataFrame | Mapping)
    ):
        # The user cannot know which of these subjects X still has.
        own = by_columns(by, as_frame(X))
        return None if own is None else own.set_axis(storable(own.index)).reindex(storable(subjects.ids))
    return by_columns(by, as_frame(subjects.table if own_table else X))


def _table(value: Any, name: str) -> Table:
    if np.ndim(value) != 2:
        raise InputError(f"{name} must be a number of rows, or a table with the columns of X.")
    return value
