"""A team's MLflow: a server with sign-in, runs in PostgreSQL, and artifacts in a bucket."""

import shlex
from pathlib import Path
from types import SimpleNamespace

import mlflow
import pytest
import requests
from sklearn.linear_model import Ridge

import stability_audit as sa
from stability_audit.cli.app import main
from tests.integration import services
from tests.integration.services import BUCKET, PASSWORD
from tests.recovery import files_with
from tests.samples import assert_same_audit, linear_table, quick_audit
from tests.tracking.conftest import own_folder  # noqa: F401


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with (
        services.postgresql() as database,
        services.s3(tmp_path_factory.mktemp("s3")) as (s3, variables),
        services.mlflow_server(tmp_path_factory.mktemp("mlflow"), database, variables) as address,
    ):
        user = {"username": "analyst", "password": PASSWORD}
        created = requests.post(f"{address}/api/2.0/mlflow/users/create", json=user, auth=("admin", PASSWORD))
        created.raise_for_status()
        yield SimpleNamespace(address=address, database=database, s3=s3, variables=variables)


def sign_in(team, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "analyst")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
    return mlflow.MlflowClient(team.address, team.address)


def statuses(client, experiment):
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    return [run.info.status for run in runs]


def test_an_audit_goes_there_once_and_comes_back_and_the_bucket_tells_of_nobody(team, result, monkeypatch):
    client, where = sign_in(team, monkeypatch), sa.Tracking(uri=team.address, experiment="round trip")
    run_id = result.log(where)
    assert result.log(where) == run_id
    assert statuses(client, "round trip") == ["FINISHED"] * 3
    assert_same_audit(result.shareable(), sa.load(f"runs:/{run_id}", where))
    for key in [each["Key"] for each in team.s3.list_objects_v2(Bucket=BUCKET)["Contents"]]:
        Path("bucket", key).parent.mkdir(parents=True, exist_ok=True)
        team.s3.download_file(BUCKET, key, f"bucket/{key}")
    assert "report.html" in files_with("bucket", "Stability audit of Ridge", [])
    assert files_with("bucket", "rare-", []) == set()


def test_without_signing_in_the_audit_is_kept_and_the_printed_command_logs_it(team, monkeypatch, capsys):
    with pytest.warns(sa.AuditWarning, match="(?s)401.*log it later") as caught:
        quick_audit(Ridge(), *linear_table(), track=sa.Tracking(uri=team.address, experiment="after lunch"))
    client = sign_in(team, monkeypatch)
    with pytest.raises(SystemExit, match="0"):
        main(shlex.split(str(caught[-1].message).splitlines()[-1])[1:])
    *_, experiment, _, run_id = (address := capsys.readouterr().err.split()[-1]).split("?")[0].split("/")
    assert address.startswith(f"{team.address}/#/experiments/")
    assert client.get_run(run_id).info.experiment_id == experiment
    assert statuses(client, "after lunch") == ["FINISHED"] * 2


def test_a_registered_version_is_audited_and_links_to_its_audit(team, monkeypatch):
    client, (X, y) = sign_in(team, monkeypatch), linear_table()
    mlflow.set_tracking_uri(team.address)
    with mlflow.start_run(experiment_id=client.create_experiment("training")):
        options = {"pip_requirements": [], "serialization_format": "cloudpickle"}
        mlflow.sklearn.log_model(Ridge(70).fit(X, y), name="model", registered_model_name="risk", **options)
    audited = quick_audit("models:/risk/1", X, y, track=True)
    version = client.get_model_version("risk", "1")
    assert audited.record.model_settings["alpha"] == "70"
    assert version.tags["stability_audit.verdict"] == audited.verdict.status
    assert f"/runs/{audited.run_id}?" in version.description


def test_without_a_server_an_upload_to_a_missing_bucket_fails_and_is_completed(team, result, monkeypatch):
    for name, value in team.variables.items():
        monkeypatch.setenv(name, value)
    client, where = mlflow.MlflowClient(team.database), sa.Tracking(uri=team.database, experiment="direct")
    client.create_experiment("direct", "s3://late")
    with pytest.raises(sa.StorageError, match="Failed to upload") as refusal:
        result.log(where)
    assert PASSWORD not in str(refusal.value)
    assert statuses(client, "direct") == ["FAILED"]
    team.s3.create_bucket(Bucket="late")
    assert sa.load(f"runs:/{result.log(where)}", where).form == "shareable"
    assert statuses(client, "direct") == ["FINISHED"] * 3
