"""The presets' only preprocessing step: a raw table to numbers, one feature at a time."""

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin

from stability_audit.data.schema import Bools, Floats, Ints, Schema, Table
from stability_audit.data.widening import widened

_MOST_INDICATORS = 100
_MOST_CODES = 254  # with one more for all rarer levels, as many as histogram boosting takes


class TableEncoder(TransformerMixin, BaseEstimator):
    """Standardises numbers and dates, and turns categories into indicators or codes.

    With `impute`, a missing number becomes the mean and gets an indicator; otherwise it stays NaN. Infinity
    counts as missing. A number that did not vary in training is always 0, and levels that training lacked
    have no indicator. Output column j depends on feature `owners_[j]` alone.
    """

    def __init__(self, schema: Schema, *, impute: bool = True, one_hot: bool = True) -> None:
        self.schema = schema
        self.impute = impute
        self.one_hot = one_hot

    def fit(self, X: Table, y: object = None) -> TableEncoder:
        return self._learn(self.schema.encode(X))

    def fit_transform(self, X: Table, y: object = None) -> Floats:
        rows = self.schema.encode(X)
        return self._learn(rows).transform_encoded(rows)

    def transform(self, X: Table) -> Floats:
        return self.transform_encoded(widened(self.schema, X).encode(X))

    def transform_encoded(self, rows: Floats) -> Floats:
        """The same as `transform`, for rows that this encoder's schema has already encoded."""
        numbers = (rows[:, self.numeric_] - self.centres_) * self.factors_
        missing = ~np.isfinite(numbers)
        if missing.any():
            np.copyto(numbers, np.where(self.impute | (self.factors_ == 0), 0, np.nan), where=missing)
        blocks = [missing[:, self.flagged_]] if self.flagged_.any() else []
        for position, slots in self.slots_.items():
            slot = slots.take(_level_numbers(rows[:, position]), mode="clip")[:, None]
            blocks.append(slot == np.arange(len(self.kept_[position])) if self.one_hot else slot)
        return np.hstack([numbers, *blocks]) if blocks else numbers

    def get_feature_names_out(self, input_features: object = None) -> NDArray[np.object_]:
        names = self.schema.names
        columns = [str(name) for name in names[self.numeric_]]
        columns += [f"{name} is missing" for name in names[self.numeric_[self.flagged_]]]
        for position, kept in self.kept_.items():
            labels = ["missing", *self._levels(position)]
            name = str(names[position])
            columns += [f"{name} = {labels[level]}" for level in kept] if self.one_hot else [name]
        return np.array(columns, dtype=object)

    @property
    def feature_names_(self) -> list[object] | None:
        return list(self.schema.names) if self.schema.array_dtype is None else None

    @property
    def coded_(self) -> Bools:
        """Which output columns hold the codes of categories."""
        return self.schema.categorical[self.owners_] & (not self.one_hot)

    def _learn(self, rows: Floats) -> TableEncoder:
        self.n_features_in_ = len(self.schema)
        self.numeric_ = np.flatnonzero(~self.schema.categorical)
        numbers = np.ma.masked_invalid(rows[:, self.numeric_], copy=False)
        varies = np.ma.filled(numbers.max(axis=0) > numbers.min(axis=0), False)
        self.centres_ = np.ma.filled(numbers.mean(axis=0), 0)
        self.factors_ = varies / np.where(varies, np.ma.filled(numbers.std(axis=0), 1), 1)
        known = numbers.count(axis=0)
        self.flagged_ = self.impute & (known > 0) & (known < len(rows))

        self.kept_: dict[int, Ints] = {}
        self.slots_: dict[int, Ints] = {}
        owners = [self.numeric_, self.numeric_[self.flagged_]]
        for position in np.flatnonzero(self.schema.categorical).tolist():
            counts = np.bincount(_level_numbers(rows[:, position]), minlength=len(self._levels(position)) + 1)
            room = min(int(np.count_nonzero(counts)), _MOST_INDICATORS if self.one_hot else _MOST_CODES)
            kept = self.kept_[position] = np.sort(np.argsort(-counts, kind="stable")[:room])
            # The last is for any level beyond those of the schema.
            self.slots_[position] = np.full(len(counts) + 1, room)
            self.slots_[position][kept] = np.arange(room)
            owners.append(np.full(room if self.one_hot else 1, position))
        self.owners_ = np.concatenate(owners)
        return self

    def _levels(self, position: int) -> list[object]:
        levels = self.schema.features[position].levels
        return [] if levels is None else list(levels)


def _level_numbers(codes: Floats) -> Ints:
    """Codes counted from 1, so that missing can be level 0."""
    return np.where(np.isnan(codes), 0, codes + 1).astype(np.int64)
