"""Small tables and quick audits for the tests."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import stability_audit as sa

QUICK = {
    "refits": 4,
    "subjects": 12,
    "background": 10,
    "explainers": "shap",
    "effects": None,
    "n_jobs": 1,
    "track": False,
}


def quick_audit(model, X, y, **options):
    return sa.audit(model, X, y, **QUICK | options)


def linear_table(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"), index=[f"{i:03}" for i in range(rows)])
    return X, 3 * X["a"] - 2 * X["b"] + X["c"] + rng.normal(size=rows)


def joined_visits():
    """Three visits each. A copied row joins each of the first ten odd patients to the one before."""
    X, y = linear_table()
    X.iloc[3:60:6] = X.iloc[:60:6].to_numpy()
    return X.assign(patient=[f"Mrs {row // 3}" for row in range(len(X))]), y


def diagnoses(rows, **options):
    """An audit of all rows, and their labels. Its attributions add up to the log-odds exactly."""
    X, y = linear_table(rows)
    y = (y + 3 * np.random.default_rng(1).normal(size=rows) > 0).astype(int).to_numpy()
    X, model = X.rename(index="rare-id-{}".format), LogisticRegression(fit_intercept=False)
    return quick_audit(model, X, y, subjects=None, background=0 * X[:2], **options), y


def untidy_table(rows=150, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": pd.array(rng.integers(20, 80, rows), dtype="Int64"),
            "dose": rng.normal(size=rows),
            "ward": rng.choice(["north", "south", "east"], rows),
            "grade": pd.Categorical(rng.choice(["low", "high"], rows), ["low", "high"]),
            "smoker": rng.random(rows) < 0.4,
        }
    )
    y = X["age"].astype(float) / 10 + X["dose"] + 2 * (X["ward"] == "north") + rng.normal(size=rows)
    for column in ["age", "dose", "ward"]:
        X.loc[rng.random(rows) < 0.1, column] = None
    return X, y


def assert_same_audit(first, second):
    """Every attribution and table, bit for bit, but for timings."""
    assert first.explainers == second.explainers
    for name, evidence in first.evidence.items():
        for part, array in vars(evidence).items():
            np.testing.assert_array_equal(array, getattr(second.evidence[name], part), strict=True)
    for ours, theirs in [(first.tables, second.tables), (first.effect_tables, second.effect_tables)]:
        assert ours.keys() == theirs.keys()
        for name in ours.keys() - {"cost"}:
            pd.testing.assert_frame_equal(
                ours[name],
                theirs[name],
                check_exact=True,
                check_dtype=False,
                check_index_type=False,
                obj=name,
            )


def survival_table(rows=300, seed=0):
    """Features, whole days with many ties, events for about two rows in three, and the true log hazard."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"), index=[f"{i:03}" for i in range(rows)])
    risk = (1.2 * X["a"] - 0.8 * X["b"] + 0.4 * X["c"]).to_numpy()
    ends, last_seen = 100 * rng.exponential(np.exp(-risk)), rng.uniform(0, 500, rows)
    return X, np.ceil(np.minimum(ends, last_seen)), ends <= last_seen, risk
