"""LIME for tables, with one sample and one model call for all subjects."""

from stability_audit.explainers.lime.explainer import ContinuousLime, Lime

__all__ = ["ContinuousLime", "Lime"]
