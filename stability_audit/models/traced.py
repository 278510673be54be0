"""What a linear model or a network receives from the steps before it, traced back to the features."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from stability_audit.data.forms import form_named, form_of
from stability_audit.data.schema import Floats, Ints
from stability_audit.models.columnwise import owners
from stability_audit.models.libraries.calling import dense
from stability_audit.models.libraries.sklearn import own_name
from stability_audit.models.pipeline import PipelineParts
from stability_audit.models.predictor import Predictor
from stability_audit.models.unreadable import Unreadable

_PROJECTIONS = {
    "PCA",
    "IncrementalPCA",
    "TruncatedSVD",
    "FastICA",
    "FactorAnalysis",
    "GaussianRandomProjection",
}
_AFFINE = {"StandardScaler", "RobustScaler", *_PROJECTIONS}


@dataclass(frozen=True)
class TracedColumns:
    """Column j of `table` comes from feature `owners[j]` alone.

    The estimator receives the table itself, or, behind a step such as PCA, `table @ projection + offset`.
    """

    table: Any
    owners: Ints
    projection: Floats | None = None
    offset: Floats | None = None

    @classmethod
    def of(cls, model: Predictor, rows: Floats, features: Ints | None = None) -> TracedColumns:
        steps = model.parts.steps
        first = next((i for i, step in enumerate(steps) if own_name(step) in _PROJECTIONS), len(steps))
        columnwise, projecting = PipelineParts(steps[:first], None), PipelineParts(steps[first:], None)
        features = owners(columnwise, model.schema, rows) if features is None else features
        if not projecting.steps:
            return cls(model.transform(rows), features)
        table = columnwise.transform(model.schema.decode(rows))
        for step in projecting.steps:
            if own_name(step) not in _AFFINE:
                raise Unreadable(f"the step {type(step).__name__} acts on a mix of several features")
        # A projection sees only the span of its components, so probing that spares a wide table's square.
        step = steps[first]
        components = step.components_ / (step.noise_variance_ if own_name(step) == "FactorAnalysis" else 1)
        basis = np.linalg.qr(np.asarray(components, np.float64).T)[0]
        probe = np.vstack([basis.T, np.zeros(len(features))])
        if hasattr(table, "columns"):
            probe = form_named(form_of(table).name)(pd.DataFrame(probe, columns=table.columns))
        images = np.asarray(projecting.transform(probe), np.float64)
        return cls(table, features, basis @ (images[:-1] - images[-1]), images[-1])

    @property
    def matrix(self) -> Any:
        """The table as floats, still sparse if it was."""
        table = self.table
        return sparse.csr_array(table) if sparse.issparse(table) else np.asarray(table, np.float64)


def by_feature(columns: Any, weights: Floats, features: Ints, count: int) -> Floats:
    """From (row, column), the weighted sum of each feature's columns. Column j belongs to `features[j]`."""
    shares = sparse.csr_array((weights, features, np.arange(len(features) + 1)), (len(features), count))
    return dense(columns @ shares)
