"""statsmodels' fitted results, from arrays or from formulas."""

import re
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.schema import Floats, Ints
from stability_audit.data.task import Score
from stability_audit.errors import InputError, listed
from stability_audit.models.libraries.base import Library, OwnFit
from stability_audit.models.libraries.calling import dense
from stability_audit.models.unreadable import Unreadable

_CLASSIFIERS = {"BinaryModel", "OrderedModel"}
_LINKED = {
    "Logit",
    "Probit",
    "MNLogit",
    "Poisson",
    "GeneralizedPoisson",
    "NegativeBinomial",
    "NegativeBinomialP",
}
_LINEAR = {"RegressionModel", "RLM", "MixedLM", "GLM", "PHReg", *_LINKED}
# Where models keep their rows again, by stratum, group or iteration.
_OF_ROWS = re.compile(r"surv|.*_li|_aex_r2?|(row|group)_indices|cached_means|fit_history")


class Statsmodels(Library):
    def own_fit(self, estimator: Any) -> OwnFit:
        raise InputError(
            f"A {type(estimator).__name__} holds its own rows, so it cannot be retrained on others. Pass a "
            "training function that builds it and returns what its .fit() returns."
        )

    def score(self, estimator: Any) -> Score | None:
        return "hazard" if type(getattr(estimator, "model", None)).__name__ == "PHReg" else None

    def classifies(self, estimator: Any) -> bool:
        return (
            _is(estimator, _CLASSIFIERS)
            or type(getattr(estimator.model, "family", None)).__name__ == "Binomial"
        )

    def classes(self, estimator: Any) -> Any:
        target = estimator.model.data.orig_endog
        if isinstance(getattr(target, "dtype", None), pd.CategoricalDtype):
            return target.cat.categories
        # A formula makes a column such as "y[no]" for each label.
        found = [re.fullmatch(r".*?\[(.*)\]", str(name)) for name in getattr(target, "columns", ())]
        labels = [{"False": False, "True": True}.get(match[1], match[1]) for match in found if match]
        if len(labels) < max(2, len(found)):
            return ()
        # A binomial model takes the first of two columns for the successes, and predicts their share.
        return labels if _is(estimator, {"MNLogit"}) else labels[::-1]

    def quantile(self, estimator: Any) -> float | None:
        return float(estimator.q) if _is(estimator, {"QuantReg"}) else None

    def response(self, estimator: Any, table: Any, classification: bool) -> Any:
        if self.score(estimator):
            return np.exp(self.margin(estimator, table, classification))
        return estimator.predict(_as_fitted(estimator, table))

    def margin(self, estimator: Any, table: Any, classification: bool) -> Any:
        if self.score(estimator):
            return estimator.predict(exog=_as_fitted(estimator, table)).predicted_values
        if self.adds_up_on_margin(estimator):
            return estimator.predict(_as_fitted(estimator, table), which="linear")
        return None

    def adds_up_on_margin(self, estimator: Any) -> bool:
        if _is(estimator, {"GLM"}):
            return type(estimator.model.family.link).__name__.lower() != "identity"
        return _is(estimator, {*_LINKED, "PHReg"})

    def without_outcomes(self, part: Any, *, curves: bool) -> dict[str, Any] | None:
        if curves:
            return None  # It works them out from its rows.
        own = vars(part)
        model = own.get("model", part)
        if getattr(model, "endog", None) is None or not hasattr(model, "data"):
            return None
        rows = len(model.endog)
        kept = {
            name: None if _OF_ROWS.fullmatch(name) else _emptied(each, rows) for name, each in own.items()
        }
        if model is not part:
            return kept | {"_cache": {}}
        data = {name: _emptied(getattr(part.data, name), rows) for name in ("orig_exog", "orig_endog")}
        return kept | {"data": _Columns(model_spec=_formula(part), const_idx=part.data.const_idx, **data)}

    def is_linear(self, estimator: Any) -> bool:
        return _is(estimator, _LINEAR)

    def linear_terms(self, estimator: Any, table: Any) -> tuple[Floats, Floats, Ints]:
        if (formula := _formula(estimator.model)) is not None:
            design, sources = formula_design(formula, table)
        else:
            sources = _sources(estimator, table)
            design = _as_fitted(estimator, table)
        # Dispersions and variance components follow the weights.
        weights = np.asarray(estimator.params, np.float64)[: len(sources)].reshape(len(sources), -1)
        if weights.shape[1] > 1:
            weights = np.pad(weights, ((0, 0), (1, 0)))  # The first class is the reference.
        return np.asarray(design, np.float64), weights, sources.clip(0)


LIBRARY = Statsmodels()


class _Columns(SimpleNamespace):
    """In place of a model's data, from whose rows statsmodels learns the formula anew on loading."""

    def wrap_output(self, values: Any, *_: Any, **__: Any) -> Any:
        return values


def _emptied(value: Any, rows: int) -> Any:
    """Without its rows, if it has one for each training row. Its columns still say what the model takes."""
    if not isinstance(value, np.ndarray | pd.DataFrame | pd.Series) or rows not in value.shape:
        return value
    if isinstance(value, np.ndarray):
        return value[:0].copy()
    return value.reset_index(drop=True)[:0].copy()


def _is(estimator: Any, kinds: set[str]) -> bool:
    if not hasattr(estimator, "model"):
        raise InputError(f"This {type(estimator).__name__} is not fitted. Pass what its .fit() returns.")
    return any(base.__name__ in kinds for base in type(estimator.model).__mro__)


def _formula(model: Any) -> Any | None:
    """What patsy or formulaic learnt about the formula."""
    return getattr(model.data, "model_spec", None)


def _as_fitted(estimator: Any, table: Any) -> Any:
    """The table with the columns that the model was fitted on. statsmodels itself goes by position alone."""
    if _formula(estimator.model) is not None:
        if not isinstance(table, pd.DataFrame):
            raise InputError("A formula finds its columns by name. Pass DataFrames, not arrays.")
        return table
    sources = _sources(estimator, table)
    frame = pd.DataFrame(dense(table))
    return np.where(sources < 0, 1, frame.iloc[:, sources.clip(0)].to_numpy(np.float64))


def _sources(estimator: Any, table: Any) -> Ints:
    """The table's column for each of the model's, and -1 for the one that `add_constant` added."""
    fitted_on, constant = estimator.model.data.orig_exog, estimator.model.data.const_idx
    if fitted_on is None:
        raise InputError("The statsmodels model no longer knows its columns. Pass it before remove_data().")
    if isinstance(table, pd.DataFrame) and isinstance(fitted_on, pd.DataFrame):
        sources = table.columns.get_indexer(fitted_on.columns)
        if absent := [fitted_on.columns[i] for i in np.flatnonzero(sources < 0) if i != constant]:
            raise InputError(
                f"The statsmodels model was fitted on columns that the table lacks: {listed(absent)}. "
                "Make them in a formula, or pass a function that makes them and then predicts."
            )
        return sources
    positions = np.arange(table.shape[1])
    added = constant is not None and np.shape(fitted_on)[1] == len(positions) + 1
    return np.insert(positions, constant, -1) if added else positions


def formula_design(formula: Any, table: pd.DataFrame) -> tuple[Any, Ints]:
    """A term belongs to the one column that its text names."""
    if hasattr(formula, "get_model_matrix"):
        design, terms = formula.get_model_matrix(table), {str(t): s for t, s in formula.term_slices.items()}
    else:
        from patsy import dmatrix

        design, terms = dmatrix(formula, table), formula.term_name_slices
    positions = {str(name): position for position, name in enumerate(table.columns)}
    names = "|".join(re.escape(name) for name in sorted(positions, key=len, reverse=True))
    mention = re.compile(rf"(?<![\w.])(?:{names})(?![\w(])")
    sources = np.zeros(design.shape[1], dtype=np.int64)
    for term, columns in terms.items():
        named = set(mention.findall(term))
        if len(named) != 1 and term not in ("Intercept", "1"):
            raise Unreadable(f"the formula's term {term} is not made from one feature alone")
        sources[columns] = positions[named.pop()] if named else 0
    if len(design) != len(table):
        raise Unreadable("the formula drops rows with missing values")
    return design, sources
