"""Global explanations of one fitted model. An audit works out the same on its refits, with bands.

Each effect in `curves`, `importance` and `glm` summarises what `surfaces` finds out about a model. `fitted`
measures them on one model, and `plan` on an audit's refits.
"""

from stability_audit.effects.curves.realism import UnrealisticRowsWarning
from stability_audit.effects.fitted.curves import ale, ice, m_plot, partial_dependence, partial_dependences
from stability_audit.effects.fitted.summaries import (
    coefficients,
    h_statistic,
    interactions,
    permutation_importance,
    surrogate,
    tree_importance,
)
from stability_audit.effects.glm.distilling import to_glm
from stability_audit.effects.glm.tariff import Tariff
from stability_audit.effects.options import Effects
from stability_audit.effects.tables import plot

__all__ = [
    "Effects",
    "Tariff",
    "UnrealisticRowsWarning",
    "ale",
    "coefficients",
    "h_statistic",
    "ice",
    "interactions",
    "m_plot",
    "partial_dependence",
    "partial_dependences",
    "permutation_importance",
    "plot",
    "surrogate",
    "to_glm",
    "tree_importance",
]
