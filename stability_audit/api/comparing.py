"""Comparing audits: whether they are about the same thing, and about the same subjects."""

import time
from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise
from typing import Any

from stability_audit.api.saved import opened, tracking_of
from stability_audit.api.versions import between_audits, change_between, shared_subjects
from stability_audit.errors import InputError, listed, require_switch
from stability_audit.options import Location
from stability_audit.result.audit_result import AuditResult
from stability_audit.tracking import Tracking
from stability_audit.verdict import Comparison, Policy
from stability_audit.verdict.candidates import rank, shared_explainer
from stability_audit.verdict.change import needed_change

_MOSTLY = 0.8


def compare(
    candidates: Mapping[str, Any] | Sequence[Any],
    *,
    policy: Any = None,
    audit: AuditResult | Location | None = None,
    explainer: Any = None,
    allow_change: bool = False,
    track: Any = False,
) -> Comparison:
    """Rank audited models, and check the newest against the one before it.

    There are two checks: the newest must not be less stable, and it must not explain people differently. A
    pass does not say that it is stable enough, so read its own verdict too. docs/method/changes.md says how
    the checks are made.

    To compare explanations, the audits must share their subjects, so run the newer one with `baseline=`. That
    also narrows the intervals, most of all with the same rows and `seed`. The table may change in between:

    - A subject that the new table lacks is explained from its stored row.
    - With `time=`, the subjects are explained by models of all other rows, so that the newest rows count.
    - A feature that the new table lacks counts as having no attribution.
    - Stored rows lack any feature that is new. Stored subjects are then left out, and stored background rows
      are replaced.

    The comparison says what could not be paired. It needs at least 10 people in common. Subjects are matched
    by the index of X, so give the index a name: if every feature has moved a little, only a named index is
    trusted. Audits of different targets or explained classes are refused.

    Args:
        candidates: Results or saved audits, from the oldest to the newest, as a list or a dict by name.
        policy: The policy to judge all of them by. Without one, each audit keeps its own verdict, and the
            newest audit's policy sets the limits of the two checks.
        audit: With this, the candidates are fitted models or MLflow URIs, and nothing is trained. They
            explain this audit's subjects, and its refits show how much retraining alone changes. It should be
            an audit of the same recipe, on about as many rows. A model may lack some of its features, but
            may not have others. A fitted model does not show its training rows, so a shift in those may only
            be inconclusive.
        explainer: With `audit`, pass that audit's explainer here if it is your own or has your own settings.
        allow_change: Report a change of explanations, but do not fail on it.
        track: True or an `sa.Tracking` logs the comparison and its page to MLflow. If that fails, the
            comparison is still returned, and a warning gives the command that logs it later.

    Returns:
        A `Comparison`.

    Examples:
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> options = {"explainers": "shap", "refits": 12, "track": False, "n_jobs": 1}
        >>> tree = sa.audit(DecisionTreeRegressor(), X, y, baseline=result, **options)
        >>> comparison = sa.compare({"linear": result, "tree": tree})
        >>> comparison.status, comparison.best
        ('fail', 'linear')

        Here two fitted models are compared. The second was trained with the values of `bmi` reversed:

        >>> from sklearn.linear_model import Ridge
        >>> X = X[["bmi", "bp", "s5", "sex"]]
        >>> audited = sa.audit(Ridge(), X, y, subjects=100, **options)
        >>> june = Ridge().fit(X, y)
        >>> july = Ridge().fit(X.assign(bmi=X["bmi"].to_numpy()[::-1]), y)
        >>> comparison = sa.compare({"june": june, "july": july}, audit=audited)
        >>> comparison.status, comparison.features.index[0]
        ('fail', 'bmi')
    """
    require_switch("allow_change", allow_change)
    tracking, began = tracking_of(track), time.time()
    if not isinstance(candidates, Mapping | Sequence) or isinstance(candidates, str) or len(candidates) < 2:
        raise InputError("A comparison needs at least two versions, as a list or a dict by name.")
    if audit is None and explainer is not None:
        raise InputError("explainer= is for fitted models. Audits are compared on their policy's explainer.")
    if audit is None:
        audits = {name: each.up_to_date() for name, each in named_candidates(candidates, tracking).items()}
        comparison = _of_audits(audits, policy, allow_change)
    else:
        audits = {"the audit": opened(audit, tracking).up_to_date()}
        comparison = _of_models(
            _named_models(candidates, tracking), audits["the audit"], explainer, policy, allow_change
        )
    if tracking and not tracking.read_only:
        from stability_audit.api.recording import log_or_save_comparison

        comparison.run_id = log_or_save_comparison(comparison, audits, tracking, (began, time.time()))
    return comparison


def _of_audits(audits: dict[str, AuditResult], policy: Any, allow_change: bool) -> Comparison:
    paired = set()
    for (earlier, first), (later, second) in combinations(audits.items(), 2):
        if clue := _other_target(first, second):
            raise InputError(
                f"{earlier!r} and {later!r} are audits of different targets: {clue}. Compare models of one "
                "target, under one name."
            )
        explained = [audit.record.explained_class for audit in (first, second)]
        if explained[0] != explained[1] and all(
            {*explained} <= {*(audit.record.classes or ())} for audit in (first, second)
        ):
            raise InputError(
                f"{earlier!r} explains the class {explained[0]!r}, and {later!r} the class {explained[1]!r}. "
                "Audit both with the same positive= (--positive)."
            )
        if first.record.settings.get("summed") != second.record.settings.get("summed"):
            raise InputError(
                f"{earlier!r} and {later!r} sum different features, so their stability is not on one scale. "
                "Audit both with the same summed=."
            )
        if _same_subjects(first, second):
            paired.add((earlier, later))
    verdicts, judge_again = {name: audit.verdict for name, audit in audits.items()}, policy is not None
    policy = list(audits.values())[-1].policy if policy is None else Policy.of(policy)
    tables = {name: audit.tables for name, audit in audits.items()}
    explainer, allowed = shared_explainer(tables, policy), _allowed(policy, allow_change)
    steps = (between_audits(dict(pair), explainer, *allowed) for pair in pairwise(audits.items()))
    standings = rank(tables, policy, verdicts, paired, judge_again=judge_again)
    return Comparison(names=[*audits], explainer=explainer, standings=standings, steps=[*filter(None, steps)])


def _of_models(
    models: dict[str, Any], audit: AuditResult, method: Any, policy: Any, allow_change: bool
) -> Comparison:
    policy = audit.policy if policy is None else Policy.of(policy)
    explainer, allowed = policy.shipping(audit.explainers), _allowed(policy, allow_change)
    from stability_audit.api.deployed import stories_of

    stories = stories_of(models, audit, explainer, method)
    steps = [change_between(pair, audit, *allowed) for pair in pairwise(stories)]
    return Comparison(names=[*models], explainer=explainer, standings=None, steps=steps)


def _allowed(policy: Policy, allow_change: bool) -> tuple[float, bool]:
    """What counts as a change, and whether one is waived."""
    return needed_change(policy), allow_change or policy.max_explanation_change is None


def _named_models(models: Mapping[str, Any] | Sequence[Any], tracking: Tracking | None) -> dict[str, Any]:
    if not isinstance(models, Mapping):
        models = {f"model {number}": model for number, model in enumerate(models, 1)}
    if any(isinstance(model, AuditResult) for model in models.values()):
        raise InputError("With audit=, the candidates are fitted models. To compare audits, leave it out.")
    from stability_audit.api.recording import fetched

    return {str(name): fetched(each, tracking, to_retrain=False).model for name, each in models.items()}


def named_candidates(
    candidates: Mapping[str, AuditResult | Location] | Sequence[AuditResult | Location],
    tracking: Tracking | None = None,
) -> dict[str, AuditResult]:
    if isinstance(candidates, Mapping):
        return {str(name): opened(audit, tracking) for name, audit in candidates.items()}
    names = [str(audit.record.model if isinstance(audit, AuditResult) else audit) for audit in candidates]
    if len(set(names)) < len(names):
        names = [f"{number}: {name}" for number, name in enumerate(names, 1)]
    return {name: opened(audit, tracking) for name, audit in zip(names, candidates, strict=True)}


def _same_subjects(first: AuditResult, second: AuditResult) -> bool:
    """All of them, in one order."""
    shared = shared_subjects(first, second)
    return len(shared) > 0 and shared.equals(first.subjects) and shared.equals(second.subjects)


def _same_digest(first: AuditResult, second: AuditResult, part: str) -> bool:
    """A shared audit lacks some."""
    return part in first.record.digests and first.record.digests[part] == second.record.digests.get(part)


def _other_target(first: AuditResult, second: AuditResult) -> str | None:
    """How the audits are seen to be about different things."""
    ours, theirs = first.record, second.record
    if None in (ours.task, theirs.task) or _same_digest(first, second, "y"):
        return None
    if ours.task != theirs.task:
        return f"one is a {ours.task} and the other a {theirs.task}"
    if ours.classes and theirs.classes and len({*ours.classes} & {*theirs.classes}) < 2:
        return f"one has the classes {listed(ours.classes)} and the other {listed(theirs.classes)}"
    same_table = _same_digest(first, second, "X")
    if "target" in first.local and "target" in second.local and _same_subjects(first, second):
        # Some targets may have been corrected, and the column renamed.
        agreeing = (first.local["target"].to_numpy() == second.local["target"].to_numpy()).mean()
        if agreeing >= _MOSTLY:
            return None
        if same_table and (ours.target is None or ours.target != theirs.target):
            return f"only {agreeing:.0%} of the same subjects have the same target"
    if None not in (ours.target, theirs.target) and ours.target != theirs.target:
        return f"one predicts {ours.target!r} and the other {theirs.target!r}"
    unnamed = None in (ours.target, theirs.target)
    return "they share no feature" if unnamed and first.features.intersection(second.features).empty else None
