"""Rows that are not independent go into groups, so that no model is tested on what it was trained on."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy

from stability_audit.data.dataset import Dataset
from stability_audit.data.dependence import neighbours
from stability_audit.data.dependence.copies import copies
from stability_audit.data.schema import Floats, Ints, Schema
from stability_audit.errors import InputError, listed

# A stretch is this many times as long as the likeness reaches, so that little of it crosses the cuts.
_REACHES_PER_STRETCH = 3
FEWEST_STRETCHES = 20
_MOST_PERIODS = 250
_ROWS_PER_REGRESSOR, _MOST_REGRESSORS = 20, 30
_VOUCH = "If they are separate cases, pass independent=True (--independent)."


@dataclass(frozen=True, eq=False)
class Dependence:
    """The data with the groups that were found, and sentences that say so."""

    data: Dataset
    notes: tuple[str, ...] = ()
    has_copies: bool = False
    # Where neighbours are alike: how many stretches the table holds that are long enough to be unlike.
    stretches: float = np.nan

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """An error about too few groups or rows makes no sense to a user who has not heard of these."""
        try:
            yield
        except InputError as error:
            error.args = (" ".join([str(error), *self.notes]),)
            raise


def grouped(data: Dataset, schema: Schema, table: Floats, *, independent: bool) -> Dependence:
    """`table` is the encoded X. The user's own groups stand, but for copies that lie in several."""
    found = Dependence(data) if independent else _with_copies(data, table)
    if data.groups is not None or (independent and data.time is None):
        return found
    data = found.data
    sites = np.zeros(len(data), np.int64) if data.sites is None else pd.factorize(data.sites)[0]
    order = np.arange(len(data)) if data.time is None else np.lexsort((data.time, sites))
    rows = order[np.sort(np.unique(data.units[order], return_index=True)[1])]
    target, sites = data.observed.per_unit[rows], sites[rows]
    classes = data.task.strata(target)
    alike = neighbours.alike_features(table[rows], target, schema.categorical, sites, classes)
    if independent or not len(alike):
        return (
            found if data.time is None else replace(found, data=_joined(data, _periods(data, _MOST_PERIODS)))
        )

    followed = table[np.ix_(rows, alike)]
    # Held out in time, a model earns nothing from likeness that its features account for.
    left = target if data.time is None else _unexplained(table[rows], target)
    reach = min(neighbours.reach(followed, sites), neighbours.reach(left[:, None], sites))
    count = len(rows) // (_REACHES_PER_STRETCH * reach)
    drawn = min(max(count, FEWEST_STRETCHES), len(rows))
    if data.time is None:
        of_unit = np.empty(len(rows), dtype=np.int64)
        of_unit[data.units[rows]] = neighbours.stretches(np.column_stack([followed, target]), drawn)
        codes = of_unit[data.units]
    else:
        codes = _periods(data, min(drawn, _MOST_PERIODS))
    data = _joined(data, codes)
    note = (
        f"Rows that follow each other are alike in the target and in {listed(schema.names[alike])}, so "
        f"they are held out and drawn in {data.units.max() + 1:,} whole stretches. "
        + "Better, say what links them: groups= (--groups) or time= (--time). "
        * (data.time is None)
    )
    return replace(found, data=data, notes=(*found.notes, note + _VOUCH), stretches=count)


def _with_copies(data: Dataset, table: Floats) -> Dependence:
    codes = copies(table, None if data.groups is None else data.units)
    if codes is None:
        return Dependence(data)
    repeats = len(codes) - codes.max() - 1
    note = f"{repeats:,} of {len(codes):,} rows repeat another row's features, and are kept with it."
    joined = _joined(data, codes)
    if data.groups is not None:
        before, after = data.units.max() + 1, joined.units.max() + 1
        note += f" That joins your {before:,} groups into {after:,}, unless you drop the copies."
    return Dependence(joined, (f"{note} {_VOUCH}",), has_copies=True)


def _joined(data: Dataset, codes: Ints) -> Dataset:
    """The data with the rows of each code in one group, which takes the name of the first that it joins."""
    if data.groups is not None:
        size = len(data)
        links = scipy.sparse.coo_array(
            (np.ones(size, dtype=bool), (data.units, size + codes)), shape=(2 * size, 2 * size)
        )
        codes = scipy.sparse.csgraph.connected_components(links, directed=False)[1][data.units]
    if data.groups is None or data.found_groups:
        return replace(data, groups=pd.Series(codes, data.ids), found_groups=True)
    return replace(data, groups=data.groups.groupby(codes).transform("first"), given_groups=data.groups)


def _periods(data: Dataset, count: int) -> Ints:
    """Up to `count` spans of time with about as many rows each. Copies go by the first of them."""
    assert data.time is not None
    first = pd.Series(data.time).groupby(data.units).transform("min")
    periods = (first.rank(method="min").to_numpy(np.int64) - 1) * count // len(data)
    sites = 0 if data.sites is None else pd.factorize(data.sites)[0]
    return pd.factorize(periods + count * sites)[0]


def _unexplained(table: Floats, target: Floats) -> Floats:
    """What a straight line on the features that go most with the target leaves of it."""
    known = np.ma.masked_invalid(table)
    columns = np.ma.filled((known - known.mean(axis=0)) / known.std(axis=0), 0)
    count = min(len(target) // _ROWS_PER_REGRESSOR, _MOST_REGRESSORS)
    columns, centred = columns[:, np.argsort(-np.abs(target @ columns))[:count]], target - target.mean()
    return centred - columns @ np.linalg.lstsq(columns, centred, rcond=None)[0]
