"""Cuts the subjects by site and by the user's columns."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stability_audit.data.schema import Floats, Ints
from stability_audit.stats.evidence import Cohort

MISSING, OTHER = "(missing)", "(other)"
_MOST_NUMBERS = 10
_MOST_LEVELS = 30
_QUARTILES = (0.25, 0.5, 0.75)


def strata(cohort: Cohort) -> Iterator[tuple[str, str, Ints]]:
    """Each stratum's column, level and subjects. Only the audit's own sites go under "site"."""
    columns = {}
    if "site" in cohort.design:
        columns["site"] = _as_text(cohort.design["site"])
    for name, column in () if cohort.by is None else cohort.by.items():
        if name != "site":
            columns[str(name)] = levels(column)
        elif "site" not in columns or not np.array_equal(columns["site"], _as_text(column)):
            columns["site (column)"] = levels(column)
    for name, labels in columns.items():
        for code, level in enumerate(labels.categories):
            yield name, level, np.flatnonzero(labels.codes == code)


def levels(column: pd.Series) -> pd.Categorical:
    """A column as text levels in their natural order: many numbers go into bands, rare levels together."""
    column = column.infer_objects()
    if column.dtype.kind in "iufmM" and column.nunique() > _MOST_NUMBERS:
        return _as_text(_bands(column))
    labels = _as_text(column)
    counts = labels.value_counts().drop(OTHER, errors="ignore")
    # The figures of a level with one subject would tell whose value it is.
    common = labels.categories.isin(counts[counts > 1].nlargest(_MOST_LEVELS).index)
    return labels.set_categories([*labels.categories[common], OTHER]).fillna(OTHER).remove_unused_categories()


def _bands(column: pd.Series) -> pd.Series:
    """Bands cut at round values near the quartiles. An exact quartile would be some subject's own value."""
    edges: NDArray[Any]
    if column.dtype.kind == "M":
        values = column.dt.tz_localize(None).to_numpy()
        edges = _round_times(values[~np.isnat(values)])
        texts = [str(edge) for edge in edges]
    else:
        unit = " days" if column.dtype.kind == "m" else ""
        values = (column / pd.Timedelta(days=1) if unit else column).to_numpy(float, na_value=np.nan)
        edges = _round_numbers(values[np.isfinite(values)])
        texts = [f"{edge:z.15g}{unit}" for edge in edges]
    names = [f"up to {texts[0]}", *(f"{low} to {high}" for low, high in pairwise(texts)), f"over {texts[-1]}"]
    band = (values[:, None] > edges).sum(axis=1)
    return pd.Series(pd.Categorical.from_codes(np.where(column.isna(), -1, band), names))


def _round_numbers(values: Floats) -> Floats:
    edges = np.unique(np.quantile(values, _QUARTILES))
    gap = np.diff(edges).min(initial=values.std())
    return np.unique(edges.round(-int(np.floor(np.log10(gap / 3)))))


def _round_times(values: NDArray[np.datetime64]) -> NDArray[np.datetime64]:
    """At the start of a month, or of a day, minute or second where that would merge them."""
    edges = np.unique(np.quantile(values, _QUARTILES, method="lower"))
    for unit in "MDms":
        rounded = np.unique(edges.astype(f"datetime64[{unit}]"))
        if len(rounded) == len(edges):
            break
    return rounded.astype("datetime64[D]") if unit == "M" else rounded


def _as_text(column: pd.Series) -> pd.Categorical:
    values = pd.Categorical(column).remove_unused_categories()
    names = np.array([*map(str, values.categories), MISSING], dtype=object)
    return pd.Categorical(names[values.codes], categories=pd.unique(names)).remove_unused_categories()
