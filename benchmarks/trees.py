"""The tree engine beside shap, shapiq, woodelf-explainer and CatBoost's own interventional values.

python -m benchmarks.trees [--data DIR] [--tables NAME ...] [--models NAME ...] [--compile]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import catboost
import lightgbm
import numpy as np
import pandas as pd
import woodelf
import xgboost
from sklearn import datasets, ensemble

import stability_audit as sa
from benchmarks.shap_trees import compute_tree_values
from benchmarks.timing import print_table, print_versions, timed
from stability_audit.data.schema import Floats, Schema
from stability_audit.explainers.base import Request
from stability_audit.explainers.trees.engine import shapley
from stability_audit.explainers.trust import mixed_rows
from stability_audit.models.predictor import Predictor
from stability_audit.models.trees.reading import read_forest

# Pairs of a subject count and a background size.
JOB_SIZES = ((100, 100), (1000, 100), (1000, 1000))
TRAINING_ROWS = 2000
MODELS: dict[str, Callable[[], Any]] = {
    "LightGBM": partial(lightgbm.LGBMRegressor, n_jobs=1, verbose=-1),
    "XGBoost": partial(xgboost.XGBRegressor, n_jobs=1),
    "CatBoost": partial(
        catboost.CatBoostRegressor, 100, thread_count=1, verbose=0, allow_writing_files=False
    ),
    "HistGradientBoosting": ensemble.HistGradientBoostingRegressor,
    "GradientBoosting": ensemble.GradientBoostingRegressor,
    "RandomForest": partial(ensemble.RandomForestRegressor, 10),
    "ExtraTrees": partial(ensemble.ExtraTreesRegressor, 10),
}
FIRST_CALL = """
import time, numpy, sklearn.tree, stability_audit as sa
X = numpy.random.default_rng(0).random((50, 3))
model, explain = sklearn.tree.DecisionTreeRegressor().fit(X, X[:, 0]), sa.explain
start = time.process_time()
explain(model, X, X)
print(f"{time.process_time() - start:.1f} s")
"""


def synthetic(_: Path | None) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3100, 30))
    signal = X[:, :10] @ np.linspace(1, 0.1, 10) + X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2])
    return X, signal + rng.normal(size=len(X))


def digits(_: Path | None) -> tuple[Any, Any]:
    return datasets.load_digits(return_X_y=True)


def parkinsons(data: Path) -> tuple[Any, Any]:
    table = pd.read_csv(data / "parkinsons_telemonitoring.csv")
    return table.drop(columns=["subject", "motor_UPDRS", "total_UPDRS"]), table["total_UPDRS"]


def abide(data: Path) -> tuple[Any, Any]:
    table = pd.read_csv(data / "abide1_male_controls_378.csv.gz")
    return table.drop(columns=["subject", "site", "age"]), table["age"]


TABLES: dict[str, Any] = {table.__name__: table for table in (synthetic, digits, parkinsons, abide)}


def with_ours(model: Any, rows: pd.DataFrame, background: pd.DataFrame) -> Floats:
    explanation = sa.explain(model, rows, background)
    assert explanation.engine == "tree"
    return np.asarray(explanation.values)


def with_shapiq(model: Any, rows: pd.DataFrame, background: pd.DataFrame) -> Floats:
    """Its own kernel. Its TreeExplainer would hand jobs of this size to woodelf."""
    from shapiq.tree.interventional import InterventionalTreeSHAPIQ

    explainer = InterventionalTreeSHAPIQ(model, background.to_numpy(), max_order=1, index="SV")
    return np.array([explainer.explain(row).get_n_order_values(1) for row in rows.to_numpy()])


def with_woodelf(model: Any, rows: pd.DataFrame, background: pd.DataFrame) -> Floats:
    return woodelf.WoodelfExplainer(model, background).shap_values(rows, verbose=False)


def with_catboost(model: Any, rows: pd.DataFrame, background: pd.DataFrame) -> Floats:
    # It insists on targets, though the values do not depend on them.
    data, reference = (catboost.Pool(table, np.arange(len(table))) for table in (rows, background))
    return model.get_feature_importance(data, "ShapValues", thread_count=1, reference_data=reference)[:, :-1]


def compare(name: str, model: Any, rows: pd.DataFrame, background: pd.DataFrame) -> list[str]:
    """Milliseconds, and ours against shap and against the fastest peer whose values agree with ours."""
    with_ours(model, rows[:1], background)  # Compiling is timed apart.
    ours, values = timed(partial(with_ours, model, rows, background), repeats=7)
    cells, shap_times, correct = [f"{ours * 1e3:.1f}", parts(model, rows, background)], [], []
    shap_kernels = [partial(compute_tree_values, experimental=flag) for flag in (False, True)]
    for peer in (*shap_kernels, with_shapiq, with_woodelf, with_catboost):
        # Their time is proportional to the background size, and they are behind at 100 rows already.
        is_outpaced = len(background) > 100 and peer in (shap_kernels[0], with_shapiq)
        if is_outpaced or (peer is with_catboost and name != "CatBoost"):
            cells.append("")
            continue
        if peer is with_shapiq:
            peer(model, rows[:1], background)  # It imports its readers late.
        seconds, theirs = timed(partial(peer, model, rows, background), budget=0.5)
        error = np.abs(theirs - values).max() / np.abs(values).max()
        cells.append(f"{seconds * 1e3:,.0f}" + (f" (off by {error:.1%})" if error > 1e-3 else ""))
        shap_times += [seconds] * (peer in shap_kernels)
        correct += [seconds] * bool(error <= 1e-3)
    return [
        *cells,
        f"{min(shap_times) / ours:.1f}x",
        f"{min(correct) / ours:.1f}x" if correct else "none is right",
    ]


def parts(model: Any, rows: pd.DataFrame, background: pd.DataFrame) -> str:
    """Our time in reading the model, in the model's own predictions for the check, and in the kernel."""
    schema = Schema.of(rows)
    subjects, reference = schema.encode(rows), schema.encode(background)
    outputs, predictor = np.zeros(len(rows), np.int64), Predictor.of(model, schema)
    checked = np.vstack(
        [subjects, reference, mixed_rows(Request(predictor, subjects, outputs, reference, 0))]
    )
    forest = read_forest(predictor, subjects)
    steps: list[Callable[[], object]] = [
        lambda: read_forest(Predictor.of(model, schema), subjects),
        partial(predictor, checked),
        partial(shapley, forest, forest.columns(subjects), outputs, forest.columns(reference), len(schema)),
    ]
    return " + ".join(f"{timed(step, repeats=5)[0] * 1e3:.1f}" for step in steps)


def measure(table: str, models: list[str], data: Path | None) -> Iterator[list[object]]:
    X, y = TABLES[table](data)
    order = np.random.default_rng(0).permutation(len(y))
    # Numbers that single precision holds exactly, so that the peers' rounding does not put them wrong.
    X = pd.DataFrame(np.asarray(X, np.float32)[order].astype(float)).add_prefix("x")
    sizes = [size for size in JOB_SIZES if size[0] + 2 * size[1] < len(X)]
    training = slice(max(sizes)[0], max(sizes)[0] + TRAINING_ROWS)
    for name in models:
        model = MODELS[name](random_state=0).fit(X[training], np.asarray(y)[order][training])
        for subject_count, background_size in sizes:
            timings = compare(name, model, X[:subject_count], X[training][:background_size])
            yield [table, name, subject_count, background_size, *timings]


def print_first_calls() -> None:
    with tempfile.TemporaryDirectory() as cache:
        for label in ("First call ever, compiling", "First call of a later process"):
            print(f"{label}: ", end="", flush=True)
            subprocess.run(
                [sys.executable, "-c", FIRST_CALL], env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder with the Parkinsons and ABIDE tables")
    parser.add_argument("--tables", nargs="*", choices=TABLES)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--compile", action="store_true", help="also time the first call")
    options = parser.parse_args()
    tables = options.tables or (list(TABLES) if options.data else ["synthetic", "digits"])
    print_versions("shap", "shapiq", "woodelf-explainer", "scikit-learn", "lightgbm", "catboost", "numba")
    if options.compile:
        print_first_calls()
    times = [
        "Ours",
        "Read + predict + kernel",
        "shap",
        "shap, experimental",
        "shapiq",
        "woodelf",
        "CatBoost's own",
    ]
    header = ["Table", "Model", "Subjects", "Background", *times, "Against shap", "Against the best"]
    print_table(header, (row for table in tables for row in measure(table, options.models, options.data)))


if __name__ == "__main__":
    main()
