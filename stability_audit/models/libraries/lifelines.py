"""lifelines' Cox and accelerated failure time models."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.schema import Floats, Ints
from stability_audit.data.task import Score, Survival
from stability_audit.errors import InputError, listed
from stability_audit.models.libraries.base import Library, OwnFit
from stability_audit.models.libraries.calling import dense
from stability_audit.models.libraries.statsmodels import formula_design
from stability_audit.signatures import get_signature

_DURATION, _EVENT, _WEIGHT = "(duration)", "(event)", "(weight)"
_OF_ROWS = {
    *("durations", "event_observed", "weights", "entry", "entries", "lower_bound", "upper_bound"),
    *("start_stop_and_events", "_clusters", "_index", "_central_values"),
    *("_predicted_partial_hazards_", "_predicted_hazards_", "_predicted_median"),
}
_OF_TIMES = {"timeline", "baseline_hazard_", "baseline_cumulative_hazard_", "baseline_survival_"}


class Lifelines(Library):
    def settings(self, estimator: Any) -> dict[str, Any]:
        names = get_signature(type(estimator)).parameters.keys() & vars(estimator).keys()
        return {name: getattr(estimator, name) for name in sorted(names)} | _formula(estimator)

    def survival_labels(self, estimator: Any, task: Survival, target: Floats) -> Any:
        return target

    def own_fit(self, estimator: Any) -> OwnFit:
        if _has_ancillary_terms(estimator) or _needs_more_times(estimator):
            raise InputError(
                f"This {type(estimator).__name__} needs more than a duration and an event for each row, or "
                "has ancillary terms. Pass a training function train(X, y, event) that fits it."
            )
        formula = _formula(estimator)
        clusters, weighed_by = (getattr(estimator, name, None) for name in ("cluster_col", "weights_col"))

        def fit(X: Any, target: Floats, weights: Floats | None) -> None:
            # Without the ids, which the model would keep beside each duration.
            frame = _as_frame(X).reset_index(drop=True)
            if weights is None and weighed_by in frame.columns:
                weights = frame[weighed_by].to_numpy(np.float64)
            if not formula:  # lifelines would take them for covariates
                frame = frame.drop(columns=[clusters, weighed_by], errors="ignore")
            frame[_DURATION], frame[_EVENT] = np.abs(target), target > 0
            if weights is not None:
                frame = frame.assign(**{_WEIGHT: weights})[weights > 0]
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*weights are not integers")  # for standard errors
                estimator.fit(
                    frame, _DURATION, _EVENT, weights_col=None if weights is None else _WEIGHT, **formula
                )

        return fit

    def score(self, estimator: Any) -> Score:
        names = [base.__name__ for base in type(estimator).__mro__]
        if "CoxPHFitter" in names or _varies(estimator):
            return "hazard"
        if any(name.endswith("AFTFitter") for name in names):
            return "duration"
        raise InputError(
            f"A {names[0]} has no one number for a row's risk. Pass a training function that returns a "
            "predict function, such as one for the cumulative hazard at five years."
        )

    def response(self, estimator: Any, table: Any, classification: bool) -> Any:
        return np.exp(self.margin(estimator, table, classification))

    def margin(self, estimator: Any, table: Any, classification: bool) -> Any:
        frame = _as_fitted(estimator, table)
        if self.score(estimator) == "duration":
            return np.log(np.asarray(estimator.predict_median(frame)))
        if hasattr(estimator, "predict_log_partial_hazard"):
            return estimator.predict_log_partial_hazard(frame)
        # With a parametric baseline too, a stratum's baseline is no part of the hazard ratio.
        return estimator.regressors.transform_df(frame)["beta_"] @ estimator.params_["beta_"]

    def adds_up_on_margin(self, estimator: Any) -> bool:
        return True

    def without_outcomes(self, part: Any, *, curves: bool) -> dict[str, Any] | None:
        dropped = vars(part).keys() & (_OF_ROWS if curves else _OF_ROWS | _OF_TIMES)
        return {name: each for name, each in vars(part).items() if name not in dropped} if dropped else None

    def is_linear(self, estimator: Any) -> bool:
        return not _has_ancillary_terms(estimator)

    def linear_terms(self, estimator: Any, table: Any) -> tuple[Any, Floats, Ints]:
        frame, (parameter, terms) = _as_fitted(estimator, table), _primary(estimator)
        slopes = estimator.params_[parameter] if estimator.params_.index.nlevels > 1 else estimator.params_
        if isinstance(terms, list):
            sources = np.flatnonzero(frame.columns.isin(terms))
            design = frame.iloc[:, sources]
        else:
            design, sources = formula_design(terms, frame)
        weights = slopes.reindex(design.columns, fill_value=0).to_numpy(np.float64)
        return np.asarray(design, np.float64), weights[:, None], sources


LIBRARY = Lifelines()


def _varies(estimator: Any) -> bool:
    return type(estimator).__name__ == "CoxTimeVaryingFitter"


def _needs_more_times(estimator: Any) -> bool:
    """Whether it was fitted with late entry, with left or interval censoring, or on stretches of time."""
    censoring = getattr(getattr(estimator, "_censoring_type", None), "value", "right")
    return bool(getattr(estimator, "entry_col", None)) or censoring != "right" or _varies(estimator)


def _terms(estimator: Any) -> dict[str, Any]:
    """For each parameter of a fitted model, its columns or its formula."""
    return dict(getattr(getattr(estimator, "regressors", None), "mappings", {}))


def _primary(estimator: Any) -> tuple[str, Any]:
    """The parameter that sets the risk, and its terms."""
    terms = _terms(estimator)
    name = getattr(estimator, "_primary_parameter_name", "beta_")
    return name, terms.get(name, [])


def _columns(terms: Any) -> list[Any]:
    named = terms if isinstance(terms, list) else terms.variables_by_source.get("data", ())
    return [name for name in named if name != "Intercept"]


def _has_ancillary_terms(estimator: Any) -> bool:
    others = (terms for name, terms in _terms(estimator).items() if name != _primary(estimator)[0])
    return any(map(_columns, others))


def _formula(estimator: Any) -> dict[str, str]:
    """That which a fitted model was given, and which its refits need too."""
    terms = _primary(estimator)[1]
    if isinstance(terms, list):
        return {}
    return {"formula": getattr(estimator, "formula", None) or str(terms.formula)}


def _as_frame(table: Any) -> pd.DataFrame:
    return (table if isinstance(table, pd.DataFrame) else pd.DataFrame(np.asarray(dense(table)))).rename(
        columns=str
    )


def _as_fitted(estimator: Any, table: Any) -> pd.DataFrame:
    """The table under the names of training."""
    if not _terms(estimator):
        raise InputError(f"This {type(estimator).__name__} is not fitted. Fit it first.")
    frame, needed = _as_frame(table).reset_index(drop=True), _columns(terms := _primary(estimator)[1])
    if not (absent := [name for name in needed if str(name) not in frame.columns]):
        return frame.rename(columns={str(name): name for name in needed})
    # Only a Cox model keeps its columns in the order of training.
    by_position = isinstance(terms, list) and hasattr(estimator, "predict_partial_hazard")
    if by_position and not hasattr(table, "columns") and len(needed) == frame.shape[1]:
        return frame.set_axis(needed, axis=1)
    raise InputError(
        f"The lifelines model was fitted on columns that the table lacks: {listed(absent)}. Make them in a "
        "formula or a Pipeline, or return a function that makes them and then predicts."
    )
