"""Calibration of held-out predictions. A classifier's skill is taken after recalibration, and hides it."""

from dataclasses import dataclass
from math import nan, sqrt

import numpy as np
from scipy import optimize

from stability_audit.data.schema import Floats
from stability_audit.data.task import Classification, Ranking, Rate
from stability_audit.stats.evidence import HeldOut
from stability_audit.stats.permutation import codes
from stability_audit.stats.recalibration import recalibrated

# A candidate's miscalibration may exceed the original's by the smaller of an absolute amount and a share of
# its skill. That share corresponds to a calibration slope of about 0.8 or 1.3.
_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE = 0.01, 0.05
_MIN_RATE = 1e-12
_INITIAL_SIMPLEX = ((0, 0), (0.2, 0), (0, 0.2))


@dataclass(frozen=True)
class CalibrationComparison:
    """`miscalibration` is the skill that recalibration would add to the candidate. NaN for a ranking."""

    miscalibration: float = nan
    is_excessive: bool = False


def compare_calibration(candidate: HeldOut, original: HeldOut) -> CalibrationComparison:
    """Test whether `candidate` is less well calibrated than `original`, on the same rows."""
    observed = original.observed
    if isinstance(observed.task, Ranking) or not (constant_loss := observed.losses(original.constant).sum()):
        return CalibrationComparison()
    gains, correction = _compute_recalibration(candidate)
    original_gains, original_correction = _compute_recalibration(original)
    gains, original_gains = gains / constant_loss, original_gains / constant_loss
    # An overconfident original must not offset a shrunken candidate. A small error's direction is noise.
    is_opposite = original_gains.sum() > _ABSOLUTE_TOLERANCE and np.vdot(correction, original_correction) < 0
    excess = gains if is_opposite else gains - original_gains
    group_excess = excess if original.groups is None else np.bincount(codes(original.groups), excess)
    standard_error = sqrt(len(group_excess)) * group_excess.std()
    skill = 1 - observed.losses(candidate.response).sum() / constant_loss + gains.sum()
    tolerance = np.clip(_RELATIVE_TOLERANCE * skill, 0, _ABSOLUTE_TOLERANCE)
    # Both are quadratic in the slope's error, so one standard error of the excess is two of the slope.
    is_excessive = excess.sum() > max(tolerance, standard_error)
    return CalibrationComparison(max(float(gains.sum()), 0), bool(is_excessive))


def _compute_recalibration(held_out: HeldOut) -> tuple[Floats, Floats]:
    """Return the decrease of each row's weighted loss under recalibration, and the change of its response."""
    observed = held_out.observed
    recalibrate = recalibrated if isinstance(observed.task, Classification) else _recalibrate_regression
    response = recalibrate(held_out)
    return observed.losses(held_out.response) - observed.losses(response), response - held_out.response


def _recalibrate_regression(held_out: HeldOut) -> Floats:
    """Fit an intercept and a slope by the task's loss. A rate is recalibrated on the log scale."""
    observed, is_rate = held_out.observed, isinstance(held_out.observed.task, Rate)
    margins = np.log(np.maximum(held_out.response, _MIN_RATE)) if is_rate else held_out.response
    intercept_unit = 1 if is_rate else observed.per_unit.std()
    basis = np.column_stack([np.full(len(margins), intercept_unit), margins - margins.mean()])
    constant_loss = observed.loss(held_out.constant)

    def apply_correction(coefficients: Floats) -> Floats:
        corrected: Floats = margins + basis @ coefficients
        return np.exp(corrected) if is_rate else corrected

    solution = optimize.minimize(
        lambda coefficients: observed.loss(apply_correction(coefficients)) / constant_loss,
        np.zeros(2),
        method="Nelder-Mead",
        options={"initial_simplex": _INITIAL_SIMPLEX},
    )
    return apply_correction(solution.x)
