"""Hides columns from a model by giving them one value. The table keeps its shape, so any Pipeline works."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.forms import form_of, plain
from stability_audit.data.schema import Bools, Floats, Schema, Table


@dataclass(frozen=True, eq=False, repr=False)
class Blank:
    """A fitted step. Each column that is not `kept` takes its value from the one row of `usual`."""

    kept: Bools
    usual: Table

    @property
    def feature_names_in_(self) -> Any:
        return np.asarray(self.usual.columns)  # an array has none

    def transform(self, table: Table) -> Table:
        return form_of(table)(self._blanked(plain(table)))

    def _blanked(self, table: Table) -> Table:
        if not isinstance(self.usual, pd.DataFrame):
            return np.where(self.kept, table, self.usual)
        names = self.usual.columns
        hidden = self.usual.loc[:, ~self.kept].take(np.zeros(len(table), int)).set_axis(table.index)
        return pd.concat([table[names[self.kept]], hidden], axis=1)[names]

    def __repr__(self) -> str:
        return f"Blank({np.count_nonzero(~self.kept)} of {len(self.kept)} columns)"


def usual_row(rows: Floats, schema: Schema) -> Table:
    """From encoded rows, a table of one: each number's lower median, and each category's commonest level."""
    known = np.count_nonzero(~np.isnan(rows), axis=0)
    usual = np.take_along_axis(np.sort(rows, axis=0), np.maximum(known - 1, 0)[None] // 2, axis=0)
    for position in np.flatnonzero(schema.categorical & (known > 0)):
        usual[0, position] = pd.Series(rows[:, position]).mode()[0]
    return schema.plain(usual)
