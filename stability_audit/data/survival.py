"""Reads durations and events, in each form that they come in, into a survival task's signed target."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stability_audit.data.schema import Bools, Floats
from stability_audit.data.task import Survival
from stability_audit.errors import InputError, listed, unknown_name

# Such a column may as well mark the rows without an event.
_DOUBTFUL_NAME = re.compile("cens|alive|surviv", re.IGNORECASE)
_ZEROS = "Some durations are 0. They count as half of the shortest other one, which keeps their order."


class Outcome(NamedTuple):
    y: pd.Series
    task: Survival
    notes: tuple[str, ...]


def fields_of(y: Any) -> tuple[str, str] | None:
    """The names of the event and the duration, if y is scikit-survival's structured target."""
    names = getattr(getattr(y, "dtype", None), "names", None) or ()
    events = [name for name in names if y.dtype[name].kind == "b"]
    if len(names) != 2 or len(events) != 1:
        return None
    return events[0], names[1 - names.index(events[0])]


def outcome(
    y: pd.Series, event: pd.Series | None, positive: Any = None, fields: tuple[str, str] | None = None
) -> Outcome:
    """`positive` is the value that marks an event. Without `event`, y is negative where it is censored."""
    times = _durations(y)
    if event is None:
        if times.min() >= 0 or positive is not None:
            raise InputError(
                "A survival model needs to know which durations ended in the event. Pass the durations as y "
                "and event= (--event), or scikit-survival's structured target as y."
            )
        ended, times = ~np.signbit(times), np.abs(times)
    elif times.min() < 0:
        raise InputError(
            f"{np.sum(times < 0)} durations are negative, such as {times.min():g}. Correct or drop those "
            "rows. If the sign marks censoring, pass their absolute values."
        )
    else:
        ended = _ended(event, positive)
        if positive is None and not fields and _DOUBTFUL_NAME.search(str(event.name)):
            raise InputError(
                f"In a column named {event.name!r}, 1 may mark the event or its absence. Pass positive=1 "
                "(--positive 1) if 1 or True is the event, and positive=0 if it means censored."
            )
    if not ended.any():
        raise InputError("No row has an event, so there is nothing to learn. An event is 1 or True.")
    if times[ended].min() == times.max():
        raise InputError("No duration is longer than that of the first event, so there is no order to learn.")
    notes = (_ZEROS,) if times.min() == 0 else ()
    times = np.where(times == 0, times[times > 0].min() / 2, times)
    task = Survival(fields=fields, event_apart=event is not None and not fields)
    return Outcome(pd.Series(np.where(ended, times, -times), y.index, name=y.name), task, notes)


def signed(y: Any) -> Floats:
    """From a structured or signed target alone."""
    if fields := fields_of(y):
        return outcome(pd.Series(y[fields[1]]), pd.Series(y[fields[0]]), fields=fields).y.to_numpy()
    return outcome(pd.Series(np.ravel(y)), None).y.to_numpy()


def concordance_of(y: Any, risks: Floats, weights: Any = None) -> float:
    """Harrell's C, against a structured or signed target."""
    from stability_audit.data.concordance import right_pairs  # Numba is slow to import.

    task, weights = Survival(), np.ones(len(risks)) if weights is None else np.asarray(weights, np.float64)
    ranks = task.ranks(risks)
    right, tied = right_pairs(*task.levels(signed(y)), 0 * ranks, weights, np.array([ranks, 0 * ranks]))
    return float(right @ weights / (2 * tied @ weights))


def _durations(y: pd.Series) -> Floats:
    if y.dtype.kind == "m":
        y = y / pd.Timedelta(days=1)
    if y.dtype.kind not in "iuf":
        raise InputError(
            f"For survival, y must hold durations as numbers, but holds {listed(y.unique(), 3)}. Pass the "
            "time from each row's start to its event or its last follow-up."
        )
    times = y.to_numpy(np.float64)
    if not np.isfinite(times).all():
        raise InputError(
            f"{np.sum(~np.isfinite(times))} durations are not finite. Give a censored row the time of its "
            "last follow-up."
        )
    if np.isin(times, (0, 1)).all():
        raise InputError("y holds only 0 and 1. Pass the durations as y, and the events as event= (--event).")
    return times


def _ended(event: pd.Series, positive: Any) -> Bools:
    levels = event.drop_duplicates()
    if positive is not None:
        # A flag gives text.
        number = pd.to_numeric(positive, errors="coerce")
        marks = [each for each in levels if each in (positive, number) or str(each) == str(positive)]
        if not marks:
            raise unknown_name("value of event for positive:", positive, levels)
        return event.isin(marks).to_numpy(bool)
    if not all(each in (0, 1, "0", "1") for each in levels):
        raise InputError(
            f"event must hold 1 or True for an event, and 0 or False where the row is censored, but holds "
            f"{listed(sorted(levels, key=str))}. Name the value that marks the event with positive= "
            "(--positive). Rows with any other then count as censored."
        )
    return event.astype(float).to_numpy() == 1
