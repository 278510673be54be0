"""The plots of a tariff. Those by level stand on bars of each level's exposure."""

from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LogNorm
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator

from stability_audit.errors import InputError, unknown_name
from stability_audit.plots.effect_curves import finish, name_levels_up
from stability_audit.plots.effects import TOP, EffectPlots, bars, largest
from stability_audit.plots.labels import wrapped
from stability_audit.plots.palette import BLUE, FAINT, GREY, INK, RED
from stability_audit.plots.style import DIVERGING, SMALL, drawing, legend_above

# The share of a plot's height that the tallest bar takes.
_BARS = 0.2
_MEANS = {"log": "rate", "logit": "probability", "identity": "mean"}


class TariffPlots(EffectPlots):
    """The figures of a tariff. Each method takes `ax=`, and without a feature it draws the first one."""

    def rating_table(self, feature: Hashable = None, *, ax: Axes | None = None) -> Axes:
        """A feature's factors with their range over refits, or for a pair of features a map of its own."""
        rows = self._tables["rating_table"][1:]
        if rows.empty:
            raise InputError("No feature pays, so the tariff is one flat rate and has nothing to draw.")
        figure = "factor" if "factor" in rows else "coefficient"
        names = (
            [" & ".join(map(str, pair)) for pair in (feature, feature[::-1])]
            if isinstance(feature, tuple)
            else []
        )
        rows = _rows_of(rows, "term", next((n for n in names if n in set(rows["term"])), feature))
        if "level_2" in rows and rows["level_2"].notna().any():
            return _map(rows, figure, ax)
        rows = _shown(rows)
        with drawing(ax) as ax:
            places = np.arange(len(rows))
            spread = ax.vlines(places, rows["low"], rows["high"], color=BLUE, alpha=0.35, linewidth=3.5)
            (points,) = ax.plot(places, rows[figure], "o", color=BLUE, markersize=4)
            banded = rows[["from", "to"]].notna().any(axis=1)
            ax.plot(places, rows[figure].where(banded), color=BLUE, linewidth=1)
            ax.axhline(int(figure == "factor"), color=GREY, linewidth=0.7, zorder=1)
            finish(ax, rows["term"].iloc[0], _short(rows["level"]), figure)
            legend_above(ax, [points, spread, _exposure(ax, rows)], [figure, "90% of refits", "exposure"])
        return ax

    def actual_expected(self, feature: Hashable = None, *, ax: Axes | None = None) -> Axes:
        """The actual and the expected outcome at each level of a feature. Red dots lie beyond chance."""
        rows = _rows_of(self._tables["actual_expected"], "feature", feature)
        return self._balance(rows, rows["feature"].iloc[0], _short(rows["level"]), ax)

    def lift(self, *, ax: Axes | None = None) -> Axes:
        """The actual and the expected outcome in each tenth of the exposure, ordered by prediction."""
        rows = self._tables["lift"]
        return self._balance(rows, "tenth of exposure, by prediction", list(rows["decile"].map(str)), ax)

    def glm_choice(self, *, ax: Axes | None = None) -> Axes:
        """The held-out loss that each term saves."""
        rows = self._tables["glm_choice"].dropna()
        rows = rows.assign(low=rows["gain"] - rows["std_error"], high=rows["gain"] + rows["std_error"])
        title = f"held-out {self._about('loss', 'loss')} saved, ± 1 standard error"
        return bars(rows, list(rows["term"]), "gain", title, ax)

    def glm_comparison(self, *, ax: Axes | None = None) -> Axes:
        """The loss that each model saves against the plain GLM."""
        rows = self._tables["glm_comparison"].query("model != 'constant'")
        title = f"{self._about('loss', 'loss')} saved against the plain GLM"
        return bars(rows, list(rows["model"]), "gain", title, ax)

    def glm_terms(self, *, top: int = TOP, ax: Axes | None = None) -> Axes:
        """The tariff's `top` largest coefficients."""
        rows = largest(self._tables["glm_terms"][1:], "coefficient", top)
        return bars(rows, list(rows["term"]), "coefficient", "coefficient", ax)

    def _balance(self, rows: pd.DataFrame, name: str, levels: list[str], ax: Axes | None) -> Axes:
        link, places, reach = self._about("link", "identity"), np.arange(len(rows)), 1.96 * rows["std_error"]
        low, high = rows["expected"] - reach, rows["expected"] + reach
        if link != "identity":
            low, high = low.clip(lower=0), high.clip(upper=1 if link == "logit" else None)
        with drawing(ax) as ax:
            chance = ax.vlines(places, low, high, color=BLUE, alpha=0.35, linewidth=3.5)
            (expected,) = ax.plot(places, rows["expected"], "_", color=BLUE, markersize=9, markeredgewidth=2)
            (actual,) = ax.plot(places, rows["actual"], "o", color=INK, markersize=3.5)
            ax.plot(places, rows["actual"].mask(rows["within"]), "o", color=RED, markersize=5)
            finish(ax, name, levels, f"{_MEANS[link]} on the test rows")
            handles = [actual, expected, chance, _exposure(ax, rows)]
            legend_above(ax, handles, ["actual", "expected", "chance", "exposure"])
        return ax


def _rows_of(table: pd.DataFrame, column: str, name: Hashable) -> pd.DataFrame:
    rows = table[table[column] == (table[column].iloc[0] if name is None else str(name))]
    if rows.empty:
        raise unknown_name(f"{column} of the tariff:", name, table[column].unique())
    return rows


def _short(levels: Iterable[str]) -> list[str]:
    return [level.replace(" to under ", "\N{EN DASH}") for level in levels]


def _shown(rows: pd.DataFrame, side: str = "") -> pd.DataFrame:
    """All bands, and the levels that have exposure."""
    exposed = rows.groupby(f"level{side}")["exposure"].transform("sum") > 0
    return rows[exposed | rows[[f"from{side}", f"to{side}"]].notna().any(axis=1)]


def _exposure(ax: Axes, rows: pd.DataFrame) -> object:
    """Bars in a strip of their own, below the last tick."""
    bottom, top = ax.get_ylim()
    ax.set_yticks([tick for tick in ax.get_yticks() if bottom <= tick <= top])
    heights = _BARS * rows["exposure"] / rows["exposure"].max()
    drawn = ax.bar(range(len(rows)), heights, 0.85, color=FAINT, transform=ax.get_xaxis_transform(), zorder=0)
    ax.set_ylim(bottom - (top - bottom) * _BARS / (1 - _BARS), top)
    return drawn


def _map(rows: pd.DataFrame, figure: str, ax: Axes | None) -> Axes:
    rows = _shown(_shown(rows), "_2")
    across, up = _short(rows["level"].unique()), _short(rows["level_2"].unique())
    values, exposure = (rows[name].to_numpy().reshape(len(across), -1).T for name in (figure, "exposure"))
    reach = float(np.exp(rows["coefficient"].abs().max())) if figure == "factor" else None
    with drawing(ax) as ax:
        norm = LogNorm(1 / reach, reach) if reach else CenteredNorm()
        mesh = ax.pcolormesh(range(len(across)), range(len(up)), values, cmap=DIVERGING, norm=norm)
        scale = ax.figure.colorbar(mesh, ax=ax, label=f"{figure} on top of both features' own")
        scale.outline.set_visible(False)
        if reach:
            scale.ax.yaxis.set_major_locator(FixedLocator(np.geomspace(1 / reach, reach, 5).tolist()))
            scale.ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.2f}"))
            scale.ax.yaxis.set_minor_locator(NullLocator())
        y, x = np.indices(values.shape)
        ax.scatter(x, y, 60 * exposure / exposure.max(), GREY, linewidths=0)
        ax.set_title("Dots: exposure", fontsize=SMALL, color=GREY)
        finish(ax, rows["feature"].iloc[0], across, wrapped(rows["feature_2"].iloc[0], 26))
        name_levels_up(ax, up)
    return ax
