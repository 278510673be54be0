"""Shapley values of any model, from its outputs alone."""

from stability_audit.explainers.base import Attributed, Request
from stability_audit.explainers.sampler.enumeration import enumerated_values
from stability_audit.explainers.sampler.estimation import SMALL_JOB, sampled_values

_FEW_FEATURES = 6


def black_box_values(request: Request, *, tolerance: float, max_rows: int) -> Attributed:
    """Exact values where trying every coalition is cheap or asked for, and else an estimate."""
    subjects, features = request.rows.shape
    rows_each = (2**features - 2) * len(request.background)
    worthwhile = features <= _FEW_FEATURES or rows_each * subjects <= SMALL_JOB or tolerance == 0
    if rows_each <= max_rows and worthwhile:
        return enumerated_values(request)
    return sampled_values(request, tolerance=tolerance, max_rows=max_rows)
