"""Batched LIME beside the lime package, from the fitted model to the values.

python -m benchmarks.lime [--data DIR]
"""

import argparse
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from lime.lime_tabular import LimeTabularExplainer
from scipy import stats
from sklearn.datasets import load_breast_cancer, load_digits, make_friedman1
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.timing import print_table, print_versions, timed
from stability_audit.explainers.explanation import explain

SAMPLES = 5000
HEADER = (
    "Case",
    "Features",
    "Subjects",
    "Ours",
    "Model's share",
    "lime",
    "Ratio",
    "r with lime",
    "r with itself",
)


@dataclass(frozen=True)
class Case:
    """The package explains each subject apart, so it may be timed on `timed_subjects` and scaled."""

    name: str
    model: Any
    X: np.ndarray
    y: np.ndarray
    subjects: int
    timed_subjects: int | None = None


def cases(data: Path | None) -> Iterator[Case]:
    options: dict[str, Any] = {"verbose": -1, "n_jobs": 1}

    def friedman(width: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
        return make_friedman1(rows, width, noise=1, random_state=0)

    yield Case("Friedman, LightGBM", LGBMRegressor(**options), *friedman(30, 1000), 200)
    yield Case("Friedman, LightGBM", LGBMRegressor(**options), *friedman(30, 1000), 500, 20)
    yield Case("Friedman, ridge", Ridge(), *friedman(30, 1000), 500, 20)
    yield Case("Friedman, ridge", Ridge(), *friedman(2000, 400), 22, 2)
    yield Case(
        "Breast cancer, LightGBM", LGBMClassifier(**options), *load_breast_cancer(return_X_y=True), 200, 20
    )
    yield Case(
        "Digits, LightGBM", LGBMClassifier(n_estimators=20, **options), *load_digits(return_X_y=True), 200, 10
    )
    if data is None:
        return
    table = pd.read_csv(data / "parkinsons_telemonitoring.csv").drop(columns=["subject", "motor_UPDRS"])
    y, X = table.pop("total_UPDRS").to_numpy(), table.to_numpy(float)
    yield Case("Parkinsons, forest", RandomForestRegressor(max_features=0.3, random_state=0), X, y, 200, 10)
    table = pd.read_csv(data / "abide1_male_controls_378.csv.gz").drop(columns=["subject", "site"])
    y, X = table.pop("age").to_numpy(), table.to_numpy(float)
    network = MLPRegressor(hidden_layer_sizes=(512,) * 4, max_iter=10, random_state=0)
    yield Case("ABIDE, ridge", make_pipeline(StandardScaler(), Ridge(100)), X, y, 22)
    yield Case("ABIDE, 4 x 512 network", make_pipeline(StandardScaler(), network), X, y, 22, 5)


def with_the_package(model: Any, rows: np.ndarray, X: np.ndarray) -> tuple[float, float, np.ndarray]:
    """Seconds to set up, seconds for each row, and the weights of all features, with no selection."""
    classifies = hasattr(model, "predict_proba")
    mode, predict = ("classification", model.predict_proba) if classifies else ("regression", model.predict)
    labels = model.predict(rows) if len(getattr(model, "classes_", ())) > 2 else np.ones(len(rows), int)
    setup, package = timed(lambda: LimeTabularExplainer(X, mode, feature_selection="none", random_state=0), 1)

    def weights(row: np.ndarray, label: int) -> list[float]:
        found = package.explain_instance(row, predict, [label], num_features=len(row), num_samples=SAMPLES)
        return [weight for _, weight in sorted(found.local_exp[label])]

    seconds, values = timed(lambda: list(map(weights, rows, labels, strict=True)), 1)
    return setup, seconds / len(rows), np.array(values)


def measure(case: Case) -> tuple[object, ...]:
    _, model = timed(lambda: case.model.fit(case.X, case.y), 1)
    rng = np.random.default_rng(0)
    rows = rng.permutation(case.X)[: case.subjects]

    def ours(seed: int) -> np.ndarray:
        return explain(model, rows, case.X, "lime", "prediction", seed).values

    seconds, values = timed(lambda: ours(0), 5)
    sample = rng.permuted(rng.choice(case.X, SAMPLES + len(rows)), axis=0)
    asking, _ = timed(lambda: getattr(model, "predict_proba", model.predict)(sample))
    setup, each, theirs = with_the_package(model, rows[: case.timed_subjects], case.X)
    peer = setup + each * len(rows)
    compared = theirs, timed(lambda: ours(1), 1)[1][: len(theirs)]
    return (
        case.name,
        f"{rows.shape[1]:,}",
        len(rows),
        f"{seconds * 1000:.0f} ms",
        f"{asking / seconds:.0%}",
        f"{peer:.1f} s" + (" (scaled)" if case.timed_subjects else ""),
        f"{peer / seconds:.0f}x",
        *(
            f"{stats.pearsonr(values[: len(other)], other, axis=1).statistic.mean():.3f}"
            for other in compared
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="folder with the ABIDE and Parkinsons tables")
    data = parser.parse_args().data
    warnings.simplefilter("ignore")
    print_versions("lime", "numba", "numpy", "scikit-learn", "lightgbm")
    X = np.random.default_rng(0).normal(size=(50, 3))
    first_call, _ = timed(lambda: explain(lambda table: table[:, 0], X, X, "lime"), 1)
    print(f"First call, which compiles the kernels or loads them from the cache: {first_call:.1f} s\n")
    print_table(HEADER, map(measure, cases(data)))


if __name__ == "__main__":
    main()
