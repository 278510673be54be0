"""Explains one fitted model, outside any audit."""

from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from stability_audit.data.schema import Floats, Ints, Schema, Table
from stability_audit.data.task import Scale
from stability_audit.errors import require_count
from stability_audit.explainers.base import CAVEATS, Request
from stability_audit.explainers.custom import classes_explained
from stability_audit.explainers.registry import Method, explainer_of
from stability_audit.explainers.tables import matched
from stability_audit.limits import require_within_limits
from stability_audit.models.autologging import autolog_paused
from stability_audit.models.predictor import Predictor

if TYPE_CHECKING:
    from stability_audit.plots.attributions import AttributionPlots

_SHOWN = 5


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The attributions of one model for some rows, as `sa.explain` returns them.

    For SHAP and Break Down, a row's base value and attributions add up to its prediction. For LIME and LIVE,
    they add up to the prediction of the local linear model.

    Attributes:
        values: The attributions, as a (row, feature) array. Features keep the order of the table passed.
        base_values: For each row, the output that its attributions start from.
        predictions: The model's output for each row.
        inputs: The rows that were explained, as a DataFrame.
        subjects: Their index.
        features: Their column names.
        output: The scale of all these numbers: "prediction", "probability" or "margin".
        units: What a margin is: "log-odds", "logarithm", or the model's own "score".
        classes: The class that is explained for each row, or None in a regression.
        engine: The algorithm that computed the values, such as "tree" or "sampler".
        fallback: Why no exact engine could read the model, or None.
        standard_errors: The standard errors of `values` from SHAP's sampler. They are 0 for the "rbf" engine,
            and None for all others.

    Examples:
        >>> explanation = sa.explain(model, X[:5], background=X)
        >>> explanation.importance.head(3).round(1)
        bmi    21.5
        s5     20.2
        s1     15.2
        Name: importance, dtype: float64
        >>> np.allclose(explanation.base_values + explanation.values.sum(axis=1), model.predict(X[:5]))
        True
    """

    values: Floats
    base_values: Floats
    predictions: Floats
    inputs: pd.DataFrame
    output: Scale
    engine: str
    classes: np.ndarray | None = None
    standard_errors: Floats | None = None
    fallback: str | None = None
    units: str | None = None

    @property
    def subjects(self) -> pd.Index:
        return self.inputs.index

    @property
    def features(self) -> pd.Index:
        return self.inputs.columns

    @property
    def importance(self) -> pd.Series:
        """Each feature's mean absolute attribution, largest first."""
        importance = pd.Series(np.abs(self.values).mean(axis=0), self.features, name="importance")
        return importance.sort_values(ascending=False, kind="stable")

    @property
    def plot(self) -> AttributionPlots:
        """The usual figures of SHAP values. Each method takes `ax=` and returns the matplotlib Axes.

        - `importance(top=15)` draws each feature's mean absolute attribution.
        - `beeswarm(top=10, class_=None)` draws a dot for each row and feature.
        - `dependence(feature=None, class_=None)` draws a feature's attributions against its values.
        - `waterfall(subject=None, top=10)` shows how one row's attributions add up, by default the first's.

        They are those of `result.plot` in docs/reference/plots.md, without the spread over refits.

        Examples:
            >>> explanation = sa.explain(model, X[:50], X[50:150])
            >>> explanation.plot.waterfall(X.index[0]).figure.savefig("first.png")
        """
        from stability_audit.plots.attributions import AttributionPlots

        ranking = pd.DataFrame({"importance": np.abs(self.values).mean(axis=0)}, self.features)
        return AttributionPlots(
            self.values[:, None],
            self.subjects,
            ranking,
            self.inputs,
            self.base_values,
            self.output,
            self.classes,
        )

    def to_frame(self) -> pd.DataFrame:
        """Return a long table, with a row for each subject and feature.

        It also has the columns `class` and `standard_error` where they apply.

        Examples:
            >>> sa.explain(model, X[:5], background=X).to_frame().head(3).round(1)
               subject feature  value  attribution
            0        0     age   59.0         -0.3
            1        0     sex    2.0        -12.0
            2        0     bmi   32.1         32.3
        """
        rows, width = self.values.shape
        columns = {
            "subject": self.subjects.to_flat_index().repeat(width),
            "class": None if self.classes is None else self.classes.repeat(width),
            "feature": np.tile(self.features.to_flat_index(), rows),
            "value": self.inputs.to_numpy().ravel(),
            "attribution": self.values.ravel(),
            "standard_error": None if self.standard_errors is None else self.standard_errors.ravel(),
        }
        return pd.DataFrame({name: column for name, column in columns.items() if column is not None})

    def to_shap(self) -> Any:
        """Return a `shap.Explanation`, for the shap package's own plots."""
        return to_shap(self.values, self.base_values, features=self.features, inputs=self.inputs)

    def __repr__(self) -> str:
        leading = ", ".join(f"{name} {size:.3g}" for name, size in self.importance[:_SHOWN].items())
        return "\n".join([*self._headline(), f"Mean absolute attribution: {leading}"])

    def _repr_html_(self) -> str:
        table = pd.DataFrame(self.values, self.subjects, self.features)[self.importance.index[: 2 * _SHOWN]]
        shown = table.to_html(max_rows=2 * _SHOWN, float_format="{:.3g}".format)
        note = f"<p>The {table.shape[1]} leading features.</p>" if table.shape[1] < len(self.features) else ""
        headline = "".join(f"<p>{escape(line)}</p>" for line in self._headline())
        # The classes keep Jupyter from setting a name with dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{headline}{shown}{note}</div>'

    def _headline(self) -> list[str]:
        rows, width = self.values.shape
        target = f"the {self.output}" + (f" ({self.units})" if self.units else "")
        if self.classes is not None:
            labels = pd.unique(self.classes).tolist()
            target += f" of class {labels[0]!r}" if len(labels) == 1 else " of each row's predicted class"
        headline = f"Explanation of {target}: {rows} x {width} (row x feature), engine {self.engine!r}"
        caveats = [self.fallback and f"Fallback: {self.fallback}", CAVEATS.get(self.engine)]
        return [headline, *filter(None, caveats)]


def explain(
    fitted: Any, rows: Table, background: Table, method: Method = "shap", output: str = "auto", seed: int = 0
) -> Explanation:
    """Explain a fitted model's output for some rows, without an audit.

    A classifier with two classes is explained for the second. With more classes, each row is explained for
    the class that the model predicts for it. The supported models and tables are in docs/reference/models.md,
    and docs/method/explainers.md says what each method's attributions mean.

    Args:
        fitted: A fitted model, a Pipeline or a predict function.
        rows: The table of rows to explain. A Series or a flat array counts as one row.
        background: The reference rows, all of which are used. LIME learns its bins from them at little cost,
            so give it the whole training table.
        method: An explainer's name, a configured explainer such as `sa.Lime(samples=500)`, or your own
            function. The names are "shap", "lime", "lime-continuous", "live", "break-down", "shap-library"
            and "lime-library".
        output: The scale to explain: "prediction", "probability" or "margin", which is the output before the
            link function. "auto" picks the scale on which the model's parts add up.
        seed: The seed of an explainer that samples.

    Examples:
        >>> explanation = sa.explain(model, X[:5], background=X)
        >>> print(explanation)
        Explanation of the prediction: 5 x 10 (row x feature), engine 'additive'
        Mean absolute attribution: bmi 21.5, s5 20.2, s1 15.2, sex 11.2, s2 9.62
        >>> sa.explain(model, X[:5], background=X, method="lime").values.shape
        (5, 10)
    """
    return explain_outputs(fitted, rows, background, method, output, seed, None)


def explain_outputs(
    fitted: Any, rows: Table, background: Table, method: Method, output: str, seed: int, outputs: Ints | None
) -> Explanation:
    """`explain`, where `outputs` may say which class to explain for each row."""
    explainer = explainer_of(method)
    require_count("seed", seed, 0)
    schema, rows, background = matched(fitted, rows, background)
    require_within_limits(features=len(schema), background=len(background))
    encoded, reference = schema.encode(rows), schema.encode(background)
    model = Predictor.inferred(fitted, schema, encoded, output)
    outputs = model.outputs_to_explain(encoded) if outputs is None else outputs
    request = Request(model, encoded, outputs, reference, int(seed))
    with autolog_paused():  # The lime and shap packages fit scikit-learn's models.
        answer = explainer.prepared(schema, reference).explain(request)

    inputs, order = schema.frame(encoded), np.arange(len(schema))
    if isinstance(rows, pd.DataFrame):
        if not rows.columns.equals(inputs.columns):
            order = schema.names.get_indexer(rows.columns)
            inputs = inputs.iloc[:, order]
        inputs.index = rows.index.copy()
    # The tree engine has just confirmed this sum against the model, which can take longer than the engine.
    summed = answer.base_values + answer.values.sum(axis=1)
    return Explanation(
        values=answer.values[:, order],
        base_values=answer.base_values,
        predictions=summed if answer.engine == "tree" else request.own(model(encoded)),
        inputs=inputs,
        output=model.scale,
        engine=answer.engine,
        classes=classes_explained(request),
        standard_errors=None if answer.standard_errors is None else answer.standard_errors[:, order],
        fallback=answer.fallback,
        units=model.units(reference),
    )


def to_shap(
    values: Floats, base_values: Floats, *, features: pd.Index, inputs: pd.DataFrame | None = None
) -> Any:
    """(row, feature) attributions as a `shap.Explanation`. `inputs` are the rows in the user's own form."""
    import shap

    data = shown = None
    if inputs is not None:
        # shap's plots colour and place by `data`, which must be numbers, and label by `display_data`.
        schema = Schema.of(inputs)
        data = schema.encode(inputs)
        plain = all(feature.dtype.kind in "iuf" for feature in schema.features)
        shown = None if plain else inputs.to_numpy(object, na_value=np.nan)
    return shap.Explanation(
        np.array(values),
        base_values=np.array(base_values),
        data=data,
        display_data=shown,
        feature_names=[str(feature) for feature in features],
    )
