"""Explainers that a release saved or registered give the notices that they gave then.

The fixtures were written with scikit-learn 1.9.1, from the tables of `applicants`, `linear_table` and
`survival_table`: those of release 0.2.0 on Python 3.13, and those of format 1 on Python 3.14. Beside each
explainer are the notices that it gave for the rows below.
"""

from pathlib import Path

import pandas as pd
import pytest

import stability_audit as sa
from stability_audit.cli.explaining import explain_file
from stability_audit.tracking.session import session
from tests.samples import linear_table
from tests.shipping.support import applicants

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
FIXTURE_DIRECTORY = Path(__file__).with_name("release-0.2.0")
APPLICANT_ROWS, NUMERIC_ROWS = applicants(8, seed=1)[0], linear_table(8, seed=1)[0]
ROWS_BY_FIXTURE = {
    "release-0.2.0/lightgbm": APPLICANT_ROWS,
    "release-0.2.0/averaged-pipeline": APPLICANT_ROWS,
    "release-0.2.0/lime": APPLICANT_ROWS,
    "release-0.2.0/neighbours": NUMERIC_ROWS.to_numpy(),
    "release-0.2.0/survival": NUMERIC_ROWS,
    "release-0.2.0/formula": NUMERIC_ROWS,
    "format-1/lightgbm": APPLICANT_ROWS,
    "format-1/linear": NUMERIC_ROWS,
}


def assert_same_notices(actual, expected):
    pd.testing.assert_frame_equal(actual[expected.columns], expected, check_dtype=False, rtol=1e-4)


@pytest.mark.parametrize("name", ROWS_BY_FIXTURE)
def test_saved_explainer_gives_its_released_notices(name, tmp_path):
    explainer = sa.load(FIXTURE_DIRECTORY.parent / f"{name}.joblib")
    expected = pd.read_parquet(FIXTURE_DIRECTORY.parent / f"{name}.parquet")
    assert_same_notices(explainer.notices(ROWS_BY_FIXTURE[name]), expected)
    saved_again = sa.load(explainer.save(tmp_path / "explainer.joblib"))
    assert_same_notices(saved_again.notices(ROWS_BY_FIXTURE[name]), expected)
    assert str(saved_again.audit_.verdict) == str(explainer.audit_.verdict)


def test_explain_command_gives_the_released_reasons(tmp_path):
    paths = (FIXTURE_DIRECTORY / f"command-line{suffix}" for suffix in (".joblib", "-rows.csv"))
    explain_file(*paths, tmp_path / "reasons.csv", {"id": None}, overwrite=False)
    expected = pd.read_csv(FIXTURE_DIRECTORY / "command-line-reasons.csv")
    assert_same_notices(pd.read_csv(tmp_path / "reasons.csv"), expected)


def test_bytecode_of_another_python_raises_an_error_when_called():
    explainer = sa.load(FIXTURE_DIRECTORY / "predict-function.joblib")
    assert explainer.audit_.record.rows == 120
    with pytest.raises(sa.InputError, match=r"saved by Python 3\.13\.0"):
        explainer.predict(NUMERIC_ROWS)


def test_released_explainer_flags_values_outside_its_background():
    notices = sa.load(FIXTURE_DIRECTORY / "lightgbm.joblib").notices(APPLICANT_ROWS.assign(debt=1e6))
    assert notices["out_of_distribution"].eq("debt").all()


def test_registering_a_released_explainer_needs_the_opt_in():
    with pytest.raises(sa.InputError, match=r"release 0\.2\.0.*include_inputs=True"):
        sa.load(FIXTURE_DIRECTORY / "lightgbm.joblib").log("credit")


def test_registered_explainer_gives_its_released_notices():
    rows = pd.read_csv(
        FIXTURE_DIRECTORY / "command-line-rows.csv",
        dtype={"job": str},
        na_values=[-999],
        parse_dates=["opened"],
        date_format="%d/%m/%Y",
    )
    with session() as mlflow:
        notices = mlflow.pyfunc.load_model(str(FIXTURE_DIRECTORY / "registered")).predict(rows)
    expected = pd.read_csv(FIXTURE_DIRECTORY / "command-line-reasons.csv", dtype={"unknown_categories": str})
    assert notices["subject"].tolist() == expected.pop("client").tolist()
    assert_same_notices(notices.infer_objects(), expected.dropna(axis="columns", how="all"))
