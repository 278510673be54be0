import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from stability_audit.data.screening import screen


def suspicions(X, y):
    return screen(X, y).remarks


ROWS = 400
rng = np.random.default_rng(0)
AMOUNT = rng.normal(size=ROWS)
CLASS = np.where(AMOUNT > 0.8, "yes", "no")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("name", [f"person {i}" for i in range(ROWS)]),
        ("row", rng.permutation(ROWS) + 1000),
        ("ticket", np.cumsum(rng.integers(1, 50, ROWS))),
        ("patient_id", rng.integers(0, 100, ROWS)),
    ],
)
def test_points_out_an_id(name, values):
    (remark,) = suspicions(pd.DataFrame({name: values, "age": rng.integers(20, 80, ROWS)}), AMOUNT)
    assert remark.startswith(f"Column {name!r} looks like an id")
    assert "make it the index of X (--id)" in remark


@pytest.mark.parametrize(
    ("y", "values"),
    [
        (AMOUNT, -np.exp(3 * AMOUNT)),
        (AMOUNT, pd.cut(AMOUNT, 30).astype(str)),
        (CLASS, AMOUNT),
        (CLASS, np.where(np.arange(ROWS) % 10, CLASS == "yes", np.nan)),
        (CLASS, np.where(CLASS == "yes", rng.choice(["died", "moved"], ROWS), "home")),
        (CLASS, np.where(CLASS == "yes", rng.normal(size=ROWS), np.nan)),
    ],
)
def test_points_out_the_target_in_disguise(y, values):
    (remark,) = suspicions(pd.DataFrame({"leak": values, "noise": rng.normal(size=ROWS)}), y)
    assert remark.startswith("Column 'leak' may be the target in disguise")


@pytest.mark.parametrize("load", [datasets.load_diabetes, datasets.load_breast_cancer, datasets.load_wine])
def test_real_features_raise_no_suspicion(load):
    assert suspicions(*load(return_X_y=True, as_frame=True)) == []


def test_a_table_sorted_by_its_target_raises_no_suspicion():
    X = pd.DataFrame({"constant": 1, "empty": np.nan, "salary": rng.integers(0, 10**7, ROWS), "paid": "x"})
    assert suspicions(X, np.sort(CLASS)) == []


def test_a_leak_whose_gaps_were_filled_is_found():
    rng = np.random.default_rng(3)
    ill = np.arange(1000) % 3 == 0
    treated = ill ^ (np.arange(1000) % 35 == 0)
    X = pd.DataFrame({"drug": np.where(treated, rng.choice(list("abc"), 1000), "none")})
    X = X.assign(dose=treated * rng.random(1000), unrelated=rng.permutation(treated * rng.random(1000)))
    assert list(screen(X, ill).leaks["feature"]) == ["drug", "dose"]
