"""What `to_glm` refuses, before any training."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.dataset import Dataset, column_of
from stability_audit.data.schema import Bools, Schema, Table, as_frame
from stability_audit.data.task import Classification, Rate, Regression, Task
from stability_audit.effects.glm.bands import bands_of
from stability_audit.errors import AuditWarning, InputError, listed

NEEDED_EFFECTS = ("permutation_importance", "interactions")
_SERVED = "A GLM here estimates a mean, a rate or the probability of one of two classes"


@dataclass(frozen=True)
class Wishes:
    """The user's, with features by position. A feature that has `bands` is among the `forced`."""

    forced: frozenset[int]
    excluded: frozenset[int]
    bands: Mapping[int, Any]

    @classmethod
    def of(cls, frame: pd.DataFrame, schema: Schema, include: Any, exclude: Any, bands: Any) -> Wishes:
        def positions(names: Any) -> frozenset[int]:
            several = isinstance(names, Iterable) and not isinstance(names, str)
            return frozenset(map(schema.position, names if several else [] if names is None else [names]))

        if not isinstance(bands, Mapping | None):
            raise InputError(
                f"bands maps features to their bands, as in {{'age': [21, 26, 31]}}, but is {bands!r}."
            )
        given = {schema.position(name): own for name, own in (bands or {}).items()}
        for position, own in given.items():
            bands_of(frame.iloc[:, position], np.ones(len(frame)), 0, own)
        forced, excluded = positions(include).union(given), positions(exclude)
        if both := sorted(forced & excluded):
            raise InputError(
                f"{listed(schema.names[both])} cannot be both in and out. Take it off one of the lists."
            )
        if len(excluded) == len(schema):
            raise InputError("exclude names every feature. Leave at least one.")
        return cls(forced, excluded, given)


def require_served(task: Task) -> None:
    if task.multiclass:
        raise InputError(
            f"A GLM tells two classes apart, but y has {len(task.classes)}. Audit one against the rest."
        )
    if type(task) not in (Regression, Rate, Classification):
        what = "a quantile" if task.name == Regression.name else f"a score for {task.name}"
        raise InputError(f"{_SERVED}, but the audited model gives {what}. Audit a model of one of those.")


def audited_data(result: Any, X: Table, y: Any, companions: Mapping[str, Any]) -> Dataset:
    """All rows, with the audit's features and its task."""
    record = getattr(result, "record", None)
    if record is not None and record.task not in (None, Regression.name, Classification.name):
        raise InputError(f"{_SERVED}, but the audit's task is {record.task}. Audit a model of one of those.")
    if record is None or not {"about", "permutation_importance", "pair_interactions"} <= set(result.effects):
        raise InputError(f"Pass an audit made with effects={list(NEEDED_EFFECTS)} or 'all'.")
    if (companions["exposure"] is not None) != (had := "exposure" in _had(record)):
        raise InputError(
            f"The audit had {'' if had else 'no '}exposure. Give both the same, for all rows of X."
        )
    data = Dataset.of(X, y, task=record.task, **companions)
    require_served(data.task)
    if record.explained_class is not None:
        data = replace(data, task=data.task.explaining(record.explained_class))
    features, names = result.features.map(str), as_frame(data.X).columns.map(str)
    if absent := [name for name in features if name not in names]:
        raise InputError(f"X lacks the audit's features {listed(absent)}. Pass the same columns.")
    if isinstance(data.X, pd.DataFrame):
        return replace(data, X=data.X.loc[:, names.isin(features)])
    return data


def omitted(record: Any, companions: Mapping[str, Any]) -> list[str]:
    """The companions that the audit had and this call has not. The user is told."""
    if names := [name for name, value in companions.items() if value is None and name in _had(record)]:
        message = (
            f"The audit had {' and '.join(names)}. Pass the same here, for all rows of X. Without that, only "
            "features that mattered in nearly all of its refits are tried, and all rows count alike."
        )
        warnings.warn(message, AuditWarning, stacklevel=3)
    return names


def _had(record: Any) -> set[str]:
    """A shared audit has no digests, and names its companions in the design alone."""
    return {"sample_weight" if name == "weights" else name for name in (*record.digests, *record.design)}


def unseen_rows(result: Any, data: Dataset, test: Any) -> Bools:
    """The test rows, once it is clear that the audit had no part in them."""
    marks = column_of(as_frame(data.X), test, "test", by_position=not isinstance(data.X, pd.DataFrame))
    if isinstance(test, str) or marks.dtype.kind != "b" or marks.isna().any() or marks.sum() < 2:
        raise InputError(
            "test must hold True for each row that judges, at least two, and False for the others."
        )
    unseen, audited = marks.to_numpy(np.bool_), result.effects["about"]["rows"].iloc[0]
    remedy = "Audit X[~test], with its ids, so that the test rows have no part in the choice."
    if audited != (~unseen).sum():
        raise InputError(
            f"The audit saw {audited} rows, but {(~unseen).sum()} lie outside the test. {remedy}"
        )
    seen = sorted(set(map(str, result.cohort.subjects)).intersection(map(str, data.ids[unseen])))
    if seen and isinstance(data.X, pd.DataFrame):
        raise InputError(f"The audit explained the test rows {listed(seen)}. {remedy}")
    if data.groups is not None and len(torn := set(data.groups[unseen]) & set(data.groups[~unseen])):
        raise InputError(
            f"The groups {listed(sorted(torn, key=str))} lie on both sides. Test on whole groups."
        )
    return unseen
