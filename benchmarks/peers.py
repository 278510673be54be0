"""The peers that explain any function, and what each needs to reach a given error."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import lightshap
import numpy as np
import shap

from benchmarks.timing import print_versions, timed
from stability_audit.data.schema import Floats
from stability_audit.models.batching import batches

Function = Callable[[Floats], Floats]
BACKGROUND = 100


@dataclass(frozen=True)
class Case:
    function: Function
    rows: Floats
    background: Floats
    exact: Floats

    def error(self, values: Floats) -> float:
        return float(np.linalg.norm(values - self.exact) / np.linalg.norm(self.exact))


@dataclass(frozen=True)
class Run:
    seconds: float
    error: float
    rows: float


def split(X: Floats, y: Floats, subjects: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Training rows and targets, subjects, and background."""
    order = np.random.default_rng(0).permutation(len(X))
    X, y = X[order], y[order]
    return X[subjects:], y[subjects:], X[:subjects], X[subjects : subjects + BACKGROUND]


# A peer's `effort` counts walks there and back, or as many coalitions.
def shap_permutation(case: Case, function: Function, effort: int) -> Floats:
    masker = shap.maskers.Independent(case.background, max_samples=BACKGROUND)
    evaluations = effort * (2 * case.rows.shape[1] + 1)
    return shap.PermutationExplainer(function, masker, seed=0)(
        case.rows, max_evals=evaluations, silent=True
    ).values


def shap_kernel(case: Case, function: Function, effort: int) -> Floats:
    np.random.seed(0)  # noqa: NPY002 (it has no other seed)
    explainer = shap.KernelExplainer(function, case.background)
    return explainer.shap_values(
        case.rows, nsamples=2 * effort * case.rows.shape[1], l1_reg=False, silent=True
    )


def light(method: str, case: Case, function: Function, effort: int) -> Floats:
    settings = {"max_iter": max(effort, 2), "tol": 1e-12, "random_state": 0, "verbose": False}
    return lightshap.explain_any(function, case.rows, case.background, method=method, **settings).shap_values


def from_shapiq(name: str, case: Case, function: Function, effort: int, **settings: Any) -> Floats:
    """The game is worked out here in large calls, which spares the approximator its imputer's overhead."""
    import shapiq

    features = case.rows.shape[1]

    def game(row: Floats, coalitions: Any) -> Floats:
        parts = (coalitions[some, None] for some in batches(len(coalitions), case.background.size))
        outputs = [function(np.where(part, row, case.background).reshape(-1, features)) for part in parts]
        return np.concatenate(outputs).reshape(len(coalitions), -1).mean(axis=1)

    approximator = getattr(shapiq.approximator, name)(features, random_state=0, **settings)
    budget = min(2 * effort * features, 2**features)
    answers = [approximator.approximate(budget, partial(game, row)) for row in case.rows]
    return np.array([answer.get_n_order_values(1) for answer in answers])


Peer = Callable[[Case, Function, int], Floats]
PEERS: dict[str, Peer] = {
    "shapiq LeverageSHAP": partial(from_shapiq, "LeverageSHAP"),
    "shap Permutation": shap_permutation,
    "shap Kernel": shap_kernel,
    "lightshap permutation": partial(light, "permutation"),
    "lightshap kernel": partial(light, "kernel"),
    "shapiq OddSHAP": partial(from_shapiq, "OddSHAP"),
    "shapiq RegressionMSR": partial(from_shapiq, "RegressionMSR", index="SV"),
}


def measured(case: Case, method: Callable[[Function], Floats]) -> Run:
    counts = []

    def counting(table: Floats) -> Floats:
        counts.append(len(table))
        return case.function(table)

    seconds, values = timed(lambda: method(counting), repeats=1)
    return Run(seconds, case.error(values), sum(counts) / len(case.rows))


def matched(case: Case, peer: Peer, error: float, effort: int, give_up: float) -> tuple[Run, int] | None:
    """The peer's run at this error, between the efforts on either side of it, and the higher of those.

    None if it is still less accurate after `give_up` seconds.
    """
    short = enough = None
    while not (short and enough):
        run = measured(case, partial(peer, case, effort=effort))
        if run.error <= error:
            if effort == 1:
                return run, effort
            enough, reached, effort = run, effort, effort * 2 // 3
        elif run.seconds >= give_up:
            return None
        else:
            growth = min(1.1 * (run.error / error) ** 2, 1.1 * give_up / run.seconds)
            short, effort = run, math.ceil(effort * np.clip(growth, 1.3, 3))
    # Once it has tried every coalition, there is no trend to follow.
    share = np.log(short.error / error) / np.log(short.error / enough.error) if enough.error > 1e-9 else 1
    seconds = short.seconds * (enough.seconds / short.seconds) ** share
    return Run(seconds, error, short.rows * (enough.rows / short.rows) ** share), reached


def fastest(case: Case, error: float) -> tuple[str, Run]:
    """The peer that reaches this error soonest. Each starts at the effort that the best so far needed."""
    winner, best, effort = "", Run(np.inf, error, 0), 1
    for name, peer in PEERS.items():
        found = matched(case, peer, error, effort, best.seconds)
        if found and found[0].seconds < best.seconds:
            winner, (best, effort) = name, found
    return winner, best


def warm_up() -> None:
    """Name the peers, and leave their imports and compilation out of their time."""
    print_versions("shap", "lightshap", "shapiq", "lightgbm", "scikit-learn")
    # They are held to a budget on purpose.
    warnings.filterwarnings("ignore", ".*did not converge|.*budget")
    X = np.random.default_rng(0).normal(size=(BACKGROUND, 20))
    case = Case(lambda table: np.tanh(table.sum(axis=1)), X[:2], X, X[:2])
    for peer in PEERS.values():
        peer(case, case.function, 2)
