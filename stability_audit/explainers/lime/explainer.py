"""The two LIME explainers: on bins, as the lime package's default is, and without them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import ceil, sqrt
from typing import ClassVar, Self

import numpy as np

from stability_audit.data.schema import Floats, Schema
from stability_audit.errors import require_count, require_positive
from stability_audit.explainers.base import Attributed, Explainer, Request
from stability_audit.explainers.lime.bins import MISSING, Bins, Codes
from stability_audit.explainers.lime.surrogates import LocalFits, Regressors
from stability_audit.explainers.trees import many_outputs
from stability_audit.limits import require_within_limits
from stability_audit.models.batching import FEWEST_ROWS_PER_CALL, batches

type Reader = Callable[[Codes, Floats], Regressors]


@dataclass(frozen=True, kw_only=True)
class LimeSettings(Explainer):
    """What all kinds of LIME share.

    `samples` counts the subject's own row. `kernel_width` defaults to 0.75 sqrt(features).
    """

    uses_background: ClassVar[bool] = False
    shares_draws: ClassVar[bool] = True

    samples: int = 5000
    kernel_width: float | None = None
    learned: Bins | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        require_count("samples", self.samples, 10)
        require_within_limits(samples=self.samples)
        if self.kernel_width is not None:
            require_positive("kernel_width", self.kernel_width)

    def prepared(self, schema: Schema, table: Floats) -> Self:
        return replace(self, learned=Bins.of(schema, table, self._bin_count))

    def with_more_samples(self, factor: float) -> Self:
        return replace(self, samples=ceil(self.samples * factor))

    @property
    def _bin_count(self) -> int:
        return 1

    def _bins(self, request: Request) -> Bins:
        return self.learned or Bins.of(request.model.schema, request.background, self._bin_count)

    def _fit(self, request: Request, bins: Bins, read: Reader, subjects: Regressors) -> tuple[Floats, Floats]:
        """Draws the sample, asks the model, and fits all surrogates. `read` turns rows into a design."""
        rng, width = np.random.default_rng(request.seed), request.rows.shape[1]
        codes = bins.draw(self.samples - 1, rng)
        designs: list[Regressors] = []
        outputs: list[Floats] = []
        for batch in batches(self.samples - 1, width, least=FEWEST_ROWS_PER_CALL):
            drawn = bins.values(codes[:, batch], rng)
            designs.append(read(codes[:, batch], drawn))
            # The subjects ride along, since many models have a high fixed cost for each call.
            outputs.append(many_outputs(request, drawn if outputs else np.vstack([request.rows, drawn])))
        own_targets, targets = np.split(np.vstack(outputs), [len(request.rows)])
        sample = Regressors(*map(np.hstack, zip(*designs, strict=True)))
        kernel_width = self.kernel_width or 0.75 * sqrt(width)
        return LocalFits(
            sample, targets.T, subjects, request.own(own_targets), request.outputs, kernel_width
        ).fit()


@dataclass(frozen=True, kw_only=True)
class Lime(LimeSettings):
    """The "lime" explainer: the effect of lying in the subject's bin of a feature, and not in another.

    All subjects share one sample, so the model is called on `samples` rows in total. In an audit, the bins
    come from all of X and each fit draws a new sample. See docs/method/explainers.md for how it differs from
    the lime package.

    Args:
        samples: The rows in each local regression, the subject included. Noise falls with the square root of
            this number. With hundreds of features, the default is too few.
        kernel_width: The distance over which a row's weight falls off. None means 0.75 x sqrt(features).
        bins: The most bins for a numeric feature. They hold equal shares of the rows.

    Examples:
        >>> explanation = sa.explain(model, X[:5], X, method=sa.Lime(samples=20_000, bins=5))
        >>> explanation.importance.index[:3].tolist()
        ['bmi', 's1', 's5']
    """

    name: ClassVar[str] = "lime"
    bins: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("bins", self.bins, 2)
        require_within_limits(bins=self.bins)

    @property
    def _bin_count(self) -> int:
        return self.bins

    def explain(self, request: Request) -> Attributed:
        bins = self._bins(request)
        values, fitted = self._fit(request, bins, _binned, _binned(bins.codes(request.rows).T, request.rows))
        return Attributed(values, fitted - values.sum(axis=1), self.name)


@dataclass(frozen=True, kw_only=True)
class ContinuousLime(LimeSettings):
    """The "lime-continuous" explainer: a local slope, times the subject's distance from the mean.

    This is LIME without bins. The slopes alone are much the same for all subjects, and could not be compared
    with other explainers. Each numeric feature is drawn from one normal distribution. Unlike in the lime
    package, draws stay within the feature's range, whole numbers keep their own frequencies, and being
    missing is one more term of the feature.

    Args:
        samples: As for `sa.Lime`.
        kernel_width: As for `sa.Lime`. Raise it for subjects that lie many standard deviations from the mean,
            whose attributions otherwise shrink towards zero.

    Examples:
        >>> sa.explain(model, X[:5], X, method=sa.ContinuousLime()).importance.head(3).round()
        bmi    21.0
        s5     20.0
        s1     15.0
        Name: importance, dtype: float64
    """

    name: ClassVar[str] = "lime-continuous"

    def explain(self, request: Request) -> Attributed:
        bins = self._bins(request)
        coded, numeric = np.flatnonzero(bins.categorical), np.flatnonzero(~bins.categorical)
        first = bins.starts[numeric]
        mean, deviation = bins.shapes.mean[first + 1], bins.shapes.deviation[first + 1]
        missing_share = bins.shapes.share[first + MISSING]
        # Being missing is a column of its own, whose attribution goes to the same feature.
        gappy = (missing_share > 0) | np.isnan(request.rows[:, numeric]).any(axis=0)

        def read(codes: Codes, rows: Floats) -> Regressors:
            numbers = rows[:, numeric]
            standard = (numbers - mean) / np.where(deviation > 0, deviation, 1)
            standard[~np.isfinite(standard)] = 0
            gaps = np.isnan(numbers[:, gappy]) - missing_share[gappy]
            return Regressors(codes[coded], np.vstack([standard.T, gaps.T], dtype=np.float32))

        subjects = read(bins.codes(request.rows).T, request.rows)
        effects, fitted = self._fit(request, bins, read, subjects)
        effects[:, len(coded) :] *= subjects.numbers.T
        values = np.empty(request.rows.shape)
        values[:, coded], values[:, numeric], gaps = np.hsplit(effects, [len(coded), len(bins.categorical)])
        values[:, numeric[gappy]] += gaps
        return Attributed(values, fitted - values.sum(axis=1), self.name)


def _binned(codes: Codes, rows: Floats) -> Regressors:
    return Regressors(codes, np.empty((0, len(rows)), np.float32))
