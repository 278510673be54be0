import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import stability_audit as sa
from tests.samples import linear_table, quick_audit

X, y = linear_table()


def never_train(X, y):
    pytest.fail("training began")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": y[:-1]}, "120 rows but y has 119"),
        ({"groups": np.arange(5)}, "120 rows but groups has 5"),
        ({"y": y.mask(np.arange(120) < 7)}, r"7 of 120 rows .* target\. Drop them"),
        ({"y": y.mask(np.arange(120) < 2, np.inf)}, "2 targets are infinite"),
        ({"y": y[::-1]}, "another order"),
        ({"y": np.ones(120)}, "nothing to learn"),
        ({"y": y.astype(str)}, "120 classes in 120 rows"),
        ({"y": np.ones((120, 2))}, "one value for each row"),
        ({"y": np.ones(120, [("event", "f8"), ("time", float)])}, "fields 'event', 'time'"),
        ({"y": "aa"}, "Did you mean 'a'"),
        ({"X": X.set_axis(list("abca"), axis=1)}, "more than once: 'a'"),
        ({"X": X.rename(index={"001": "000"}), "y": y.to_numpy()}, "duplicates: '000'"),
        ({"X": X[["a", "b"]]}, "at least three"),
        ({"X": X["a"]}, "rows and columns"),
        ({"X": X[:9], "y": y[:9]}, "Too few rows"),
        ({"groups": np.arange(120) % 3}, "3 groups are too few for 5 folds"),
        ({"groups": np.arange(120) % 4, "cv": 2}, "Too few groups"),
        ({"y": np.arange(120) < 2}, "Too few members of class 'True'"),
        ({"sites": ["a"] * 120}, "needs two sites"),
        ({"sites": [None] + ["a"] * 119}, "missing value for sites"),
        ({"sample_weight": -np.ones(120)}, "non-negative"),
        ({"sample_weight": np.ones(120)}, "must take `sample_weight`"),
        ({"y": y.abs(), "exposure": np.zeros(120)}, "positive numbers"),
        ({"y": y.abs(), "exposure": np.ones(120)}, "must take `exposure`"),
        ({"model": KNeighborsRegressor(), "sample_weight": np.ones(120)}, "takes no sample_weight"),
        ({"model": "forrest"}, "Did you mean 'forest'"),
        ({"model": Ridge}, r"Ridge\(\)"),
        ({"model": 3}, "Cannot retrain"),
        ({"model": lambda X: None}, r"train\(X, y\)"),
        ({"model": LogisticRegression(), "task": "regression"}, "made for classification"),
        ({"explainers": ["shap", "lim"]}, "Did you mean 'lime'"),
        ({"resampling": "boot"}, "Unknown resampling"),
        ({"output": "logit"}, "Unknown output"),
        ({"output": "probability"}, "no probability"),
        ({"task": "clustering"}, "Unknown task"),
        ({"effects": "pdq"}, "Unknown"),
        ({"refits": 1}, "at least 2"),
        ({"subjects": 0}, "at least 1"),
        ({"subjects": X[["a", "b", "c"]]}, "lacks the features 'd'"),
        ({"background": X[:0]}, "no rows"),
        ({"cv": 1}, "at least 2 folds"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"by": ["e"]}, "Unknown column for by"),
        ({"feature_sets": {"s": ["a", "z"]}}, "Unknown feature 'z'"),
        ({"policy": {"explainer": "lime"}}, "lime"),
        ({"fitted": Ridge()}, "`fitted` cannot predict"),
        ({"resume": True}, "resume needs out"),
        ({"ensemble": 3, "hold_seed": True}, "hold_seed"),
        ({"track": "yes"}, "track must be"),
        ({"y": pd.qcut(y, 3)}, "interval values"),
        ({"subjects": X}, "leave no row"),
        ({"X": X.assign(g=range(120)), "groups": "g", "subjects": X[:3].assign(g=None)}, "missing for 3"),
        ({"cv": np.arange(120) % 3}, "PredefinedSplit"),
        ({"cv": [([0, 500], [1])]}, "among the 120 rows"),
        ({"by": np.arange(120) % 2}, "Give a vector a name"),
        ({"in_memory_mb": "much"}, "in_memory_mb"),
    ],
)
def test_bad_input_is_named_before_any_training(changes, message):
    with pytest.raises(sa.InputError, match=message):
        quick_audit(**{"model": never_train, "X": X, "y": y} | changes)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_an_exception_in_training_shows_its_traceback_and_its_fit(n_jobs):
    def fragile(X, y):
        if len(X) < 60:
            raise ZeroDivisionError("too small")
        return Ridge().fit(X, y)

    with pytest.raises(
        sa.FitError, match=r"(?s)failed in \w+.* \d of fold 0.*in fragile.*ZeroDivisionError: too small"
    ):
        quick_audit(fragile, X, y, n_jobs=n_jobs)


def test_a_model_that_returns_nan_stops_the_audit():
    with pytest.raises(sa.FitError, match=r"full model of fold 0.*NaN"):
        quick_audit(lambda X, y: lambda rows: np.full(len(rows), np.nan), X, y)


def test_a_rare_category_in_the_users_pipeline_is_named_with_its_remedy():
    table = X.assign(ward=["rare"] + ["north", "south"] * 59 + ["north"])
    encoder = make_column_transformer((OneHotEncoder(), ["ward"]), remainder="passthrough")
    with pytest.raises(sa.FitError, match=r"column 'ward' .*'rare'.*handle_unknown='ignore'"):
        quick_audit(make_pipeline(encoder, Ridge()), table, y, explainers=["shap", "lime"])


def test_a_classifier_is_not_audited_as_a_regression():
    labels = pd.qcut(y, 12, labels=False)
    with pytest.raises(sa.FitError, match="task='classification'"):
        quick_audit(lambda X, y: LogisticRegression().fit(X, y), X, labels)


def test_a_target_in_disguise_is_pointed_out_and_recorded():
    with pytest.warns(sa.AuditWarning, match="leak"):
        result = quick_audit(Ridge(), X.assign(leak=2 * y), y)
    assert "leak" in result.record.notes[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sample_weight": np.arange(120) == 0}, "rows have weight 0"),
        ({"y": 1 * (np.arange(120) == 0), "exposure": np.ones(120)}, "more rows with events"),
        ({"model": Ridge().fit, "ensemble": 2}, "a new model from each call"),
    ],
)
def test_a_fit_that_cannot_be_trained_says_why(changes, message):
    with pytest.raises(sa.FitError, match=message):
        quick_audit(**{"model": "linear", "X": X, "y": y} | changes)
