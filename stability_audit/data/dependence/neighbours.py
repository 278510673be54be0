"""Finds out whether rows that follow each other are alike, as in a time series or one patient's visits.

That misleads an audit only if it holds for the target and for a feature. Sorting does the same to both, so
whatever follows a column that the rows are sorted by is taken out first.
"""

import numpy as np
import pandas as pd
import scipy

from stability_audit.data.schema import Bools, Floats, Ints

_MOST_PAIRS = 10_000
_FEWEST_ROWS = 30
# The least correlation between neighbours that counts: in a feature, and times that in the target.
_IN_A_FEATURE, _IN_BOTH = 0.4, 0.2
_BESIDE_A_DRIFT = 0.15
_BY_CHANCE = 1e-3
_MOST_KEYS, _MOST_KEY_LEVELS = 12, 20
_MOST_FOLLOWED = 3


def alike_features(table: Floats, target: Floats, categorical: Bools, sites: Ints, classes: Ints) -> Ints:
    """The features that neighbours share most, or none if they do not share the target too."""
    starts = np.flatnonzero(sites[:-1] == sites[1:])
    if len(starts) < _FEWEST_ROWS:
        return np.empty(0, dtype=np.int64)
    starts = np.sort(np.random.default_rng(0).choice(starts, min(len(starts), _MOST_PAIRS), replace=False))
    rows = np.union1d(starts, starts + 1)
    columns, sites = ranks(np.column_stack([table[rows], target[rows]])), sites[rows]
    keys = _sort_keys(columns, np.append(categorical, False), sites)
    steps = np.sign(np.diff(columns, axis=0))
    has_key = np.any(np.abs(steps.sum(axis=0)) > np.count_nonzero(steps, axis=0) / 2)
    order = [_bends(columns[:, key]) for key in keys[-_MOST_KEYS:]]

    def likeness(chosen: Floats, *given: Floats) -> Floats:
        return _likeness(_apart_from([*order, *given], chosen, sites), np.searchsorted(rows, starts))

    in_target = 1 if table.shape[1] in keys else likeness(columns[:, -1:])[0]
    columns[:, keys] = 0
    # Rows of one class are alike for good reason, wherever they stand.
    of_class = np.equal.outer(classes[rows], np.unique(classes)).astype(np.float64)
    features = likeness(columns[:, :-1], of_class)
    alike = np.count_nonzero((features >= _IN_A_FEATURE) & (features * in_target >= _IN_BOTH))
    # A key that has since been binned or given gaps leaves a steady drift, which it cannot account for.
    if alike and has_key:
        alike *= likeness(columns[:, :-1], of_class, rows[:, None] / len(table)).max() >= _BESIDE_A_DRIFT
    return np.argsort(-features, kind="stable")[: min(alike, _MOST_FOLLOWED)]


def _likeness(columns: Floats, places: Ints) -> Floats:
    """Each column's correlation between the rows at these places and the next, or 0 if chance may give it."""
    products, variances = columns[places] * columns[places + 1], np.square(columns).mean(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        # Held against their own spread, a few rare values that happen to meet prove nothing.
        z = products.sum(axis=0) / np.sqrt(np.square(products).sum(axis=0))
        r = np.where(variances > 1e-12, products.mean(axis=0) / variances, 0)
    return r * (z > -scipy.special.ndtri(_BY_CHANCE / len(r)))


def _apart_from(given: list[Floats], columns: Floats, sites: Ints) -> Floats:
    left = _within(columns, sites)
    if not given:
        return left
    basis = _within(np.hstack(given), sites)
    return left - basis @ np.linalg.lstsq(basis, left, rcond=None)[0]


def reach(columns: Floats, sites: Ints) -> int:
    """The distance in rows at which the columns' likeness has fallen to a tenth of that of neighbours."""
    centred, length = _within(ranks(columns), sites), scipy.fft.next_fast_len(2 * len(columns))
    likeness = scipy.fft.irfft(np.square(np.abs(scipy.fft.rfft(centred, length, axis=0))).sum(axis=1), length)
    return (
        int(np.argmax(likeness[1 : len(columns) + 1] <= 0.1 * max(likeness[1], 0.1 * likeness[0]) + 1e-9)) + 1
    )


def stretches(columns: Floats, count: int) -> Ints:
    """A code for each row. Each cut moves to the largest jump near it, as from one patient to another."""
    jumps = np.r_[0, np.abs(np.diff(ranks(columns), axis=0)).sum(axis=1)]
    edges = np.ceil((np.arange(1, count)[:, None] + [-0.3, 0.3]) * len(columns) / count).astype(np.int64)
    cuts = [start + jumps[start : max(stop, start + 1)].argmax() for start, stop in edges]
    return np.searchsorted(cuts, np.arange(len(columns)), side="right")


def ranks(columns: Floats) -> Floats:
    """From 0 to 1, with missing values last."""
    return np.array(pd.DataFrame(columns).rank(pct=True, na_option="bottom"), dtype=np.float64)


def _within(columns: Floats, sites: Ints) -> Floats:
    return columns - pd.DataFrame(columns).groupby(sites).transform("mean").to_numpy()


def _sort_keys(columns: Floats, categorical: Bools, sites: Ints) -> list[int]:
    """The columns that the rows are sorted by: first of all, or where earlier ones tie."""
    steps, tied = np.sign(np.diff(columns, axis=0)), np.diff(sites) == 0
    levels = np.count_nonzero(np.diff(np.sort(columns, axis=0), axis=0), axis=0) + 1
    in_runs = categorical & (np.count_nonzero(steps, axis=0) == levels - 1)
    keys: list[int] = []
    while len(keys) < _MOST_KEYS:
        changes = np.count_nonzero(steps[tied], axis=0)
        ordered = (changes > 0) & (in_runs | (np.abs(steps[tied].sum(axis=0)) >= 0.9 * changes))
        if not ordered.any():
            break
        keys = list(dict.fromkeys([*keys, *np.flatnonzero(ordered).tolist()]))
        tied &= steps[:, np.where(ordered, changes, np.inf).argmin()] == 0
    return keys


def _bends(key: Floats) -> Floats:
    """Columns that can follow any smooth function of the key, or any function at all of a few levels."""
    levels = np.unique(key)
    if len(levels) <= _MOST_KEY_LEVELS:
        return (key[:, None] == levels).astype(np.float64)
    return np.maximum(key[:, None] - np.linspace(0, 1, np.clip(len(key) // 50, 2, 10), endpoint=False), 0)
