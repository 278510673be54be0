"""The lime package, on the audit's bins, scale and class."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from stability_audit.data.schema import Bools, Floats
from stability_audit.explainers.base import Attributed, Request
from stability_audit.explainers.lime import Lime
from stability_audit.explainers.lime.bins import MISSING, Bins


@dataclass(frozen=True, kw_only=True)
class LimeLibrary(Lime):
    """The "lime-library" explainer: the lime package itself, for when that is what you ship.

    The package draws a sample for each subject, so it is much slower than `sa.Lime`. The sample depends on
    the seed and the row, and not on the row's position. Features that the package would refuse or distort,
    such as text, whole numbers and missing values, reach it as bin codes. The model still gets real values.

    Args:
        samples, kernel_width, bins: As for `sa.Lime`.

    Examples:
        >>> sa.explain(model, X[:2], X, method=sa.LimeLibrary(samples=500)).engine
        'lime.LimeTabularExplainer'
    """

    name: ClassVar[str] = "lime-library"
    shares_draws: ClassVar[bool] = False

    def explain(self, request: Request) -> Attributed:
        bins = self._bins(request)
        beyond, codes = _beyond_the_package(bins, request), bins.codes(request.rows)
        packages: dict[bytes, Any] = {}
        values, intercepts = np.empty(request.rows.shape), np.empty(len(request.rows))
        for subject, own in enumerate(request.rows):
            # A row's weights depend on the row and the seed, not on its place or on the other rows.
            coded = beyond | ~np.isfinite(own)
            row = np.where(coded, codes[subject], own)
            if (package := packages.get(coded.tobytes())) is None:
                package = packages[coded.tobytes()] = self._package(bins, coded, row[None])
            rng = np.random.default_rng([request.seed, *(row + 0.0).view(np.uint32)])
            package.random_state.seed(rng.integers(2**32))

            def predict(sample: Floats, subject: int = subject, rng: Any = rng, coded: Any = coded) -> Floats:
                rows = sample.copy()
                rows[:, coded] = bins.values(sample[:, coded].T, rng, np.flatnonzero(coded))
                rows[0] = request.rows[subject]
                return request.model(rows)[:, request.outputs[subject]]

            explanation = package.explain_instance(
                row, predict, num_features=len(row), num_samples=self.samples
            )
            # In regression mode, entry 0 holds the weights with their signs reversed.
            features, weights = zip(*explanation.local_exp[1], strict=True)
            values[subject, list(features)], intercepts[subject] = weights, explanation.intercept[1]
        return Attributed(values, intercepts, "lime.LimeTabularExplainer")

    def _package(self, bins: Bins, coded: Bools, shown: Floats) -> Any:
        from lime.lime_tabular import LimeTabularExplainer

        names = ("feature_values", "feature_frequencies", "means", "stds", "mins", "maxs", "bins")
        stats: dict[str, dict[int, Any]] = {name: {} for name in names}
        for feature in range(len(coded)):
            shapes = bins.shapes_of(feature)
            share, *normal = shapes if coded[feature] else (part[MISSING + 1 :] for part in shapes)
            parts = [np.arange(len(share)), share, *([] if coded[feature] else [*normal, normal[-1][:-1]])]
            for name, part in zip(names, parts, strict=False):
                stats[name][feature] = part
        return LimeTabularExplainer(
            shown,
            mode="regression",
            categorical_features=np.flatnonzero(coded).tolist(),
            kernel_width=self.kernel_width,
            feature_selection="none",
            training_data_stats=stats,
            random_state=np.random.RandomState(0),
        )


def _beyond_the_package(bins: Bins, request: Request) -> Bools:
    whole = np.array([feature.whole for feature in request.model.schema.features])
    shapes = map(bins.shapes_of, range(len(whole)))
    irregular = [own.share[MISSING] > 0 or not own.deviation[MISSING + 1 :].all() for own in shapes]
    return whole | bins.categorical | irregular
