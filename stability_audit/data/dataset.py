"""The rows of an audit with everything that belongs to them, checked before any training."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.forms import PLAIN, Form, form_of, is_foreign, plain
from stability_audit.data.observations import Observations
from stability_audit.data.schema import Feature, Floats, Ints, Schema, Table, as_frame
from stability_audit.data.survival import fields_of, outcome
from stability_audit.data.task import TASKS, Task, task_for
from stability_audit.errors import InputError, listed, unknown_name
from stability_audit.limits import require_within_limits

_SURVIVAL = " For survival, pass the durations as y and the events as event=."


@dataclass(frozen=True, eq=False)
class Dataset:
    """`X` is a DataFrame or an array. `y`, `groups` and `sites` share the ids, which are its index."""

    X: Table
    y: pd.Series
    task: Task
    groups: pd.Series | None = None
    sites: pd.Series | None = None
    weights: Floats | None = None
    exposure: Floats | None = None
    # Each row's time, as a number and as the user wrote it.
    time: Floats | None = None
    moments: pd.Series | None = None
    # The user named no groups, and these keep copies or stretches of alike rows together.
    found_groups: bool = False
    # The user's own, where copies have joined some of them in `groups`.
    given_groups: pd.Series | None = None
    # The kind of table that X came as, and that a model gets.
    form: Form = PLAIN
    # What the user should know about how the target was read.
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        X: Table,
        y: Any,
        *,
        task: str = "auto",
        groups: Any = None,
        sites: Any = None,
        sample_weight: Any = None,
        exposure: Any = None,
        time: Any = None,
        event: Any = None,
        positive: Any = None,
        fewest_features: int = 3,
    ) -> Dataset:
        """Each companion of X is a vector, or the name of a column, which then is no feature."""
        if y is None:
            raise InputError("y is missing. Pass the target as a vector or as the name of a column of X.")
        frame = as_frame(table := plain(X))
        if fields := fields_of(y):
            if event is not None:
                raise InputError("y is a structured target, which holds the events already. Leave out event.")
            y, event = pd.Series(y[fields[1]], name=fields[1]), y[fields[0]]
        given = {
            "y": y,
            "groups": groups,
            "sites": sites,
            "sample_weight": sample_weight,
            "exposure": exposure,
            "time": time,
            "event": event,
        }
        columns = {
            name: _complete(
                column_of(frame, value, name, by_position=frame is not X or (name == "y" and bool(fields))),
                name,
            )
            for name, value in given.items()
            if value is not None
        }
        frame = frame.drop(columns=[value for value in given.values() if isinstance(value, str)])
        sites_found = columns["sites"].nunique() if "sites" in columns else 0
        require_within_limits(rows=len(frame), features=frame.shape[1], sites=sites_found)
        check_ids(frame.index, "X")
        if frame.shape[1] < fewest_features:
            raise InputError(
                f"X has {frame.shape[1]} features, and an audit needs at least three: the correlation "
                "between two explanations of two features is always +1 or -1."
            )
        kind: Task
        notes: tuple[str, ...] = ()
        if event is not None or task == "survival":
            _require_survival(task, has_exposure=exposure is not None)
            columns["y"], kind, notes = outcome(columns["y"], columns.get("event"), positive, fields)
        else:
            kind = task_for(columns["y"], task, has_exposure=exposure is not None)
        return cls(
            frame if isinstance(table, pd.DataFrame) else frame.to_numpy(),
            columns["y"],
            kind,
            _named(columns.get("groups"), "groups="),
            _named(columns.get("sites"), "sites="),
            amounts(columns.get("sample_weight"), "sample_weight", zero_allowed=True),
            amounts(columns.get("exposure"), "exposure", zero_allowed=False),
            _moments(columns["time"]) if "time" in columns else None,
            columns.get("time"),
            form=form_of(X),
            notes=notes,
        )

    @classmethod
    def to_fit(cls, X: Table, y: Any, *, task: str, **companions: Any) -> Dataset:
        """As an estimator's `fit` takes them: matched by position, with any index and any width."""
        given = {"y": y, **companions}
        vectors = {name: each.to_numpy() if hasattr(each, "iloc") else each for name, each in given.items()}
        table = X.reset_index(drop=True) if isinstance(X, pd.DataFrame) else X
        return cls.of(table, task=task, fewest_features=1, **vectors)

    @property
    def own_groups(self) -> pd.Series | None:
        """Each row's group by the name that another table would give it, whatever copies have joined."""
        return self.groups if self.given_groups is None else self.given_groups

    def __len__(self) -> int:
        return len(self.y)

    @property
    def ids(self) -> pd.Index:
        return self.y.index

    def schema(self, *others: Table) -> Schema:
        return Schema.of(self.X, *others, form=self.form)

    def rows(self, positions: Ints) -> Table:
        return self.X.take(positions, axis=0)

    @cached_property
    def target(self) -> Floats:
        return self.task.encode(self.y)

    @property
    def observed(self) -> Observations:
        return Observations(self.task, self.target, self.weights, self.exposure)

    @cached_property
    def units(self) -> Ints:
        """What is never split, as a code for each row: its group, or the row itself."""
        return np.arange(len(self)) if self.groups is None else pd.factorize(self.groups)[0]

    def digests(self) -> dict[str, str]:
        """A fingerprint of each part that is there."""
        parts = {
            "X": as_frame(self.X),
            "y": self.y,
            "groups": None if self.found_groups else self.groups,
            "sites": self.sites,
            "sample_weight": self.weights,
            "exposure": self.exposure,
            "time": self.time,
        }
        return {name: digest(part) for name, part in parts.items() if part is not None}


def digest(values: Any) -> str:
    """A fingerprint of a table or vector: its values, ids, names and dtypes."""
    frame = pd.DataFrame(values)
    hashed = hashlib.sha256(pd.util.hash_pandas_object(frame).to_numpy().tobytes())
    hashed.update(repr([(str(name), str(dtype)) for name, dtype in frame.dtypes.items()]).encode())
    return hashed.hexdigest()[:16]


def column_of(frame: pd.DataFrame, value: Any, name: str, *, by_position: bool = False) -> pd.Series:
    """A vector, or a named column, as a Series on the frame's rows."""
    if isinstance(value, str):
        if value not in frame.columns:
            raise unknown_name(f"column for {name}:", value, frame.columns)
        return frame[value]
    value, by_position = plain(value), by_position or is_foreign(value)
    if fields := getattr(getattr(value, "dtype", None), "names", None):
        raise InputError(
            f"{name} must hold one value for each row, but has the fields {listed(fields)}. Pass one."
            + _SURVIVAL * (name == "y")
        )
    if np.ndim(value) == 2 and np.shape(value)[1] == 1:
        value = value.iloc[:, 0] if isinstance(value, pd.DataFrame) else np.ravel(value)
    if np.ndim(value) != 1:
        raise InputError(
            f"{name} must hold one value for each row, but has shape {np.shape(value)}."
            + _SURVIVAL * (name == "y")
        )
    if len(value) != len(frame):
        raise InputError(f"X has {len(frame)} rows but {name} has {len(value)}. Their lengths must be equal.")
    reordered = isinstance(value, pd.Series) and not by_position and not value.index.equals(frame.index)
    if reordered and value.index.isin(frame.index).all():
        raise InputError(
            f"{name} has the ids of X in another order. Pass {name}.loc[X.index] to match rows by id, "
            f"or {name}.to_numpy() to match them by position."
        )
    return pd.Series(value).set_axis(frame.index)


def check_ids(ids: pd.Index, table: str) -> None:
    if ids.has_duplicates:
        raise InputError(
            f"The ids of {table} (its index) hold duplicates: {listed(ids[ids.duplicated()].unique())}. "
            "Give each row its own id (reset_index), and name rows that belong together with groups."
        )


def _require_survival(task: str, *, has_exposure: bool) -> None:
    if task not in TASKS:
        raise unknown_name("task", task, TASKS)
    if task not in ("auto", "survival"):
        raise InputError(
            f"With events the task is survival, but the model or task= is for {task}, which would ignore "
            "censoring. Pass a survival model, a preset's name, or a training function train(X, y, event)."
        )
    if has_exposure:
        raise InputError("For survival, the duration is the time at risk. Leave out exposure.")


def _complete(column: pd.Series, name: str) -> pd.Series:
    """The column in a plain NumPy dtype, which every library takes."""
    if missing := int(column.isna().sum()):
        what = "the target" if name == "y" else name
        raise InputError(
            f"{missing} of {len(column)} rows have a missing value for {what}. Drop them first: "
            f"keep = pandas.notna({name}), then X[keep] and y[keep]."
        )
    return pd.Series(np.asarray(column), column.index, name=column.name).infer_objects()


def amounts(column: pd.Series | None, name: str, *, zero_allowed: bool) -> Floats | None:
    if column is None:
        return None
    values = pd.to_numeric(column, errors="coerce").to_numpy(np.float64)
    valid = np.isfinite(values) & ((values >= 0) if zero_allowed else (values > 0))
    if not valid.all() or not values.any():
        raise InputError(
            f"{name} must hold {'non-negative' if zero_allowed else 'positive'} numbers, not all zero, but "
            f"holds {listed(column[~valid | ~values.any()].unique())}. Correct or drop those rows."
        )
    return values


def _named(column: pd.Series | None, name: str) -> pd.Series | None:
    """A table of subjects carries its groups and sites by their names."""
    return column.rename(name) if column is not None and column.name is None else column


def _moments(column: pd.Series) -> Floats:
    if pd.api.types.infer_dtype(column) == "period":
        column = column.dt.start_time
    elif pd.api.types.infer_dtype(column) in ("date", "datetime"):
        column = pd.to_datetime(column, utc=True)
    if (feature := Feature.of(column)).categorical:
        raise InputError(
            f"time must hold dates or numbers, but holds {listed(column.unique(), 3)}. Convert it, as with "
            "pandas.to_datetime."
        )
    return feature.encode(column)
