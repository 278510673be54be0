"""Exact interventional Shapley values of machines with a Gaussian (RBF) kernel."""

from stability_audit.explainers.base import Attributed, Request
from stability_audit.models.rbf import is_rbf_machine


def rbf_values(request: Request) -> Attributed | None:
    """The values of an RBF machine, or None for any other model.

    Raises `Unreadable` if it is no sum of kernels on the model's output scale.
    """
    if not is_rbf_machine(request.model):
        return None
    from stability_audit.explainers.rbf.engine import explain  # Numba is slow to import.

    return explain(request)
