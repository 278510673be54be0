"""A fitted model as one function from encoded rows to numbers on one output scale."""

import copy
import statistics
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from stability_audit.data.schema import Feature, Floats, Ints, Schema
from stability_audit.data.task import SCORES, Classification, Regression, Scale, Score, Survival, Task
from stability_audit.errors import InputError
from stability_audit.models.batching import FEWEST_ROWS_PER_CALL, batches
from stability_audit.models.encoder import TableEncoder
from stability_audit.models.libraries import library_of
from stability_audit.models.libraries.base import Library
from stability_audit.models.libraries.sklearn import has_only_margin
from stability_audit.models.pipeline import PipelineParts, members_of, thresholds_of
from stability_audit.models.wrapper import Wrapper

_CELLS_PER_CALL = 2**22
_REGRESSION = Regression()
_SMALLEST_PROBABILITY = 1e-12
_LARGEST_EXPONENT = 700
_RISK_UNITS = {"hazard": "log hazard ratio", "duration": "minus log time"}
_EXPECTED_OF_CLASSIFIERS = (
    "a probability for each class. If the target is a quantity, pass task='regression' (--task)."
)


@dataclass(eq=False)
class Predictor:
    """Maps an encoded (row, feature) matrix to (row, output).

    There is one output for regression and for two classes (the positive one's), and else one for each of
    the task's classes. `own_classes` are those of the model's own columns: a refit may lack a rare one.
    `shift` is added to the logarithm of a rate, a hazard or a duration. For survival, a higher output
    always means more risk.
    """

    model: Any
    schema: Schema
    scale: Scale
    task: Task
    own_classes: pd.Index
    shift: float = 0
    rows_seen: int = field(default=0, init=False)

    @classmethod
    def of(
        cls,
        model: Any,
        schema: Schema,
        output: str = "auto",
        task: Task = _REGRESSION,
        own_classes: pd.Index | None = None,
    ) -> Predictor:
        """A predictor for a known task."""
        task.check_output(output)
        estimator = PipelineParts.of(members_of(model)[0]).estimator
        if own_classes is None:
            named = library_of(estimator).classes(estimator)
            own_classes = pd.Index(named) if len(named) else task.classes
        on_margin = output == "margin" or (
            output == "auto" and library_of(estimator).adds_up_on_margin(estimator)
        )
        return cls(model, schema, "margin" if on_margin else task.response_scale, task, own_classes)

    @classmethod
    def inferred(cls, model: Any, schema: Schema, rows: Floats, output: str = "auto") -> Predictor:
        """A predictor for a model that comes alone: it, or its answer for `rows`, tells the task."""
        if isinstance(model, type):
            raise InputError(f"{model.__name__} is a class. Pass a fitted model or a predict function.")
        parts = PipelineParts.of(members_of(model)[0])
        if isinstance(wrapper := PipelineParts.of(model).estimator, Wrapper) and hasattr(
            wrapper, "predictor_"
        ):
            own = wrapper.predictor_
            return replace(cls.of(model, schema, output, own.task, own.own_classes), shift=own.shift)
        estimator, library = parts.estimator, library_of(parts.estimator)
        if hasattr(estimator, "__sklearn_is_fitted__") and not estimator.__sklearn_is_fitted__():
            raise InputError(f"This {type(estimator).__name__} is not fitted. Fit it first.")
        classifies, is_estimator = library.classifies(estimator), hasattr(estimator, "get_params")
        if score := library.score(estimator):
            return cls.of(model, schema, output, SCORES[score])
        if is_estimator and not classifies and hasattr(estimator, "predict"):
            return cls.of(model, schema, output)
        table = parts.transform(schema.decode(rows[:2]))
        if classifies and len(named := pd.Index(library.classes(estimator))):
            if is_estimator and library.has_multilabel_models and hasattr(estimator, "predict"):
                _require_one_label(estimator, table)
            return cls.of(
                model, schema, output, Classification(named if is_estimator else named.sort_values())
            )
        width = _as_columns(library.response(estimator, table, classifies)).shape[1]
        if classifies or width > 1 or _is_one_probability(estimator, table, output):
            # `model.predict_proba` has the classes of its model.
            labels = getattr(getattr(estimator, "__self__", None), "classes_", ())
            count = max(width, 2)
            classes = pd.Index(labels if len(labels) == count else range(count))
            return cls.of(model, schema, output, Classification(classes))
        return cls.of(model, schema, output)

    @property
    def classifies(self) -> bool:
        return isinstance(self.task, Classification)

    @property
    def name(self) -> str:
        """That of the estimator behind any steps, or of the function."""
        estimator = self.first.parts.estimator
        return str(getattr(estimator, "__name__", type(estimator).__name__))

    @property
    def holds_trees(self) -> bool:
        return self.library.holds_trees(self.parts.estimator)

    def __call__(self, rows: Floats) -> Floats:
        return self.raw(rows) @ self.mixing

    def raw(self, rows: Floats) -> Floats:
        """The model's own columns on this scale: one for a regression or a binary margin, else per class."""
        self.rows_seen += len(rows)
        if self.scale != "margin" and self.is_relative_risk:
            return np.exp(replace(self, scale="margin")(rows).clip(max=_LARGEST_EXPONENT))
        if self.members:
            return self._averaged(rows)
        calls = batches(len(rows), len(self.schema), _CELLS_PER_CALL, least=FEWEST_ROWS_PER_CALL)
        outputs = np.concatenate([self._ask(rows[batch]) for batch in calls])
        if not self.classifies and outputs.shape[1] > 1 and hasattr(self.parts.estimator, "get_params"):
            raise _several_targets(outputs.shape[1])
        if outputs.shape != (len(rows), len(self.mixing)):
            raise InputError(
                f"The model returned shape {outputs.shape} for {len(rows)} rows. Expected "
                + (_EXPECTED_OF_CLASSIFIERS if self.classifies else "one number for each row.")
            )
        if not np.isfinite(outputs).all():
            raise InputError(f"The model returned NaN or infinity as its {self.scale}.")
        return outputs

    @cached_property
    def mixing(self) -> Floats:
        """The (own column, output) matrix that picks the positive class, or aligns and centres classes."""
        if not self.classifies:
            return np.full((1, 1), -1.0 if self.scale == "margin" and self.score == "duration" else 1.0)
        # By Python's equality: pandas finds no 1 among booleans.
        labels = self.task.classes.tolist()
        aligned = np.eye(len(labels))[[labels.index(label) for label in self.own_classes.tolist()]]
        if self.scale == "probability":
            return aligned if self.task.multiclass else aligned[:, 1:]
        estimator = self.first.parts.estimator
        aligned *= self.first.library.log_odds_per_margin(estimator)
        if not self.task.multiclass:
            return aligned[1:, 1:] - aligned[:1, 1:]
        centred = aligned - aligned.mean(axis=0)
        return centred[1:] if len(self.own_classes) == 2 else centred

    @cached_property
    def parts(self) -> PipelineParts:
        return PipelineParts.of(self.model)

    @cached_property
    def members(self) -> tuple[Predictor, ...]:
        """A predictor for each model of an average, and none for a single model."""
        models = members_of(self.model)
        return tuple(replace(self, model=model) for model in models) if len(models) > 1 else ()

    @cached_property
    def is_mean_of_members(self) -> bool:
        """Whether an average is taken on this very scale. On any other it has passed through a link."""
        first = self.first
        if first.library.adds_up_on_margin(first.parts.estimator):
            return self.scale == "margin"
        return self.scale != "margin" or not self.classifies or self.is_function

    def on_tables(self) -> Predictor:
        """The same model for rows in the user's own form, which may hold categories that are new."""
        model = copy.copy(self.model)  # which may then keep the answer, without a cycle
        # The names will do. Levels may be personal, as in a column of names that a Pipeline drops.
        names = replace(
            self.schema, features=tuple(Feature(each.name, None) for each in self.schema.features)
        )
        return _OnTables(model, names, self.scale, self.task, self.own_classes, self.shift)

    @property
    def linked(self) -> bool:
        """Whether this is a regression that adds up before a link function."""
        first = self.first
        return not (self.classifies or self.score) and first.library.adds_up_on_margin(first.parts.estimator)

    @cached_property
    def score(self) -> Score | None:
        library, estimator = self.first.library, self.first.parts.estimator
        if (score := library.score(estimator)) or not isinstance(self.task, Survival):
            return score
        return "hazard" if library.adds_up_on_margin(estimator) else "risk"  # A rate of events is a hazard.

    @property
    def is_relative_risk(self) -> bool:
        """Whether its response is a factor: on the hazard, or on the speed at which time runs out."""
        return isinstance(self.task, Survival) and self.score in _RISK_UNITS

    def centred(self, rows: Floats) -> Predictor:
        """With a mean margin of 0 on these rows. A Cox model's own zero differs from refit to refit."""
        return replace(self, shift=-float(replace(self, scale="margin", shift=0).raw(rows).mean()))

    @property
    def quantile(self) -> float | None:
        return self.first.library.quantile(self.first.parts.estimator)

    def units(self, rows: Floats) -> str | None:
        """What a margin is, as seen on some rows: "log-odds", "logarithm", a risk's, or its own "score"."""
        if self.scale != "margin":
            return None
        if isinstance(self.task, Survival):
            return _RISK_UNITS.get(str(self.score), "score")
        first = self.first
        if has_only_margin(first.parts.estimator):
            return "score"
        margins, response = first(rows[:16]), first.response(rows[:16])
        with np.errstate(over="ignore"):
            inverted = {"log-odds": _squashed(margins)[:, -1], "logarithm": np.exp(margins[:, 0])}
        last = _as_columns(response)[:, -1]
        alike = (name for name, each in inverted.items() if np.allclose(each, last, rtol=1e-4, atol=1e-9))
        return next(alike, "score")

    def response(self, rows: Floats) -> Floats:
        """What accuracy is judged on: (row,) predictions or (row, class) probabilities."""
        if not self.classifies:
            return replace(self, scale="prediction")(rows)[:, 0]
        if self.scale == "margin" and self.is_function:
            probabilities = _squashed(self(rows))
        else:
            probabilities = replace(self, scale="probability")(rows)
        return _with_negative_class(probabilities)

    @property
    def has_threshold(self) -> bool:
        return bool(thresholds_of(self.model))

    def labels(self, rows: Floats) -> Any:
        """The classes that its threshold picks. An average's threshold is the mean of its members'."""
        thresholds = thresholds_of(self.model)
        _, position, on_probability = thresholds[0]
        if on_probability:
            scores = replace(self, scale="probability").raw(rows)[:, position]
        else:
            models = self.members or (self,)
            scores = np.mean(
                [each.parts.estimator.decision_function(each.transform(rows)) for each in models], 0
            )
            scores *= 1 if position else -1
        # Exactly, since a forest's share of votes often equals its threshold.
        reached = scores >= statistics.mean(each.value for each in thresholds)
        return self.own_classes.to_numpy()[np.where(reached, position, 1 - position)]

    def outputs_to_explain(self, rows: Floats) -> Ints:
        """Each row's output: the only one, or the class that this model predicts."""
        if self.mixing.shape[1] == 1:
            return np.zeros(len(rows), dtype=np.int64)
        return self(rows).argmax(axis=1)

    @cached_property
    def library(self) -> Library:
        return library_of(self.parts.estimator)

    @property
    def first(self) -> Predictor:
        """The model itself, or the first of an average."""
        return self.members[0] if self.members else self

    @property
    def is_function(self) -> bool:
        estimator = self.first.parts.estimator
        return not any(hasattr(estimator, name) for name in ("predict", "predict_proba", "forward"))

    def transform(self, rows: Floats) -> Any:
        """Encoded rows as the estimator receives them."""
        match self.parts.steps:
            case (TableEncoder() as encoder,) if encoder.schema is self.schema:
                return encoder.transform_encoded(rows)
        return self.parts.transform(self.schema.decode(rows))

    def _averaged(self, rows: Floats) -> Floats:
        if self.is_mean_of_members:
            return np.mean([member.raw(rows) for member in self.members], axis=0)
        if self.scale == "margin":
            shares = replace(self, scale="probability").raw(rows)
            return self._as_margin(np.log(shares.clip(_SMALLEST_PROBABILITY)))
        first, margins = self.first, [each.raw(rows) for each in replace(self, scale="margin").members]
        answer, per_margin = first.raw(rows), first.library.log_odds_per_margin(first.parts.estimator)
        links: list[Any] = [np.exp, special.expit, np.positive]
        if self.classifies:
            links = [lambda margin: _with_negative_class(_squashed(per_margin * margin))]
        for link in links:
            with np.errstate(over="ignore"):
                if np.allclose(link(margins[0]), answer, rtol=1e-4, atol=1e-6 * self.classifies):
                    return np.asarray(link(np.mean(margins, axis=0)))
        # The link is the model's own secret, as an SVM's calibration is.
        return np.mean([answer, *(member.raw(rows) for member in self.members[1:])], axis=0)

    def _ask(self, rows: Floats) -> Floats:
        asked = self.parts.estimator, self.transform(rows), self.classifies
        if self.scale != "margin":
            response = self.library.response(*asked)
            if response is None:
                response = _squashed(_as_columns(self.library.margin(*asked)))
            response = _as_columns(response)
            return _probabilities(response) if self.classifies else response * np.exp(self.shift)
        margin = self.library.margin(*asked)
        if margin is None:
            # A function's values are taken as they are: `output` says what they mean, unless they
            # are plainly a probability for each class.
            margin = _as_columns(self.library.response(*asked))
            if self.classifies and (not self.is_function or _are_shares(margin)):
                margin = np.log(_probabilities(margin).clip(_SMALLEST_PROBABILITY))
        return self._as_margin(_as_columns(margin) + self.shift)

    def _as_margin(self, columns: Floats) -> Floats:
        return columns[:, 1:] - columns[:, :1] if columns.shape[1] == 2 and self.classifies else columns


class _OnTables(Predictor):
    def transform(self, rows: Any) -> Any:
        return self.parts.transform(self.schema.form(rows.copy()))  # a step may write into its input


def _is_one_probability(estimator: Any, table: Any, output: str) -> bool:
    """Whether the one number of a function or network belongs to a class."""
    library = library_of(estimator)
    if output == "probability":
        return library.may_classify(estimator)
    return output != "prediction" and library.ends_in_sigmoid(estimator, table)


def _require_one_label(classifier: Any, table: Any) -> None:
    """A column for each label would pass for a column for each class."""
    labels = classifier.predict(table)
    if np.ndim(labels) == 2 and np.shape(labels)[1] > 1:
        nested = np.ndim(classifier.classes_[0]) > 0
        if nested or hasattr(labels, "toarray") or np.isin(labels, (0, 1)).all():
            raise _several_targets(np.shape(labels)[1])


def _several_targets(count: int) -> InputError:
    return InputError(f"The model has {count} targets. Wrap it in a function that returns one of them.")


def _are_shares(values: Floats) -> bool:
    return values.shape[1] > 1 and float(values.min()) >= 0 and np.allclose(values.sum(axis=1), 1, atol=1e-5)


def _as_columns(answer: Any) -> Floats:
    try:
        values = np.asarray(answer, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            "The model returned labels or text. It must return numbers or probabilities."
        ) from error
    return values.reshape(len(values), -1) if values.ndim else values.reshape(1, 1)


def _probabilities(values: Floats) -> Floats:
    if values.min() < -1e-6 or values.max() > 1 + 1e-6:
        raise InputError(
            "The classifier returned values outside 0 to 1. Return probabilities, pass output='margin' if "
            "they are log-odds, or pass task='regression' (--task)."
        )
    return _with_negative_class(values)


def _with_negative_class(probabilities: Floats) -> Floats:
    return np.hstack([1 - probabilities, probabilities]) if probabilities.shape[1] == 1 else probabilities


def _squashed(margins: Floats) -> Floats:
    return special.expit(margins) if margins.shape[1] == 1 else special.softmax(margins, axis=1)
