"""What a search found, in a table, in words and on a page."""

import hashlib
import json
import textwrap
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from io import BytesIO
from math import nan
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from stability_audit import plots, report, tracking
from stability_audit.errors import InputError, listed
from stability_audit.files import new_file, require_unused
from stability_audit.formats import fixed, percent, signed
from stability_audit.options import Location
from stability_audit.pickling import pickle_by_value
from stability_audit.remedy.candidates import ORIGINAL
from stability_audit.remedy.config import config_text, settings_of
from stability_audit.remedy.search import Search
from stability_audit.remedy.standing import CHANGES_DECISIONS, MISCALIBRATED, Standing, in_words
from stability_audit.report.headline import headline
from stability_audit.result.audit_result import AuditResult
from stability_audit.result.spreadsheets import write_table
from stability_audit.stats.reasons.codes import ReasonCodes
from stability_audit.verdict.advice import rows_to_pass
from stability_audit.verdict.checks import BEST_FIRST, Status
from stability_audit.verdict.reasons import needed_survival
from stability_audit.verdict.withholding import suggest_min_confidence

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PAGE, TABLE, RECIPE, CONFIG = _FILES = ("remedies.html", "candidates.csv", "recipe.joblib", "recipe.toml")
_CHECKSUMS = "checksums.json"
_PRINTED_COLUMNS = (
    ["status", "outcome", "replicability", "reason_survival"],
    ["skill_change", "miscalibration", "decision_change", "flagged_share"],
)
_LEGEND = (
    "Only a promising candidate gets a full audit. The others are dropped after a few fits, so their figures "
    "are rough. The column table['change'] says what each candidate changes."
)


@dataclass(eq=False, repr=False)
class Remedies:
    """The result of `sa.remedies`: the candidates that were tried, and the best of them.

    Check `status` first. Unless it is "pass", even the best candidate falls short. Printing the result gives
    a summary in words, and the table.

    Attributes:
        status: The verdict on the best candidate: "pass", "inconclusive" or "fail".
        best: The name of the simplest candidate that passes, or else of the most stable one. It is never
            measurably less accurate or worse calibrated than your model, and never changes far more
            decisions than retraining does. "original" is your model unchanged.
        recipe: The best candidate, as an estimator or a training function.
        options: The audit options that the remedy changes, such as `summed`. Add them to those that you gave
            the search, and pass all to `sa.audit` or `sa.StableExplainer`.
        audit: The full audit of the best candidate, on other splits than those that chose it.
        original: The audit of your model. Only this one is checked against the option `fitted`.
        table: A row for each candidate, the simplest first, with these columns:

            - `status`: its verdict if it had a full audit, and else "dropped" or "untried".
            - `outcome`: its main shortcoming, if it has one.
            - `replicability`: that of the median subject, with the ends of its 95% interval in
              `replicability_low` and `replicability_high`.
            - `reason_survival`: filled in if you gave `reason_codes`.
            - `skill`, `skill_change`: its held-out skill, and its gain over your model on the same rows. The
              gain has an interval too. A classifier's skill is taken after recalibration.
            - `miscalibration`: the skill that it loses to poor calibration. 0 is best.
            - `decision_change`: of the held-out rows beyond the cutoff under either recipe, the share that it
              and your model decide differently. Without a cutoff, the share of all held-out rows whose
              predicted class differs. It is empty for a regression without a cutoff, or fewer than 10 people.
            - `retraining_decision_change`: the same share between your model and itself, retrained on a
              fresh sample. It is equal in every row.
            - `flagged_share`: the share of held-out rows that it puts beyond the cutoff.
            - `fits`, `seconds`: the work behind these figures.
            - `cost`: about how long one fit takes, where one of your model takes 1.
            - `change`: what was changed, in words.
        changes: A description of each single change, by the name that it has in the table.
        headline: The result in one sentence.
        sentences: What changed and what came of it. They name no person or site.
        warnings: The warnings of `audit`, such as what its pass does not cover.
        rows_needed: If nothing passes, about how many rows would make the best candidate stable enough, or
            None if that is unknown. Reason codes may need more.
        spent: What the search cost, in audits of your model.
        budget: What it was allowed to cost.
        folder: The folder that it was saved in, or None.
        run_id: Its MLflow run, or None.

    Examples:
        >>> quick = {"explainers": "shap", "effects": None, "refits": 12, "track": False, "n_jobs": 1}
        >>> found = sa.remedies(Ridge(), X, y, subjects=100, **quick)
        >>> found.table.loc[["original", found.best], ["status", "replicability"]].round(2)
                             status  replicability
        candidate
        original       inconclusive           0.82
        regularised 1          pass           0.94
        >>> explainer = sa.StableExplainer(found.recipe, **(quick | found.options))
        >>> ax = found.plot()
        >>> sorted(path.name for path in found.save("search").iterdir())
        ['candidates.csv', 'recipe.joblib', 'recipe.toml', 'remedies.html']
    """

    table: pd.DataFrame
    changes: dict[str, str]
    best: str
    recipe: Any
    options: dict[str, Any]
    audit: AuditResult
    original: AuditResult
    rows_needed: int | None
    spent: float
    budget: float
    folder: Path | None = None
    run_id: str | None = None
    _settings: dict[str, Any] = field(default_factory=dict)
    _runner_up: str | None = None
    _ended: float = field(default_factory=time.time)

    @classmethod
    def of(cls, search: Search, best: Standing, given: Mapping[str, Any]) -> Remedies:
        assert best.audit is not None
        pairs = len(search.setup.job.plan.pairs)
        standings = sorted(search.standings.values(), key=lambda each: each.candidate.complexity)
        spare = standings[standings.index(best) + 1 :] if best.passed else []
        rows = [(each.candidate, each.to_row(pairs, needed=each not in spare)) for each in standings]
        rows += [
            (each, {"status": "untried", "outcome": why, "fits": 0}) for each, why in search.untried.values()
        ]
        rows.sort(key=lambda row: row[0].complexity)
        table = pd.DataFrame(
            [row | {"cost": float(each.cost), "change": each.words} for each, row in rows],
            pd.Index([each.name for each, _ in rows], name="candidate"),
        ).astype({"reason_survival": float})
        retraining_change = (
            search.predictions.retraining_change if table["decision_change"].notna().any() else nan
        )
        table.insert(table.columns.get_loc("flagged_share"), "retraining_decision_change", retraining_change)
        needed = None if best.objection else rows_to_pass(best.checks, best.figures)
        chosen = best.candidate
        about = best.audit, search.audit, needed, search.spent, search.budget
        changes = {
            name: words for each, _ in rows for name, words in zip(each.names, each.changes, strict=True)
        }
        found = cls(table, changes, chosen.name, chosen.model, dict(chosen.options), *about)
        found._settings = settings_of({**given, **chosen.options})
        if runner_up := search.runner_up(best):
            found._runner_up = runner_up.candidate.name
        return found

    @property
    def status(self) -> Status:
        return self.audit.verdict.status

    @property
    def headline(self) -> str:
        if self.status == "pass":
            return "The model passes as it is." if self.best == ORIGINAL else f"The remedy is {self.best!r}."
        if len(self.table) == 1:
            return "No candidate was tried."
        if self.best == ORIGINAL:
            return "No candidate passes."
        return f"No candidate passes. The best is {self.best!r}."

    @property
    def sentences(self) -> list[str]:
        return list(self._sentences())

    @property
    def warnings(self) -> list[str]:
        return headline(self.audit).warnings

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Plot each candidate's stability against its accuracy. Points are numbered as in `table`."""
        return plots.remedies.candidates(self.table, self.best, self.audit.policy.min_replicability, ax=ax)

    def to_html(self) -> str:
        """Return the result as one self-contained web page."""
        return report.render_remedies(self)

    def save(self, folder: Location, *, overwrite: bool = False) -> Path:
        """Write the page, the table, the pickled recipe and `recipe.toml` to a folder.

        To use the recipe from the command line, pass `--config recipe.toml` in place of `--model`. That file
        also holds the search's options, such as `reason_codes` and `policy`. A comment in it names any that
        TOML cannot hold, such as a vector of groups, and you must give those as flags.
        """
        folder = Path(folder)
        require_room_in(folder, overwrite=overwrite)
        return _write(folder, self._contents(folder), overwrite=overwrite)

    def log(self, where: tracking.Tracking | None = None) -> str:
        """Log the search to MLflow, and return the id of its run.

        Each candidate gets a child run, which holds nothing about any one person. `audit` is logged as a
        separate run.
        """
        self.run_id = tracking.log_remedies(self, where or tracking.Tracking(), self._ended)
        return self.run_id

    def __repr__(self) -> str:
        tables = [
            self.table[columns]
            .dropna(axis=1, how="all")
            .to_string(float_format=fixed, na_rep="-", index_names=False)
            for columns in _PRINTED_COLUMNS
        ]
        figures = "\n\n".join(tables)
        texts = [*self.warnings, *self.sentences]
        points = (textwrap.fill(f"- {text}", 100, subsequent_indent="  ") for text in texts)
        return "\n".join([self.headline, *points, "", figures, "", textwrap.fill(_LEGEND, 100)])

    def _sentences(self) -> Iterator[str]:
        best, original = self.table.loc[self.best], self.table.loc[ORIGINAL]
        if self.best != ORIGINAL:
            yield f"What changed: {best['change']}."
            figures = {
                "replicability": "Median replicability",
                "reason_survival": "Reason survival",
            }
            for name, label in figures.items():
                if pd.notna(best[name]):
                    yield f"{label} goes from {fixed(original[name])} to {fixed(best[name])}."
            change, low, high = (signed(best[f"skill_change{end}"], 3) for end in ("", "_low", "_high"))
            yield f"Skill at predicting held-out rows changes by {change} (95% interval {low} to {high})."
            yield "These figures come from a new audit, on splits that had no part in the choice."
            yield from self._describe_predictions(best, original)
        if self.status == "pass":
            return
        checks = self.audit.verdict.own_checks
        subject = "The model as it is" if self.best == ORIGINAL else "It"
        for status, verb in ("fail", "fails"), ("inconclusive", "is inconclusive"):
            if titles := list(dict.fromkeys(checks["check"][checks["status"] == status])):
                yield f"{subject} {verb} on: {', '.join(map(in_words, titles))}."
                subject = "It"
        open_checks = checks["check"][checks["status"] != "pass"]
        if self.rows_needed:
            now = self.audit.record.rows
            # The learning curve is that of replicability, and reasons settle more slowly.
            rough = "at least" if "reason_survival" in set(open_checks) else "about"
            yield f"To be stable enough, it would take {rough} {self.rows_needed:,} rows (now {now:,})."
        elif open_checks.str.contains("replicability|reason_survival").any():
            yield "The audit cannot tell how many more rows would make it pass."
        yield from self._on_the_others()
        yield from self._on_reasons(set(open_checks))
        if (self.table["outcome"] == "over budget").any() or self.audit.verdict.cause in (
            "seed",
            "explainer",
        ):
            yield f"A budget above {self.budget:g} (--budget) would try more, and average more models."
        yield f"The audit of {self.best!r} has the details, and further advice."

    def _describe_predictions(self, best: pd.Series, original: pd.Series) -> Iterator[str]:
        if pd.notna(best["miscalibration"]):
            before, after = (fixed(row["miscalibration"], 3) for row in (original, best))
            yield f"Skill lost to poor calibration goes from {before} to {after}."
        rule = ReasonCodes.of(self.original.record.settings.get("reason_codes"))
        has_cutoff = rule is not None and rule.cutoff is not None
        if pd.isna(best["decision_change"]):
            if has_cutoff:
                yield "Too few held-out people are beyond the cutoff to say how many decisions change."
            else:
                yield "To see how many decisions change, give reason_codes a cutoff."
            return
        change, retraining = (
            percent(best[name]) for name in ("decision_change", "retraining_decision_change")
        )
        finding = (
            f"Of the held-out rows beyond the cutoff under either recipe, {change} are decided differently."
            if has_cutoff
            else f"The predicted class, taken as the decision, changes for {change} of held-out rows."
        )
        yield f"{finding} Retraining your model on a fresh sample would change about {retraining}."
        if pd.notna(best["flagged_share"] + original["flagged_share"]):
            before, after = (f"{row['flagged_share']:.1%}" for row in (original, best))
            yield f"The share of rows beyond the cutoff goes from {before} to {after}."

    def _on_the_others(self) -> Iterator[str]:
        audited = self.table.index[self.table["status"].isin(BEST_FIRST)].drop(ORIGINAL)
        if self.best == ORIGINAL and len(audited):
            yield f"A full audit of {listed(audited)} showed no clear gain."
        if len(names := self.table.index[self.table["outcome"] == MISCALIBRATED]):
            yield f"Ruled out as worse calibrated than your model: {listed(names)}."
        if len(names := self.table.index[self.table["outcome"] == CHANGES_DECISIONS]):
            retraining = self.table.loc[ORIGINAL, "retraining_decision_change"]
            share = f" (about {percent(retraining)})" if pd.notna(retraining) else ""
            yield f"Ruled out for moving decisions far more than retraining does{share}: {listed(names)}."
        if self._runner_up:
            change = self.table.loc[self._runner_up, "change"]
            yield (
                f"The most promising candidate without a full audit is {self._runner_up!r}: {change}. "
                "Its figures are rough, so audit it before you rely on them."
            )

    def _on_reasons(self, open_checks: set[str]) -> Iterator[str]:
        """What is shown is for the user to choose, so the search never changes it."""
        rule, steps = ReasonCodes.of(self.audit.record.settings.get("reason_codes")), []
        if rule is None or not open_checks & {"reason_survival", "reason_coverage"}:
            return
        min_confidence = suggest_min_confidence(needed_survival(self.audit.policy))
        if "reason_survival" in open_checks and rule.count > max(rule.min_count, 1):
            steps.append(f"fewer reasons (count={rule.count - 1})")
        if "reason_coverage" in open_checks and rule.min_confidence:
            steps.append(f"a min_confidence below {rule.min_confidence:g}")
        elif "reason_survival" in open_checks and rule.min_confidence < min_confidence and not rule.min_count:
            steps.append(f"the shaky reasons withheld (min_confidence={min_confidence:g})")
        steps.append("related features as one reason (codes)")
        yield f"Search again with other reason codes: {', or '.join(steps)}."

    def _contents(self, folder: Path) -> dict[str, bytes]:
        write_table(self.table, table := BytesIO())
        return {
            TABLE: table.getvalue(),
            PAGE: self.to_html().encode(),
            CONFIG: config_text(folder / RECIPE, self._settings).encode(),
            RECIPE: pickle_by_value(self.recipe),
        }


def require_room_in(folder: Path, *, overwrite: bool) -> None:
    for name in _FILES:
        require_unused(folder / name, overwrite=overwrite)


def save_for_resuming(found: Remedies, folder: Path) -> Path:
    """The checksums of the old and the new files go first, so that what a crash leaves is known as ours."""
    contents = found._contents(folder)
    checksums = [*_checksums(folder).values(), *map(_checksum, contents.values())]
    return _write(folder, {_CHECKSUMS: json.dumps(checksums, indent=1).encode()} | contents, overwrite=True)


def require_as_written(folder: Path) -> None:
    """A resumed search replaces its files, so none may hold an edit."""
    noted = (folder / _CHECKSUMS).read_text("utf-8") if (folder / _CHECKSUMS).is_file() else ""
    if edited := [name for name, checksum in _checksums(folder).items() if checksum not in noted]:
        raise InputError(
            f"Resuming would undo your changes to {listed(edited)} in {folder}. Rename or delete what you "
            "changed, and then resume."
        )


def _checksums(folder: Path) -> dict[str, str]:
    paths = (folder / name for name in _FILES)
    return {path.name: _checksum(path.read_bytes()) for path in paths if path.is_file()}


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _write(folder: Path, contents: dict[str, bytes], *, overwrite: bool) -> Path:
    for name, content in contents.items():
        with new_file(folder / name, overwrite=overwrite) as file:
            file.write(content)
    return folder
