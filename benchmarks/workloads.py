"""The tables and models on which a whole audit is timed."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder


def numeric_table(rows: int = 2_500, features: int = 30, seed: int = 0) -> pd.DataFrame:
    """Fading linear effects, a bend and an interaction, in column `y`."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    y = X @ (3 / np.arange(1, features + 1)) + np.sin(2 * X[:, 1]) + X[:, 0] * X[:, 2] + rng.normal(size=rows)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def mixed_table() -> pd.DataFrame:
    """Twenty features: six of them text, and two with missing values."""
    table = numeric_table(features=20)
    for name in table.columns[3:20:3]:
        table[name] = pd.qcut(table[name], 5, labels=list("abcde")).astype(str)
    table.loc[::9, ["x1", "x4"]] = np.nan
    return table


def lightgbm() -> Any:
    from lightgbm import LGBMRegressor

    return LGBMRegressor(n_jobs=1, verbose=-1)


def forest() -> Any:
    return RandomForestRegressor(min_samples_leaf=5, max_features=1 / 3)


def pipeline() -> Any:
    columns = make_column_transformer(
        (SimpleImputer(), make_column_selector(dtype_include="number")),
        (
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            make_column_selector(dtype_exclude="number"),
        ),
    )
    return make_pipeline(columns, GradientBoostingRegressor())


def opaque(X: pd.DataFrame, y: pd.Series, seed: int) -> Callable[[Any], Any]:
    """Ridge regression on the features and 64 random nonlinear ones, known only as a function."""
    directions = np.random.default_rng(seed).normal(size=(X.shape[1], 64)) / np.sqrt(X.shape[1])

    def expanded(rows: Any) -> np.ndarray:
        rows = np.asarray(rows)
        return np.hstack([rows, np.maximum(rows @ directions, 0)])

    ridge = Ridge().fit(expanded(X), y)
    return lambda rows: expanded(rows) @ ridge.coef_ + ridge.intercept_
