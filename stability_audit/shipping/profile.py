"""Describes the training distribution of each feature, and checks new rows against it.

The profile is uploaded with a registered explainer. Its numeric bounds are therefore rounded outward to a
power of two, or to a multiple of one that is at least half the training range. No training value is stored.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from stability_audit.data.schema import Bools, Feature, Floats, Schema
from stability_audit.errors import InputError, listed
from stability_audit.privacy import FEWEST_PEOPLE

# A smaller batch is never rejected. If its rows are independent draws from the training distribution, a batch
# of this size fails the test for a blank or a rescaled column with a probability below one in a million.
MIN_BATCH_SIZE = 10
_MAX_BLANK_PROBABILITY = 1e-6
# From this share of missing values, a site or a period of the training data may lack the column entirely.
_COMMON_MISSING_SHARE = 0.1
# The share of a batch's nonzero values that must be too large, too small or out of bounds.
_RESCALED_SHARE = 0.75
# Copies of one row, as in a what-if analysis, are not evidence that a column is too small.
_MIN_DISTINCT_COUNT = 5
_SMALL_QUANTILE = 0.05
# The distance from the training extremes to the bounds, in training ranges, before rounding.
_MARGIN = 1.0
# The margin for a sample of n rows is this value divided by the square root of n.
_SAMPLE_MARGIN_FACTOR = 50.0


@dataclass(frozen=True, eq=False)
class FeatureProfile:
    """The training distribution of one feature. Bounds are in the units of `Feature.encode`."""

    # The levels that occur in training, or None for a numeric, date or duration feature.
    levels: pd.Index | None
    allows_missing: bool
    # A batch of at least this many rows is rejected if the feature is missing in all of them.
    min_blank_batch_size: float
    lower_bound: float = -math.inf
    upper_bound: float = math.inf
    # Few nonzero training values have an absolute value below the first, and none above the second.
    min_magnitude: float = 0.0
    max_magnitude: float = math.inf
    # False if rare text of the training rows is not among `levels`, so that an unknown level may be covered.
    has_all_levels: bool = True
    # False if the models ignore the feature. It is then checked only row by row.
    is_used: bool = True


@dataclass(frozen=True, eq=False)
class TrainingProfile:
    """One `FeatureProfile` for each feature of the schema, in its order."""

    features: tuple[FeatureProfile, ...]

    @classmethod
    def from_training(
        cls, schema: Schema, training: pd.DataFrame, person_codes: np.ndarray, is_used: Bools | None = None
    ) -> Self:
        """Profile the training rows. Rows with equal `person_codes` belong to one person.

        `is_used` marks the features that the models depend on, which by default are all.
        """
        profiles = []
        for position, feature in enumerate(schema.features):
            column = training.iloc[:, position]
            # A schema also has the levels that a dtype only declares, and those of the subjects.
            levels = feature.levels
            if levels is not None:
                levels = levels[levels.isin(np.asarray(column))]
            profile = _profile_missing_values(levels, column.isna().to_numpy())
            if levels is None:
                values = feature.encode(column)
                profile = _add_bounds(profile, feature, values, person_codes, _MARGIN)
                # A negative value in a feature that had none is usually a code for a missing value.
                if feature.dtype.kind != "M" and not (values < 0).any():
                    profile = replace(profile, lower_bound=max(profile.lower_bound, 0.0))
            else:
                profile = replace(profile, has_all_levels=len(levels.dropna()) >= column.nunique())
            profiles.append(replace(profile, is_used=is_used is None or bool(is_used[position])))
        return cls(tuple(profiles))

    @classmethod
    def from_background(cls, schema: Schema, categories: Mapping[int, Feature], background: Floats) -> Self:
        """Estimate a profile from the encoded background of an explainer that release 0.2.0 saved.

        `categories` maps the position of each categorical feature to that feature with its training levels.
        The fewer rows there are, the wider the bounds. A feature that is constant in them gets no bounds.
        """
        person_codes = np.arange(len(background))
        margin = max(_MARGIN, _SAMPLE_MARGIN_FACTOR / math.sqrt(len(background)))
        profiles = []
        for position, (feature, values) in enumerate(zip(schema.features, background.T, strict=True)):
            levels = categories.get(position, feature).levels
            # That release stored no levels for a categorical dtype of timestamps.
            if levels is not None and levels.empty:
                levels = feature.levels
            profile = _profile_missing_values(levels, np.isnan(values))
            # That release dropped rare text, unless the dtype was categorical.
            profile = replace(profile, has_all_levels=isinstance(feature.dtype, pd.CategoricalDtype))
            if levels is None and len(np.unique(values[np.isfinite(values)])) > 1:
                profile = _add_bounds(profile, feature, values, person_codes, margin)
            profiles.append(profile)
        return cls(tuple(profiles))

    def check_rows(self, schema: Schema, frame: pd.DataFrame) -> Bools:
        """Return a (row, feature) mask of the unexpected missing values and the values out of bounds.

        Raises:
            InputError: A column is missing in every row, or has another scale than in training.
        """
        is_missing = frame.isna().to_numpy(bool)
        values = _encode_numeric_features(schema, frame)
        allows_missing, min_blank_batch_size, lower, upper, min_magnitude, max_magnitude = np.array(
            [
                (
                    profile.allows_missing,
                    profile.min_blank_batch_size,
                    profile.lower_bound,
                    profile.upper_bound,
                    profile.min_magnitude,
                    profile.max_magnitude,
                )
                for profile in self.features
            ]
        ).T
        is_out_of_bounds = (values < lower) | (values > upper)
        is_used = np.array([profile.is_used for profile in self.features])

        if (is_blank := is_used & is_missing.all(axis=0) & (len(frame) >= min_blank_batch_size)).any():
            raise InputError(
                f"Column {listed(schema.names[is_blank])} is missing in all {len(frame):,} rows, unlike in "
                f"training. Check the source of the rows. {_SMALL_BATCH_HINT}"
            )
        magnitudes = np.abs(values)
        is_nonzero = magnitudes > 0
        nonzero_counts = is_nonzero.sum(axis=0)
        is_date = np.array([feature.dtype.kind == "M" for feature in schema.features])
        for position in np.flatnonzero(is_used & (nonzero_counts >= MIN_BATCH_SIZE) & ~is_date):
            column = magnitudes[is_nonzero[:, position], position]
            is_small = column < min_magnitude[position]
            if len(np.unique(column[is_small])) < _MIN_DISTINCT_COUNT:
                # A fraction is evidence in any case, if the feature had only integers.
                is_small &= schema.features[position].whole & (column < 1)
            findings = {
                "larger than in training": column > max_magnitude[position],
                "much smaller than in training": is_small,
                "far outside the training range": is_out_of_bounds[is_nonzero[:, position], position],
            }
            for description, mask in findings.items():
                if mask.mean() >= _RESCALED_SHARE:
                    raise InputError(
                        f"Column {schema.names[position]!r} appears to be rescaled: {mask.sum():,} of its "
                        f"{len(mask):,} nonzero values are {description}. Convert it to the unit of "
                        f"training. {_SMALL_BATCH_HINT}"
                    )
        return is_out_of_bounds | (is_missing & (allows_missing == 0))


_SMALL_BATCH_HINT = f"If the values are correct, send fewer than {MIN_BATCH_SIZE} rows per call."


def _profile_missing_values(levels: pd.Index | None, is_missing: Bools) -> FeatureProfile:
    share, batch_size = float(is_missing.mean()), float(MIN_BATCH_SIZE)
    if share == 1:
        batch_size = math.inf
    elif share >= _COMMON_MISSING_SHARE:
        # The second term exceeds the size of every subset of the training rows that lacks the column.
        improbable_size = math.ceil(math.log(_MAX_BLANK_PROBABILITY, share))
        batch_size = float(max(improbable_size, int(is_missing.sum()) + 1, MIN_BATCH_SIZE))
    return FeatureProfile(levels, share > 0, batch_size)


def _add_bounds(
    profile: FeatureProfile, feature: Feature, values: Floats, person_codes: np.ndarray, margin: float
) -> FeatureProfile:
    is_finite = np.isfinite(values)
    if len(np.unique(person_codes[is_finite])) < FEWEST_PEOPLE:
        return profile
    minimum, maximum = float(values[is_finite].min()), float(values[is_finite].max())
    width = (maximum - minimum) or abs(maximum) or 1.0
    step = np.exp2(np.floor(np.log2(width)))
    profile = replace(
        profile,
        lower_bound=-math.inf if -math.inf in values else float((minimum - margin * width) // step * step),
        upper_bound=math.inf if math.inf in values else float(-((-maximum - margin * width) // step) * step),
    )
    is_nonzero = is_finite & (values != 0)
    if feature.dtype.kind == "M" or len(np.unique(person_codes[is_nonzero])) < FEWEST_PEOPLE:
        return profile
    small, median, largest = np.quantile(np.abs(values[is_nonzero]), [_SMALL_QUANTILE, 0.5, 1])
    # The factors on the median keep a shift, such as a batch of young applicants, from counting as rescaled.
    return replace(
        profile,
        min_magnitude=float(np.exp2(np.floor(np.log2(min(small, median / 4) / margin)))),
        max_magnitude=math.inf
        if np.isinf(values).any()
        else float(np.exp2(np.ceil(np.log2(max(largest, 4 * median) * margin)))),
    )


def _encode_numeric_features(schema: Schema, frame: pd.DataFrame) -> Floats:
    """Return `frame` as a float matrix, with NaN in the columns of categorical features."""
    values = np.full(frame.shape, np.nan)
    is_time = np.array([feature.dtype.kind in "mM" for feature in schema.features]) & ~schema.categorical
    is_number = ~is_time & ~schema.categorical
    numbers = frame if is_number.all() else frame.iloc[:, is_number]
    values[:, is_number] = numbers.to_numpy(np.float64, na_value=np.nan)
    for position in np.flatnonzero(is_time):
        values[:, position] = schema.features[position].encode(frame.iloc[:, position])
    return values
