"""A plot for each table of effects. Bands and ranges are drawn where a table has them."""

import textwrap
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from stability_audit.errors import InputError, unknown_name
from stability_audit.plots.effect_curves import curve, individual, plane
from stability_audit.plots.labels import label
from stability_audit.plots.palette import BLUE, GREY, INK, SKY
from stability_audit.plots.style import drawing, name_rows, rows_size

TOP = 15
_Pair = tuple[Hashable, Hashable]


class EffectPlots:
    """A figure for each table of effects. docs/method/effects.md says what the effects mean.

    Each method takes `ax=` and returns the matplotlib Axes. Bands and whiskers show the spread over refits.
    A method needs its table, so ask the audit for that effect with `effects=`. Without a feature or a pair,
    it draws the table's first. With three or more classes, `class_` picks one, by default the first.

    Examples:
        >>> result.effects.plot.ale("bmi").figure.savefig("bmi.png")
        >>> ax = result.effects.plot.permutation_importance(top=5)
    """

    def __init__(self, tables: Mapping[str, pd.DataFrame]) -> None:
        self._tables = tables

    def partial_dependence(self, feature: Hashable = None, *, ax: Axes | None = None) -> Axes:
        """The mean output when every row is given one value of the feature."""
        rows, (name,) = self._rows("partial_dependence", [feature])
        flagged = dict(rows.attrs.get("unrealistic", {}))
        if "unrealistic" in self._tables:
            flagged = self._tables["unrealistic"].set_index("feature")["share"].to_dict()
        note = f"{flagged[name]:.0%} unrealistic rows: read ALE" if name in flagged else ""
        return curve(rows, name, f"mean {self._output}", neutral=None, note=note, ax=ax)

    def ale(self, feature: Hashable = None, *, ax: Axes | None = None) -> Axes:
        """The accumulated local effect of a feature, which asks only about rows near each value."""
        rows, (name,) = self._rows("ale", [feature])
        return curve(rows, name, f"effect on {self._output}", neutral=0, note="", ax=ax)

    def m_plot(self, feature: Hashable = None, *, ax: Axes | None = None) -> Axes:
        """The mean output of the rows that have each value of the feature."""
        rows, (name,) = self._rows("m_plot", [feature])
        return curve(rows, name, f"mean {self._output} of rows there", neutral=None, note="", ax=ax)

    def ice(
        self,
        feature: Hashable = None,
        *,
        centred: bool = False,
        class_: Hashable = None,
        ax: Axes | None = None,
    ) -> Axes:
        """A line for each row's output as the feature moves. With `centred`, all lines start at zero."""
        rows, (name,) = self._rows("ice", [feature])
        rows, suffix = _one_class(rows, class_)
        return individual(rows, name, self._output + suffix, centred=centred, ax=ax)

    def partial_dependence_2d(
        self, pair: _Pair | None = None, *, class_: Hashable = None, ax: Axes | None = None
    ) -> Axes:
        """A map of the mean output over the values of two features."""
        rows, names = self._rows("partial_dependence_2d", pair or [None, None])
        rows, suffix = _one_class(rows, class_)
        return plane(rows, names, f"mean {self._output}{suffix}", signed=False, ax=ax)

    def ale_2d(self, pair: _Pair | None = None, *, class_: Hashable = None, ax: Axes | None = None) -> Axes:
        """A map of what two features do together, beyond their two single effects."""
        rows, names = self._rows("ale_2d", pair or [None, None])
        rows, suffix = _one_class(rows, class_)
        return plane(rows, names, f"joint effect on {self._output}{suffix}", signed=True, ax=ax)

    def permutation_importance(self, *, ratio: bool = False, top: int = TOP, ax: Axes | None = None) -> Axes:
        """The rise in loss when a feature is shuffled, as a difference or with `ratio` as a factor."""
        rows = self._tables["permutation_importance"][:top]
        names = [
            f"{name} (set)" if is_set else name
            for name, is_set in zip(rows["feature"], rows["is_set"], strict=True)
        ]
        loss = self._about("loss", "loss")
        if ratio:
            return bars(rows, names, "ratio", f"{loss} when shuffled, over intact", ax, base=1)
        return bars(rows, names, "difference", f"rise in {loss} when shuffled", ax)

    def pair_interactions(self, *, top: int = TOP, ax: Axes | None = None) -> Axes:
        """The strength of the interaction in each of the `top` pairs of features."""
        rows = self._tables["pair_interactions"][:top]
        names = [f"{a} & {b}" for a, b in zip(rows["feature"], rows["feature_2"], strict=True)]
        return self._strengths(rows, names, ax)

    def feature_interactions(self, *, top: int = TOP, ax: Axes | None = None) -> Axes:
        """How strongly each of the `top` features interacts with all others."""
        rows = self._tables["feature_interactions"][:top]
        return self._strengths(rows, list(rows["feature"]), ax)

    def decomposition(self, *, ax: Axes | None = None) -> Axes:
        """The shares of the output's variance that come from single features, pairs and the rest."""
        rows = self._tables["decomposition"]
        return bars(rows, list(rows["part"]), "share", f"share of the {self._output}'s variance", ax)

    def tree_importance(self, *, depth: bool = False, top: int = TOP, ax: Axes | None = None) -> Axes:
        """Each feature's split gain, or with `depth` how near to the root the trees first use it."""
        rows = self._tables["tree_importance"]
        rows = rows.nsmallest(top, "minimal_depth") if depth else rows[:top]
        column, title = (
            ("minimal_depth", "mean minimal depth") if depth else ("gain", "split gain, largest 100")
        )
        return bars(rows, list(rows["feature"]), column, title, ax)

    def coefficients(self, *, top: int = TOP, class_: Hashable = None, ax: Axes | None = None) -> Axes:
        """A linear model's coefficients, for one standard deviation of a feature or for a category."""
        rows, suffix = _one_class(self._tables["coefficients"], class_)
        rows = largest(rows, "per_deviation", top)
        names = [
            f if pd.isna(level) else f"{f} = {level}"
            for f, level in zip(rows["feature"], rows["level"], strict=True)
        ]
        return bars(rows, names, "per_deviation", f"coefficient per deviation or category{suffix}", ax)

    def surrogate(self, *, ax: Axes | None = None) -> Axes:
        """How closely a small tree and a linear model copy the model, as R² on held-out rows."""
        rows = self._tables["surrogate"]
        return bars(rows, list(rows["kind"]), "fidelity", "held-out fidelity, R²", ax)

    def surrogate_features(self, *, top: int = TOP, ax: Axes | None = None) -> Axes:
        """Each feature's share of what the surrogate tree explains."""
        rows = largest(self._tables["surrogate_features"], "share", top)
        return bars(rows, list(rows["feature"]), "share", "share of what the tree explains", ax)

    def surrogate_terms(self, *, top: int = TOP, class_: Hashable = None, ax: Axes | None = None) -> Axes:
        """The coefficients of the linear surrogate."""
        rows, suffix = _one_class(self._tables["surrogate_terms"], class_)
        return bars(rows[:top], list(rows["term"][:top]), "coefficient", f"coefficient per unit{suffix}", ax)

    def surrogate_rules(self, *, class_: Hashable = None, ax: Axes | None = None) -> Axes:
        """The output in each leaf of the surrogate tree, with the rule that leads there."""
        rows, suffix = _one_class(self._tables["surrogate_rules"], class_)
        rows = rows.sort_values("effect", ascending=False)
        with drawing(ax, (7.5, 1 + 0.45 * len(rows))) as ax:
            bars(rows, list(range(len(rows))), "effect", self._output + suffix, ax)
            rules = [textwrap.fill(label(rule, 500), 50) for rule in rows["rule"]]
            ax.set_yticklabels(rules, fontsize=8)
            if "recurs" in rows:
                _beside(ax, [f"in {share:.0%} of refits" for share in rows["recurs"]])
        return ax

    @property
    def _output(self) -> str:
        return self._about("output", "output")

    def _about(self, key: str, default: str) -> str:
        if "about" in self._tables:
            return str(self._tables["about"][key].iloc[0])
        return str(next(iter(self._tables.values())).attrs.get(key, default))

    def _rows(self, table: str, features: Sequence[Hashable]) -> tuple[pd.DataFrame, list[str]]:
        """The rows of one feature or pair, and its names."""
        rows = self._tables[table]
        if "feature" not in rows:
            return rows, rows.attrs["features"]
        keys = list(
            zip(*(rows[column].map(str) for column in ("feature", "feature_2")[: len(features)]), strict=True)
        )
        wanted = keys[0] if features[0] is None else tuple(map(str, features))
        wanted = wanted[::-1] if wanted[::-1] in keys else wanted
        if wanted not in keys:
            raise unknown_name(
                f"feature in {table}:", " & ".join(wanted), map(" & ".join, dict.fromkeys(keys))
            )
        return rows[[key == wanted for key in keys]], list(wanted)

    def _strengths(self, rows: pd.DataFrame, names: Sequence[object], ax: Axes | None) -> Axes:
        with drawing(ax, rows_size(len(rows))) as ax:
            bars(rows, names, "strength", f"interaction strength, in {self._output}", ax)
            _beside(ax, [f"H² {value:.2f}" for value in rows["h_squared"]])
        return ax


def bars(
    rows: pd.DataFrame, names: Sequence[object], column: str, title: str, ax: Axes | None, base: float = 0
) -> Axes:
    low, high = (f"{column}_low", f"{column}_high") if f"{column}_low" in rows else ("low", "high")
    with drawing(ax, rows_size(len(rows))) as ax:
        places = np.arange(len(rows))
        ax.barh(places, rows[column] - base, 0.65, left=base, color=SKY if low in rows else BLUE)
        if low in rows:
            ax.hlines(places, rows[low], rows[high], color=INK, linewidth=1.2)
        ax.axvline(base, color=GREY, linewidth=0.7)
        name_rows(ax, names)
        ax.set_xlabel(title)
        ax.locator_params(axis="x", nbins=5)
    return ax


def _beside(ax: Axes, texts: Sequence[str]) -> None:
    for place, text in enumerate(texts):
        ax.text(1.02, place, text, transform=ax.get_yaxis_transform(), va="center", fontsize=8, color=GREY)


def largest(rows: pd.DataFrame, column: str, top: int) -> pd.DataFrame:
    sizes = rows[column].abs()
    return rows.loc[sizes[sizes > 0].nlargest(top).index]


def _one_class(rows: pd.DataFrame, class_: Hashable) -> tuple[pd.DataFrame, str]:
    """The rows of one class, and the words that say which."""
    if "class" not in rows:
        if class_ is not None:
            raise InputError("This table has one output, so leave class_ out.")
        return rows, ""
    classes = rows["class"].map(str)
    wanted = classes.iloc[0] if class_ is None else str(class_)
    if not (classes == wanted).any():
        raise unknown_name("class", class_, classes.unique())
    return rows[classes == wanted], f", class {label(wanted)}"
