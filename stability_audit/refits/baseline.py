"""Takes the subjects, background, classes and reasons of an earlier audit, to compare the two."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.dataset import Dataset
from stability_audit.data.schema import Feature, Ints, as_frame
from stability_audit.errors import InputError, listed
from stability_audit.refits.cohort import storable
from stability_audit.resampling.folds import Split
from stability_audit.result.audit_result import AuditResult
from stability_audit.stats.reasons.codes import ReasonCodes

# On this many rows, a correlation this high does not come by chance.
_ENOUGH_ROWS, _CLOSE = 10, 0.8


@dataclass(frozen=True, eq=False)
class Lent:
    """Positions in the data, or a table of their own; and what the user should know about them."""

    rows: Any
    notes: tuple[str, ...] = ()
    # For subjects in a table that can be held out in turn: each one's row in the data, or -1.
    places: Ints | None = None


def carried_over(baseline: AuditResult, data: Dataset) -> dict[str, Any]:
    """The options that say what people are shown, as far as the data still has their class and features."""
    settings, features = baseline.record.settings, {str(name): name for name in as_frame(data.X).columns}

    def sets(saved: dict[str, list[str]] | None) -> dict[str, list[Any]] | None:
        left = {name: [features[m] for m in own if m in features] for name, own in (saved or {}).items()}
        return {name: members for name, members in left.items() if members} or None

    label = baseline.record.explained_class if settings.get("positive") is not None else None
    if rule := ReasonCodes.of(settings.get("reason_codes")):
        codes = sets(settings["reason_codes"]["codes"])
        rule = replace(rule, codes=codes).restrict_descriptions([*(codes or ()), *features])
    return {
        "positive": label if label in data.task.classes.astype(str) else None,
        "reason_codes": rule,
        "summed": sets(settings.get("summed")),
    }


def follows_ids(baseline: AuditResult) -> bool:
    """Whether its subjects were once rows of X, so that their ids mean something in this one."""
    return baseline.record.follows_ids or not baseline.record.new_subjects


def subjects(baseline: AuditResult, data: Dataset, splits: list[Split]) -> Lent:
    """X's own rows where it still has them, and the stored ones where it does not."""
    baseline.require_subjects("ids")
    stored, ids = baseline.local.get("inputs"), baseline.subjects
    if not follows_ids(baseline):
        table = _with_roles(_stored(stored, "subjects", data), baseline, data, np.full(len(ids), -1))
        return Lent(table.rename_axis(None if ids.equals(pd.RangeIndex(len(ids))) else data.ids.name))
    positions = storable(data.ids).get_indexer(ids)
    gone = positions < 0
    if stored is not None and not _same_rows(stored[~gone], data, positions[~gone]):
        raise InputError(
            "The baseline's subject ids name other rows in this X. Index both tables by a lasting id."
        )
    notes: tuple[str, ...] = ()
    held_out = np.isin(positions[~gone], np.concatenate([rows for _, rows in splits])).all()
    if gone.any():
        lacking = f"X no longer has {gone.sum():,} of the baseline's {len(ids):,} subjects"
        if stored is not None and not len(added := _added(stored, data)):
            table = _with_roles(_updated(stored, "subjects", data, positions), baseline, data, positions)
            places = positions if held_out or data.time is not None else None
            return Lent(table, (f"{lacking}. Their stored rows are explained.",), places)
        why = (
            "this form of it holds no inputs" if stored is None else f"their stored rows lack {listed(added)}"
        )
        if gone.all():
            raise InputError(f"{lacking}, and {why}. Pass the same people as a table, with subjects=.")
        positions, notes = positions[~gone], (f"{lacking}, and {why}. They are left out.",)
    # Models of the subjects' past would never see the rows that a new window adds.
    moved_on = data.time is not None and data.digests()["X"] != baseline.record.digests.get("X")
    if moved_on or not held_out:
        table = _with_roles(as_frame(data.X).take(positions), baseline, data, positions)
        notes += ("The baseline's subjects are explained by models of all other rows.",)
        return Lent(table, notes, None if data.time is None else positions)
    return Lent(positions, notes)


def background(baseline: AuditResult, data: Dataset, seed: int) -> Lent:
    """Positions in the data where it still has all those rows, and else the baseline's own table."""
    stored, positions = baseline.local.get("background"), None
    if "background_ids" in baseline.tables:
        positions = storable(data.ids).get_indexer(baseline.tables["background_ids"]["id"])
    elif stored is not None and follows_ids(baseline):
        positions = storable(data.ids).get_indexer(stored.index)
    if positions is not None:
        found = positions >= 0
        if stored is not None and not _same_rows(stored[found], data, positions[found]):
            positions[:], found[:] = -1, False
        if found.all() and "background_ids" in baseline.tables:
            return Lent(positions)
        if stored is None or len(_added(stored, data)):
            others = np.random.default_rng(seed).permutation(np.setdiff1d(np.arange(len(data)), positions))
            note = (
                f"{(~found).sum():,} rows of the baseline's background are gone, and others take their place."
            )
            return Lent(np.r_[positions[found], others[: (~found).sum()]], (note,) * (not found.all()))
    return Lent(_stored(stored, "background", data))


def by(baseline: AuditResult, names: list[str], ids: pd.Index) -> pd.DataFrame | None:
    """Its subjects' `by` columns, if it has them all."""
    stored = baseline.cohort.by
    return stored.loc[storable(ids), names] if stored is not None and {*names} <= {*stored} else None


def outputs(baseline: AuditResult, data: Dataset, ids: pd.Index) -> Ints | None:
    """With several classes, the one that the baseline explained for each subject."""
    design, ids = baseline.cohort.design, storable(ids)
    if not data.task.multiclass or "class" not in design or not ids.isin(design.index).all():
        return None
    design = design.loc[ids]
    positions = data.task.classes.astype(str).get_indexer(design["class"].astype(str))
    if (positions < 0).any():
        raise InputError(
            f"The target lacks the baseline's classes {listed(set(design['class'][positions < 0]))}."
        )
    return positions


def _stored(table: pd.DataFrame | None, name: str, data: Dataset) -> pd.DataFrame:
    if table is None:
        raise InputError(f"The baseline does not hold its {name}. Use its local form, or pass {name}= again.")
    if len(added := _added(table, data)):
        raise InputError(f"X has {listed(added)}, which the baseline's {name} lack. Pass {name}= with them.")
    table = table.copy()
    for name, column in as_frame(data.X).items():
        if name in table and column.dtype.name in ("object", "category"):
            table[name] = _respelled(table[name], Feature.of(column))
    return table


def _added(stored: pd.DataFrame, data: Dataset) -> pd.Index:
    features = as_frame(data.X).columns
    return features[~features.astype(str).isin(stored.columns.astype(str))]


def _updated(stored: pd.DataFrame, name: str, data: Dataset, positions: Ints) -> pd.DataFrame:
    """The stored rows, with X's own in place of those that it has."""
    found, frame = positions >= 0, as_frame(data.X)
    table = _stored(stored[~found], name, data)[frame.columns]
    if found.any():
        table = pd.concat([frame.take(positions[found]), table])
        table = table.take(np.argsort(np.argsort(~found, kind="stable")))
    return table.rename_axis(data.ids.name)


def _with_roles(table: pd.DataFrame, baseline: AuditResult, data: Dataset, positions: Ints) -> pd.DataFrame:
    """With the subjects' groups and sites as columns, so that no model trains on their groups."""
    design, table = baseline.cohort.design, table.copy()
    group = "given_group" if "given_group" in design else "group"
    for kind, column in [(group, data.own_groups), ("site", data.sites)]:
        if column is not None and column.name not in (None, *table.columns):
            own = pd.Series(column.to_numpy(object)[positions]).where(positions >= 0)
            if own.isna().any() and kind in design:
                own = own.where(positions >= 0, design[kind].to_numpy(object))
            if own.notna().all():
                table[column.name] = own.infer_objects().to_numpy()
    return table


def _respelled(saved: pd.Series, feature: Feature) -> pd.Series:
    """The cells as X writes them. A file has one missing value, and keeps intervals and the like as text."""
    levels = {} if feature.levels is None else {str(level): level for level in feature.levels}
    cells = [feature.blank if pd.isna(cell) else levels.get(cell, cell) for cell in saved]
    return pd.Series(cells, saved.index, dtype=object)


def _same_rows(stored: pd.DataFrame, data: Dataset, positions: Ints) -> bool:
    current = as_frame(data.rows(positions))
    telling = _telling(stored, current)
    if not telling or same_rows(stored, current):
        return True
    # In a new snapshot of the same people, every feature may have moved for somebody.
    trusted = data.ids.name is not None and len(positions) >= _ENOUGH_ROWS
    return bool(
        trusted and np.mean([_likeness(stored[name], current[name]) > _CLOSE for name in telling]) > 0.5
    )


def same_rows(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    """A new version may add, drop or rescale features, so one shared feature that matches will do."""
    return any((as_text(first[name]) == as_text(second[name])).all() for name in _telling(first, second))


def as_text(column: pd.Series) -> np.ndarray:
    """Equal for equal cells, though whole numbers and switches become floats in a month that has a gap."""
    with suppress(TypeError, ValueError):
        column = column.astype(float)
    return np.where(column.isna(), "", column.astype(str))


def are_numbers(*columns: pd.Series) -> bool:
    return all(column.dtype.kind in "iuf" for column in columns)


def _likeness(first: pd.Series, second: pd.Series) -> float:
    """0 for unrelated rows and 1 for equal ones: the correlation of numbers, or Cohen's kappa of levels."""
    if are_numbers(first, second):
        return float(pd.DataFrame({0: first.array, 1: second.array}).corr("spearman").iloc[0, 1])
    from sklearn.metrics import cohen_kappa_score

    return float(cohen_kappa_score(as_text(first), as_text(second)))


def _telling(first: pd.DataFrame, second: pd.DataFrame) -> list[Any]:
    return [name for name in first.columns if name in second.columns and first[name].nunique() > 1]
