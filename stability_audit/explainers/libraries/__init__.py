"""The shap and lime packages themselves, for those who must audit the very library that they ship."""

from stability_audit.explainers.libraries.lime import LimeLibrary
from stability_audit.explainers.libraries.shap import ShapLibrary

__all__ = ["LimeLibrary", "ShapLibrary"]
