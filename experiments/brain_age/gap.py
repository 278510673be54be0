"""Which of the choices that the study leaves open bring SHAP's intra-consistency above its published 0.5.

Only the protocol's refits are trained, since an audit's control fits would triple the cost.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import stability_audit as sa
from experiments.brain_age.network import predict, train_network

REFITS = 4
CONDITIONS = {
    "as above": {},
    "held seed": {"hold_seed": True},
    "half the start": {"start": 0.5},
    "five times the epochs": {"epochs": 500},
    "half the start, five times the epochs": {"start": 0.5, "epochs": 500},
    "three quarters of the start": {"start": 0.75},
}


def gap_table(cohort: pd.DataFrame, sites: pd.Index, saved: Path) -> pd.DataFrame:
    """A row for each condition and site. Rows that `saved` already holds are not made again."""
    rows = pd.read_csv(saved).to_dict("records") if saved.exists() else []
    for condition, choices in CONDITIONS.items():
        for site in sites.difference([row["site"] for row in rows if row["condition"] == condition]):
            rows.append({"condition": condition, "site": site, **_left_out(cohort, site, **choices)})
            pd.DataFrame(rows).to_csv(saved, index=False)
    return pd.DataFrame(rows)


def _left_out(
    cohort: pd.DataFrame, site: str, hold_seed: bool = False, **training: float
) -> dict[str, float]:
    X, ages, held_out = cohort.drop(columns=["site", "age"]), cohort["age"], cohort["site"] == site
    background = X[~held_out].sample(100, random_state=0)
    attributions, errors, training_errors = [], [], []
    for refit in range(REFITS):
        rows = X[~held_out].sample(frac=0.8, random_state=refit).index
        model = train_network(X.loc[rows], ages[rows], 0 if hold_seed else refit, **training)
        attributions.append(sa.explain(model, X[held_out], background).values)
        misses = (predict(model, X) - ages).abs()
        errors.append(misses[held_out].mean())
        training_errors.append(misses[rows].mean())
    pairs = np.triu_indices(REFITS, 1)
    return {
        "subjects": held_out.sum(),
        "intra_consistency": np.mean([np.corrcoef(one)[pairs] for one in np.stack(attributions, axis=1)]),
        "mae": np.mean(errors),
        "training_mae": np.mean(training_errors),
    }
