"""SHAP's own views of attributions, each with the spread over refits where there are several."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D

from stability_audit.data.schema import Feature, Floats, Ints
from stability_audit.errors import InputError, unknown_name
from stability_audit.formats import counted
from stability_audit.plots.labels import label, value_label, wrapped
from stability_audit.plots.palette import BLUE, GREY, INK, MARKERS, NEGATIVE, ORANGE, POSITIVE, colour
from stability_audit.plots.sampling import evenly
from stability_audit.plots.style import drawing, legend_above, name_columns, name_rows, rows_size

_MOST_LEVELS, _MOST_CLASSES = 12, 6
_HAZE = "#ccd3da"
_BY_VALUE = LinearSegmentedColormap.from_list("value", [BLUE, "#9b7fa0", ORANGE]).with_extremes(bad=INK)


@dataclass(frozen=True, eq=False, repr=False)
class AttributionPlots:
    """The figures of `Explanation.plot`. Each method takes `ax=` and returns the Axes."""

    # (subject, refit, feature)
    refits: Any
    subjects: pd.Index
    # A row per feature: its importance and, given several refits, importance_low and importance_high.
    ranking: pd.DataFrame
    inputs: pd.DataFrame | None = None
    base_values: Floats | None = None
    output: str | None = None
    # The class that each subject's attributions are about.
    classes: Any = None

    def importance(self, *, top: int = 15, ax: Axes | None = None) -> Axes:
        """Bars of the `top` features' mean absolute attribution. A whisker holds 95% of any refits.

        Examples:
            >>> ax = sa.explain(model, X[:50], X[50:150]).plot.importance(top=5)
        """
        return importance(self.ranking, self.output, top=top, ax=ax)

    def beeswarm(self, *, top: int = 10, class_: Hashable = None, ax: Axes | None = None) -> Axes:
        """A dot for each subject and feature, at its mean attribution. A line holds 90% of any refits.

        Dots take the colour of the feature's value, where the inputs are at hand. Where subjects are
        explained for different classes, it shows those predicted as `class_`, by default the commonest.

        Examples:
            >>> ax = sa.explain(model, X[:50], X[50:150]).plot.beeswarm()
        """
        features, subjects, title = self._leading(top), self._sample(), f"Attribution{self._scale}"
        if classes := self._chosen_classes(class_):
            name, own = next(iter(classes.items()))
            subjects = own[evenly(len(own))]
            sizes = sum(np.abs(self.refits[subject]).mean(axis=0) for subject in subjects)
            features = np.argsort(-sizes, kind="stable")[:top]
            title = f"{title}\n" + wrapped(f"{counted(len(own), 'subject')} predicted {name}")
        mean, low, high = _spread(np.stack([self.refits[subject][:, features] for subject in subjects]))
        height = np.column_stack([row + _swarm(own, np.ptp(mean)) for row, own in enumerate(mean.T)])
        with drawing(ax, rows_size(len(features) * 4 // 3)) as ax:
            key = self._haze(ax, _strokes(low, high), _strokes(height, height))
            if self.inputs is None:
                ax.plot(mean.ravel(), height.ravel(), "o", color=BLUE, markersize=2.6, mew=0, rasterized=True)
            else:
                ranks = np.column_stack([_ranks(self.inputs.iloc[subjects, j]) for j in features])
                ax.scatter(mean, height, 7, _BY_VALUE(ranks.ravel()), linewidths=0, rasterized=True, zorder=2)
                shades = {"low value": BLUE, "high value": ORANGE}
                shades |= {"category or missing": INK} if np.isnan(ranks).any() else {}
                key = {name: Line2D([], [], color=c, marker="o", ls="") for name, c in shades.items()} | key
            ax.axvline(0, color=GREY, linewidth=0.7, zorder=1)
            name_rows(ax, self.ranking.index[features])
            ax.set_xlabel(title)
            ax.locator_params(axis="x", nbins=5)
            if key:
                legend_above(ax, list(key.values()), list(key))
        return ax

    def dependence(
        self, feature: Hashable | None = None, *, class_: Hashable = None, ax: Axes | None = None
    ) -> Axes:
        """A feature's attribution against its value; by default the most important feature's.

        A dot is a subject's mean attribution, and its line holds 90% of any refits. Where subjects are
        explained for different classes, each class has its own mark, and `class_` picks one.

        Examples:
            >>> ax = sa.explain(model, X[:50], X[50:150]).plot.dependence("bmi")
        """
        if self.inputs is None:
            raise InputError(
                "A dependence plot needs the subjects' inputs, and this result has none. Open the audit's "
                "local folder, not its shareable copy."
            )
        position = self._leading(1)[0] if feature is None else _find(feature, self.ranking.index, "feature")
        classes = self._chosen_classes(class_)
        everyone = np.sort(np.concatenate([*classes.values()])) if classes else np.arange(len(self.subjects))
        subjects = everyone[evenly(len(everyone))]
        column = self.inputs.iloc[subjects, position]
        mean, low, high = _spread(np.stack([self.refits[subject][:, position] for subject in subjects]))
        with drawing(ax) as ax:
            x = _placed(ax, column)
            key = self._haze(ax, _strokes(x, x), _strokes(low, high))
            marks = {}
            for number, (name, own) in enumerate((_kinds(classes) or {"": subjects}).items()):
                here, shape = np.isin(subjects, own), MARKERS[number]
                (marks[name],) = ax.plot(
                    x[here], mean[here], shape, color=colour(number), ms=3.4, mew=0, rasterized=True
                )
            key = marks | key if classes else key
            ax.axhline(0, color=GREY, linewidth=0.7, zorder=1)
            unseen = f" ({np.isnan(x).sum():,} missing, not shown)" if np.isnan(x).any() else ""
            ax.set_xlabel(wrapped(f"{self.ranking.index[position]}{unseen}"))
            ax.set_ylabel(f"Attribution{self._scale}" + "\nto the predicted class" * bool(classes))
            ax.locator_params(axis="y", nbins=5)
            if key:
                legend_above(ax, list(key.values()), list(key))
        return ax

    def waterfall(self, subject: Hashable | None = None, *, top: int = 10, ax: Axes | None = None) -> Axes:
        """How one subject's mean attributions add up; by default the first subject's.

        A whisker shows where a bar ends in 90% of any refits.

        Examples:
            >>> ax = sa.explain(model, X[:50], X[50:150]).plot.waterfall(X.index[7])
        """
        position = 0 if subject is None else _find(subject, self.subjects, "subject")
        values = np.asarray(self.refits[position], dtype=float)
        order = np.argsort(-np.abs(values.mean(axis=0)), kind="stable")
        shown, rest = order[: _checked(top)], order[top:]
        names, values = [self._described(position, feature) for feature in shown], values.T
        steps = values[shown]
        if len(rest):
            names.append(f"{len(rest):,} other feature{'s' * (len(rest) > 1)}")
            steps = np.vstack([steps, values[rest].sum(axis=0)])
        mean, low, high = _spread(steps)
        base = 0.0 if self.base_values is None else float(self.base_values[position])
        # From the bottom up, so that the largest reason arrives at the total.
        ends = base + np.cumsum(mean[::-1])[::-1]
        starts, at = ends - mean, np.arange(len(mean))
        with drawing(ax, rows_size(len(names) + 2)) as ax:
            ax.use_sticky_edges = False
            ax.barh(at, mean, left=starts, height=0.65, color=[POSITIVE if x > 0 else NEGATIVE for x in mean])
            if self._several:
                ax.hlines(at, starts + low, starts + high, color=INK, linewidth=1.2)
            ax.axvline(base, color=GREY, linewidth=0.8, zorder=0)
            ax.axvline(ends[0], color=GREY, linewidth=0.8, linestyle="--", zorder=0)
            for row, step in enumerate(mean):
                ax.text(1.01, row, f"{step:+z.3g}", transform=ax.get_yaxis_transform(), va="center", size=9)
            name_rows(ax, names, width=40)
            who = label(self.subjects[position])
            if by_class(self.classes):
                who += f", predicted as {self.classes[position]}"
            # On the right, so that a long title runs over the names and not off the figure.
            ax.set_title(wrapped(f"Subject {who}: from {base:z.4g} to {ends[0]:z.4g}", 40), loc="right")
            whiskers = "; whiskers hold 90% of refits" * self._several
            ax.set_xlabel((self.output or "sum of attributions").capitalize() + whiskers)
        return ax

    def __repr__(self) -> str:
        return "Plots: importance, beeswarm, dependence, waterfall"

    @property
    def _several(self) -> bool:
        return bool(self.refits.shape[1] > 1)

    @property
    def _scale(self) -> str:
        return _in_brackets(self.output)

    def _leading(self, top: int) -> Ints:
        return _leading(self.ranking, top)

    def _sample(self) -> Ints:
        return evenly(len(self.subjects))

    def _chosen_classes(self, class_: Hashable) -> dict[str, Ints]:
        classes = by_class(self.classes)
        if class_ is None:
            return classes
        if not classes:
            raise InputError("All subjects are explained for one output, so leave class_ out.")
        if str(class_) not in classes:
            raise unknown_name("predicted class", class_, classes)
        return {str(class_): classes[str(class_)]}

    def _haze(self, ax: Axes, x: Floats, y: Floats) -> dict[str, Line2D]:
        """Draws the spread, and returns its entry for the legend."""
        if not self._several:
            return {}
        return {"90% of refits": ax.plot(x, y, color=_HAZE, linewidth=1, zorder=0.9, rasterized=True)[0]}

    def _described(self, subject: int, feature: int) -> str:
        name = label(self.ranking.index[feature])
        return name if self.inputs is None else f"{name} = {value_label(self.inputs.iat[subject, feature])}"


def by_class(classes: Any) -> dict[str, Ints]:
    """The positions of each class's subjects, the commonest class first. Empty unless there are several."""
    texts = np.array([str(one) for one in (() if classes is None else classes)])
    names, counts = np.unique(texts, return_counts=True)
    order = names[np.argsort(-counts, kind="stable")].tolist()
    return {name: np.flatnonzero(texts == name) for name in order} if len(order) > 1 else {}


def _kinds(classes: dict[str, Ints]) -> dict[str, Ints]:
    """By their words in a legend, sorted as in the effect curves. The rarest classes go together."""
    kinds = {f"predicted {name}": classes[name] for name in sorted(list(classes)[:_MOST_CLASSES])}
    rest = list(classes.values())[_MOST_CLASSES:]
    return kinds | ({"other classes": np.concatenate(rest)} if rest else {})


def importance(ranking: pd.DataFrame, output: str | None, *, top: int, ax: Axes | None) -> Axes:
    table = ranking.iloc[_leading(ranking, top)]
    with drawing(ax, rows_size(len(table))) as ax:
        at = np.arange(len(table))
        ax.barh(at, table["importance"], height=0.65, color=BLUE, alpha=0.75)
        if "importance_low" in table:
            whiskers = ax.hlines(at, table["importance_low"], table["importance_high"], color=INK, lw=1.2)
            legend_above(ax, [whiskers], ["95% of refits"])
        name_rows(ax, table.index)
        ax.set_xlabel(f"Mean absolute attribution{_in_brackets(output)}")
        ax.locator_params(axis="x", nbins=5)
    return ax


def _leading(ranking: pd.DataFrame, top: int) -> Ints:
    return np.argsort(-ranking["importance"].to_numpy(), kind="stable")[: _checked(top)]


def _in_brackets(output: str | None) -> str:
    return f" ({output})" if output else ""


def _checked(top: int) -> int:
    if not isinstance(top, int | np.integer) or top < 1:
        raise InputError(f"top must be a number of features, at least 1, but is {top!r}.")
    return top


def _find(name: Hashable, names: pd.Index, kind: str) -> int:
    """The position of a name, which may also be given as the text that the page shows."""
    for matches in (names.isin([name]), [str(own) == str(name) for own in names]):
        if np.any(matches):
            return int(np.argmax(matches))
    raise unknown_name(kind, name, names)


def _spread(values: Floats) -> tuple[Floats, Floats, Floats]:
    """The mean and the middle 90% along the second axis, that of the refits."""
    low, high = np.quantile(values, [0.05, 0.95], axis=1)
    return values.mean(axis=1, dtype=float), low, high


def _strokes(start: Floats, end: Floats) -> Floats:
    """Coordinates of many strokes as one broken line, which draws far faster than a collection."""
    return np.column_stack([start.ravel(), end.ravel(), np.full(start.size, np.nan)]).ravel()


def _swarm(values: Floats, span: float) -> Floats:
    """Offsets that pile up the dots of one row where they crowd."""
    bins = np.rint(values / (span or 1) * 80)
    place = pd.Series(bins).groupby(bins).cumcount().to_numpy()
    offsets = (place + 1) // 2 * np.where(place % 2, 1, -1)
    return 0.38 * offsets / max(np.abs(offsets).max(), 5)


def _ranks(column: pd.Series) -> Floats:
    """From 0 for the lowest value to 1 for the highest. Categories have no order, and get NaN."""
    feature = Feature.of(column)
    if feature.categorical and column.dtype.kind != "b" and not getattr(column.dtype, "ordered", False):
        return np.full(len(column), np.nan)
    ranks = pd.Series(feature.encode(column)).rank()
    return ((ranks - ranks.min()) / (ranks.max() - ranks.min() or 1)).to_numpy()


def _placed(ax: Axes, column: pd.Series) -> Floats:
    """Where the values lie on the x axis, which this sets up for numbers, dates or categories."""
    feature = Feature.of(column)
    if column.dtype.kind == "M":
        ax.xaxis_date()
        ax.tick_params(axis="x", labelrotation=30)
        return ((column.dt.tz_localize(None) - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy(float)
    if not feature.categorical:
        ax.locator_params(axis="x", nbins=5)
        return feature.encode(column)
    texts = pd.Series([value_label(value) for value in column])
    common = set(texts.value_counts().index[:_MOST_LEVELS])
    levels = [value_label(level) for level in [*feature.levels, None]]  # type: ignore[misc]
    levels = [level for level in dict.fromkeys(levels) if level in common]
    codes = pd.Index(levels).get_indexer(texts)
    names = levels + ["(other)"] * bool((codes < 0).any())
    name_columns(ax, range(len(names)), names)
    return codes % len(names) + np.random.default_rng(0).uniform(-0.28, 0.28, len(codes))
