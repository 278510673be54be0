"""shap's interventional TreeExplainer. Every benchmark times both of its kernels and counts the faster."""

from typing import Any

import shap


def create_tree_explainer(model: Any, background: Any, *, experimental: bool) -> Any:
    """Return an explainer on all of `background`, of which shap would keep 100 rows by default."""
    masker = shap.maskers.Independent(background, max_samples=len(background))
    return shap.TreeExplainer(
        model, masker, feature_perturbation="interventional", enable_experimental=experimental
    )


def compute_tree_values(model: Any, rows: Any, background: Any, *, experimental: bool) -> Any:
    explainer = create_tree_explainer(model, background, experimental=experimental)
    return explainer.shap_values(rows, check_additivity=False)
