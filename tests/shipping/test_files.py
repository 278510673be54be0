import shlex
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import typer.main

from stability_audit.cli import main
from stability_audit.cli.app import app
from tests.shipping.support import applicants, fitted

FIT = (
    "fit past.csv --target outcome --id id --model linear --positive bad --reason-codes 2 --missing -999 "
    "--reason-codes cutoff=0.5 --explainers shap --refits 4 --subjects 20 --background 10 --effects none "
    "--n-jobs 1 --no-track"
)


def command(line):
    with pytest.raises(SystemExit) as stop:
        main(shlex.split(line))
    return stop.value.code


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home, (X, y) = tmp_path_factory.mktemp("fit"), applicants()
    X.rename(columns={"debt": "=debt"}).assign(outcome=y).to_csv(home / "past.csv", index_label="id")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        assert command(FIT) == 0
    return home


@pytest.fixture(autouse=True)
def saved(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("past.csv", "explainer.joblib"):
        Path(name).write_bytes((home / name).read_bytes())
    Path("new.csv").write_text(
        "remark,owner,region,job,income,=debt,late,id\nhi,True,N,007,-999,3,4,001\n,False,W,007,3,-3,0,=2+2\n"
    )


def test_fit_has_every_flag_of_run():
    commands = typer.main.get_command(app).commands
    run, fit = ({flag.opts[0] for flag in commands[name].params} for name in ("run", "fit"))
    assert fit - run == {"--save", "--register"} and run <= fit


def test_a_small_file_is_read_as_in_training_and_text_stays_text(capsys):
    assert command("explain explainer.joblib new.csv") == 0
    written = pd.read_csv("reasons.csv", dtype={"id": str})
    rows = pd.DataFrame(
        {"late": [4, 0], "=debt": [3, -3], "income": [np.nan, 3], "job": "007", "region": ["N", "W"]}
    ).assign(owner=[True, False])
    explainer = joblib.load("explainer.joblib")
    with pytest.warns(UserWarning, match="'region' holds 'W'"):
        expected = explainer.notices(rows)
    assert list(written["id"]) == ["001", "'=2+2"]
    assert list(written["status"]) == ["Reasons given", "Not beyond the cutoff"]
    assert written["reason_1"][0] == "'=debt"
    for column in ("probability", "attribution_1", "confidence_2"):
        np.testing.assert_allclose(written[column], expected[column])
    said = capsys.readouterr()
    assert "Not beyond the cutoff  1" in said.out
    assert ("has not passed its audit" in said.err) == (explainer.audit_.verdict.status != "pass")


@pytest.mark.filterwarnings("default::stability_audit.AuditWarning")
@pytest.mark.parametrize(("flag", "unknown"), [("", "region=W"), ("--case keep", "job=Clerk; region=W")])
def test_unknown_categories_are_named_and_the_flag_for_case_holds(flag, unknown, capsys):
    Path("one.csv").write_text("owner,region,job,income,=debt,late\nTrue,W,Clerk,1,3,4\n")
    assert command(f"explain explainer.joblib one.csv {flag}") == 0
    assert list(pd.read_csv("reasons.csv")["unknown_categories"]) == [unknown]
    assert "Column 'region' holds 'W'" in capsys.readouterr().err


def test_the_training_file_settles_what_one_row_leaves_in_doubt():
    X, y = applicants()
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(len(X)), "D")
    table = X[["late", "debt"]].assign(income=1000 + 300 * X["income"], day=days, outcome=y)
    table.to_csv("past.csv", sep="\t", decimal=",", date_format="%d/%m/%Y", index_label="id")
    Path("one.csv").write_text("late\tdebt\tincome\tday\n1\t2\t1.234\t01/02/2020\n")
    assert command(f"{FIT} --overwrite") == command("explain explainer.joblib one.csv") == 0
    row = pd.DataFrame({"late": [1], "debt": 2, "income": 1234, "day": pd.Timestamp("2020-02-01")})
    explainer = joblib.load("explainer.joblib")
    expected = explainer.notices(row)["probability"]
    np.testing.assert_allclose(pd.read_csv("reasons.csv")["probability"], expected)
    text_row = pd.read_csv("one.csv", sep="\t", dtype=str)
    np.testing.assert_allclose(explainer.notices(text_row)["probability"], expected)


@pytest.mark.parametrize(
    ("separator", "flags", "debt"), [(",", "", 1.234), (";", "--decimal .", 1.234), (";", "", None)]
)
def test_ambiguous_decimal_mark_needs_a_flag_or_a_comma_separated_file(separator, flags, debt, capsys):
    X, y = applicants()
    explainer = fitted("linear", X, y)
    explainer.save("python.joblib")
    X[:2].assign(debt=["1.234", "1"]).to_csv("rows.csv", sep=separator, index=False)
    assert command(f"explain python.joblib rows.csv {flags}") == (2 if debt is None else 0)
    if debt is None:
        assert "'debt' holds '1.234' (row 2)" in " ".join(capsys.readouterr().err.split())
    else:
        expected = explainer.predict_proba(X[:2].assign(debt=[debt, 1]))[:, 1]
        np.testing.assert_allclose(pd.read_csv("reasons.csv")["probability"], expected)


def test_explain_omits_row_of_totals():
    rows = applicants(6, seed=1)[0].rename(columns={"debt": "=debt"})
    total = rows[["late", "=debt", "income"]].sum().to_frame("Total").T
    pd.concat([rows, total]).to_csv("rows.csv", index_label="ID")
    assert command("explain explainer.joblib rows.csv") == 0
    assert pd.read_csv("reasons.csv")["id"].tolist() == rows.index.tolist()


def test_an_explainer_from_python_names_rows_by_its_index_or_else_by_number():
    X, y = applicants()
    fitted("linear", X.rename_axis("patient_id"), y).save("own.joblib")
    X[:3].to_csv("named.csv", index_label="patient_id")
    assert command("explain own.joblib named.csv --out theirs.csv") == 0
    assert list(pd.read_csv("theirs.csv")["patient_id"]) == list(X.index[:3])

    X[:3].to_csv("few.csv", index=False)
    assert command("explain own.joblib few.csv") == 0
    written = pd.read_csv("reasons.csv")
    assert list(written["row"]) == [1, 2, 3]
    np.testing.assert_allclose(written["probability"], joblib.load("own.joblib").predict_proba(X[:3])[:, 1])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (FIT, "explainer.joblib exists"),
        (f"{FIT} --save past.csv --overwrite", "is an input"),
        (f"{FIT} --save other.joblib --register credit", "--no-track"),
        ("explain explainer.joblib new.csv --out past.csv", "past.csv exists"),
        ("explain explainer.joblib new.csv --out new.csv --overwrite", "is an input"),
        ("explain explainer.joblib new.csv --id number", "no column 'number'"),
        ("explain explainer.joblib short.csv", "'income'"),
        ("explain past.csv new.csv", "Cannot load past.csv"),
    ],
)
def test_refusals_change_no_file(line, message, capsys):
    pd.read_csv("new.csv").drop(columns="income").to_csv("short.csv", index=False)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert command(line) == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
