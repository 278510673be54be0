"""What reaches MLflow, read back from the bytes in its store."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import PredefinedSplit

import stability_audit as sa
from stability_audit.cli.app import main
from stability_audit.tracking.settings import on_this_machine
from tests import recovery
from tests.recovery import files_with
from tests.samples import diagnoses, linear_table, quick_audit
from tests.tracking.support import all_runs, local_client


@pytest.fixture(scope="module")
def marked():
    """An audit in which every number of the data is unique, and one person's text is."""
    rng, rows = np.random.default_rng(3), 120
    numbers = pd.DataFrame(rng.uniform(5e4, 9e4, (rows, 5)), columns=["a", "b", "c", "income", "y"])
    numbers["y"] += 3 * numbers["a"]
    X = numbers[["a", "b", "c"]].assign(ward=["unique-ward", *rng.choice(["north", "south"], rows - 1)])
    by = {"income": numbers["income"], "faith": ["unique-faith", *rng.choice(["x", "z"], rows - 1)]}
    folds = PredefinedSplit(np.arange(rows) % 2)
    result = quick_audit("linear", X, numbers["y"], by=by, effects="all", subjects=None, cv=folds)
    return result, numbers.to_numpy().ravel()


def found_in_store(secrets):
    """The files that hold a marked text, or one of the numbers to seven digits."""
    return files_with("mlflow", "unique-(ward|faith)", secrets, 0.005)


def test_no_input_target_or_by_value_is_sent(marked):
    result, secrets = marked
    loaded = sa.load(f"runs:/{result.log()}")
    assert {path.suffix for path in Path("mlflow").rglob("*")} >= {
        ".html",
        ".svg",
        ".csv",
        ".parquet",
        ".npy",
    }
    assert found_in_store(secrets) == set()
    assert (loaded.local, loaded.cohort.by) == ({}, None)
    assert result.local


def test_they_are_sent_when_asked_for(marked):
    result, secrets = marked
    loaded = sa.load(f"runs:/{result.log(sa.Tracking(include_inputs=True))}")
    assert found_in_store(secrets) >= {"inputs.parquet", "target.parquet", "by.parquet", "background.parquet"}
    pd.testing.assert_frame_equal(loaded.local["inputs"], result.local["inputs"], check_names=False)


@pytest.mark.usefixtures("no_drawing")
def test_tables_keep_ids_and_every_digit(result):
    tables = Path("mlflow/artifacts", result.log(), "artifacts/tables")
    logged = pd.read_csv(tables / "subjects.csv", converters={"subject": str, "intra_consistency": float})
    expected = result.tables["subjects"].reset_index()
    assert any(subject.startswith("0") for subject in logged["subject"])
    for column in ("subject", "intra_consistency"):
        assert logged[column].tolist() == expected[column].tolist()


@pytest.fixture(scope="module")
def patients():
    return diagnoses(62, sites=[*(f"site {number % 4}" for number in range(60)), "rare-site", "rare-site"])


def test_the_local_store_has_the_subjects_and_gives_no_diagnosis(patients):
    result, y = patients
    assert (recovery.labels_from_site_accuracy(result) == y).all()
    run_id = result.log()
    loaded = sa.load(f"runs:/{run_id}")
    assert loaded.subjects.equals(result.subjects)
    assert (recovery.labels_from_site_accuracy(loaded) == (recovery.predictions(result) > 0)).all()
    assert files_with("mlflow", result.record.digests["y"], result.accuracy["value"]) == set()
    assert local_client().get_run(run_id).data.tags["form"] == "subjects"


def test_without_subjects_no_param_metric_tag_or_file_tells_of_one(patients):
    result, _ = patients
    figures = [*result.intra_consistency["shap"], *result.replicability["shap"]]
    loaded = sa.load(f"runs:/{result.log(sa.Tracking(include_subjects=False))}")
    assert (loaded.form, loaded.verdict.status) == ("shareable", result.verdict.status)
    assert files_with("mlflow", "rare-", figures) == set()
    assert not {"beeswarm.svg", "similarity.svg", "consistency.svg"} & {
        path.name for path in Path().rglob("*")
    }
    result.log()
    assert files_with("mlflow", "rare-", figures) >= {"mlflow.db", "report.html", "sites.svg", "subjects.csv"}


def test_a_logged_comparison_tells_of_nobody(patients):
    old, _ = patients
    new, _ = diagnoses(62, seed=1)
    new.record.notes.append("Column 'a' holds 'rare-value'.")
    comparison = sa.compare({"old": old, "new": new}, track=True)
    run = local_client().get_run(comparison.run_id)
    assert run.data.tags["comparison"] == comparison.status
    assert run.data.metrics["change"] == pytest.approx(comparison.history["change"][0])
    assert files_with("mlflow", "Comparison of 2 models") == {"comparison.html"}
    figures = comparison.changes[["r", "change"]].to_numpy().ravel()
    assert files_with("mlflow", f"rare-|{old.record.digests['y']}", figures) == set()


@pytest.mark.usefixtures("no_drawing")
@pytest.mark.parametrize(("include_subjects", "form"), [(None, "shareable"), (True, "subjects")])
def test_a_local_database_whose_artifacts_go_elsewhere_is_not_local(
    result, monkeypatch, include_subjects, form
):
    result.log()
    client, uploaded = local_client(), []
    experiment = client.create_experiment("bucket", artifact_location="s3://bucket")
    monkeypatch.setattr(
        type(client), "log_artifacts", lambda _, __, path: uploaded.append(sa.load(f"{path}/audit"))
    )
    result.log(sa.Tracking(experiment="bucket", include_subjects=include_subjects))
    assert [audit.form for audit in uploaded] == [form]
    assert sum(run.info.experiment_id == experiment for run in all_runs(client)) == 3


@pytest.mark.usefixtures("no_drawing")
def test_the_files_name_goes_only_where_the_subjects_go_and_its_folder_nowhere():
    X, y = linear_table()
    Path("rare-folder").mkdir()
    X.assign(y=y).to_csv("rare-folder/rare-name.csv", index=False)
    run = "run rare-folder/rare-name.csv --target y --model linear --refits 4 --subjects 20 --n-jobs 1"
    with pytest.raises(SystemExit, match="0"):
        main(f"{run} --explainers shap --effects none --out saved --no-include-subjects".split())
    assert files_with("mlflow", "rare-", []) == set()
    logged = local_client().get_run(sa.load("saved").log())
    assert logged.inputs.dataset_inputs[0].dataset.name == logged.data.params["data_file"] == "rare-name.csv"
    assert files_with("mlflow", "rare-folder", []) == set()
    assert quick_audit("linear", X, y).record.data_file is None


@pytest.mark.parametrize(("uri", "kept"), [("models:/risk/3", True), ("file:///home/someone/model", False)])
def test_the_shareable_form_names_a_model_only_by_its_place_in_mlflow(uri, kept):
    result = quick_audit("linear", *linear_table())
    result.record.model_uri = uri
    assert result.shareable().record.model_uri == (uri if kept else None)


def test_which_stores_are_on_this_machine():
    here = ["sqlite:///mlflow.db", "sqlite:////a/b.db", "./mlruns", "/a/b", "file:///a", "file:a", "C:\\runs"]
    here += ["file:///C:/runs", "sqlite:///C:/runs/b.db"]
    elsewhere = [
        "http://127.0.0.1:5000",
        "databricks",
        "databricks://profile",
        "postgresql://host/db",
        "s3://b",
    ]
    elsewhere += ["file://host/share", "\\\\host\\share", "mlflow-artifacts:/1", "dbfs:/a", "/dbfs/a", "uc:x"]
    assert [location for location in here + elsewhere if on_this_machine(location)] == here
