"""The recipes to try, from the cause of the instability."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.errors import InputError, listed
from stability_audit.formats import counted
from stability_audit.models.averaged import Averaged
from stability_audit.models.estimators import last_in_pipeline, with_last
from stability_audit.models.libraries import library_of
from stability_audit.models.libraries.regularising import Steadier
from stability_audit.models.presets import Preset
from stability_audit.models.training import Recipe, plain_repr, task_of
from stability_audit.models.wrapper import Wrapper, trainings
from stability_audit.refits.planning import coders
from stability_audit.refits.setup import Setup
from stability_audit.remedy.learning import Monotone, StableFeatures
from stability_audit.stats.feature_sets import CORRELATED, candidate_sets, feature_correlations
from stability_audit.stats.reasons.codes import ReasonCodes

ORIGINAL = "original"
# Candidates are told apart by name, so the user's own cannot have one of these.
_TAKEN = re.compile(
    rf"{ORIGINAL}|regularised \d|summed( loosely)?|your sets|more samples|averaged|bagged|stable features"
    "|monotone"
)
# A cause is worth a remedy from this share of the instability.
_NOTABLE = 0.2
_MOST_MEMBERS = 50
_ROWS, _COLUMNS = 0.8, 0.6
_LOOSELY_CORRELATED = 0.5


@dataclass(frozen=True, eq=False)
class Candidate:
    """A whole recipe. `cost` is that of its fits, where the original's cost 1."""

    model: Any
    names: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()
    cost: float = 1
    # The options of an audit that go with it.
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return " + ".join(self.names) or ORIGINAL

    @property
    def words(self) -> str:
        return "; ".join(self.changes) or "nothing"

    @property
    def complexity(self) -> tuple[float, int]:
        return self.cost, len(self.names)

    def then(self, name: str, words: str, model: Any = None, cost: float = 1, **options: Any) -> Candidate:
        """With one more change."""
        return Candidate(
            self.model if model is None else model,
            (*self.names, name),
            (*self.changes, words),
            self.cost * cost,
            self.options | options,
        )

    def wrapped(self, name: str, words: str, wrapper: Wrapper) -> Candidate:
        return self.then(name, words, wrapper, wrapper.trainings)


@dataclass(frozen=True)
class Summing:
    """A way to show features as one. It changes no fit, so it goes with any candidate for free."""

    name: str
    words: str
    sets: dict[str, list[Any]]

    def of(self, candidate: Candidate) -> Candidate:
        words = f"{self.words} shown as one, in {counted(len(self.sets), 'set')}: {listed(self.sets, 3)}"
        return candidate.then(self.name, words, summed=self.sets)


def original(setup: Setup) -> Candidate:
    given = {name: setup.options[name] for name in ("summed", "sample_factor")}
    options = {name: value for name, value in given.items() if value not in (None, 1)}
    if setup.options["ensemble"] > 1:  # the recipe is that average already
        options["ensemble"] = 1
    return Candidate(setup.job.recipe.model, options=options)


def users_own(given: Any, setup: Setup) -> list[Candidate]:
    """From a mapping of names to models, or a list of models. One that cannot be retrained is refused."""
    if not isinstance(given, Mapping | list | tuple | None):
        raise InputError("candidates takes a list of models, or names with models: {'ridge': Ridge()}.")
    named = given.items() if isinstance(given, Mapping) else [(None, model) for model in given or ()]
    start, task = original(setup), setup.options["task"]
    found: dict[str, Candidate] = {}
    for number, (name, model) in enumerate(named, 1):
        try:
            recipe: Recipe = replace(setup.job.recipe, model=model)
            # A function declares no task, so a regressor's grades would count as classes.
            same = task_of(recipe.model, task) == task_of(start.model, task)
        except InputError as error:
            raise InputError(f"Candidate {name or number!r}: {error}") from error
        name = recipe.name if name is None else str(name)
        name = f"{name} {number}" if name in found or _TAKEN.fullmatch(name) else name
        cost = trainings(model) / trainings(start.model)
        options: dict[str, Any] = {} if same else {"task": setup.job.data.task.name}
        words = f"your own candidate, {recipe.name}"
        found[name] = start.then(name, words, recipe.model, max(cost, 1), **options)
    return list(found.values())


def regularised(start: Candidate) -> Iterator[Candidate]:
    """The library's own remedies, the mildest first. A training function or a search has none."""
    last = last_in_pipeline(start.model)
    if isinstance(last, Preset):
        for level, step in enumerate(last.regularisations(), 1):
            model = with_last(start.model, lambda copy: copy.set_params(regularisation=level))  # noqa: B023
            yield start.then(f"regularised {level}", step.words, model, step.cost)
    elif hasattr(last, "get_params"):
        for level, step in enumerate(library_of(last).regularised(last), 1):
            model = with_last(start.model, step.applied)
            yield start.then(f"regularised {level}", _described(step, last.get_params()), model, step.cost)


def _described(step: Steadier, own: Mapping[str, Any]) -> str:
    """A step's words are about all of its settings, and the model may have some of those already."""
    new = [f"{name}={plain_repr(value)}" for name, value in step.settings.items()]
    if step.kind:
        return f"{step.words} ({step.kind.__name__} with {', '.join(new)})"
    old = {f"{name}={plain_repr(own[name])}" for name in step.settings if name in own}
    if not (changed := [each for each in new if each not in old]):
        return "nothing, since the model is regularised this much already"
    return f"{step.words if changed == new else 'stronger regularisation'} ({', '.join(changed)})"


def costlier(start: Candidate, setup: Setup, diagnosis: pd.Series, budget: float) -> Iterator[Candidate]:
    """The remedies that multiply the work, each for its own cause. Half of the budget can confirm any."""
    times, model = int(min(budget / 2 / start.cost, _MOST_MEMBERS)), start.model
    notable = {cause: diagnosis[f"{cause}_share"] >= _NOTABLE for cause in ("explainer", "seed", "data")}
    explainer = setup.job.explainers[setup.policy.shipping(setup.job.explainers)]
    if times < 2:
        return
    if notable["explainer"] and explainer.with_more_samples(times) is not explainer:
        factor, words = times * setup.options["sample_factor"], f"{times} times the explainer's samples"
        yield start.then("more samples", words, cost=times, sample_factor=factor)
    if notable["seed"]:
        yield start.wrapped("averaged", f"the mean of {times} training seeds", Averaged(model, times))
    if notable["data"]:
        words = (
            f"the mean of {times} refits, each on {_ROWS:.0%} of the rows and {_COLUMNS:.0%} of the columns"
        )
        yield start.wrapped("bagged", words, Averaged(model, times, _ROWS, _COLUMNS))
    if notable["data"] or notable["seed"]:
        words = "only the features whose attributions agree between halves of the training rows"
        yield start.wrapped("stable features", words, StableFeatures(model))
        if _open_to_constraints(model) and not setup.job.data.task.multiclass:
            words = "monotone constraints where halves of the training rows agree on the direction"
            yield start.wrapped("monotone", words, Monotone(model))


def _open_to_constraints(model: Any) -> bool:
    """Whether it takes monotone constraints and has none. Those of its own may be required of it."""
    last = last_in_pipeline(model)
    if isinstance(model, Wrapper) or not (
        hasattr(last, "get_params") and library_of(last).monotone(last, [])
    ):
        return False
    params = last.get_params()
    return all(params[name] is None for name in params if name.startswith("monoton") or name == "mc")


def summings(setup: Setup) -> list[Summing]:
    """The user's `feature_sets`, and correlated features. These sets owe nothing to the target."""
    if setup.summing is not None:
        return []
    schema, rule = setup.job.schema, ReasonCodes.of(setup.options["reason_codes"])
    correlations = feature_correlations(setup.sample, schema.categorical, setup.job.rng("sets"))
    codes = None
    if setup.coder and setup.coder.membership is not None:
        # A set lies within one reason code, or outside them all.
        codes = np.minimum(setup.coder.membership.indices, len(setup.coder.rule.codes or ()))
    offered = [("your sets", "your feature_sets", setup.feature_sets)]
    for name, least in ("summed", CORRELATED), ("summed loosely", _LOOSELY_CORRELATED):
        sets = {
            each.name: list(each.members)
            for each in candidate_sets(correlations, schema.names, {}, least, codes)
        }
        offered.append((name, f"features that correlate by {least} or more", sets))
    found: list[Summing] = []
    for name, words, positions in offered:
        named = {str(label): schema.names[members].tolist() for label, members in positions.items()}
        try:
            coders(rule, named, schema.names)
        except InputError:  # They leave too few entries, or cut across the reason codes.
            continue
        if named and all(named != each.sets for each in found):
            found.append(Summing(name, words, named))
    return found
