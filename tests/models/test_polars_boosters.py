"""LightGBM and CatBoost, which crash on some polars dtypes, get such a table as a pandas DataFrame."""

import numpy as np
import polars as pl
import pytest
from lightgbm import LGBMRegressor
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder, StandardScaler

import stability_audit as sa
from tests.optional import CatBoostRegressor
from tests.samples import linear_table, quick_audit

NUMBERS, y = linear_table(200)
REGIONS = np.random.default_rng(0).choice(["north", "south", "west"], 200)
y = y.to_numpy() + 5 * (REGIONS == "south")
LIGHTGBM = LGBMRegressor(n_estimators=5, min_child_samples=5, min_data_per_group=5, verbose=-1)


def create_table(dtype):
    return pl.from_pandas(NUMBERS).with_columns(region=pl.Series(REGIONS, dtype=dtype))


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["west", "north", "south"])])
@pytest.mark.parametrize(
    "model",
    [
        LIGHTGBM,
        GridSearchCV(LIGHTGBM, {"num_leaves": [4, 8]}, cv=2),
        sa.Averaged(LIGHTGBM, 2),
        CatBoostRegressor(5, cat_features=["region"], one_hot_max_size=5),
    ],
    ids=["lightgbm", "search", "averaged", "catboost"],
)
def test_audit_of_polars_categories_matches_pandas(model, dtype):
    table = create_table(dtype)
    actual, expected = (quick_audit(model, X, y, refits=2) for X in (table, table.to_pandas()))
    np.testing.assert_array_equal(actual.attributions["shap"], expected.attributions["shap"])
    assert np.abs(actual.attributions["shap"][..., -1]).mean() > 0.05


def test_explain_accepts_polars_rows_for_a_model_fitted_on_pandas():
    table = create_table(pl.Categorical)
    model = LGBMRegressor(**LIGHTGBM.get_params()).fit(frame := table.to_pandas(), y)
    expected = sa.explain(model, frame[:3], frame[:20]).values
    np.testing.assert_array_equal(sa.explain(model, table[:3], table[:20]).values, expected)


def test_audit_raises_an_error_for_polars_text():
    with pytest.raises(sa.FitError, match="region"):
        quick_audit(LIGHTGBM, create_table(pl.String), y)


def test_pipeline_must_encode_polars_categories():
    def create_pipeline(step, column):
        encoder = make_column_transformer((step, [column]), remainder="passthrough")
        return make_pipeline(encoder.set_output(transform="polars"), LIGHTGBM)

    table = create_table(pl.Categorical)
    result = quick_audit(create_pipeline(OrdinalEncoder(), "region"), table, y, refits=2)
    assert result.summary.loc["shap", "engine"] == "tree"
    with pytest.raises((sa.InputError, sa.FitError), match=r"polars columns 'remainder__region'"):
        quick_audit(create_pipeline(StandardScaler(), "a"), table, y)


@pytest.mark.parametrize("dtype", [pl.String, pl.Enum(["west", "north", "south"])])
def test_pipeline_passes_catboost_the_polars_dtypes_that_it_supports(dtype):
    booster = CatBoostRegressor(5, cat_features=["region"], one_hot_max_size=5)
    result = quick_audit(make_pipeline(FunctionTransformer(), booster), create_table(dtype), y, refits=2)
    assert result.summary.loc["shap", "engine"] == "tree"
