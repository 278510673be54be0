"""The race: the simplest candidates first, a few fits for each, and a full audit only for a likely pass."""

import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from stability_audit.api.audit import Planned
from stability_audit.data.schema import Table
from stability_audit.errors import AuditWarning, FitError, InputError
from stability_audit.formats import short_digest
from stability_audit.refits.auditing import Measurements
from stability_audit.refits.probes import Accuracy
from stability_audit.refits.setup import Setup
from stability_audit.remedy import candidates, trials
from stability_audit.remedy.candidates import ORIGINAL, Candidate, Summing
from stability_audit.remedy.predictions import PredictionStore
from stability_audit.remedy.standing import TOO_COARSE, Standing
from stability_audit.resampling.draws import derived_seed
from stability_audit.result.audit_result import AuditResult

# Each further try on the same data set is another chance to pass by luck.
_MOST_CONFIRMATIONS = 3
# A smaller gain in a figure of stability is not worth a further change.
_WORTHWHILE = 0.02
_LARGE_GAIN = 0.1


@dataclass(eq=False)
class Search:
    """`setup`, `measured` and `audit` are the original's. Spending is counted in such audits."""

    X: Table
    y: Any
    setup: Setup
    measured: Measurements
    audit: AuditResult
    budget: float
    folder: Path
    spent: float = 1
    standings: dict[str, Standing] = field(default_factory=dict)
    # The candidates without figures, each with the reason.
    untried: dict[str, tuple[Candidate, str]] = field(default_factory=dict)
    _summing: Summing | None = None
    _confirmations: int = 0

    def __post_init__(self) -> None:
        self._held_out = Accuracy().held_out(self.setup.job, Accuracy().readings(self.measured.outcomes))
        self._fingerprint = self.setup.fingerprint()
        self._start = candidates.original(self.setup)
        self.predictions = PredictionStore(self.setup, self.measured)
        self._judged(self._start, self.setup, self.measured, self.audit)

    @property
    def original(self) -> Standing:
        return self.standings[ORIGINAL]

    def best(self, own: list[Candidate]) -> Standing:
        """The simplest candidate that is confirmed. Failing that, the steadiest that has had a full audit."""
        if self._cannot_help:
            return self.original
        start, diagnosis = self._start, self.original.figures
        self.spent += self.predictions.measure_retraining() / self.setup.job.plan.size
        self._choose_summing()
        cheap = [*own, *candidates.regularised(start)]
        if confirmed := self._race(cheap, *(each for each in self.standings.values() if not each.audit)):
            return confirmed

        # The steadiest so far is the likeliest to pass with a costlier remedy, so it gets the budget first.
        leader = self._leader(self.standings[each.name] for each in cheap if each.name in self.standings)
        bases = [start] if leader is self.original else [leader.candidate, start]
        costly = [
            each for base in bases for each in candidates.costlier(base, self.setup, diagnosis, self.budget)
        ]
        if confirmed := self._race(costly):
            return confirmed

        while True:
            leader = self._select_undominated(
                each for each in self.standings.values() if each.audit or self._can_confirm(each)
            )
            if leader.audit or self._confirmations == _MOST_CONFIRMATIONS:
                break
            # A leader that is ruled out before its audit gives way to the next.
            if last := self._confirm(leader):
                if last.passed:
                    return last
                break
        return self._audit_dominating_candidates()

    def _audit_dominating_candidates(self) -> Standing:
        """Return the best audited candidate, once no candidate that the budget can audit dominates it."""
        while True:
            best = self._select_undominated(each for each in self.standings.values() if each.audit)
            rivals = [
                each for each in self.standings.values() if each.dominates(best) and self._can_confirm(each)
            ]
            if not rivals:
                return best
            if (last := self._confirm(max(rivals, key=lambda each: each.slack))) and last.passed:
                return last

    def _select_undominated(self, standings: Iterable[Standing]) -> Standing:
        """Return the leader of `standings` or, if others dominate it, the most stable of those."""
        pool = list(standings)
        best = self._leader(pool)
        while rivals := [each for each in pool if each.dominates(best)]:
            best = max(rivals, key=lambda each: each.slack)
        return best

    def runner_up(self, best: Standing) -> Standing | None:
        """One without a full audit that looks steadier than a best one that does not pass."""
        if best.passed:
            return None
        if rivals := [each for each in self.standings.values() if each.dominates(best)]:
            return max(rivals, key=lambda each: each.slack)
        others = [each for each in self.standings.values() if not (each.audit or each.objection)]
        if (leader := self._leader(others)).audit is None and leader.slack > best.slack:
            return leader
        # The weakest figure is often the roughest, and may hide a large gain for most subjects.
        ahead = (each for each in others if each.median > best.median + _LARGE_GAIN)
        return max(ahead, key=lambda each: each.median, default=None)

    @property
    def _cannot_help(self) -> bool:
        """Whether the recipe passes as it is, or fails `leaks` or `hidden_share`, which no recipe mends."""
        open_ = [check for check in self.original.checks if check.status != "pass"]
        of_the_recipe = [check for check in open_ if not check.gate.check.startswith("shipped")]
        return not of_the_recipe or any(check.gate.check in ("leaks", "hidden_share") for check in open_)

    def _choose_summing(self) -> None:
        """The way of summing that helps the original most is tried with every candidate."""
        slack = self.original.slack
        for summing in candidates.summings(self.setup):
            summed = self._judged(summing.of(self._start), self.setup, self.measured)
            if summed.objection != TOO_COARSE and summed.slack > slack + _WORTHWHILE:
                self._summing, slack = summing, summed.slack

    def _race(self, entrants: list[Candidate], *judged: Standing) -> Standing | None:
        """A first round for all. Then, the simplest first, a second round and the confirmation."""
        fitted_as: dict[str, Candidate] = {}
        for entrant in entrants:
            fitted_as |= dict.fromkeys(self._run(entrant, 0), entrant)
        names = [*fitted_as, *(each.candidate.name for each in judged)]
        further, pairs = set[Candidate](), len(self.setup.job.plan.pairs)
        for name in sorted(names, key=lambda name: self.standings[name].candidate.complexity):
            standing, entrant = self.standings[name], fitted_as.get(name, self._start)
            undecided = not (standing.hopeless or standing.should_pass(pairs))
            if undecided and entrant not in (self._start, *further):
                further.add(entrant)
                self._run(entrant, 1)
                standing = self.standings[name]
            # The last confirmation is kept for the steadiest of all.
            may_try = self._confirmations < _MOST_CONFIRMATIONS - 1 and self._can_confirm(standing)
            if may_try and standing.should_pass(pairs) and (done := self._confirm(standing)) and done.passed:
                return done
        return None

    def _run(self, candidate: Candidate, number: int) -> list[str]:
        """One round's fits, if the budget then still holds a confirmation. The names of their standings."""
        whole = self.setup.job.plan
        plan, had = trials.ROUNDS[number].plan(whole), trials.ROUNDS[0].plan(whole).size * number
        price = candidate.cost * (plan.size - had) / whole.size
        leader = self._leader(self.standings.values())
        reserve = max(
            self._price_confirmation(candidate),
            0 if leader.audit else self._price_confirmation(leader.candidate),
        )
        if self.spent + price + reserve > self.budget:
            return self._without_figures(candidate, "over budget")
        self.spent += price
        setup = trials.for_candidate(
            replace(self.setup, outputs=self.measured.instructions.outputs), candidate, plan
        )
        folder = self.folder / "trials" / self._key(candidate)
        title = f"{candidate.name}, at {self.spent:.1f} of {self.budget:g} audits"
        try:
            measured = trials.measured(trials.titled(setup, title), folder, first=not number)
        except FitError as error:
            return self._failed(candidate, error)
        self.predictions.add_outcomes(candidate.model, measured.outcomes)
        variants = [candidate, *([self._summing.of(candidate)] if self._summing else [])]
        variants = [variant for variant in variants if variant.name not in self.untried]
        for variant in variants:
            if not getattr(self.standings.get(variant.name), "audit", None):
                self._judged(variant, setup, measured)
        return [variant.name for variant in variants]

    def _confirm(self, standing: Standing) -> Standing | None:
        """A full audit with another seed, so on other folds, subjects and halves than those that chose it."""
        candidate, given = standing.candidate, self.setup.options
        try:
            self._predict_missing_folds(candidate)
        except FitError as error:
            self._withdraw(candidate, error)
            return None
        if self.standings[candidate.name].prediction_fault:
            return None
        self._confirmations += 1
        self.spent += candidate.cost + self._price_of_accuracy
        saved = given["out"] is not None
        options: Any = given | {
            "seed": derived_seed(given["seed"], "confirmation", self._confirmations),
            "fitted": None,
            "track": False,
            "out": self.folder / self._key(candidate, self._confirmations) if saved else None,
            "resume": saved and not given["overwrite"],
        }
        try:
            with warnings.catch_warnings(action="ignore", category=AuditWarning):  # the original gave them
                planned = Planned.of(candidate.model, self.X, self.y, options | candidate.options)
        except (FitError, InputError) as error:  # it may, for one, put nobody beyond the cutoff
            self._withdraw(candidate, error)
            return None
        try:
            titled = trials.titled(planned.setup, f"Confirming {candidate.name}")
            audit, measured = replace(planned, setup=titled).run()
            original = trials.held_out_by(self._start.model, planned.setup)
        except FitError as error:
            self._withdraw(candidate, error)
            return None
        return self._store_standing(Standing.of(candidate, planned.setup, measured, original, audit))

    def _predict_missing_folds(self, candidate: Candidate) -> None:
        """Compare the candidate's predictions with the original's on all folds, since one is too noisy."""
        self.spent += self._price_missing_folds(candidate)
        if candidate.model is self._start.model:
            return
        for model in self._start.model, candidate.model:
            self.predictions.predict_missing_folds(model)
            for standing in list(self.standings.values()):
                if standing.candidate.model is model:
                    self._store_standing(standing)

    def _store_standing(self, standing: Standing) -> Standing:
        calibration, decisions = self.predictions.compare_model(standing.candidate.model)
        standing = replace(standing, calibration=calibration, decisions=decisions)
        self.standings[standing.candidate.name] = standing
        return standing

    def _judged(
        self, candidate: Candidate, setup: Setup, measured: Measurements, audit: AuditResult | None = None
    ) -> Standing:
        standing = Standing.of(candidate, trials.with_sums(setup, candidate), measured, self._held_out, audit)
        return self._store_standing(standing)

    def _leader(self, standings: Iterable[Standing]) -> Standing:
        """The steadiest without an objection. One that is less simple must be clearly steadier."""
        leader = self.original
        for each in sorted(standings, key=lambda each: each.candidate.complexity):
            same = each.candidate.complexity == leader.candidate.complexity
            if not each.objection and (
                leader.objection or each.slack > leader.slack + _WORTHWHILE * (not same)
            ):
                leader = each
        return leader

    def _can_confirm(self, standing: Standing) -> bool:
        return self.spent + self._price_confirmation(standing.candidate) <= self.budget

    def _price_confirmation(self, candidate: Candidate) -> float:
        return candidate.cost + self._price_of_accuracy + self._price_missing_folds(candidate)

    def _price_missing_folds(self, candidate: Candidate) -> float:
        if candidate.model is self._start.model:
            return 0
        count = self.predictions.count_missing_folds
        return (count(self._start.model) + candidate.cost * count(candidate.model)) / self.setup.job.plan.size

    @property
    def _price_of_accuracy(self) -> float:
        """Of the original's fits on a confirmation's folds."""
        return len(self.setup.job.plan.folds) / self.setup.job.plan.size

    def _withdraw(self, candidate: Candidate, error: FitError | InputError) -> None:
        del self.standings[candidate.name]
        self._failed(candidate, error)

    def _failed(self, candidate: Candidate, error: FitError | InputError) -> list[str]:
        warnings.warn(f"The candidate {candidate.name!r} is left out. {error}", AuditWarning, stacklevel=2)
        step = "trained" if isinstance(error, FitError) else "audited"
        return self._without_figures(candidate, f"could not be {step}")

    def _without_figures(self, candidate: Candidate, why: str) -> list[str]:
        if candidate.name not in self.standings:
            self.untried[candidate.name] = candidate, why
        return []

    def _key(self, candidate: Candidate, *more: Any) -> str:
        """A folder's name, which changes with all that its fits depend on, but for a function's code."""
        settings = replace(self.setup.job.recipe, model=candidate.model).settings()
        about = repr((self._fingerprint, candidate.name, settings, candidate.options, more))
        words = re.sub(r"\W+", "-", candidate.name, flags=re.ASCII)[:60]
        return f"{words}-{short_digest(about)[:8]}"
