"""What must never pass, and what must."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes

from benchmarks.timing import print_table
from experiments.calibration.common import MODELS, audit, count, simulated
from experiments.calibration.truth import Trial, against_truth, simulation
from stability_audit.data.schema import Floats

# The share of the variance that gives each model that figure, and whether the features are correlated.
JUST_SHORT = {"ridge": (0.12, False), "boosting": (0.25, False), "default LightGBM": (0.47, True)}


def on_noise(model: str, data_sets: int) -> pd.DataFrame:
    """The replicability check alone, on labels that have nothing to do with the features."""
    rows = []
    for seed in range(data_sets):
        result = audit(
            MODELS[model](), *simulated(400, "none", [2, seed]), subjects=80, background=30, seed=seed
        )
        status = result.verdict.checks.set_index("check").loc["replicability", "status"]
        rows.append({"status": status, **result.summary.loc["shap", ["intra_consistency", "replicability"]]})
    return pd.DataFrame(rows)


def just_short(model: str, data_sets: int, samples: int = 400) -> Trial:
    """A recipe whose true median replicability is about 0.65, a little under the threshold."""
    signal, correlated = JUST_SHORT[model]
    return against_truth(
        MODELS[model](), simulation(signal, correlated=correlated, samples=samples), data_sets
    )


def demo(seeds: int) -> pd.Series:
    """The verdicts on the linear preset and scikit-learn's diabetes table."""
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    return pd.Series([audit("linear", X, y, seed=seed).verdict.status for seed in range(seeds)])


def cheats(X: Floats, y: Floats) -> dict[str, Callable[..., Floats]]:
    """Explainers that never ask the model which features it uses."""
    correlations = np.corrcoef(X.T, y)[-1, :-1]

    def blind(model: Any, rows: Floats, background: Floats, seed: int) -> Floats:
        return (rows - X.mean(axis=0)) / X.std(axis=0) * correlations

    def rescaled(model: Any, rows: Floats, background: Floats, seed: int) -> Floats:
        pattern = blind(model, rows, background, seed)
        total = np.ravel(model.predict(rows)) - np.mean(model.predict(background))
        return pattern * (total / pattern.sum(axis=1))[:, None]

    return {
        "constant": lambda model, rows, background, seed: np.tile(correlations, (len(rows), 1)),
        "random": lambda model, rows, background, seed: np.random.default_rng(seed).normal(size=rows.shape),
        "ignores the model": blind,
        "ignores it, but adds up": rescaled,
    }


def one_feature(seed: Any, strength: float = 3.0) -> tuple[Floats, Floats]:
    """One feature among 30 acts on the target, `strength` times as much as the noise."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(400, 30))
    return X, strength * X[:, 0] + rng.normal(size=400)


def on_signal(
    model: str, table: Callable[[Any], tuple[Floats, Floats]], data_sets: int, *, others: bool
) -> pd.DataFrame:
    """Each explainer's status on each data set: SHAP's and, with `others`, LIME's and the cheats'."""
    rows = []
    for seed in range(data_sets):
        X, y = table([3, seed])
        explainers = {"shap": "shap"} | ({"lime": "lime"} | cheats(X, y) if others else {})
        result = audit(MODELS[model](), X, y, explainers=explainers, subjects=80, background=30, seed=seed)
        rows.append(result.verdict.statuses)
    return pd.DataFrame(rows)


def five_features(seed: Any) -> tuple[Floats, Floats]:
    return simulated(400, "strong", seed)


def report(data: Path | None, data_sets: int = 100) -> None:
    noise = ((model, on_noise(model, data_sets)) for model in ("ridge", "boosting"))
    print_table(
        [
            "Model on pure noise",
            "Replicability check passes",
            "Highest replicability",
            "Mean intra-consistency",
        ],
        (
            [
                model,
                count(found["status"] == "pass"),
                f"{found['replicability'].max():.2f}",
                f"{found['intra_consistency'].mean():.2f}",
            ]
            for model, found in noise
        ),
    )
    print()
    short = ((model, just_short(model, data_sets)) for model in JUST_SHORT)
    print_table(
        ["Model", "True median", "Estimate reaches 0.7", "Replicability check passes"],
        (
            [
                model,
                f"{trial.truth['replicability_median']:.2f}",
                count(trial.found["replicability_median"] >= 0.7),
                count(trial.found["passed"]),
            ]
            for model, trial in short
        ),
    )
    print("\nThe demo passes with", count(demo(20) == "pass"), "seeds.\n")
    cases = [
        ("ridge", "5 of 20 features", five_features, True),
        ("boosting", "5 of 20 features", five_features, False),
        ("ridge", "1 of 30 features", one_feature, False),
        ("boosting", "1 of 30 features", one_feature, False),
        ("ridge", "1 of 30, R² 0.8", lambda seed: one_feature(seed, 2), False),
        ("ridge", "1 of 30, R² 0.5", lambda seed: one_feature(seed, 1), False),
    ]
    print_table(
        ["Model", "Signal", "Explainer", "Pass", "Inconclusive", "Fail"],
        (
            [model, signal, explainer, *((statuses == s).sum() for s in ("pass", "inconclusive", "fail"))]
            for model, signal, table, others in cases
            for explainer, statuses in on_signal(model, table, data_sets, others=others).items()
        ),
    )
