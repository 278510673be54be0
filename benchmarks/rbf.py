"""The engine for RBF machines against the explainers of shap, lightshap and shapiq.

python -m benchmarks.rbf [--data DIR]

No peer is exact, so each need only come within 2%, or 0.2%. They get the machine as one matrix product,
which is faster than a support vector machine's own prediction.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets, svm
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale

from benchmarks.peers import Case, fastest, split, warm_up
from benchmarks.timing import print_table, timed
from stability_audit.data.schema import Floats
from stability_audit.explainers.explanation import explain

SUBJECTS = 100
PEER_SUBJECTS = 2  # A peer's time is the same for each.
PEER_ERRORS = 0.02, 0.002


def compared(name: str, model: Any, X: Floats, y: Floats) -> list[object]:
    X, y, rows, background = split(scale(X), y, SUBJECTS)
    model.set_params(gamma=1 / X.shape[1]).fit(X, y)
    centres = model.X_fit_ if isinstance(model, KernelRidge) else model.support_vectors_

    def function(table: Floats) -> Floats:
        pieces = np.array_split(table, len(table) // 1024 + 1)  # which stay in the cache
        return np.concatenate([rbf_kernel(piece, centres) @ model.dual_coef_.ravel() for piece in pieces])

    explain(model, rows[:1], background)  # to compile
    seconds, answer = timed(lambda: explain(model, rows, background))
    assert answer.engine == "rbf"
    few = slice(PEER_SUBJECTS)
    case, ours = Case(function, rows[few], background, answer.values[few]), seconds / SUBJECTS
    cells = [name, X.shape[1], f"{len(centres):,}", f"{1e3 * ours:.2f} ms"]
    for error in PEER_ERRORS:
        peer, best = fastest(case, error)
        theirs = best.seconds / PEER_SUBJECTS
        cells.append(f"{theirs / ours:,.0f}x ({peer}, {1e3 * theirs:,.0f} ms)")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description="The engine for RBF machines against its peers.")
    parser.add_argument("--data", type=Path, help="the folder with the ABIDE table")
    options = parser.parse_args()
    cases = [
        ("SVR, diabetes", svm.SVR(C=100), *datasets.load_diabetes(return_X_y=True)),
        ("SVC, breast cancer", svm.SVC(), *datasets.load_breast_cancer(return_X_y=True)),
        (
            "KernelRidge, Friedman",
            KernelRidge(kernel="rbf"),
            *datasets.make_friedman1(600, 100, random_state=0),
        ),
    ]
    if options.data:
        table = pd.read_csv(options.data / "abide1_male_controls_378.csv.gz")
        X, y = table.drop(columns=["subject", "site", "age"]).to_numpy(), table["age"].to_numpy()
        cases.append(("SVR, ABIDE", svm.SVR(C=10), X, y))
    warm_up()
    header = [
        "Model and data",
        "Features",
        "Centres",
        "Ours",
        *(f"Best peer at {e:.1%}" for e in PEER_ERRORS),
    ]
    print_table(header, (compared(*case) for case in cases))


if __name__ == "__main__":
    main()
