"""Whether `sa.remedies` mends failing audits, and whether its passes hold on fresh samples.

python -m experiments.remedies simulated
python -m experiments.remedies real --data DIR    (DIR holds heart_disease_4sites.csv)
python -m experiments.remedies decisions --data DIR    (DIR holds freMTPL2freq.csv.gz)
python -m experiments.remedies noise
"""

import argparse
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import stability_audit as sa
from benchmarks.timing import print_table, timed
from experiments.calibration.common import simulated
from experiments.calibration.truth import between_samples
from stability_audit.data.schema import Floats
from stability_audit.formats import percent

OPTIONS: dict[str, Any] = {"explainers": "shap", "effects": None, "subjects": 150, "background": 30}
QUIET: dict[str, Any] = {"n_jobs": 1, "track": False, "progress": False}
_NETWORK = {"hidden_layer_sizes": (32,), "solver": "lbfgs", "max_iter": 60}
# For regression and for classification.
MODELS = {
    "linear": (Ridge(), LogisticRegression(max_iter=500)),
    "LightGBM": (LGBMRegressor(verbose=-1, n_jobs=1), LGBMClassifier(verbose=-1, n_jobs=1)),
    "forest": (RandomForestRegressor(20), RandomForestClassifier(20)),
    "network": (MLPRegressor(**_NETWORK), MLPClassifier(**_NETWORK)),
}
SIMULATIONS = {
    "simulated, correlated": partial(simulated, signal=0.5, features=30, correlated=True),
    "simulated, weak": partial(simulated, signal=0.2, features=30),
}
_ROWS, _FRESH_SAMPLES, _FRESH_ROWS = 750, 12, 5_000
_RETRAINING_SAMPLE_COUNT = 6
_PREDICTION_FAULTS = ["miscalibrated", "changes too many decisions"]

# Returns X and y of the sample with this index. Samples with different indices are disjoint.
type Sampler = Callable[[int], tuple[Any, Any]]


def _real_tables(data: Path | None) -> Iterator[tuple[str, pd.DataFrame, pd.Series, dict[str, Any]]]:
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    yield "diabetes", X, (y - y.mean()) / y.std(), {}
    yield "breast cancer", *load_breast_cancer(return_X_y=True, as_frame=True), {}
    if data is not None:
        heart = pd.read_csv(data / "heart_disease_4sites.csv")
        yield (
            "heart, by site",
            heart.drop(columns=["disease", "site"]),
            heart["disease"],
            {"sites": heart["site"]},
        )


def _prepared(model: Any, X: pd.DataFrame) -> Any:
    if len(X.select_dtypes("number").columns) == X.shape[1]:
        return make_pipeline(StandardScaler(), model)
    text = (
        OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        make_column_selector(dtype_exclude="number"),
    )
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    return make_pipeline(make_column_transformer(text, remainder=numbers), model)


def _against_fresh_samples(found: sa.Remedies, model: Any, X: Floats, draw: Callable[..., Any]) -> Floats:
    """How far the confirmed mean and median replicability are too high, and the true change in skill."""
    audit, names = found.audit, list(found.audit.features)
    sets = [[names.index(name) for name in members] for members in found.options.get("summed", {}).values()]
    sets += [[position] for position in range(len(names)) if all(position not in each for each in sets)]
    # As large as a fold's training part.
    samples = [(*draw(_ROWS * 4 // 5, seed=[1, number]), None) for number in range(_FRESH_SAMPLES)]
    truth = between_samples(
        found.recipe,
        samples,
        X[audit.subjects],
        audit.local["background"].to_numpy(),
        lambda values: np.column_stack([values[:, members].sum(axis=1) for members in sets]),
    )
    judged, row = ~audit.table("subjects")["quiet"].to_numpy(), audit.summary.loc["shap"]
    test = draw(_FRESH_ROWS, seed=2)
    after, before = (
        np.mean(
            [clone(each).set_params(random_state=0).fit(*sample[:2]).score(*test) for sample in samples[:3]]
        )
        for each in (found.recipe, model)
    )
    too_high = row["replicability"] - truth.mean(), row["replicability_median"] - np.median(truth[judged])
    return np.array([*too_high, after - before])


def _describe_predictions(search: sa.Remedies) -> list[str]:
    """Return the cells for miscalibration, decision change, and the candidates that these ruled out."""
    before, after = search.table.loc["original"], search.table.loc[search.best]
    fault_counts = search.table["outcome"].value_counts().reindex(_PREDICTION_FAULTS, fill_value=0)
    return [
        f"{before['miscalibration']:.3f} to {after['miscalibration']:.3f}",
        f"{percent(after['decision_change'])} ({percent(after['retraining_decision_change'])})",
        f"{' + '.join(map(str, fault_counts))} of {(search.table['fits'] > 0).sum() - 1}",
    ]


def _draw_loans(index: int) -> tuple[Floats, Any]:
    """About one in nine loans defaults. Sample 0 is the large test set."""
    X, risk = simulated(20_000 if index == 0 else 3_000, 1.0, [4, index], features=10, correlated=True)
    return X, risk + np.random.default_rng([5, index]).logistic(size=len(X)) > 2.4


def _list_populations(data: Path | None) -> Iterator[tuple[str, Sampler, float]]:
    """Yield each population's name, sampler and cutoff."""
    yield "simulated loans", _draw_loans, 0.2
    if data is not None:
        policies = pd.read_csv(data / "freMTPL2freq.csv.gz").sample(frac=1, random_state=0)
        X = policies[["Exposure", "VehPower", "VehAge", "DrivAge", "BonusMalus"]].assign(
            Density=np.log(policies["Density"])
        )
        X, y = ((X - X.mean()) / X.std()).to_numpy(), policies["ClaimNb"].to_numpy() > 0

        def draw_policies(index: int) -> tuple[Floats, Any]:
            rows = slice(-20_000, None) if index == 0 else slice(index * 6_000, (index + 1) * 6_000)
            return X[rows], y[rows]

        yield "insurance claims", draw_policies, 0.08


def _compute_change(first: Any, second: Any) -> float:
    return float((first != second).sum() / (first | second).sum())


def _measure_decisions(model: Any, draw_sample: Sampler, cutoff: float) -> list[str]:
    """Search on one sample, and compare its figures with those of full-size models on fresh rows."""
    reason_codes, test_rows = sa.ReasonCodes(count=2, cutoff=cutoff), draw_sample(0)[0]
    search = sa.remedies(model, *draw_sample(1), reason_codes=reason_codes, **OPTIONS, **QUIET)

    def flag_rows(recipe: Any, index: int) -> Any:
        fitted = clone(recipe).set_params(random_state=index).fit(*draw_sample(index))
        return fitted.predict_proba(test_rows)[:, 1] >= cutoff

    originals = [flag_rows(model, index) for index in range(1, _RETRAINING_SAMPLE_COUNT + 1)]
    remedied = flag_rows(search.recipe, 1)
    retraining = np.mean([_compute_change(*pair) for pair in combinations(originals, 2)])
    before, after = search.table.loc["original"], search.table.loc[search.best]
    return [
        f"{before['status']} to {search.status}",
        search.best,
        *_describe_predictions(search),
        f"{_compute_change(originals[0], remedied):.0%} ({retraining:.0%})",
        f"{before['flagged_share']:.1%} to {after['flagged_share']:.1%}",
        f"{originals[0].mean():.1%} to {remedied.mean():.1%}",
    ]


def study_decisions(data: Path | None) -> None:
    """Searches with a cutoff, for every population with every kind of model."""
    header = ["Population", "Model", "Status", "Best", "Miscalibration", "Decisions changed (by retraining)"]
    print_table(
        [*header, "Ruled out", "On fresh samples", "Beyond the cutoff", "On fresh rows"],
        (
            [name, kind, *_measure_decisions(classifier, draw_sample, cutoff)]
            for name, draw_sample, cutoff in _list_populations(data)
            for kind, (_, classifier) in MODELS.items()
        ),
    )


def cases(study: str, data: Path | None) -> None:
    """Every table with every kind of model. A case that passes as it is does not count."""
    outcomes, errors, costs = Counter[tuple[str, str]](), [], []

    def row(table: str, kind: str, model: Any, X: Any, y: Any, **own: Any) -> list[str]:
        options = OPTIONS | QUIET | own
        seconds, found = timed(lambda: sa.remedies(model, X, y, **options), repeats=1)
        before, after = found.table.loc["original"], found.table.loc[found.best]
        cells = [table, kind, f"{before['status']}, {before['replicability']:.2f}"]
        if before["status"] == "pass":
            return [*cells, *[""] * 9]
        outcomes[before["status"], found.status] += 1
        costs.append(seconds / timed(lambda: sa.audit(model, X, y, **options), repeats=1)[0])
        skill = "{skill_change:+z.3f} ({skill_change_low:+z.2f} to {skill_change_high:+z.2f})".format(**after)
        cells += [found.best, f"{found.status}, {after['replicability']:.2f}", skill, f"{costs[-1]:.1f}"]
        cells += _describe_predictions(found)
        if table not in SIMULATIONS:
            return [*cells, "", ""]
        errors.append(_against_fresh_samples(found, model, X, SIMULATIONS[table]))
        return [*cells, f"{errors[-1][1]:+z.3f}", f"{errors[-1][2]:+z.3f}"]

    def rows() -> Iterator[list[str]]:
        for table, draw in SIMULATIONS.items() if study == "simulated" else ():
            for kind, (model, _) in MODELS.items():
                yield row(table, kind, model, *draw(_ROWS, seed=0))
        for table, X, y, own in _real_tables(data) if study == "real" else ():
            for kind, models in MODELS.items():
                yield row(table, kind, _prepared(models[y.nunique() == 2], X), X, y, **own)

    header = ["Table", "Model", "Before", "Best", "After", "Change in skill", "Audits spent"]
    header += ["Miscalibration", "Decisions changed (by retraining)", "Ruled out"]
    print_table([*header, "Too high by", "True change in skill"], rows())
    for (before, after), count in sorted(outcomes.items()):
        print(f"{before} to {after}: {count}")
    if errors:
        print("Too high on average: mean {:+.3f}, median {:+.3f}".format(*np.mean(errors, axis=0)))
    print(f"Audits spent, by CPU time: median {np.median(costs):.1f}, most {max(costs):.1f}")


def noise(data_sets: int = 50) -> None:
    """Targets that have nothing to do with the features, for each kind of model in turn."""
    outcomes = Counter[tuple[str, str]]()
    for number in range(data_sets):
        kind = list(MODELS)[number % len(MODELS)]
        X, y = simulated(200, "none", [3, number], features=10, correlated=number % 8 < 4)
        found = sa.remedies(MODELS[kind][0], X, y, **OPTIONS | {"subjects": 40}, **QUIET, seed=number)
        outcomes[kind, found.status] += 1
        print(f"{number} {kind}: {found.status}, best of {len(found.table)} is {found.best}", flush=True)
    print_table(["Model", "Status", "Data sets"], ([*key, count] for key, count in sorted(outcomes.items())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["simulated", "real", "decisions", "noise"])
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    if arguments.study == "noise":
        noise()
    elif arguments.study == "decisions":
        study_decisions(arguments.data)
    else:
        cases(arguments.study, arguments.data)


if __name__ == "__main__":
    main()
