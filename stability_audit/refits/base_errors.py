"""How far another sample would move the base value. A comparison holds a move of it against that."""

import numpy as np
import pandas as pd

from stability_audit.refits.auditing import Measurements
from stability_audit.refits.probes import Explaining
from stability_audit.resampling.plan import Fit, Plan


def base_errors(measured: Measurements) -> pd.DataFrame:
    """Each explainer's standard error."""
    plan, errors = measured.plan, {}
    folds = [number for number, fold in enumerate(plan.folds) if len(fold.subjects)]
    for name in measured.evidence:
        readings = Explaining(name).readings(measured.outcomes)
        halves = [Fit(fold, plan.paired_role, int(half)) for fold in folds for half in plan.pairs.ravel()]
        first, second = np.reshape([readings[fit]["base_values"].mean() for fit in halves], (-1, 2)).T
        variance = np.square((first - second) / 2).mean() + _of_the_classes(
            plan, measured.instructions.output
        )
        errors[name] = np.sqrt(variance)
    return pd.Series(errors).rename_axis("explainer").to_frame("error")


def _of_the_classes(plan: Plan, output: str) -> float:
    """Halves keep the classes in balance. Another sample has its own share of each, and so its own level."""
    data = plan.data
    if not len(data.task.classes):
        return 0
    shares = data.y.value_counts(normalize=True).loc[lambda own: own > 0]
    variances = shares * (1 - shares)
    return float((variances if output == "probability" else 1 / variances).mean() / len(data))
