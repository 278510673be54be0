"""The folds for subjects that come as a table of their own, so that no model trains on a row it explains."""

import numpy as np
import pandas as pd

from stability_audit.data.dataset import Dataset
from stability_audit.data.dependence import Dependence
from stability_audit.data.schema import Floats, Ints
from stability_audit.options import Options
from stability_audit.refits.rows import Rows
from stability_audit.resampling import folds


def folds_for_table(
    dependence: Dependence,
    encoded: tuple[Floats, Floats],
    splits: list[folds.Split],
    subjects: Rows,
    places: Ints | None,
    options: Options,
) -> list[folds.Fold]:
    """A baseline's subjects are held out in turn if folds differ, or too few rows are left without them."""
    data, (table, theirs), everyone = dependence.data, encoded, np.arange(len(subjects.ids))
    groups, sites = subjects.part_of(data.groups), subjects.part_of(data.sites)

    def known(some: Ints) -> Ints:
        own = _known_rows(table, data.ids, theirs[some], subjects.ids[some], dependence.has_copies)
        return np.union1d(own, _rows_in_groups(data, None if groups is None else groups.take(some)))

    all_known = known(everyone)
    if places is not None:
        for column, own in (data.own_groups, groups), (data.sites, sites):
            if column is not None and own is not None:
                first = np.flatnonzero(~column.duplicated())
                found = pd.Index(column.take(first).astype(str)).get_indexer(own.astype(str))
                places = np.where((places < 0) & (found >= 0), first[found], places)
        too_few = folds.leaves_too_few(data, splits, all_known)
        if data.time is not None and too_few:
            return folds.folds_in_turn(data, splits, places, known)
        if data.time is None and (places >= 0).any() and (too_few or folds.folds_differ(data, options["cv"])):
            return folds.folds_beside_rows(data, splits, places, known)
    return folds.folds_for_new_rows(data, splits, len(everyone), all_known)


def _rows_in_groups(data: Dataset, groups: pd.Series | None) -> Ints:
    if (own := data.own_groups) is None or groups is None:
        return np.empty(0, dtype=np.int64)
    # Two files may give one patient as a number and as text.
    return np.flatnonzero(own.isin(groups) | own.astype(str).isin(groups.astype(str)))


def _known_rows(
    table: np.ndarray, ids: pd.Index, subjects: np.ndarray, subject_ids: pd.Index, has_copies: bool
) -> Ints:
    """The rows of the data that turn up among the new subjects, and so must not be trained on.

    Equal values alone mark a row only if no row but its copies has them: many share a few categories.
    An equal id alone marks it only under a name that both indexes have: unnamed ones may just count rows.
    """
    hashes, wanted = (pd.util.hash_pandas_object(pd.DataFrame(m), index=False) for m in (table, subjects))
    unmistakable = hashes.isin(wanted) & (has_copies | ~hashes.duplicated(keep=False))
    same_id = pd.MultiIndex.from_arrays([ids.to_flat_index(), hashes]).isin(
        list(zip(subject_ids, wanted, strict=True))
    )
    if ids.name is not None and ids.name == subject_ids.name:
        same_id = ids.astype(str).isin(subject_ids.astype(str))
    return np.flatnonzero(unmistakable | same_id)
