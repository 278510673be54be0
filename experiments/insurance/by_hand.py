"""The baselines: banded Poisson GLMs as an actuary writes them, fitted by statsmodels.

The bands and caps are those of model GLM1 in the freMTPL2 tutorial of Noll, Salzmann and Wüthrich.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
import statsmodels.api as sm

AGE_BANDS = [21, 26, 31, 41, 51, 71]


def banded(column: pd.Series, starts: list[int]) -> pd.Series:
    return pd.cut(column, [-np.inf, *starts, np.inf], right=False)


def tutorial(table: pd.DataFrame) -> pd.DataFrame:
    return (
        lean(table)
        .drop(columns="B12")
        .assign(
            VehPower=banded(table["VehPower"], [5, 6, 7, 8, 9]),
            VehBrand=table["VehBrand"],
            Region=table["Region"],
            Area=table["Area"].map("ABCDEF".index).astype(float),
        )
    )


def lean(table: pd.DataFrame) -> pd.DataFrame:
    """Without the many thin levels, which a sample of 50,000 policies may not pay for."""
    return pd.DataFrame(
        {
            "VehAge": banded(table["VehAge"], [1, 11]),
            "DrivAge": banded(table["DrivAge"], AGE_BANDS),
            "BonusMalus": table["BonusMalus"].clip(upper=150),
            "Density": np.log(table["Density"]),
            "VehGas": table["VehGas"],
            "B12": table["VehBrand"] == "B12",
        }
    )


def fitted_rates(
    terms: Callable[[pd.DataFrame], pd.DataFrame], table: pd.DataFrame, learn: np.ndarray
) -> tuple[np.ndarray, int]:
    """Each policy's rate under the GLM of the rows marked `learn`, and the number of its coefficients."""
    design = sm.add_constant(pd.get_dummies(terms(table), drop_first=True)).to_numpy(float)
    claims, years = table["ClaimNb"].to_numpy()[learn], table["Exposure"].to_numpy()[learn]
    fitted = sm.GLM(claims, design[learn], sm.families.Poisson(), exposure=years).fit()
    return np.exp(design @ fitted.params), design.shape[1]


BASELINES = {"tutorial GLM": tutorial, "lean GLM": lean}
