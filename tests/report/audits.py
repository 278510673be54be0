"""Small audits for the report's tests, each made once."""

from functools import cache

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression

import stability_audit as sa

SCRIPT = "</script><script>window.broken=1</script>"
IMAGE = "<img src=x onerror=window.broken=1>"
NAMES = ["<script>", "=1+1", "$x_1$", "a/b [%]", "年齢", "_{{ 7 * 7 }} $\\oops$"]
QUICK = {"refits": 6, "background": 20, "n_jobs": 1, "track": False, "progress": False}


@cache
def hostile():
    """An audit in which every name that a user can choose looks like markup or a formula."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(160, 6)) + 700, columns=NAMES)
    y = ((X - 700) @ np.array([3, 2.5, 2, 1.5, 1, 1]) + rng.normal(size=160)).rename(IMAGE)
    X["<i>kind</i>"] = rng.choice(["$a$", "<b>", "男"], 160)
    X.index = y.index = [SCRIPT, IMAGE, "年齢", "=1+1", "007", *(f"p{i}" for i in range(155))]
    return sa.audit(
        "linear",
        X,
        y,
        sites=np.resize(["<b>north</b>", "$s_2$"], 160),
        by="<i>kind</i>",
        feature_sets={"<u>set</u>": NAMES[:2]},
        explainers={"<em>shap": "shap", "_$l$": sa.Lime(samples=300)},
        **QUICK,
    )


@cache
def linear(noise=0.5):
    X = np.random.default_rng(0).normal(size=(200, 5))
    y = X @ [3, -2, 1, 0.5, 0] + noise * np.random.default_rng(1).normal(size=200)
    y = pd.Series(y, name="risk")
    return sa.audit(LinearRegression(), X, y, explainers=["shap"], effects=None, **QUICK | {"refits": 12})


@cache
def patients():
    """Five rows of each of 30 patients, with a target that nothing predicts."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(150, 8))).add_prefix("x").assign(patient=np.arange(150) // 5 + 1.0)
    y = rng.normal(size=150)
    return sa.audit(LinearRegression(), X, y, groups="patient", explainers=["shap"], cv=3, **QUICK)


@cache
def three_classes():
    """One feature speaks for each class, and shaky reasons are withheld."""
    rng = np.random.default_rng(0)
    kinds = np.repeat([0, 1, 2], [70, 50, 30])
    X = pd.DataFrame(2.5 * np.eye(4)[kinds] + rng.normal(size=(150, 4)), columns=list("abcd"))
    y = np.array(["ash", "beech", "cedar"])[kinds]
    codes = sa.ReasonCodes(min_confidence=0.8)
    return sa.audit("linear", X, y, explainers=["shap"], effects=None, cv=2, reason_codes=codes, **QUICK)


@cache
def dated_claims():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(900, 4)), columns=["age", "power", "density", "years_insured"])
    years, days = rng.uniform(0.5, 1, 900), pd.date_range("2024-01-01", periods=900)
    claims = pd.Series(rng.poisson(years * np.exp(X["age"] / 2)), name="claims")
    return sa.audit("linear", X, claims, exposure=years, time=days, explainers=["shap"], subjects=30, **QUICK)


def given(arrays, pairs="all", **options):
    arrays = arrays if isinstance(arrays, dict) else {"a": arrays}
    refits = next(iter(arrays.values())).shape[1]
    pairs = np.arange(refits // 2 * 2).reshape(-1, 2) if pairs == "all" else pairs
    return sa.audit_attributions(arrays, pairs, **options)


def noisy(subjects=30, refits=6, features=8, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(subjects, 1, features)) + noise * rng.normal(size=(subjects, refits, features))
