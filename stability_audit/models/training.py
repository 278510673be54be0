"""One way to train, whether the user gave an estimator, a Pipeline, a preset's name or a function."""

import copy
import inspect
import re
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.dataset import Dataset
from stability_audit.data.schema import Bools, Floats, Ints, Schema
from stability_audit.data.task import SCORES, TASKS, Classification, Survival
from stability_audit.errors import InputError, listed
from stability_audit.models import estimators
from stability_audit.models.blanking import Blank, usual_row
from stability_audit.models.indexes import require_no_index
from stability_audit.models.libraries import library_of
from stability_audit.models.offsets import at_rate
from stability_audit.models.pipeline import PipelineParts, behind, members_of
from stability_audit.models.predictor import Predictor
from stability_audit.models.presets import Preset, preset
from stability_audit.models.seeding import with_global_seed
from stability_audit.models.trainers import EstimatorTrainer, FunctionTrainer
from stability_audit.models.wrapper import Wrapper, innermost
from stability_audit.resampling.draws import Pool

_INTERRUPTED = "Training interrupted by user"
_CENTRING_ROWS = 20_000
_NO_RISK = "The model is not for survival. Return a function that gives each row one number for its risk."


def task_of(model: Any, task: str) -> str:
    """The task, settled by the estimator where it declares one."""
    model = innermost(model)
    if isinstance(model, type) and hasattr(model, "fit"):
        raise InputError(f"{model.__name__} is a class. Pass an estimator: {model.__name__}().")
    last = estimators.last_estimator(model)
    declared = library_of(model).declared_task(model)
    if hasattr(model, "fit") and (score := library_of(last).score(last)):
        declared = SCORES[score].name
    # Numbers can be judged by their order or by their distance, whatever the model is made for.
    if declared and task in TASKS[1:] and task != declared and {task, declared} != {"regression", "ranking"}:
        raise InputError(f"task is {task!r}, but {type(model).__name__} is made for {declared}.")
    return declared if declared and task == "auto" else task


def plain_repr(value: Any) -> str:
    """A repr that is the same in every process."""
    if inspect.isroutine(value):
        return value.__name__
    return re.sub(r"\s+", " ", re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value)))


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to train a model on any rows of the data. With `held_seed`, every fit gets that seed."""

    model: Any
    data: Dataset
    schema: Schema
    held_seed: int | None = None
    # The steps that wrappers around the model have put before it.
    blanks: tuple[Blank, ...] = ()

    def __post_init__(self) -> None:
        if isinstance(self.model, str):
            object.__setattr__(self, "model", preset(self.model, self.schema, self.data.task))
        elif isinstance(self.model, Preset) and self.model.schema is not self.schema:  # it knows other data
            here = {"schema": self.schema, "task": self.data.task}
            object.__setattr__(self, "model", Preset(**self.model.get_params(deep=False) | here))
        if isinstance(self.model, Wrapper):
            self.model.check()
            self.inner  # noqa: B018 (making it checks it)
            return
        if library_of(self.model).models_are_callable or (self.is_function and not callable(self.model)):
            raise InputError(
                f"Cannot retrain a {type(self.model).__name__}. Pass an estimator, a preset's name, or a "
                "function train(X, y) that returns a fitted model."
            )
        self._trainer.check()

    @cached_property
    def inner(self) -> Recipe:
        """That of a wrapper's estimator. The wrapper deals out its seeds."""
        return replace(self, model=self.model.estimator, held_seed=None)

    @property
    def core(self) -> Recipe:
        """That of the model inside any wrappers."""
        return self.inner.core if isinstance(self.model, Wrapper) else self

    @property
    def is_function(self) -> bool:
        return not hasattr(self.model, "fit")

    @property
    def takes_seed(self) -> bool:
        return not self.core.is_function or self._function_takes("seed")

    @property
    def name(self) -> str:
        if isinstance(self.model, Wrapper):
            return f"{type(self.model).__name__}({self.inner.name})"
        if isinstance(self.model, Preset):
            return self.model.name
        model = (
            getattr(self.model, "func", self.model)
            if self.is_function
            else estimators.last_estimator(self.model)
        )
        return str(getattr(model, "__name__", type(model).__name__))

    def settings(self) -> dict[str, str]:
        """The parameters of an estimator, nested ones included. A function shows none."""
        if isinstance(self.model, Wrapper):
            own = self.model.get_params(deep=False) | {"estimator": self.inner.name}
            inner = {f"estimator__{name}": value for name, value in self.inner.settings().items()}
            return {"class": type(self.model).__name__} | {name: str(own[name]) for name in own} | inner
        if isinstance(self.model, Preset):
            level = self.model.regularisation
            return {"preset": self.model.name} | ({"regularisation": str(level)} if level else {})
        if not (own := library_of(self.model).settings(self.model)) and not hasattr(self.model, "get_params"):
            return {}
        params = {"class": type(self.model).__name__, **own}
        for fitted in (part for part in estimators.fitted_parts(self.model) if part is not None):
            params |= library_of(fitted).lost_params(fitted)
        return {
            name: type(value).__name__ if hasattr(value, "get_params") else plain_repr(value)
            for name, value in params.items()
        }

    def train(self, rows: Ints, label_rows: Ints, seed: int, output: str) -> Predictor:
        """Train on the features of `rows`, with the targets, weights and exposure of `label_rows`."""
        seed = seed if self.held_seed is None else self.held_seed
        model = self.fitted(rows, label_rows, seed)
        # An estimator is trained on the rate, and never with an offset.
        offset = self._function_takes("exposure")
        predictor = self.predictor(
            behind(self.blanks, model), rows, label_rows, output, may_have_offset=offset
        )
        if isinstance(model, Wrapper) and not self.blanks:
            model.answering_as(predictor)
        return predictor

    def fitted(self, rows: Ints, label_rows: Ints, seed: int) -> Any:
        """The bare model behind `train`."""
        if not isinstance(self.model, Wrapper):
            return self._train_one(rows, label_rows, seed)
        wrapper = copy.copy(self.model)
        wrapper.__dict__.pop("predictor_", None)  # of an earlier training
        wrapper.members_ = wrapper.learn(Lesson(self.inner, rows, label_rows), seed)
        trained = [PipelineParts.of(member).estimator for member in wrapper.members_]
        if len(set(map(id, trained))) < len(trained):
            raise InputError("An ensemble needs a new model from each call of the training function.")
        if self.inner.is_function:
            wrapper.estimator = None  # pickled with a model that ships, it would drag along its globals
        return wrapper

    def predictor(
        self, model: Any, rows: Ints, label_rows: Ints, output: str, *, may_have_offset: bool = True
    ) -> Predictor:
        """The predictor of a model that was trained on these rows."""
        data, first = self.data, members_of(model)[0]
        require_no_index(first, data.form(data.rows(rows[:: len(rows) // 16 + 1])))
        predictor = Predictor.of(model, self.schema, output, data.task, self.own_classes(first, label_rows))
        if predictor.is_relative_risk:
            some = rows[:: len(rows) // _CENTRING_ROWS + 1]
            return predictor.centred(self.schema.encode(data.rows(some)))
        if may_have_offset and data.exposure is not None:
            return at_rate(predictor, self.schema.encode(data.rows(rows)), data.observed[label_rows])
        return predictor

    def own_classes(self, model: Any, rows: Ints) -> pd.Index:
        """The classes behind the columns of a model that was trained on these rows' targets."""
        parts, classes = PipelineParts.of(model), self.data.task.classes.sort_values()
        library = library_of(parts.estimator)
        if score := library.score(parts.estimator):
            made_for, task = SCORES[score], self.data.task
            if isinstance(made_for, Survival) and not isinstance(task, Survival):
                raise InputError(
                    "The model is for survival. Pass event= (--event), or task='survival' if y is negative "
                    "where it is censored."
                )
            if isinstance(task, Survival) and not isinstance(made_for, Survival):
                raise InputError(_NO_RISK)
            if self._classifies or made_for.supervised != task.supervised:
                raise InputError(f"The model returns a score. Pass task={made_for.name!r} (--task).")
        if not self._classifies:
            if library.classifies(parts.estimator):
                survival = isinstance(self.data.task, Survival)
                raise InputError(
                    _NO_RISK
                    if survival
                    else "The model is a classifier. Pass task='classification' (--task)."
                )
            return classes
        present = classes[classes.isin(self.data.y.take(rows).unique())]
        reported = pd.Index(library.classes(parts.estimator))
        if set(reported) == set(present):
            return reported
        if set(reported) == set(names := present.astype(str)):
            return present[names.get_indexer(reported)]
        # The labels were recoded on the way, or the model does not name them: go by their number.
        width = len(reported)
        if not width and len(present) < len(classes):
            table = parts.transform(self.data.form(self.data.rows(rows[:2])))
            answer = library.response(parts.estimator, table, True)
            width = max(2, np.size(answer) // 2)
        if width in (0, len(present), len(classes)):
            return present if width == len(present) else classes
        raise InputError(f"The model has {width} classes, but the target has {listed(classes)}.")

    @cached_property
    def _trainer(self) -> EstimatorTrainer | FunctionTrainer:
        kind = FunctionTrainer if self.is_function else EstimatorTrainer
        return kind(self.model, self.data, self.schema, self.blanks, self.held_seed is not None)

    @property
    def _classifies(self) -> bool:
        return isinstance(self.data.task, Classification)

    def _function_takes(self, name: str) -> bool:
        trainer = self.core._trainer
        return isinstance(trainer, FunctionTrainer) and name in trainer.parameters

    def _train_one(self, rows: Ints, label_rows: Ints, seed: int) -> Any:
        with warnings.catch_warnings():
            # scikit-learn's networks turn Ctrl-C into a warning and a half-trained model.
            warnings.filterwarnings("error", _INTERRUPTED)
            # Its forests raise this about their internal array when they fit categorical features.
            warnings.filterwarnings(
                "ignore", "X does not have valid feature names, but (RandomForest|ExtraTrees)"
            )
            try:
                return with_global_seed(seed, lambda: self._trainer.fitted(rows, label_rows, seed))
            except UserWarning as warning:
                if str(warning).startswith(_INTERRUPTED):
                    raise KeyboardInterrupt from None
                raise


@dataclass(frozen=True, eq=False)
class Lesson:
    """The rows of one fit, and the recipe of a wrapper's estimator: all that the wrapper may learn from."""

    recipe: Recipe
    rows: Ints
    label_rows: Ints

    @property
    def schema(self) -> Schema:
        return self.recipe.schema

    @cached_property
    def encoded(self) -> Floats:
        return self.schema.encode(self.recipe.data.rows(self.rows))

    def some_rows(self, share: float, seed: int) -> Lesson:
        if share == 1:
            return self
        return self._with_every_class(np.isin(self.rows, self._pool.subsample(share, seed)))

    def halves(self, seed: int) -> list[Lesson]:
        parts = self._pool.deal(2, seed)
        return [self._with_every_class(parts == half) for half in (0, 1)]

    def fitted(self, seed: int, kept: Bools | None = None) -> Any:
        """A model of these rows, which sees only the `kept` columns."""
        if kept is None or kept.all():
            return self.recipe.fitted(self.rows, self.label_rows, seed)
        blank = Blank(kept, usual_row(self.encoded, self.schema))
        recipe = replace(self.recipe, blanks=(*self.recipe.blanks, blank))
        return behind((blank,), recipe.fitted(self.rows, self.label_rows, seed))

    def trained(self, seed: int) -> Predictor:
        return self.recipe.train(self.rows, self.label_rows, seed, "auto")

    @cached_property
    def _pool(self) -> Pool:
        return Pool.of(self.recipe.data, self.rows, self.label_rows)

    def _with_every_class(self, chosen: Bools) -> Lesson:
        """Members must answer for the same classes, so one that the draw has missed gets a group."""
        data, units = self.recipe.data, self._pool.unit_of_row
        labels = data.task.strata(data.target[self.label_rows])
        for label in np.setdiff1d(labels, labels[chosen]):
            chosen = chosen | (units == units[(labels == label).argmax()])
        return replace(self, rows=self.rows[chosen], label_rows=self.label_rows[chosen])
