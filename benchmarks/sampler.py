"""The sampler against the explainers of shap, lightshap and shapiq, at equal error.

Every model is handed over as a bare function, so no exact engine takes it. The sampler has its defaults.
"""

import argparse
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import lightgbm
import numpy as np
from sklearn import datasets
from sklearn.ensemble import RandomForestRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale
from sklearn.svm import SVR

from benchmarks.peers import BACKGROUND, Case, Function, fastest, measured, split, warm_up
from benchmarks.timing import print_table
from stability_audit.data.schema import Floats
from stability_audit.explainers.explanation import explain
from stability_audit.explainers.shap import Shap

SUBJECTS = 8
# How often the subjects stand in one job, and the seeds. Each copy is sampled on its own, as in an audit.
JOBS = (1, 3), (12, 1)


def boosting(X: Floats, y: Floats, subjects: int) -> Case:
    X, y, rows, background = split(X, y, subjects)
    objective = "binary" if len(np.unique(y)) == 2 else "regression"
    booster = lightgbm.train(
        {"objective": objective, "verbose": -1, "num_threads": 1}, lightgbm.Dataset(X, y)
    )
    function = partial(booster.predict, raw_score=True, num_threads=1)
    return Case(function, rows, background, explain(booster, rows, background).values)


def forest(X: Floats, y: Floats, subjects: int) -> Case:
    X, y, rows, background = split(X, y, subjects)
    model = RandomForestRegressor(50, random_state=0).fit(X, y)
    return Case(model.predict, rows, background, explain(model, rows, background).values)


def network(X: Floats, y: Floats, subjects: int) -> Case:
    X, y, rows, background = split(scale(X), y, subjects)
    model = MLPClassifier((32, 16), max_iter=1000, random_state=0).fit(X, y)

    def function(table: Floats) -> Floats:
        return model.predict_proba(table)[:, 1]

    enumerated = explain(function, rows, background, Shap(tolerance=0, max_rows=10**7))
    return Case(function, rows, background, enumerated.values)


def kernel_machine(X: Floats, y: Floats, subjects: int) -> Case:
    X, y, rows, background = split(scale(X), scale(y), subjects)
    model = SVR(gamma=1 / X.shape[1], epsilon=0.3).fit(X, y)
    return Case(model.predict, rows, background, explain(model, rows, background).values)


CASES: dict[str, Callable[[int], Case]] = {
    "LightGBM, breast cancer": lambda n: boosting(*datasets.load_breast_cancer(return_X_y=True), n),
    "forest, diabetes": lambda n: forest(*datasets.load_diabetes(return_X_y=True), n),
    "network, wine": lambda n: network(*datasets.load_wine(return_X_y=True), n),
    "SVR, breast cancer": lambda n: kernel_machine(*datasets.load_breast_cancer(return_X_y=True), n),
    "LightGBM, digits": lambda n: boosting(*datasets.load_digits(return_X_y=True), n),
    "LightGBM, Friedman": lambda n: boosting(*datasets.make_friedman1(1000, 100, noise=1, random_state=0), n),
}


def compared(case: Case, copies: int, seeds: int) -> list[object]:
    job = replace(case, rows=np.tile(case.rows, (copies, 1)), exact=np.tile(case.exact, (copies, 1)))
    answers = []

    def method(function: Function) -> Floats:
        answers.append(explain(function, job.rows, job.background, seed=len(answers)))
        return answers[-1].values

    runs = [measured(job, method) for _ in range(seeds)]
    seconds, rows = np.mean([(run.seconds / len(job.rows), run.rows) for run in runs], axis=0)
    misses = np.reshape([answer.values for answer in answers], (-1, *case.exact.shape)) - case.exact
    errors = np.reshape([answer.standard_errors for answer in answers], misses.shape)

    def share(gaps: Floats, some: slice = slice(None)) -> float:
        return float(np.sqrt(np.mean(gaps[:, some] ** 2) / np.mean(case.exact[some] ** 2)))

    # The peers are slow with many features. They then take two subjects, and must match our error on those.
    few = slice(SUBJECTS if case.rows.shape[1] < 20 else 2)
    peer, best = fastest(replace(case, rows=case.rows[few], exact=case.exact[few]), share(misses, few))
    theirs = best.seconds / few.stop
    return [
        len(job.rows),
        f"{share(misses):.1%} ({share(errors):.1%})",
        f"{np.mean(np.abs(misses) <= 2 * errors + 1e-9):.0%}",
        f"{1e3 * seconds:,.1f} ms, {rows:,.0f} rows",
        f"{1e3 * theirs:,.0f} ms, {best.rows:,.0f} rows",
        peer,
        f"{theirs / seconds:.1f}x",
    ]


def jobs(name: str) -> Iterator[list[object]]:
    case = CASES[name](SUBJECTS)
    explain(case.function, case.rows, case.background)  # to compile, and make the patterns
    return ([name, case.rows.shape[1], *compared(case, *job)] for job in JOBS)


def large(features: int, subjects: int, size: int) -> list[object]:
    """A linear function plus products of neighbours, whose Shapley values have a closed form."""
    rng = np.random.default_rng(0)
    weights = rng.normal(size=features)
    rows, background = np.split(rng.normal(size=(subjects + size, features)), [subjects])

    def function(table: Floats) -> Floats:
        return table @ weights + (table[:, 0:20:2] * table[:, 1:20:2]).sum(axis=1)

    partner = np.arange(20) ^ 1
    exact = (rows - background.mean(axis=0)) * weights
    change, total = rows[:, None, :20] - background[:, :20], rows[:, None, partner] + background[:, partner]
    exact[:, :20] += (change * total).mean(axis=1) / 2
    tracemalloc.start()
    run = measured(Case(function, rows, background, exact), lambda f: explain(f, rows, background).values)
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    cost = f"{run.rows:,.0f}", f"{run.seconds:.1f} s", f"{peak:.0f} MiB"
    return [f"{features:,}", subjects, f"{size:,}", *cost, f"{run.error:.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    warm_up()
    header = ["Model and data", "Features", "Subjects", "Error (claimed)", "Within 2 errors", "Sampler"]
    rows = (row for name in options.cases for row in jobs(name))
    print_table([*header, "Best peer", "Which", "Ratio"], rows)
    header = ["Features", "Subjects", "Background", "Rows a subject", "Time", "Peak", "Error"]
    print_table(header, (large(*sizes) for sizes in [(2000, 10, BACKGROUND), (375, 1, 20_000)]))


if __name__ == "__main__":
    main()
