"""Exact engines that answer new rows from a summary of the background, and so need none of its rows."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from stability_audit.data.schema import Floats, Ints, Schema
from stability_audit.explainers.base import Attributed, Request
from stability_audit.explainers.shap import read_values
from stability_audit.explainers.trust import confirm
from stability_audit.models.linear import is_linear, read_linear
from stability_audit.models.predictor import Predictor
from stability_audit.models.terms import terms_of
from stability_audit.models.traced import by_feature
from stability_audit.models.unreadable import Unreadable, reading_insides

_VERIFIED_ROW_COUNT = 16


@dataclass(frozen=True, eq=False)
class BackgroundSummary:
    """Statistics of the background rows, for a model that is a sum of forests and linear models."""

    row_count: int
    output_means: Floats
    output_deviations: Floats
    # For each term of the sum: a forest's routes, or the mean of a linear model's columns.
    term_statistics: tuple[Any, ...]
    # Encoded synthetic rows, through which a Pipeline's columns are traced to their features.
    example_rows: Floats


@dataclass(frozen=True, eq=False)
class SummaryEngine:
    """A model that has been read once. Each call then costs only the work for its rows."""

    summary: BackgroundSummary
    term_engines: tuple[_ForestEngine | _LinearEngine, ...]

    @classmethod
    def from_background(cls, model: Predictor, background: Floats) -> Self:
        """Raise `Unreadable` unless it matches the audit's engine, which is verified against the model."""
        with reading_insides():
            terms = [term for term, _ in _split_into_terms(model)]
            model_outputs = model(background)
            rows = background[:_VERIFIED_ROW_COUNT]
            request = Request(model, rows, np.arange(len(rows)) % model_outputs.shape[1], background, 0)
            expected = read_values(request)
            assert expected is not None
            summary = BackgroundSummary(
                len(background),
                model_outputs.mean(axis=0),
                model_outputs.std(axis=0),
                tuple(_select_engine_class(term).summarise_background(term, background) for term in terms),
                create_example_rows(model.schema, background),
            )
            engine = cls.from_summary(model, summary)
            confirm(engine.explain(request).values, expected.values, among=model_outputs)
        return engine

    @classmethod
    def from_summary(cls, model: Predictor, summary: BackgroundSummary) -> Self:
        with reading_insides():
            terms = zip(_split_into_terms(model), summary.term_statistics, strict=True)
            engines = (_select_engine_class(term)(term, summary, statistic) for (term, _), statistic in terms)
            return cls(summary, tuple(engines))

    def explain(self, request: Request) -> Attributed:
        """`request.model` is the model that was read, with a schema that holds `request.rows`."""
        values = np.zeros(request.rows.shape)
        for engine, (term, weights) in zip(self.term_engines, _split_into_terms(request.model), strict=True):
            outputs = request.outputs if term.mixing.shape[1] > 1 else np.zeros_like(request.outputs)
            values += weights[request.outputs, None] * engine.compute_values(term, request.rows, outputs)
        base_values = self.summary.output_means[request.outputs]
        return Attributed(values, base_values, self.term_engines[0].name, deterministic=True)

    def verify_additivity(self, request: Request, attributed: Attributed) -> None:
        """Raise `Unreadable` unless the attributions sum to the model's output, which costs a prediction."""
        model_outputs, summary = request.model(request.rows), self.summary
        typical_outputs = summary.output_means + np.outer([-3, 3], summary.output_deviations)
        totals = attributed.base_values + attributed.values.sum(axis=1)
        confirm(totals, request.own(model_outputs), among=np.vstack([typical_outputs, model_outputs]))


def create_example_rows(schema: Schema, background: Floats) -> Floats:
    """Return two equal rows with each feature's mean, or its commonest category."""
    row = np.full(len(schema), np.nan)
    for index, feature in enumerate(schema.features):
        values = background[np.isfinite(background[:, index]), index]
        if not len(values):
            continue
        distinct, counts = np.unique(values, return_counts=True)
        if feature.categorical:
            row[index] = distinct[counts.argmax()]
        elif feature.whole and len(distinct) <= len(values) / 2:
            # These may be category codes, and an encoder may reject any other integer.
            row[index] = distinct[np.abs(distinct - values.mean()).argmin()]
        else:
            row[index] = values.mean().round() if feature.whole else values.mean()
    return np.vstack([row, row])


def _split_into_terms(model: Predictor) -> list[tuple[Predictor, Floats]]:
    """Return the single models of which `model` is a weighted sum, with a weight for each of its outputs."""
    unit_weights = np.ones(model.mixing.shape[1])
    if model.members and not model.is_mean_of_members:
        raise Unreadable(f"the mean of its members is not taken on the scale of the {model.scale}")
    parts = [(member, unit_weights / len(model.members)) for member in model.members] or terms_of(model)
    if not parts:
        _select_engine_class(model)
        return [(model, unit_weights)]
    return [(term, outer * inner) for part, outer in parts for term, inner in _split_into_terms(part)]


def _select_engine_class(model: Predictor) -> type[_ForestEngine | _LinearEngine]:
    if model.holds_trees:
        return _ForestEngine
    if is_linear(model):
        return _LinearEngine
    raise Unreadable("it is neither a tree model nor a linear one")


class _ForestEngine:
    """It imports the tree modules on first use, because Numba is slow to import."""

    name = "tree"

    def __init__(self, model: Predictor, summary: BackgroundSummary, split_bits: Any) -> None:
        from stability_audit.explainers.trees.background_routes import BackgroundRoutes
        from stability_audit.models.trees.reading import read_forest

        self.forest: Any = read_forest(model, summary.example_rows)
        self.routes = BackgroundRoutes.from_split_bits(self.forest, split_bits, summary.row_count)

    @staticmethod
    def summarise_background(model: Predictor, background: Floats) -> Any:
        from stability_audit.explainers.trees.background_routes import compute_split_bits
        from stability_audit.models.trees.reading import read_forest

        forest = read_forest(model, background)
        return compute_split_bits(forest, forest.columns(background))

    def compute_values(self, model: Predictor, rows: Floats, outputs: Ints) -> Floats:
        from stability_audit.explainers.trees.engine import shapley

        columns = replace(self.forest.columns, model=model)(rows)
        return shapley(self.forest, columns, outputs, self.routes, len(model.schema))


class _LinearEngine:
    name = "additive"

    def __init__(self, model: Predictor, summary: BackgroundSummary, column_means: Floats) -> None:
        self.input_owners = read_linear(model, summary.example_rows).input_owners
        self.column_means = column_means

    @staticmethod
    def summarise_background(model: Predictor, background: Floats) -> Floats:
        return np.asarray(read_linear(model, background).columns.mean(axis=0)).reshape(1, -1)

    def compute_values(self, model: Predictor, rows: Floats, outputs: Ints) -> Floats:
        linear, values = read_linear(model, rows, self.input_owners), np.empty(rows.shape)
        weights = linear.weights @ model.mixing
        for output in np.unique(outputs):
            row_indices = np.flatnonzero(outputs == output)
            terms, mean_terms = (
                by_feature(columns, weights[:, output], linear.owners, rows.shape[1])
                for columns in (linear.columns[row_indices], self.column_means)
            )
            values[row_indices] = terms - mean_terms
        return values
