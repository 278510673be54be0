"""Reasons with confidence for new rows, against shap's attributions alone: python -m benchmarks.shipping"""

import pickle
import warnings
from collections.abc import Iterator
from functools import partial
from operator import itemgetter

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor

import stability_audit as sa
from benchmarks.shap_trees import create_tree_explainer
from benchmarks.timing import print_table, print_versions, timed

_FEATURES, _TRAINING_ROWS, _NEW_ROWS = 30, 5_000, 10_000


def _table(rows: int, seed: int) -> tuple[pd.DataFrame, pd.Series]:
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, _FEATURES))).add_prefix("x")
    return X, X @ 0.8 ** np.arange(_FEATURES) + X["x0"] * X["x1"] + rng.normal(size=rows)


def _timings(explainer: sa.StableExplainer) -> Iterator[list[str]]:
    peers = [
        create_tree_explainer(explainer.model_, explainer.background_, experimental=flag)
        for flag in (False, True)
    ]
    new = _table(_NEW_ROWS, 1)[0]
    for count in (1, 100, _NEW_ROWS):
        rows = new[:count]
        ours, _ = timed(lambda: explainer.reasons(rows), repeats=20)  # noqa: B023
        alone, explanation = timed(lambda: explainer.explain(rows), repeats=20)  # noqa: B023
        theirs, values = min(
            (timed(partial(peer.shap_values, rows, check_additivity=False), repeats=20) for peer in peers),
            key=itemgetter(0),
        )
        gap = np.abs(values - explanation.values).max() / np.abs(values).max()
        yield [f"{count:,}", *(f"{1000 * each:,.1f}" for each in (ours, alone, theirs)), f"{gap:.0e}"]


def main() -> None:
    print_versions("numpy", "numba", "lightgbm", "shap")
    model = LGBMRegressor(n_estimators=100, n_jobs=1, verbose=-1)
    explainer = sa.StableExplainer(model, explainers="shap", effects=None, track=False, n_jobs=1)
    with warnings.catch_warnings(action="ignore", category=sa.AuditWarning):
        saved = pickle.dumps(explainer.fit(*_table(_TRAINING_ROWS, 0)))
    seconds, loaded = timed(lambda: pickle.loads(saved).prepare())
    print(f"{len(saved) / 1e6:.1f} MB, loaded and prepared in {seconds:.1f} s\n")
    print_table(["Rows", "`reasons`, ms", "`explain`, ms", "shap, ms", "Largest gap"], _timings(loaded))


if __name__ == "__main__":
    main()
