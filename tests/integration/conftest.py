"""These need programs that `make test` does not install. `make integration` runs them."""

import os

import pytest
from sklearn.linear_model import Ridge

from tests.samples import linear_table, quick_audit


@pytest.fixture(scope="session", autouse=True)
def no_store_of_the_users():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("MLFLOW_", "AWS_"))]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(scope="session")
def result():
    X, y = linear_table()
    X.index = y.index = "rare-" + X.index
    return quick_audit(Ridge(), X, y, explainers=("shap", "lime"), refits=6, subjects=24)
