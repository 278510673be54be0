"""Takes a fitted model apart into its preprocessing steps and the estimator behind them."""

from dataclasses import dataclass, replace
from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array

from stability_audit.data.schema import Ints, Table
from stability_audit.models.estimators import convert_unsupported_polars
from stability_audit.models.libraries.sklearn import own_name, selects_a_model
from stability_audit.models.presets import Preset
from stability_audit.models.threshold import Threshold
from stability_audit.models.wrapper import Wrapper

_ELIMINATING = ("RFE", "RFECV")
_THRESHOLDS = ("FixedThresholdClassifier", "TunedThresholdClassifierCV")


@dataclass(frozen=True)
class PipelineParts:
    steps: tuple[Any, ...]
    estimator: Any
    # The wrapper around the estimator, if any, that picks the label by a threshold.
    threshold: Any = None

    @classmethod
    def of(cls, model: Any) -> PipelineParts:
        if is_pipeline(model):
            last = cls.of(model.steps[-1][1])
            return replace(last, steps=(*acting(model.steps[:-1]), *last.steps))
        if own_name(model) in _ELIMINATING and hasattr(model, "estimator_"):
            last = cls.of(model.estimator_)
            return replace(last, steps=(model, *last.steps))
        if own_name(model) in _THRESHOLDS:
            # The threshold moves only the label. A fixed one needs no fitting if its model has been fitted.
            return replace(cls.of(getattr(model, "estimator_", model.estimator)), threshold=model)
        if type(model).__module__ == "sksurv.metrics" and hasattr(model, "estimator_"):
            return cls.of(model.estimator_)  # The wrapper changes only how a search scores it.
        if isinstance(model, Preset):
            return cls.of(model.pipeline_)
        if isinstance(model, Wrapper) and len(getattr(model, "members_", ())) == 1:
            return cls.of(model.members_[0])
        if isinstance(model, FrozenEstimator):
            return cls.of(model.estimator)
        if selects_a_model(model) and hasattr(model, "best_estimator_"):
            return cls.of(model.best_estimator_)
        return cls((), model)

    @property
    def members(self) -> tuple[Any, ...]:
        return getattr(self.estimator, "members_", ()) if isinstance(self.estimator, Wrapper) else ()

    def transform(self, table: Table) -> Any:
        """The table as the estimator receives it."""
        for step in self.steps:
            table = step.transform(table)
        return convert_unsupported_polars(self.estimator, table)


@dataclass(frozen=True, eq=False)
class Picked:
    """The step by which a bag hands some of its columns to one of its models."""

    columns: Ints

    def transform(self, table: Table) -> Any:
        return check_array(table, accept_sparse="csr", dtype=None, ensure_all_finite=False)[:, self.columns]


def is_pipeline(model: Any) -> bool:
    """Not of a subclass, which may predict in its own way."""
    return type(model) is Pipeline or type(model).__module__ == "imblearn.pipeline"


def acting(steps: list[tuple[str, Any]]) -> list[Any]:
    """The steps that act on new rows. A resampler is idle after training."""
    idle = (None, "passthrough")
    return [step for _, step in steps if step not in idle and not hasattr(step, "fit_resample")]


def behind(steps: tuple[Any, ...], model: Any) -> Any:
    """A fitted model with fitted steps before it."""
    return Pipeline([(str(number), part) for number, part in enumerate((*steps, model))]) if steps else model


def members_of(model: Any) -> list[Any]:
    """The models that a fitted one is the mean of, each with the steps before it. Most are their only one."""
    parts = PipelineParts.of(model)
    return [behind(parts.steps, each) for member in parts.members for each in members_of(member)] or [model]


def thresholds_of(model: Any) -> list[Threshold]:
    """The threshold by which a fitted model picks its label, or those of its members. Most have none."""
    parts = PipelineParts.of(model)
    if parts.threshold is not None:
        return [Threshold.of(parts.threshold)]
    return [each for member in parts.members for each in thresholds_of(member)]
