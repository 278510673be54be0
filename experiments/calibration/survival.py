"""Whether good survival models pass and shuffled outcomes fail, and how well the presets learn a hazard."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from xgboost import XGBRegressor

import stability_audit as sa
from experiments.calibration.common import audit, count, simulated
from stability_audit.data.schema import Floats
from stability_audit.data.survival import concordance_of

ROWS, FEATURES, DATA_SETS = 1000, 10, 30
BOOSTER = XGBRegressor(objective="survival:cox", n_estimators=50, max_depth=2, learning_rate=0.15)


def cohort(rows: int, seed: int) -> tuple[Floats, Floats, Floats]:
    """Features, signed durations of which about 37% are censored, and the true log hazard."""
    X, effect = simulated(rows, 1.0, seed, FEATURES)
    rng, risk = np.random.default_rng([seed, 1]), 1.2 * effect
    ends, last_seen = rng.weibull(1.5, rows) * np.exp(-risk / 1.5), rng.uniform(0, 3, rows)
    return X, np.where(ends <= last_seen, ends, -last_seen), risk


def verdicts() -> pd.DataFrame:
    found = []
    for seed in range(DATA_SETS):
        X, y, _ = cohort(ROWS, seed)
        for outcomes, target in ("real", y), ("shuffled", np.random.default_rng(seed).permutation(y)):
            result = audit(BOOSTER, X, np.abs(target), event=target > 0, subjects=200, refits=20, seed=seed)
            row = {"outcomes": outcomes, "status": result.verdict.status}
            row |= dict(result.accuracy.loc["concordance", ["value", "low", "high", "p_value"]])
            found.append(row | {"replicability": result.summary.loc["shap", "replicability"]})
            print(
                seed,
                *(f"{each:.3f}" if isinstance(each, float) else each for each in found[-1].values()),
                flush=True,
            )
    table = pd.DataFrame(found).groupby("outcomes")
    return table.apply(
        lambda own: pd.Series(
            {
                **{status: count(own["status"] == status) for status in ("pass", "inconclusive", "fail")},
                "p at most 0.05": count(own["p_value"] <= 0.05),
                "interval holds 0.5": count((own["low"] <= 0.5) & (own["high"] >= 0.5)),
                "concordance": round(own["value"].mean(), 3),
                "replicability": round(own["replicability"].mean(), 2),
            }
        )
    )


def presets() -> pd.DataFrame:
    """Concordance on fresh rows."""
    found = []
    for seed in range(5):
        (X, y, _), (fresh, outcomes, risk) = cohort(ROWS, seed), cohort(5000, 100 + seed)
        found.append({"model": "the true hazard", "concordance": concordance_of(outcomes, risk)})
        for name in "linear", "boosting", "forest", "mlp", "XGBoost":
            start, model = (
                time.process_time(),
                sa.Averaged(BOOSTER if name == "XGBoost" else name, 1, random_state=seed),
            )
            model.fit(X, np.abs(y), event=y > 0)
            seconds = time.process_time() - start
            found.append({"model": name, "concordance": model.score(fresh, outcomes), "seconds": seconds})
    return pd.DataFrame(found).groupby("model", sort=False).median().round(3)


def report(data: Path | None) -> None:
    print(presets().to_string(), flush=True)
    print(verdicts().to_string())
