"""The figures on one explainer's reasons: for each subject, for any set of them, and as tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.schema import Bools, Floats, Ints
from stability_audit.stats.accidents import accidents
from stability_audit.stats.bootstrap import Grouping, Interval, Sample, intervals, weighted_mean
from stability_audit.stats.evidence import Cohort, Evidence, Tables
from stability_audit.stats.reasons.codes import Coder, ReasonCodes
from stability_audit.stats.reasons.confidence import differences_of
from stability_audit.stats.reasons.lists import Lists, Survival
from stability_audit.stats.scores import Scores

# Without reason codes of the user's, a subject's reasons are its largest features.
LARGEST = ReasonCodes(direction="either")
LENGTHS = (1, 2, 3, 4)
# A rank at which fewer of the subjects get a reason says too little to be judged.
RARE = 0.1
_MOST_SWAPS = 10
_COLUMNS = ["survival", "survival_low", "survival_high"]


@dataclass(frozen=True, eq=False)
class Shown:
    """The user's reason codes. With a cutoff, also what it is held against."""

    coder: Coder
    # (subject,) from the model of all training rows, and (subject, half) in the order of the pairs.
    scores: Floats | None = None
    scores_of_halves: Floats | None = None


@dataclass(frozen=True, eq=False)
class _Rank:
    """One place in lists of one length, and the subjects who count for it."""

    survival: Survival
    place: int
    counted: Bools

    @property
    def confidence(self) -> Floats:
        return self.survival.confidence[:, self.place]


@dataclass(eq=False)
class ReasonFigures:
    evidence: Evidence
    scores: Scores
    cohort: Cohort
    shown: Shown | None
    seed: int

    def summary(self, rows: Ints) -> dict[str, Any]:
        """The columns of the summary, for these subjects."""
        top = _Rank(self._largest.by_length[1], 0, ~self.scores.quiet)
        found = {"top_reason_survival": self._weakest([top], rows)}
        columns: dict[str, float] = {}
        if self.shown is not None:
            covered, beyond = np.where(self._given[rows].any(axis=1), 1.0, 0.0), self._beyond[rows]
            judged_ranks = [self._ranks[index] for index in select_judged_ranks(self._given[rows])]
            found["reason_survival"] = self._weakest(judged_ranks, rows)
            found |= intervals(
                lambda weights, _: {"reason_coverage": weighted_mean(covered, weights * beyond)},
                Sample({}),
                self._grouping[rows],
                self.seed,
            )
            columns["decision_survival"] = float(
                weighted_mean(self._decision_kept[rows], beyond.astype(float))
            )
            columns["min_reason_count"] = self.shown.coder.rule.min_count
        for name, own in found.items():
            columns |= zip((name, f"{name}_low", f"{name}_high"), _bounded(own), strict=True)
            columns |= {f"{name}_refit_noise": own.refit_noise, f"{name}_data_noise": own.data_noise}
        return columns

    def subjects(self) -> dict[str, Floats]:
        """The columns of the table of subjects."""
        top = self._largest.by_length[1].confidence[:, 0]
        columns = {"top_reason_survival": np.where(self.scores.explained, top, np.nan)}
        columns["reason_list_length"] = self._listed.sum(axis=1)
        if self.shown is not None:
            weakest = np.where(self._given, self._confidence, np.inf).min(axis=1)
            columns["reason_survival"] = np.where(self._given.any(axis=1), weakest, np.nan)
            columns["reason_coverage"] = np.where(self._beyond, self._given.any(axis=1), np.nan)
            columns["decision_survival"] = self._decision_kept
        return columns

    def tables(self) -> Tables:
        lists, everyone = self._lists, np.arange(len(self._beyond))
        names, rule = lists.coder.names.map(str), lists.coder.rule
        subjects, places = np.nonzero(self._given)
        reasons = {
            "subject": self.cohort.subjects[subjects],
            "rank": places + 1,
            "code": names[lists.reasons.codes[subjects, places]],
            "attribution": lists.reasons.attributions[subjects, places],
            "confidence": self._confidence[subjects, places],
        }
        swaps = [(names[a], names[b], share) for (a, b), share in islice(lists.swaps.items(), _MOST_SWAPS)]
        tables = {
            "reason_codes": pd.DataFrame(reasons),
            "reason_lists": pd.DataFrame(map(self._list, LENGTHS), pd.Index(LENGTHS, name="count"), _COLUMNS),
            "reason_swaps": pd.DataFrame(swaps, columns=["code", "other", "share"]).astype({"share": float}),
            "reason_calibration": lists.by_length[rule.count]
            .calibration.to_table()
            .assign(growth=lists.growth),
        }
        if self.shown is not None:
            rows = [(rank.counted.sum(), *_bounded(self._weakest([rank], everyone))) for rank in self._ranks]
            ranks = pd.RangeIndex(1, rule.count + 1, name="rank")
            tables["reason_ranks"] = pd.DataFrame(rows, ranks, ["subjects", *_COLUMNS])
        return tables

    def _list(self, length: int) -> Floats:
        """The survival of the weakest rank, if everyone were shown this many reasons and none withheld."""
        given = self._listed
        if given[:, length - 1].sum() < max(RARE * self._in_lists.sum(), 1):
            return np.full(len(_COLUMNS), np.nan)
        ranks = [_Rank(self._lists.by_length[length], place, given[:, place]) for place in range(length)]
        # With reason codes, the interval must be the check's own, or a list could pass and be called unsafe.
        if self.shown is None:
            ranks = [min(ranks, key=lambda rank: rank.confidence[rank.counted].mean())]
        return _bounded(self._weakest(ranks, np.arange(len(given))))

    def _weakest(self, ranks: list[_Rank], rows: Ints) -> Interval:
        """The least mean confidence. Its interval comes from how the halves' own reasons fare."""
        scores, shifts, counted = {}, {}, {}
        for rank in ranks:
            name, own = str(rank.place), rank.survival
            apart, overlap = (each[rows, rank.place].astype(float) for each in (own.apart, own.overlap))
            scores[name] = apart + (rank.confidence[rows] - apart.mean(axis=1))[:, None]
            counted[name] = rank.counted[rows]
            shifts[name] = accidents(apart * counted[name][:, None], overlap * counted[name][:, None])

        def weakest(weights: Floats, drawn: Mapping[str, Floats]) -> dict[str, Floats]:
            means = [weighted_mean(drawn[name], weights * counted[name]) for name in drawn]
            return {"weakest": np.fmin.reduce(means) if means else np.full(len(weights), np.nan)}

        return intervals(weakest, Sample(scores, shifts), self._grouping[rows], self.seed)["weakest"]

    @cached_property
    def _grouping(self) -> Grouping:
        return Grouping.of(self.cohort.design)

    @cached_property
    def _largest(self) -> Lists:
        lengths = set(LENGTHS if self.shown is None else [1])
        everyone = np.ones(len(self.cohort.subjects), dtype=bool)
        coder = self.cohort.summing or Coder.of(LARGEST, self.cohort.features)
        return Lists.of(self.evidence, coder, lengths, everyone, self._growth)

    @cached_property
    def _lists(self) -> Lists:
        if self.shown is None:
            return self._largest
        coder = self.shown.coder
        return Lists.of(self.evidence, coder, {*LENGTHS, coder.rule.count}, self._beyond, self._growth)

    @property
    def _growth(self) -> float:
        return float(self.scores.values["growth"][0])

    @cached_property
    def _beyond(self) -> Bools:
        if self.shown is None or self.shown.scores is None:
            return np.ones(len(self.cohort.subjects), dtype=bool)
        return self.shown.coder.rule.beyond(self.shown.scores)

    @property
    def _confidence(self) -> Floats:
        return self._lists.by_length[self._lists.coder.rule.count].confidence

    @cached_property
    def _given(self) -> Bools:
        """(subject, place): the reasons that are shown."""
        rule = self._lists.coder.rule
        displayed = rule.select_displayed(self._lists.reasons[:, : rule.count], self._confidence)
        return displayed & self._beyond[:, None]

    @property
    def _in_lists(self) -> Bools:
        """The subjects that the table "reason_lists" covers."""
        return ~self.scores.quiet if self.shown is None else self._beyond

    @cached_property
    def _listed(self) -> Bools:
        """(subject, rank): the reasons of those subjects, before any is withheld."""
        return self._lists.reasons.given & self._in_lists[:, None]

    @cached_property
    def _ranks(self) -> list[_Rank]:
        count = self._lists.coder.rule.count
        return [_Rank(self._lists.by_length[count], place, self._given[:, place]) for place in range(count)]

    @cached_property
    def _decision_kept(self) -> Floats:
        if self.shown is None or self.shown.scores is None or self.shown.scores_of_halves is None:
            return np.full(len(self._beyond), np.nan)
        noise = differences_of(self.shown.scores_of_halves) / np.sqrt(self._growth)
        moved = self.shown.scores[:, None] + np.hstack([noise, -noise])
        return (self.shown.coder.rule.beyond(moved) == self._beyond[:, None]).mean(axis=1)


def select_judged_ranks(displayed: Bools) -> list[int]:
    """From a (subject, rank) mask, return the indices of the ranks that `reason_survival` is a minimum of."""
    subject_counts = displayed.sum(axis=0)
    return np.flatnonzero(subject_counts >= max(RARE * subject_counts.max(), 1)).tolist()


def build_displayed_mask(reason_codes: pd.DataFrame, explainer: str, subjects: pd.Index, count: int) -> Bools:
    """Return the (subject, rank) mask of an explainer's rows in the table "reason_codes"."""
    rows = reason_codes[reason_codes.index == explainer]
    displayed = np.zeros((len(subjects), count), dtype=bool)
    displayed[subjects.get_indexer(rows["subject"]), rows["rank"] - 1] = True
    return displayed


def _bounded(interval: Interval) -> Floats:
    return np.clip([interval.value, interval.low, interval.high], 0, 1)
