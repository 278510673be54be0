"""Cox regression, and survival as a rate of events, which any model with a Poisson loss can learn.

Given the baseline hazard, Cox's likelihood is Poisson's, with each row's cumulative hazard as its exposure.
"""

import numpy as np
from scipy import optimize

from stability_audit.data.schema import Floats
from stability_audit.data.task import RiskSets


def cox_exposure(table: Floats, target: Floats, weights: Floats, penalty: float) -> Floats:
    """Each row's cumulative baseline hazard, under a Cox regression with a ridge penalty."""
    sets, events = RiskSets(target), weights * (target > 0)

    def loss(slopes: Floats) -> tuple[float, Floats]:
        margins = table @ slopes
        margins -= margins.max()
        risks = weights * np.exp(np.maximum(margins, -500))
        at_risk, exposure = sets.totals(risks)[sets.place], sets.hazards(events, risks)
        likelihood = events @ (margins - np.log(np.where(events > 0, at_risk, 1)))
        gradient = (risks * exposure - events) @ table
        return float(penalty * slopes @ slopes / 2 - likelihood), gradient + penalty * slopes

    start = np.zeros(table.shape[1])
    slopes = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", tol=1e-10).x
    return sets.hazards(events, weights * np.exp(table @ slopes))
