"""Replicability from one data set, against the r between models trained on truly fresh samples."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.linear_model import PoissonRegressor

import stability_audit as sa
from benchmarks.timing import print_table
from experiments.calibration.common import MODELS, audit, simulated
from stability_audit.data.schema import Floats
from stability_audit.stats.comparison import Jackknife, difference

# Sample i of a population, as X, y and weights. Different numbers give disjoint samples.
type Draw = Callable[[int], tuple[Any, Any, Any]]

FIGURES = ("replicability", "replicability_median", "replicability_p10")
_POPULATION, _SUBJECTS, _BACKGROUND = 300, 80, 20


def between_samples(
    model: Any,
    samples: Iterable[tuple[Any, Any, Any]],
    subjects: Any,
    background: Any,
    summed: Callable[[Floats], Floats] = np.asarray,
) -> Floats:
    """Each subject's mean r between the SHAP values of models trained on different samples."""
    explained = []
    for number, (X, y, weights) in enumerate(samples):
        seed = {"random_state": number} if "random_state" in model.get_params() else {}
        fitted = clone(model).set_params(**seed).fit(X, y, sample_weight=weights)
        explained.append(summed(sa.explain(fitted, subjects, background).values))
    pairs = np.triu_indices(len(explained), 1)
    # A constant model has no r. It scores 0, here and in an audit where every model is constant.
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.array(
            [np.nan_to_num(np.corrcoef(own)[pairs]).mean() for own in np.stack(explained, axis=1)]
        )


@dataclass(frozen=True)
class Trial:
    """A row of the summary for each data set, and the true value of each figure."""

    found: pd.DataFrame
    truth: pd.Series
    jackknives: Sequence[Jackknife] = ()

    @classmethod
    def of(
        cls, rows: Iterable[pd.Series], subjects: pd.DataFrame, jackknives: Sequence[Jackknife] = ()
    ) -> Trial:
        """`subjects` are those of all the audits, with their `truth` and whether they are `quiet`."""
        quantiles = subjects.loc[~subjects["quiet"], "truth"].quantile([0.5, 0.1])
        found = pd.DataFrame(rows).reset_index(drop=True).select_dtypes("number").fillna(0)
        return cls(found, pd.Series([subjects["truth"].mean(), *quantiles], FIGURES), jackknives)

    @property
    def errors(self) -> pd.Series:
        return self.found[list(FIGURES)].mean() - self.truth

    @property
    def coverage(self) -> pd.Series:
        held = {
            n: (self.found[f"{n}_low"] <= true) & (true <= self.found[f"{n}_high"])
            for n, true in self.truth.items()
        }
        return pd.DataFrame(held).mean()


@dataclass(frozen=True)
class Population:
    draw: Draw
    # How many samples the truth is taken from. Without a signal it takes none: it is 0 by symmetry.
    samples: int = 120

    def truth(self, model: Any) -> Floats:
        subjects, background = self.outsiders()
        if not self.samples:
            return np.zeros(len(subjects))
        return between_samples(model, map(self.draw, range(1, self.samples + 1)), subjects, background)

    def outsiders(self) -> tuple[Floats, Floats]:
        """The subjects to draw from, and the background."""
        rows = self.draw(0)[0]
        return rows[:_POPULATION], rows[-_BACKGROUND:]


def against_truth(model: Any, population: Population, data_sets: int, **options: Any) -> Trial:
    """Each audit has its own data set and subjects. Those are new rows, so that all of its rows train."""
    (outsiders, background), truth = population.outsiders(), population.truth(model)
    rows, subjects, jackknives = [], [], []
    for number in range(1, data_sets + 1):
        X, y, weights = population.draw(number)
        chosen = np.random.default_rng(number).choice(len(outsiders), _SUBJECTS)
        own = {"subjects": outsiders[chosen], "background": background, "cv": 2, "seed": number}
        result = audit(model, X, y, sample_weight=weights, **own | options)
        passed = result.verdict.checks.set_index("check").loc["replicability", "status"] == "pass"
        rows.append(pd.Series({**result.summary.loc["shap"], "passed": int(passed)}))
        subjects.append(result.table("subjects").assign(truth=truth[chosen]))
        jackknives.append(Jackknife.from_table(result.table("jackknife").query("measure == 'replicability'")))
    return Trial.of(rows, pd.concat(subjects), jackknives)


def covered_differences(first: Trial, second: Trial, *, same_data: bool) -> float:
    """How often the interval of `sa.compare` holds the true difference."""
    true = (first.truth - second.truth)["replicability"]
    pairs = zip(first.jackknives, second.jackknives[0 if same_data else 1 :], strict=False)
    found = pd.DataFrame(difference(*pair, paired=same_data) for pair in pairs)
    return float(((found["difference_low"] <= true) & (true <= found["difference_high"])).mean())


def simulation(signal: str | float, *, correlated: bool = False, samples: int = 120) -> Population:
    def draw(number: int) -> tuple[Floats, Floats, None]:
        return *simulated(400, signal, [13, number], correlated=correlated), None

    return Population(draw, 0 if signal == "none" else samples)


def insurance(data: Path, rows: int) -> Population:
    """Claims per year of exposure, from the seven numeric and ordered columns."""
    table = pd.read_csv(data / "freMTPL2freq.csv.gz").sample(frac=1, random_state=2)
    X = table[["VehPower", "VehAge", "DrivAge", "BonusMalus"]].assign(
        Density=np.log(table["Density"]),
        Area=pd.Categorical(table["Area"]).codes,
        VehGas=pd.Categorical(table["VehGas"]).codes,
    )
    columns = (X - X.mean()) / X.std(), table["ClaimNb"] / table["Exposure"], table["Exposure"]

    def draw(number: int) -> tuple[Any, Any, Any]:
        X, y, weights = (column[number * rows : (number + 1) * rows].to_numpy() for column in columns)
        return X, y, weights

    return Population(draw, len(table) // rows - 1)


def _cases(data: Path | None) -> Iterator[tuple[str, str, Any, Population]]:
    for name in ("ridge", "lasso", "forest", "boosting", "network"):
        for signal in ("strong", "weak", "none"):
            yield name, signal, MODELS[name](), simulation(signal)
    if data is not None:
        policies = insurance(data, 10_000)
        yield "Poisson GLM", "insurance", PoissonRegressor(alpha=1e-4, solver="newton-cholesky"), policies
        yield "Poisson boosting", "insurance", MODELS["boosting"]().set_params(objective="poisson"), policies
    for signal in ("strong", "weak"):
        yield "default LightGBM", signal, MODELS["default LightGBM"](), simulation(signal)
    for name in ("ridge", "lasso", "tree", "default LightGBM"):
        yield name, "medium, correlated", MODELS[name](), simulation("medium", correlated=True)
    for name in ("ridge", "default LightGBM"):
        yield name, "strong, correlated", MODELS[name](), simulation("strong", correlated=True)


def percents(shares: Iterable[float]) -> list[str]:
    return [f"{share:.0%}" for share in shares]


def report(data: Path | None, data_sets: int = 40) -> None:
    trials: dict[tuple[str, str], Trial] = {}

    def row(name: str, signal: str, model: Any, population: Population) -> list[str]:
        # Ridge is cheap, and its figures vary most from data set to data set.
        trial = trials[name, signal] = against_truth(
            model, population, data_sets * (3 if name == "ridge" else 1)
        )
        found = trial.found
        figures = (
            trial.truth["replicability"],
            found["replicability"].std(),
            found["intra_consistency"].mean(),
        )
        errors = (f"{error:+z.3f}" for error in trial.errors)
        return [name, signal, *(f"{figure:z.2f}" for figure in figures), *errors, *percents(trial.coverage)]

    columns = [f"{kind}: {figure}" for kind in ("Error", "Covered") for figure in ("mean", "median", "10th")]
    print_table(
        ["Model", "Signal", "Truth", "SD", "Intra-consistency", *columns], (row(*c) for c in _cases(data))
    )
    errors = pd.DataFrame(trial.errors for trial in trials.values())
    coverage = pd.DataFrame(trial.coverage for trial in trials.values())
    overall = {
        "Covered on average": percents(coverage.mean()),
        "Covered in the worst case": percents(coverage.min()),
        "Mean absolute error": [f"{error:.3f}" for error in errors.abs().mean()],
        "Most too high": [f"{error:+z.3f}" for error in errors.max()],
    }
    print()
    print_table(["", "Mean", "Median", "10th percentile"], ([name, *own] for name, own in overall.items()))

    rivals = [(trials[a], trials[b]) for a, b in combinations(trials, 2) if a[1] == b[1]]
    compared = {
        "Two models, one data set": [covered_differences(*pair, same_data=True) for pair in rivals],
        "Two models, two data sets": [covered_differences(*pair, same_data=False) for pair in rivals],
        "One model, two data sets": [
            covered_differences(own, own, same_data=False) for own in trials.values()
        ],
    }
    print()
    print_table(
        ["Difference between", "Cases", "Covered on average", "Covered in the worst case"],
        ([name, len(own), *percents([np.mean(own), min(own)])] for name, own in compared.items()),
    )
