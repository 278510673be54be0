"""Named sets of features: their validation, the sums of their attributions, and the detail that sums hide.

`ReasonCodes(codes=)`, `summed=`, `feature_sets=` and the sets of correlated features all use this module.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import scipy

from stability_audit.data.schema import Floats, Ints
from stability_audit.errors import InputError, listed, unknown_name

# A sparse (feature, set) matrix, with 1 where the set contains the feature. None means no grouping.
type Membership = Any


def list_members(members: Any) -> list[Hashable]:
    """Return the distinct feature names of one set, which may be given as a single name."""
    is_single_name = isinstance(members, str) or not isinstance(members, Iterable)
    return [members] if is_single_name else list(dict.fromkeys(members))


def set_positions(
    sets: Mapping[str, Any] | None, features: pd.Index, kind: str = "feature set"
) -> dict[str, list[int]]:
    """Validate `sets`, and return the feature indices of each. `kind` names the option in errors."""
    if sets is None:
        return {}
    if not isinstance(sets, Mapping):
        raise InputError(f"Map each {kind}'s name to its features, as in {{'size': ['height', 'weight']}}.")
    indices_by_set = {}
    for name, members in sets.items():
        if not (members := list_members(members)):
            raise InputError(f"The {kind} {name!r} is empty.")
        for member in members:
            if member not in features:
                raise unknown_name("feature", member, features)
        indices_by_set[str(name)] = [int(features.get_loc(member)) for member in members]
    member_indices = pd.Index(chain.from_iterable(indices_by_set.values()))
    if member_indices.has_duplicates:
        duplicates = listed(features[member_indices[member_indices.duplicated()]])
        raise InputError(f"{kind.capitalize()}s must not overlap, but share {duplicates}.")
    return indices_by_set


def partition_features(
    sets: Mapping[str, Any] | None, features: pd.Index, kind: str = "feature set"
) -> tuple[pd.Index, Membership]:
    """Validate `sets`, and return the names and membership of the sets, followed by each other feature."""
    if not (indices_by_set := set_positions(sets, features, kind)):
        return features, None
    ungrouped_indices = np.setdiff1d(np.arange(len(features)), np.concatenate([*indices_by_set.values()]))
    names = pd.Index([*indices_by_set, *features[ungrouped_indices]], tupleize_cols=False)
    if names.has_duplicates:
        raise InputError(
            f"The {kind} {listed(names[names.duplicated()])} has the name of a feature outside it."
        )
    return names, build_membership([*indices_by_set.values(), *ungrouped_indices[:, None]], len(features))


def build_membership(sets: Sequence[Sequence[int] | Ints], feature_count: int) -> Membership:
    """Return the membership matrix of sets of distinct feature indices. The sets may overlap."""
    feature_indices = np.fromiter(chain.from_iterable(sets), dtype=np.int64)
    set_indices = np.repeat(np.arange(len(sets)), [len(members) for members in sets])
    return scipy.sparse.csr_array(
        (np.ones(len(feature_indices)), (feature_indices, set_indices)), shape=(feature_count, len(sets))
    )


def sum_by_set(attributions: Any, membership: Membership) -> Floats:
    """Sum attributions of shape (..., feature) into shape (..., set)."""
    values = np.asarray(attributions, dtype=np.float64)
    if membership is None:
        return values
    feature_count, set_count = membership.shape
    return (values.reshape(-1, feature_count) @ membership).reshape(*values.shape[:-1], set_count)


def compute_hidden_share(importance: Floats, membership: Membership) -> float:
    """Return the probability that two different features, drawn by `importance`, are in the same set.

    The sets must partition the features.
    """
    diagonal_weight = importance @ importance
    pair_weight = importance.sum() ** 2 - diagonal_weight
    within_set_weight = np.square(sum_by_set(importance, membership)).sum() - diagonal_weight
    return float(np.clip(within_set_weight / pair_weight, 0, 1)) if pair_weight > 0 else 0.0
