"""From what the shaking probes read to the audit's tables."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.schema import Floats, Ints
from stability_audit.refits.auditing import Measurements
from stability_audit.refits.job import Job
from stability_audit.refits.setup import Setup
from stability_audit.refits.shaking import Redrawing, Shaken, Shaking
from stability_audit.stats.bootstrap import Grouping
from stability_audit.stats.evidence import Cohort, Tables
from stability_audit.stats.reasons.codes import Coder
from stability_audit.stats.reasons.figures import LARGEST, build_displayed_mask
from stability_audit.stats.shaking import figures
from stability_audit.stats.shaking.measures import SHAKING
from stability_audit.stats.shaking.sources import sources_of

_COLUMNS = list(dict.fromkeys(column for measure in SHAKING for column in measure.columns))


def shaken_tables(setup: Setup, measured: Measurements, cohort: Cohort, tables: Tables) -> Tables:
    """The summary with its columns on these sources, "background_sizes" and "input_noise"."""
    job, seed = setup.job, setup.job.plan.seed
    summary: dict[str, dict[str, Any]] = {name: {} for name in job.explainers}
    found: dict[str, Tables] = defaultdict(dict)
    for probe in (each for each in measured.instructions.probes if isinstance(each, Shaking)):
        name, readings = probe.explainer, list(probe.readings(measured.outcomes).values())
        subjects = _joined(readings, "subjects")
        told = _told(setup, measured, cohort, tables, name, subjects)
        changes = figures.without_noise(_joined(readings, "changes"), _joined(readings, "noise"))
        if isinstance(probe, Redrawing):
            retraining = sources_of(tables, name)["reason_survival"].get("retraining", np.nan)
            own, found["background_sizes"][name] = _on_background(told, changes, probe, job, retraining)
        else:
            own, each = _on_inputs(told, changes, readings, seed)
            found["input_noise"][name] = each.set_axis(cohort.subjects[subjects]).iloc[np.argsort(subjects)]
        summary[name] |= own
    columns = pd.DataFrame(list(summary.values()), list(summary), _COLUMNS, dtype=float)
    more = {kind: pd.concat(own, names=["explainer"]) for kind, own in found.items()}
    return {"summary": tables["summary"].join(columns), **more}


def _on_background(
    told: figures.Told, changes: Floats, probe: Redrawing, job: Job, under_retraining: float
) -> tuple[dict[str, Any], pd.DataFrame]:
    """The columns of the summary, and a row for each larger size."""
    rows, seed = len(job.background), job.plan.seed
    if probe.from_the_data:
        # The audit's own background is one more draw.
        draws = np.pad(changes, [(0, 0), (1, 0), (0, 0)])
    else:
        # A resample has one sample's error. Between two samples there are two.
        draws = changes * np.sqrt(rows / (rows - 1))
        changes = draws * np.sqrt(2)
    own = told.figures(told.after(changes), seed)
    sizes = figures.background_sizes(told, draws, rows, probe.among(job), seed)
    advised = figures.advised_size(sizes, rows, own.get("reason_survival", np.nan), under_retraining)
    about = {"rows": rows, "advised": advised, "from_data": probe.from_the_data}
    return _prefixed("background", own | about), sizes


def _on_inputs(
    told: figures.Told, changes: Floats, readings: list[Shaken], seed: int
) -> tuple[dict[str, Any], pd.DataFrame]:
    """The columns of the summary, and a row for each subject. Copies whose prediction moved are set apart."""
    moved = _joined(readings, "moved")
    scores = {
        name: figures.mean_of_known(np.where(moved, np.nan, own)) for name, own in told.after(changes).items()
    }
    moves = {"prediction_moved": moved.mean(axis=1)}
    published = pd.concat([pd.DataFrame(own["published"]) for own in readings], ignore_index=True)
    # An exact median would be one subject's own figure.
    medians = {
        name: float(f"{own.median():.3g}") for name, own in published.items() if told.enough(own.notna())
    }
    summary = _prefixed("input", told.figures(scores, seed)) | told.figures(moves, seed) | medians
    return summary, figures.by_subject(scores).assign(**moves).join(published)


def _told(
    setup: Setup, measured: Measurements, cohort: Cohort, tables: Tables, name: str, subjects: Ints
) -> figures.Told:
    whole, quiet = measured.evidence[name].whole, tables["subjects"].loc[name, "quiet"].to_numpy(bool)
    assert whole is not None
    largest = setup.summing or Coder.of(LARGEST, cohort.features)
    given = np.zeros((len(quiet), (setup.coder or largest).rule.count), dtype=bool)
    if "reason_codes" in tables:
        given = build_displayed_mask(tables["reason_codes"], name, cohort.subjects, given.shape[1])
    if setup.coder is None:
        given[quiet] = False
    return figures.Told(
        np.asarray(whole[subjects, 0]),
        largest,
        setup.coder or largest,
        given[subjects],
        quiet[subjects],
        Grouping.of(cohort.design)[subjects],
    )


def _joined(readings: list[Any], key: str) -> Any:
    return np.concatenate([reading[key] for reading in readings])


def _prefixed(source: str, own: dict[str, Any]) -> dict[str, Any]:
    return {f"{source}_{name}": figure for name, figure in own.items()}
