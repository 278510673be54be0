"""One-vs-rest and bags, whose models may be of any library."""

from typing import Any

import numpy as np

from stability_audit.data.schema import Floats
from stability_audit.models.libraries import library_of
from stability_audit.models.libraries.base import Term
from stability_audit.models.libraries.sklearn import ScikitLearn, own_name
from stability_audit.models.pipeline import Picked, PipelineParts, behind
from stability_audit.models.unreadable import Unreadable


class Composite(ScikitLearn):
    """A margin is made of the models' own scales: side by side for one-vs-rest, and averaged in a bag."""

    def adds_up_on_margin(self, estimator: Any) -> bool:
        if not (hasattr(estimator, "estimators_") and hasattr(estimator, "classes_")):
            return False
        inner = PipelineParts.of(estimator.estimators_[0]).estimator
        if _is_against_rest(estimator):
            # Their probabilities are divided by their sum, but the class goes by the largest as it is.
            several = len(estimator.estimators_) > 1
            return _has_margin(inner) or (several and library_of(inner).holds_trees(inner))
        return _has_margin(inner) and not own_name(estimator)  # scikit-learn's bags keep the probability

    def margin(self, estimator: Any, table: Any, classification: bool) -> Any | None:
        if not self.adds_up_on_margin(estimator):
            return super().margin(estimator, table, classification)
        table, terms = self.in_trained_order(estimator, table), _terms(estimator)
        if _is_against_rest(estimator):
            return np.column_stack([np.diff(_scores(term.model, table)) for term in terms])
        total = np.zeros((np.shape(table)[0], len(estimator.classes_)))
        for term in terms:
            scores = _scores(term.model, table)
            total[:, term.classes] += term.weight * (scores - scores.mean(axis=1, keepdims=True))
        return total

    def read_trees(self, estimator: Any, table: Any) -> Any:
        return ScikitLearn().read_trees(estimator, table)

    def terms(self, estimator: Any, *, on_margin: bool) -> list[Term]:
        if self.holds_trees(estimator):
            return []  # which are read as one forest
        if self.classifies(estimator) and on_margin != self.adds_up_on_margin(estimator):
            scales = ("probability", "margin") if on_margin else ("margin", "probability")
            raise Unreadable("its models add up to the {}, not to the {}".format(*scales))
        if _is_against_rest(estimator) and not on_margin and len(estimator.estimators_) > 1:
            raise Unreadable("it divides its models' probabilities by their sum")
        return _terms(estimator)


LIBRARY = Composite()


def _is_against_rest(estimator: Any) -> bool:
    return own_name(estimator) == "OneVsRestClassifier"


def _has_margin(estimator: Any) -> bool:
    return library_of(estimator).adds_up_on_margin(estimator)


def _terms(estimator: Any) -> list[Term]:
    models = estimator.estimators_
    if _is_against_rest(estimator):
        first = len(estimator.classes_) - len(models)  # of two classes, only the second has a model
        return [Term(model, against_rest=first + number) for number, model in enumerate(models)]
    return [
        Term(behind((Picked(columns),), model), 1 / len(models), getattr(model, "classes_", None))
        for model, columns in zip(models, estimator.estimators_features_, strict=True)
    ]


def _scores(model: Any, table: Any) -> Floats:
    """A column for each class of a model, on its own scale. Of two classes, the first has 0."""
    parts = PipelineParts.of(model)
    library, asked = library_of(parts.estimator), (parts.estimator, parts.transform(table), True)
    if _has_margin(parts.estimator):
        scores = np.asarray(library.margin(*asked), np.float64) * library.log_odds_per_margin(parts.estimator)
    else:
        scores = np.asarray(library.response(*asked), np.float64)[:, -1]
    scores = scores.reshape(len(scores), -1)
    return np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores
