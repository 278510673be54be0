"""The audit of attributions that were made elsewhere."""

from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.api import recording
from stability_audit.api.saved import tracking_of
from stability_audit.data.dataset import check_ids, column_of
from stability_audit.data.feature_sets import set_positions
from stability_audit.data.schema import Ints
from stability_audit.errors import InputError, listed, require_count
from stability_audit.limits import require_within_limits
from stability_audit.refits.cohort import by_columns, storable
from stability_audit.result.audit_result import AuditResult
from stability_audit.result.record import Record
from stability_audit.stats.assessment import assess
from stability_audit.stats.correlation import subject_blocks
from stability_audit.stats.description import describe
from stability_audit.stats.evidence import Attributions, Cohort, Evidence
from stability_audit.verdict import Policy, judge


def audit_attributions(
    attributions: Mapping[str, Any],
    pairs: Any = None,
    *,
    subjects: Sequence[Any] | None = None,
    features: Sequence[Any] | None = None,
    groups: Any = None,
    sites: Any = None,
    by: Any = None,
    feature_sets: Mapping[str, Any] | None = None,
    policy: Any = None,
    seed: int = 0,
    track: Any = False,
) -> AuditResult:
    """Audit attributions that you computed elsewhere.

    It gives every statistic that needs no model. Faithfulness and skill do need one, so by the default policy
    the verdict is at best inconclusive. To check stability alone, turn off `min_faithfulness_gain`,
    `max_shuffled_similarity` and `min_skill`. Even an explainer that ignores the model can then pass.

    Args:
        attributions: A dict from each explainer's name to an array of shape (subject, refit, feature). Refit
            i must be the same model in every array. The arrays may be memory-mapped.
        pairs: Pairs of refits that share no training rows, such as `[(0, 1), (2, 3)]`. Without them there is
            no replicability, and explainers are compared by intra-consistency.
        subjects: The subjects' ids.
        features: The features' names.
        groups, sites, by: As in `audit`, with one value for each subject.
        feature_sets, policy, seed, track: As in `audit`.

    Returns:
        An `AuditResult`.

    Examples:
        >>> arrays = {"mine": result.attributions["shap"]}
        >>> pairs = [(i, i + 1) for i in range(0, 12, 2)]
        >>> audited = sa.audit_attributions(arrays, pairs, features=X.columns)
        >>> audited.summary[["status", "intra_consistency"]].round(2)
                         status  intra_consistency
        explainer
        mine       inconclusive               0.93
    """
    start = perf_counter()
    require_count("seed", seed, 0)
    policy, tracking = Policy.of(policy), tracking_of(track)
    arrays = _checked_arrays(attributions)
    policy.shipping(list(arrays))
    count, refits, width = next(iter(arrays.values())).shape
    ids = _labels(subjects, pd.RangeIndex(count), "subject")
    names = _labels(features, pd.Index([f"x{i}" for i in range(width)]), "feature")
    design = pd.DataFrame({"fold": 0}, ids)
    for name, values in [("group", groups), ("site", sites)]:
        if values is not None:
            design[name] = storable(pd.Index(column_of(design, values, f"{name}s"))).to_numpy()
            if design[name].isna().any():
                raise InputError(f"{design[name].isna().sum()} subjects have no {name}. Give each one.")
    cohort = Cohort(ids, names, design, by_columns(by, design[[]]))
    sets, disjoint = set_positions(feature_sets, names), _checked_pairs(pairs, refits)

    recording.prepare(tracking)
    evidence = {name: Evidence(array, disjoint) for name, array in arrays.items()}
    tables = assess(evidence, cohort, None, seed) | describe(evidence, cohort, sets, seed)
    settings = {"pairs": 0 if disjoint is None else len(disjoint), "seed": int(seed)}
    record = Record(count, width, refits, int(seed), settings, {}, seconds={"total": perf_counter() - start})
    result = AuditResult(record, judge(tables, policy), cohort, evidence, tables)
    recording.log_or_keep(result, tracking)
    return result


def _checked_arrays(attributions: Mapping[str, Any]) -> dict[str, Attributions]:
    if not isinstance(attributions, Mapping) or not attributions:
        raise InputError("Pass the attributions by explainer, as in {'shap': array}.")
    arrays = {str(name): np.asanyarray(array) for name, array in attributions.items()}
    shapes = {array.shape for array in arrays.values()}
    if len(shapes) > 1:
        raise InputError(f"All explainers' attributions must have one shape, but they have {listed(shapes)}.")
    (shape,) = shapes
    if len(shape) != 3 or np.less(shape, (1, 2, 3)).any():
        raise InputError(
            "Attributions must have shape (subject, refit, feature), with at least two refits and three "
            f"features, but have {shape}."
        )
    require_within_limits(explainers=len(arrays), subjects=shape[0], refits=shape[1], features=shape[2])
    for name, array in arrays.items():
        if array.dtype.kind not in "iuf" or not all(
            np.isfinite(array[b]).all() for b in subject_blocks(array)
        ):
            raise InputError(
                f"The attributions of {name!r} hold NaN, infinity or values that are no numbers."
            )
    return {name: array if array.dtype.kind == "f" else array.astype(float) for name, array in arrays.items()}


def _labels(given: Sequence[Any] | None, default: pd.Index, kind: str) -> pd.Index:
    labels = default if given is None else storable(pd.Index(given))
    if len(labels) != len(default):
        raise InputError(f"The attributions have {len(default)} {kind}s, but {len(labels)} were named.")
    check_ids(labels, f"the {kind}s")
    return labels.rename(kind)


def _checked_pairs(pairs: Any, refits: int) -> Ints | None:
    if pairs is None:
        return None
    array = np.asarray(pairs)
    valid = array.ndim == 2 and array.shape[1] == 2 and array.dtype.kind in "iu" and array.size
    if not valid or array.min() < 0 or array.max() >= refits or len(np.unique(array)) < array.size:
        raise InputError(
            f"pairs must be pairs of refit numbers from 0 to {refits - 1}, each refit in one pair at most, "
            "as in [(0, 1), (2, 3)]."
        )
    return array.astype(np.int64)
