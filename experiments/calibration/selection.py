"""Whether `stable_features` keeps its bound, and how many planted features it finds.

Only the halves of an audit are fitted, which is all that the selection reads.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.linear_model import Ridge

import stability_audit as sa
from stability_audit.data.schema import Floats
from stability_audit.stats.evidence import Evidence
from stability_audit.stats.feature_sets import feature_correlations
from stability_audit.stats.selection import SHARE_OF_HALVES, Entries, selection_table

ROWS, SUBJECTS, FEATURES, PAIRS = 600, 100, 200, 15
_GRADED = (1, -1, 0.8, -0.8, 0.6, -0.6, 0.5, -0.5)
_trees = partial(LGBMRegressor, max_bin=31, n_jobs=1, verbose=-1)
MODELS: dict[str, Callable[[], Any]] = {
    "ridge": partial(Ridge, 100),
    "boosting": partial(_trees, n_estimators=40, learning_rate=0.2, max_depth=2),
    "forest": partial(
        _trees,
        boosting_type="rf",
        n_estimators=20,
        subsample=0.7,
        subsample_freq=1,
        feature_fraction_bynode=0.3,
        min_child_samples=5,
    ),
}


class Design(NamedTuple):
    effects: tuple[float, ...]
    noise: float = 1.5
    # Between features of one block of ten. Each planted feature is in another block.
    correlation: float = 0
    # This many features of noise have many values and ten times the scale, and all others are binary.
    favoured: int = 0
    models: tuple[str, ...] = ("ridge", "boosting")
    data_sets: int = 100


DESIGNS = {
    "independent": Design(_GRADED),
    "correlated": Design(_GRADED, correlation=0.7),
    "pure noise": Design(()),
    "close proxies": Design((1, 1), 0.7, correlation=0.8, models=("ridge", "forest"), data_sets=20),
    "favoured noise": Design((1, 1), 2, favoured=4, models=("ridge", "forest"), data_sets=20),
    "20 equal": Design((1,) * 20, 2, data_sets=20),
}


def planted(design: Design, seed: int, rows: int = ROWS + SUBJECTS) -> tuple[Floats, Floats]:
    """The first features have the effects."""
    rng = np.random.default_rng(seed)
    blocks = rng.normal(size=(rows, FEATURES // 10))[:, np.arange(FEATURES) % (FEATURES // 10)]
    X = np.sqrt(1 - design.correlation) * rng.normal(size=blocks.shape) + np.sqrt(design.correlation) * blocks
    if design.favoured:
        X = np.column_stack([np.sign(X[:, : -design.favoured]), 10 * X[:, -design.favoured :]])
    return X, X[:, : len(design.effects)] @ design.effects + design.noise * rng.normal(size=rows)


def halves(model: Callable[[], Any], X: Floats, y: Floats, seed: int) -> Floats:
    """(subject, half, feature). The last rows are the subjects."""
    rng, rows = np.random.default_rng(seed), len(X) - SUBJECTS
    parts = [half for _ in range(PAIRS) for half in np.array_split(rng.permutation(rows), 2)]
    each = [sa.explain(model().fit(X[half], y[half]), X[rows:], X[:50]).values for half in parts]
    return np.stack(each, axis=1)


def selections(attributions: Floats, X: Floats) -> dict[str, Any]:
    """Which features are selected with one expected false, and which by the largest attributions alone."""
    correlations = feature_correlations(X, None, np.random.default_rng(0))
    entries = Entries.of(pd.RangeIndex(FEATURES), correlations, len(X))
    evidence = Evidence(attributions, np.arange(2 * PAIRS).reshape(-1, 2))
    table = selection_table(evidence, entries, np.zeros(SUBJECTS, dtype=int), np.arange(SUBJECTS))
    largest = int(np.sqrt(FEATURES * (2 * SHARE_OF_HALVES - 1)))
    ranks = pd.DataFrame(np.abs(attributions).mean(axis=0)).rank(axis=1, ascending=False, method="max")
    return {
        "stable_features": table["bound"].to_numpy() <= 1,
        "the largest": (ranks <= largest).mean().to_numpy() >= SHARE_OF_HALVES,
    }


def report(data: Path | None) -> None:
    for title, design in DESIGNS.items():
        for name in design.models:
            real, rows = len(design.effects), []
            for seed in range(1000, 1000 + design.data_sets):
                X, y = planted(design, seed)
                for rule, chosen in selections(halves(MODELS[name], X, y, seed), X).items():
                    rows.append((rule, chosen[real:].sum(), chosen[:real].mean() if real else np.nan))
            table = pd.DataFrame(rows, columns=["rule", "false", "power"]).groupby("rule")
            print(f"{title}, {name}\n{table.agg(['mean', 'sem']).round(3)}\n", flush=True)
