"""Lays two versions side by side, subject by subject."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy

from stability_audit.data.schema import Bools, Floats, Ints
from stability_audit.errors import listed
from stability_audit.privacy import FEWEST_PEOPLE
from stability_audit.refits.baseline import are_numbers, as_text, same_rows
from stability_audit.result.audit_result import AuditResult
from stability_audit.stats.bootstrap import Grouping
from stability_audit.stats.change import Difference, Version
from stability_audit.stats.correlation import dot, ratio, unit_vectors
from stability_audit.stats.moved_features import SIGNIFICANT
from stability_audit.stats.reasons.codes import Coder, ReasonCodes, Reasons
from stability_audit.stats.reasons.figures import LARGEST, build_displayed_mask
from stability_audit.verdict.change import Change

# A share of all importance, and two moves in standard deviations.
_LEADING, _FAR, _ASIDE = 0.05, 0.5, 0.25


def shared_subjects(first: AuditResult, second: AuditResult) -> pd.Index:
    """Equal ids are not enough: any two tables of one length may number their rows alike."""
    if not (first.has_subjects and second.has_subjects):
        return pd.Index([])
    shared = second.subjects[second.subjects.isin(first.subjects)]
    ours, theirs = first.record, second.record
    if ours.subjects_digest and ours.subjects_digest == theirs.subjects_digest:
        same = True
    elif "inputs" in first.local and "inputs" in second.local:
        same = same_rows(first.local["inputs"].loc[shared], second.local["inputs"].loc[shared])
    else:
        same = not (ours.new_subjects or theirs.new_subjects) and ours.digests.get("X") == theirs.digests.get(
            "X"
        )
    if same and all("class" in audit.cohort.design for audit in (first, second)):
        old, new = (audit.cohort.design["class"][shared].astype(str) for audit in (first, second))
        return shared[old.to_numpy() == new.to_numpy()]
    return shared if same else shared[:0]


@dataclass(frozen=True, eq=False)
class Story:
    """What one version tells all of an audit's subjects."""

    name: str
    version: Version
    attributions: Floats
    # NaN where they cannot be held against the other version's.
    base_values: Floats
    # Their standard error over samples. An older audit does not know it.
    base_error: float
    # (subject, place): whether a reason is shown, where a cutoff or min_confidence withholds some.
    shown: Bools | None = None


def between_audits(
    audits: Mapping[str, AuditResult], explainer: str, limit: float, waived: bool
) -> Change | None:
    """None where they have too few subjects in common, or no refits without rows in common."""
    old, new = audits.values()
    shared = shared_subjects(old, new)
    if not len(shared) or not all(has_pairs(a, explainer) and _stand_for(shared, a) for a in (old, new)):
        return None
    stories = [_story(name, audit, explainer, shared, new) for name, audit in audits.items()]
    change = change_between(stories, new, limit, waived)
    return replace(
        change,
        recoded=_recoded(old, new, shared, change.difference.features["old_importance"]),
        shifted=_shifted(old, new, stories[0], change.base_shift),
        notes=list(_unpaired(audits, shared)),
    )


def _stand_for(shared: pd.Index, audit: AuditResult) -> bool:
    """Two samples of one table share a few people by chance. A figure on those would tell of them alone."""
    everyone = Grouping.of(audit.cohort.design)
    return everyone[audit.subjects.get_indexer(shared)].group_count >= min(
        FEWEST_PEOPLE, everyone.group_count
    )


def has_pairs(audit: AuditResult, explainer: str) -> bool:
    pairs = audit.evidence[explainer].pairs
    return pairs is not None and len(pairs) > 0


def version_of(audit: AuditResult, explainer: str, subjects: Ints) -> Version:
    evidence = audit.evidence[explainer]
    assert evidence.pairs is not None
    halves = evidence.refits if evidence.halves is None else evidence.halves
    return Version(halves, evidence.pairs, audit.features.astype(str), subjects)


def base_error(audit: AuditResult, explainer: str) -> float:
    return float(audit.tables.get("base_errors", {}).get("error", {}).get(explainer, np.nan))


def rule_of(audit: AuditResult) -> ReasonCodes:
    settings = audit.record.settings
    rule = (ReasonCodes.of(settings.get("reason_codes")) or LARGEST).with_sets(settings.get("summed"))
    # Rules that differ only in `descriptions` select the same reasons.
    return replace(rule, descriptions=None)


def _story(name: str, audit: AuditResult, explainer: str, shared: pd.Index, newest: AuditResult) -> Story:
    """That of the model that was trained on all rows; or, without one, of the refits' mean."""
    evidence, rule, shown = audit.evidence[explainer], rule_of(audit), None
    attributions = np.asarray((evidence.refits if evidence.whole is None else evidence.whole).mean(axis=1))
    base_values = np.full(len(attributions), np.nan)
    if "base_values" in audit.tables and _one_reference(audit, newest):
        base_values = audit.tables["base_values"][explainer].to_numpy()
    if rule == rule_of(newest) and (rule.cutoff is not None or rule.min_confidence):
        shown = build_displayed_mask(audit.tables["reason_codes"], explainer, audit.subjects, rule.count)
    version = version_of(audit, explainer, audit.subjects.get_indexer(shared))
    return Story(name, version, attributions, base_values, base_error(audit, explainer), shown)


def _one_reference(first: AuditResult, second: AuditResult) -> bool:
    """Whether their base values are on one scale, and of the same background rows."""
    if (first.record.output, first.record.units) != (second.record.output, second.record.units):
        return False
    if "background" in first.local and "background" in second.local:
        ours, theirs = first.local["background"], second.local["background"]
        return ours.index.equals(theirs.index) and same_rows(ours, theirs)
    ours, theirs = (audit.tables.get("background_ids") for audit in (first, second))
    return ours is not None and ours.equals(theirs)


def change_between(stories: Sequence[Story], newest: AuditResult, limit: float, waived: bool) -> Change:
    old, new = stories
    design = newest.cohort.design.iloc[new.version.subjects]
    difference = Difference.between(old.version, new.version, Grouping.of(design), newest.record.seed)
    coder = Coder.of(rule_of(newest), difference.features.index)
    values = [_paired(story).reindex(columns=difference.features.index, fill_value=0) for story in stories]
    before, after = (
        _reasons(coder, own.to_numpy(), story) for own, story in zip(values, stories, strict=True)
    )
    subjects = pd.DataFrame(
        {
            "old_reasons": coder.in_words(before),
            "new_reasons": coder.in_words(after),
            "new_top_reason": before.first != after.first,
            "r": dot(*(unit_vectors(own.to_numpy()) for own in values)),
            "change": difference.by_subject,
        },
        design.index,
    )
    subjects = subjects.sort_values("change", ascending=False)
    return Change(old.name, new.name, difference, subjects, limit, waived, _base_shift(old, new))


def _base_shift(old: Story, new: Story) -> float:
    """In standard deviations of the outputs. It is 0 where another sample could have moved it as far."""
    gap = np.abs(np.mean(new.base_values[new.version.subjects] - old.base_values[old.version.subjects]))
    # A version that does not know its error is taken to have the other's.
    error = np.sqrt(2 * pd.Series([old.base_error, new.base_error]).pow(2).mean())
    chance = error * scipy.special.stdtrit(
        len(old.version.pairs) + len(new.version.pairs), 1 - SIGNIFICANT / 2
    )
    return float(ratio(gap, np.float64(max(_spread(old), _spread(new))))) if gap > chance else 0.0


def _paired(story: Story) -> pd.DataFrame:
    return pd.DataFrame(story.attributions[story.version.subjects], columns=story.version.features)


def _spread(story: Story) -> float:
    """How far the subjects' outputs lie from the base value."""
    return float(np.sqrt(np.square(_paired(story).sum(axis=1)).mean()))


def _reasons(coder: Coder, attributions: Floats, story: Story) -> Reasons:
    reasons = coder.leading(coder.summed(attributions), coder.rule.count)
    return reasons if story.shown is None else reasons.only(story.shown[story.version.subjects])


def _shifted(old: AuditResult, new: AuditResult, story: Story, base_shift: float) -> list[str]:
    """A model learns a shift of its training rows, and then errs for the old rows by slope times shift."""
    if "means" not in old.local or "means" not in new.local:
        return []
    before, after = (audit.local["means"].rename(columns=str).iloc[0] for audit in (old, new))
    inputs = pd.concat([old.local["inputs"], old.local["background"]]).rename(columns=str)
    numbers = inputs.select_dtypes(["number", "bool"], exclude="timedelta").astype(float)
    in_deviations = (after - before).abs() / numbers.std()
    reach = (in_deviations[in_deviations.between(_ASIDE, np.inf, "left")] * _paired(story).std()).dropna()
    return list(reach[reach > base_shift * _spread(story) / 2].sort_values(ascending=False).index)


def _recoded(old: AuditResult, new: AuditResult, shared: pd.Index, importance: pd.Series) -> list[str]:
    """The leading features that were shifted, rescaled or swapped for the subjects too."""
    if "inputs" not in old.local or "inputs" not in new.local:
        return []
    before, after = (audit.local["inputs"].loc[shared].rename(columns=str) for audit in (old, new))
    leading = importance[importance > _LEADING * importance.sum()].sort_values(ascending=False).index
    return [name for name in leading if name in after and _moved_far(before[name], after[name])]


def _moved_far(before: pd.Series, after: pd.Series) -> bool:
    """A balance or an age moves a little each month, and that is no fault."""
    if before.dtype.kind == after.dtype.kind in "mM":
        before, after = (pd.to_numeric(own.dt.as_unit("us")).where(own.notna()) for own in (before, after))
    if not are_numbers(before, after):
        return bool((as_text(before) != as_text(after)).mean() > 0.5)
    before, after = before.astype(float), after.astype(float)
    far = ((after - before).abs() > _FAR * before.std()) | (before.isna() != after.isna())
    return bool(far.mean() > 0.5)


def _unpaired(audits: Mapping[str, AuditResult], shared: pd.Index) -> Iterator[str]:
    for (name, audit), other in zip(audits.items(), reversed(list(audits.values())), strict=True):
        if alone := len(audit.subjects) - len(shared):
            yield f"Left out, for having no pair: {alone:,} of {len(audit.subjects):,} subjects of {name!r}."
        if len(own := audit.features.astype(str).difference(other.features.astype(str))):
            yield f"Only {name!r} has {listed(own)}. The other version counts as giving that no credit."
