"""Whether one explainer, or one model, is steadier than another.

Subjects share their models, so a test over subjects alone takes one lucky refit for many findings. The
test that decides also counts the refits, and the data set itself, as samples.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import scipy

from stability_audit.data.schema import Floats
from stability_audit.stats.accidents import by_fold, standard_error
from stability_audit.stats.bootstrap import Grouping
from stability_audit.stats.correlation import ratio
from stability_audit.stats.growth import replicability
from stability_audit.stats.measures import main_measure
from stability_audit.stats.scores import Scores, per_subject

ALPHA = 0.05
# A source of error, as its variance and its degrees of freedom.
type _Source = tuple[float, float]
_ROUNDING = 1e-12
_NEARLY_ONE = 1 - 1e-9
# The correlation of the growth's error with the pairs'. The rest of it comes from the quarters.
_WITH_THE_PAIRS = 0.6
_DIFFERENCE = ("first_value", "second_value", "difference", "difference_low", "difference_high")
_BY_SUBJECT = ("rank_sum", "rank_sum_p", "cohen_d", "signed_rank", "signed_rank_p", "cohen_dz")


@dataclass(frozen=True, eq=False)
class Jackknife:
    """A figure, and what it becomes without each fit (or pair of halves) and without each group."""

    value: float
    without_fit: Floats  # (fold, fit)
    without_group: Floats  # (group,)
    # (fold, accident): what another data set would change.
    accidents: Floats
    # What one standard error of the learning curve's next step would change.
    doubt: float = 0.0

    @classmethod
    def of(cls, scores: Scores, grouping: Grouping, measure: str) -> Jackknife:
        """Of "intra_consistency" or "replicability". A subject without an r counts as 0."""
        if measure == "intra_consistency":
            return cls(*_left_out(scores.values[measure], grouping), np.zeros((1, 1)))
        apart, without_pair, without_group = _left_out(scores.values["apart"], grouping)
        growth, error = scores.values["growth"][0], scores.errors["growth"]
        value = float(replicability(apart, growth))
        by_apart = growth / (1 + (growth - 1) * abs(apart)) ** 2
        by_growth = value * (1 - abs(value))
        # The growth's error rides on the pairs', so that it cancels as far as two sides share their luck.
        moved = without_pair - apart
        own_error = np.sqrt(_jackknife_variance(moved))
        direct, through_growth = by_apart * own_error, abs(by_growth) * error.by_fits
        both = np.sqrt(direct**2 + through_growth**2 + 2 * _WITH_THE_PAIRS * direct * through_growth)
        return cls(
            value,
            value + moved * both / (own_error or 1),
            replicability(without_group, growth),
            by_apart * by_fold(scores.accidents["apart"], grouping.folds),
            by_growth * error.by_data,
        )

    @property
    def variance(self) -> float:
        groups = _jackknife_variance(self.without_group) if len(self.without_group) > 1 else 0
        return _jackknife_variance(self.without_fit) + groups + standard_error(self.accidents) ** 2

    def of_shared_models(self) -> Jackknife:
        """With its accidents as one, since those of the same models move every explainer the same way."""
        return replace(self, accidents=np.array([[standard_error(self.accidents)]]))

    @classmethod
    def from_table(cls, table: pd.DataFrame) -> Jackknife:
        def grid(part: str) -> Floats:
            rows = table[table["part"] == part]
            return rows["value"].to_numpy().reshape(rows["fold"].nunique(), -1)

        value, without_fit, without_group, accidents, doubt = (grid(part.name) for part in fields(cls))
        return cls(value.item(), without_fit, without_group[0], accidents, doubt.item())

    def to_table(self) -> pd.DataFrame:
        grids = {name: np.atleast_2d(part) for name, part in vars(self).items()}
        return pd.DataFrame(
            {
                "part": np.repeat(list(grids), [grid.size for grid in grids.values()]),
                "fold": np.concatenate([np.indices(grid.shape)[0].ravel() for grid in grids.values()]),
                "value": np.concatenate([grid.ravel() for grid in grids.values()]),
            }
        )


def difference(first: Jackknife, second: Jackknife, *, paired: bool = True) -> dict[str, float]:
    """First minus second, with a 95% interval and a p-value. `paired` says that the subjects are the same.

    `data_reach` is how far the interval would still reach with unlimited refits and subjects.
    """
    of_audit, of_data = _sources(first, second, paired)
    variances, freedom = np.transpose(of_audit + of_data)
    values, error = np.array([first.value, second.value]), np.sqrt(variances.sum())
    # A correlation's error shrinks near 1, so each side takes its share of a shift on Fisher's scale.
    r, own = (
        np.clip(values, -_NEARLY_ONE, _NEARLY_ONE),
        np.array([first.variance, second.variance]) + _ROUNDING**2,
    )
    fisher, pace = np.arctanh(r), own / own.sum() / (1 - r**2)

    def shifted(by: float) -> float:
        return float(np.tanh(fisher[0] + by * pace[0]) - np.tanh(fisher[1] - by * pace[1]))

    to_a_tie = abs(fisher[0] - fisher[1]) / pace.sum()
    if np.isnan(error):
        reach, p_value = np.nan, np.nan
    elif error < _ROUNDING:
        reach, p_value = 0.0, float(to_a_tie < 1e3 * _ROUNDING)
    else:
        satterthwaite = error**4 / (variances**2 / freedom).sum()
        reach = error * -scipy.special.stdtrit(satterthwaite, ALPHA / 2)
        p_value = 2 * scipy.special.stdtr(satterthwaite, -to_a_tie / error)
    figures = (*values, values[0] - values[1], shifted(-reach), shifted(reach))
    data_reach = -scipy.special.ndtri(ALPHA / 2) * np.sqrt(sum(variance for variance, _ in of_data))
    return dict(zip(_DIFFERENCE, figures, strict=True)) | {"p_unadjusted": p_value, "data_reach": data_reach}


def _sources(first: Jackknife, second: Jackknife, paired: bool) -> tuple[list[_Source], list[_Source]]:
    """The errors of the difference: those of the audits' draws, and those of the data."""

    def sides(part: str) -> list[Floats]:
        a, b = getattr(first, part), getattr(second, part)
        return [a - b] if paired and a.shape == b.shape else [a, b]

    # A lone group is all that the audit speaks of, but a lone fit leaves the noise unknown.
    samples = [of_fold for part in sides("without_fit") for of_fold in part]
    samples += [part for part in sides("without_group") if len(part) > 1]
    accidents = [(standard_error(part) ** 2, float(first.without_fit.size)) for part in sides("accidents")]
    return (
        [(_jackknife_variance(sample), len(sample) - 1) for sample in samples],
        [*accidents, ((first.doubt - second.doubt) ** 2, np.inf)],
    )


def _jackknife_variance(left_out: Floats) -> float:
    """Summed over folds, if there are several."""
    return float((left_out.shape[-1] - 1) * left_out.var(axis=-1).sum())


def decided(rows: list[dict[str, Any]], extra: tuple[str, ...] = ()) -> pd.DataFrame:
    """Differences as a table, with Holm's correction across them and the steadier side of each."""
    numbers = [*_DIFFERENCE, "p_value", "p_unadjusted"]
    table = pd.DataFrame(rows, columns=["first", "second", "measure", *numbers, "steadier", *extra])
    table = table.astype(dict.fromkeys(numbers, float))
    table["p_value"] = table["p_unadjusted"]
    if table["p_unadjusted"].count() > 1:
        import pingouin

        table["p_value"] = pingouin.multicomp(table["p_unadjusted"].to_numpy(), method="holm")[1]
    ahead = table["first"].where(table["difference"] > 0, table["second"])
    table["steadier"] = ahead.where(table["p_value"] < ALPHA, "")
    return table.astype(dict.fromkeys(("first", "second", "measure", "steadier"), str))


def compare_explainers(scores: Mapping[str, Scores], grouping: Grouping) -> pd.DataFrame:
    """A row for each pair of explainers."""
    measure = main_measure(with_pairs=all("apart" in own.values for own in scores.values())).name
    jackknives = {
        name: Jackknife.of(own, grouping, measure).of_shared_models() for name, own in scores.items()
    }
    each = {name: per_subject(own.values["intra_consistency"]) for name, own in scores.items()}
    rows = [
        {"first": first, "second": second, "measure": measure}
        | difference(jackknives[first], jackknives[second])
        | _by_subject(each[first], each[second])
        for first, second in combinations(scores, 2)
    ]
    return decided(rows, _BY_SUBJECT).astype(dict.fromkeys(_BY_SUBJECT, float))


def _left_out(score: Floats, grouping: Grouping) -> tuple[float, Floats, Floats]:
    subjects, fits = score.shape
    mean = float(score.mean())
    totals = by_fold(score, grouping.folds)
    without_fit = mean - ratio(totals - totals.mean(axis=1, keepdims=True), fits - 1)
    others = subjects * mean - np.bincount(grouping.groups, score.mean(axis=1))
    return mean, without_fit, ratio(others, subjects - np.bincount(grouping.groups))


def _by_subject(first: Floats, second: Floats) -> dict[str, float]:
    """The usual tests on one value per subject. They ignore that subjects share models."""
    # Without the rounding, two perfectly steady explainers would be ranked by their last digits.
    first, second = first.round(12), second.round(12)
    gaps = first - second
    rank_sum = scipy.stats.ranksums(first, second)
    signed_rank = scipy.stats.wilcoxon(gaps) if gaps.any() else (0.0, 1.0)
    d = d_z = np.nan if gaps.any() else 0.0
    if len(gaps) > 1 and gaps.std() > _ROUNDING:
        import pingouin

        # Its paired d is the unpaired one again, so d_z is the one-sample d of the differences.
        d, d_z = pingouin.compute_effsize(first, second), np.squeeze(pingouin.compute_effsize(gaps, [0.0]))
    return dict(zip(_BY_SUBJECT, map(float, (*rank_sum, d, *signed_rank, d_z)), strict=True))
