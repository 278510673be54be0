"""The target and the user's `by` columns as numbers, to hold attributions against."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stability_audit.data.schema import Floats
from stability_audit.stats.evidence import Cohort

FEWEST_SUBJECTS = 5
_MOST_LEVELS = 12


def covariates(cohort: Cohort) -> pd.DataFrame:
    """A row per subject and a float column per covariate. A category gives indicators such as "sex = M"."""
    columns = [] if cohort.target is None else list(_as_numbers("target", pd.Series(cohort.target)))
    if cohort.by is not None:
        for name, column in cohort.by.items():
            columns += _as_numbers(str(name), column.infer_objects())
    found: dict[str, Floats] = {}
    for name, values in columns:
        known = np.isfinite(values)
        if known.sum() >= FEWEST_SUBJECTS and np.ptp(values[known]) > 0:
            found[f"{name} (by)" if name in found else name] = np.where(known, values, np.nan)
    return pd.DataFrame(found, index=range(len(cohort.subjects)), columns=list(found), dtype=np.float64)


def _as_numbers(name: str, column: pd.Series) -> Iterator[tuple[str, Floats]]:
    if column.dtype.kind == "M":
        name, column = f"{name} (year)", column.dt.year + (column.dt.day_of_year - 1) / 366
    elif column.dtype.kind == "m":
        name, column = f"{name} (days)", column / pd.Timedelta(days=1)
    if column.dtype.kind in "iuf":
        yield name, column.to_numpy(np.float64, na_value=np.nan)
        return
    levels, names = pd.factorize(column.astype(str).where(column.notna()), sort=True)
    counts = np.bincount(levels[levels >= 0], minlength=len(names))
    # Of two levels, one says it all.
    commonest = [1] if len(names) == 2 else np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    for level in sorted(commonest):
        if FEWEST_SUBJECTS <= counts[level] <= counts.sum() - FEWEST_SUBJECTS:
            yield f"{name} = {names[level]}", np.where(levels < 0, np.nan, levels == level)
