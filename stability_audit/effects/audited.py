"""What an audit needs of this package, and what its result shows."""

from stability_audit.effects.options import requested
from stability_audit.effects.plan import EffectPlan
from stability_audit.effects.tables import EffectTables
from stability_audit.errors import listed

__all__ = ["AuditEffects", "EffectPlan", "requested"]


class AuditEffects(EffectTables):
    """An audit's effects, as tables that you get by name or as attributes.

    Each figure is a mean over the refits. `low` and `high` are the band of a table's first figure, and
    `x_low` and `x_high` that of any other figure `x`. See docs/method/effects.md for what a band covers. The
    tables depend on the option `effects`:

    - `partial_dependence`, `ale`, `m_plot`, `partial_dependence_2d`, `ale_2d`: the `effect` at each point. A
      point is a number in `value` or a category in `level`.
    - `unrealistic`: the features whose partial dependence rests on unrealistic rows.
    - `ice`: the `effect` and the `centred` effect for 30 rows.
    - `permutation_importance`: `difference`, `ratio` and `rank`.
    - `pair_interactions`, `feature_interactions`: `strength`, `h_squared` and `rank`.
    - `decomposition`: each part's `share` of the output's variance.
    - `tree_importance`, for tree models: `gain`, `minimal_depth` and `rank`.
    - `coefficients`, for linear models: `coefficient` and `per_deviation`.
    - `surrogate`: `fidelity`, and `agreement`, the mean correlation between two refits' surrogates.
    - `surrogate_rules`: the rules of the most typical tree, and how often each `recurs`.
    - `surrogate_features`, `surrogate_terms`: how often the trees `used` a feature, and the linear terms.
    - `about`: the output scale and the loss.

    The function of the same name in `sa.effects` defines each figure.

    ICE curves, M-plots and surrogate rules can reveal single rows, so a shareable audit leaves them out.
    Every other grid point is a value that at least 10 people share, or a rounded quantile with at least 10
    people on each side. With `groups`, a group counts as one person. Curves therefore stop short of a lone
    extreme, and show only common categories, 30 at most.

    Examples:
        >>> list(result.effects)
        ['about', 'partial_dependence', 'ale', 'permutation_importance', 'unrealistic']
        >>> result.effects.permutation_importance[["feature", "rank_low", "rank_high"]].head(3)
          feature  rank_low  rank_high
        0      s5         1          2
        1     bmi         1          2
        2      bp         3          5
        >>> ax = result.effects.plot.ale("bmi")
    """

    def __repr__(self) -> str:
        if not self:
            return "No effects. Audit with effects='auto' or effects='all'."
        lines = [f"Effects: {', '.join(name for name in self if name != 'about')}"]
        if self.features:
            lines.append(f"Curves for {listed(self.features, 8)}")
        if left_out := self["about"]["left_out"].iloc[0]:
            lines.append(f"No curve, as too few people share their values: {left_out}")
        if "unrealistic" in self:
            lines.append(f"Read ALE, not partial dependence, for {listed(self['unrealistic']['feature'], 8)}")
        return "\n".join([*lines, self.band])

    @property
    def features(self) -> list[str]:
        """The features that have curves, the most important first."""
        curves = [self[name] for name in ("partial_dependence", "ale", "m_plot", "ice") if name in self]
        return list(curves[0]["feature"].unique()) if curves else []

    @property
    def band(self) -> str:
        """A sentence that says what the bands cover."""
        return str(self["about"]["band"].iloc[0]) if self else ""

    def _absent(self, name: str) -> str:
        advice = "Audit with effects='all' for every effect that suits the model."
        return f"{super()._absent(name)} {advice}" + " A shareable copy lacks those that rest on single rows."
