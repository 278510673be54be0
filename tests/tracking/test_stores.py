"""Stores that others made, on whichever MLflow is installed."""

import mmap
import os
import re
import sqlite3
from contextlib import closing
from functools import partialmethod
from pathlib import Path
from types import SimpleNamespace

import mlflow
import pytest
from alembic import command
from mlflow import MlflowClient, MlflowException
from mlflow.store.db import utils as schema
from mlflow.tracking.default_experiment import registry as default_experiments
from sklearn.linear_model import Ridge
from sqlalchemy import NullPool, create_engine

import stability_audit as sa
from stability_audit.tracking import databases, load_model, log_process, serve_ui, stores, ui
from stability_audit.tracking.hints import command_to_log
from stability_audit.tracking.log_process import way_to_browse
from stability_audit.tracking.runs import as_text
from tests.samples import assert_same_audit, linear_table, quick_audit
from tests.tracking.support import all_runs, free_port, local_client

pytestmark = pytest.mark.usefixtures("no_drawing")
X, y = linear_table()
# Before MLflow had traces. It lacks tables, which is when a later MLflow migrates unasked.
MLFLOW_2_12 = "acf3f17fdcc7"


def older(path):
    engine = create_engine(f"sqlite:///{path}", poolclass=NullPool)
    schema.InitialBase.metadata.create_all(engine)
    config = schema._get_alembic_config(str(engine.url))
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, MLFLOW_2_12)


def newer(path):
    path.write_bytes(databases.empty_database())
    with closing(sqlite3.connect(path)) as database:
        database.executescript("update alembic_version set version_num = 'later'; create table novel (a)")


def foreign(path):
    with closing(sqlite3.connect(path)) as database:
        database.executescript("create table patients (age); insert into patients values (50)")


def register(uri):
    mlflow.set_tracking_uri(uri)
    with mlflow.start_run():
        options = {"pip_requirements": [], "serialization_format": "cloudpickle"}
        mlflow.sklearn.log_model(Ridge(70).fit(X, y), "model", registered_model_name="risk", **options)
    mlflow.set_tracking_uri(None)
    return MlflowClient(uri)


@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (older, "older version.*mlflow db upgrade sqlite"),
        (newer, "newer version"),
        (foreign, "another store"),
    ],
)
def test_a_database_is_never_migrated(result, monkeypatch, make, remedy):
    make(path := Path("mlflow.db").absolute())
    before, uri = path.read_bytes(), f"sqlite:///{path}"

    def as_registry():
        result.log()
        monkeypatch.setenv("MLFLOW_REGISTRY_URI", uri)
        load_model("models:/risk/1")

    for attempt in [
        lambda: sa.load("runs:/abc"),
        lambda: quick_audit("models:/risk/1", X, y),
        lambda: serve_ui(None, free_port()),
        lambda: result.log(sa.Tracking(uri=uri)),
        as_registry,
    ]:
        with pytest.raises(sa.StorageError, match=remedy):
            attempt()
        assert path.read_bytes() == before


def test_an_empty_database_is_set_up_by_logging_and_not_by_reading(result):
    Path("empty.db").touch()
    tracking = sa.Tracking(uri="sqlite:///empty.db")
    with pytest.raises(sa.StorageError, match="no database of MLflow's"):
        sa.load("runs:/abc", tracking)
    assert Path("empty.db").read_bytes() == b""
    assert sa.load(f"runs:/{result.log(tracking)}", tracking).explainers == result.explainers


def test_mlflows_own_database_gets_only_the_audits_of_its_versions(result):
    theirs = register(stores.connect(f"sqlite:///{Path('mlflow.db').absolute()}").tracking_uri)
    of_version = quick_audit("models:/risk/1", X, y, track=True).run_id
    assert theirs.get_run(of_version).info.artifact_uri.startswith(
        Path("mlflow/artifacts").absolute().as_uri()
    )
    assert list(ui.stores_to_serve(None)) == [theirs.tracking_uri]
    before, other = Path("mlflow.db").read_bytes(), result.log()
    assert Path("mlflow.db").read_bytes() == before
    assert local_client().get_run(other).info.status == "FINISHED"
    assert [sa.load(f"runs:/{each}").run_id for each in (of_version, other)] == [of_version, other]


def test_an_existing_file_store_supplies_the_model_and_gets_the_audit(monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    client = register(Path("mlruns").absolute().as_uri())
    audited = quick_audit("models:/risk/1", X, y, track=True)
    assert client.get_run(audited.run_id).data.tags["verdict"] == audited.verdict.status
    assert client.get_model_version("risk", "1").tags["stability_audit.run_id"] == audited.run_id
    for uri in (None, "mlruns", "file:./mlruns"):
        assert (
            sa.load(f"runs:/{audited.run_id}", sa.Tracking(uri=uri)).record.created == audited.record.created
        )
    assert os.listdir() == ["mlruns"]  # noqa: PTH208


def test_a_file_store_that_mlflow_refuses_is_passed_by_unless_it_is_named(result):
    Path("mlruns/0").mkdir(parents=True)
    Path("mlruns/0/meta.yaml").write_text("name: Default")
    with pytest.raises(sa.InputError, match=r"(?s)sqlite:///.*MLFLOW_ALLOW_FILE_STORE"):
        result.log(sa.Tracking(uri="mlruns"))
    assert result.log() in [run.info.run_id for run in all_runs(local_client())]
    assert [path.name for path in Path("mlruns").rglob("*")] == ["0", "meta.yaml"]


def test_reading_takes_no_other_folder_for_a_store(monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    Path("mlruns/1/abc/artifacts").mkdir(parents=True)
    before = list(Path().rglob("*"))
    for uri in (None, "mlruns", "missing"):
        with pytest.raises(sa.InputError, match="There is no MLflow"):
            sa.load("runs:/abc", sa.Tracking(uri=uri))
    assert list(Path().rglob("*")) == before


def test_file_uri_with_a_host_is_rejected():
    with pytest.raises(sa.InputError, match="names the host 'fileserver'"):
        stores.folder_path("file://fileserver/share/mlruns")
    assert stores.folder_path("file:////fileserver/share/my%20runs") == Path("//fileserver/share/my runs")


def test_audit_is_logged_to_the_active_workspace(result, monkeypatch):
    monkeypatch.setenv("MLFLOW_ENABLE_WORKSPACES", "true")
    monkeypatch.setenv("MLFLOW_WORKSPACE", "default")
    run_id = result.log()
    assert "/workspaces/default/" in local_client().get_run(run_id).info.artifact_uri
    assert (sa.load(f"runs:/{run_id}").attributions["shap"] == result.attributions["shap"]).all()
    assert ui.stores_to_serve(None)[local_client().tracking_uri].endswith("&workspace=default")
    assert "MLFLOW_WORKSPACE" not in ui._without_stores(os.environ)  # the server rejects it
    for hint in command_to_log(Path("audit"), sa.Tracking()), way_to_browse(run_id):
        assert "MLFLOW_ENABLE_WORKSPACES=true MLFLOW_WORKSPACE=default stability-audit " in hint


def test_ui_finds_an_audit_beyond_the_first_page_of_experiments(result, monkeypatch):
    run_id, client = result.log(), local_client()
    client.create_experiment("newer")
    monkeypatch.setattr(
        type(client), "search_experiments", partialmethod(type(client).search_experiments, max_results=1)
    )
    experiment_id = client.get_run(run_id).info.experiment_id
    assert ui.stores_to_serve(None)[client.tracking_uri].startswith(f"#/experiments/{experiment_id}")


def test_run_names_and_tags_fit_every_store(result):
    tracking = sa.Tracking(run_name="n" * 300)
    sa.compare({"old": result, "new": result}, track=tracking)
    result.log(tracking)
    assert {len(run.info.run_name) for run in all_runs(local_client())} == {250}
    assert len(as_text({"why": "w" * 5_500})["why"]) == 5_000


def test_large_attributions_are_not_mapped_from_files_that_get_deleted(result, monkeypatch):
    """Windows refuses to delete a file that is mapped."""
    run_id, unlink, refused = result.log(), os.unlink, []
    expected = sa.load(f"runs:/{run_id}")

    def as_on_windows(path, **options):
        if re.search(
            rf"stability-audit-.*/{re.escape(str(path))}$", Path("/proc/self/maps").read_text(), re.M
        ):
            refused.append(path)
        unlink(path, **options)

    monkeypatch.setattr("stability_audit.result.folder._MAPPED_FROM_BYTES", 0)
    monkeypatch.setattr(os, "unlink", as_on_windows)
    loaded = sa.load(f"runs:/{run_id}")
    assert refused == []
    assert isinstance(loaded.evidence["shap"].refits.base, mmap.mmap)
    assert_same_audit(loaded, expected)


@pytest.fixture
def workspace(monkeypatch):
    """A local store behind the name "databricks", with the rules of a workspace and of Unity Catalog."""
    store = stores.connect(f"sqlite:///{Path('workspace.db').absolute()}")

    class Workspace:
        tracking_uri = "databricks"

        def __getattr__(self, name):
            return getattr(store, name)

        def create_experiment(self, name, location, tags):
            if not name.startswith("/"):
                raise MlflowException("An experiment name must be an absolute path within the workspace")
            return store.create_experiment(name, Path("files").absolute().as_uri(), tags)

        def set_model_version_tag(self, name, version, key, value):
            if mlflow.get_registry_uri() == "databricks-uc" and set(key) & set(".,-=/:"):
                raise MlflowException("Tag name is not valid")
            store.set_model_version_tag(name, version, key, value)

    monkeypatch.setattr(
        mlflow, "MlflowClient", lambda uri=None, **_: Workspace() if uri == "databricks" else store
    )
    monkeypatch.setattr(default_experiments, "_default_experiment_provider_registry", [])
    return store


def test_on_databricks_the_experiment_is_the_notebooks(result, workspace):
    databricks = sa.Tracking(uri="databricks")
    with pytest.raises(sa.InputError, match="path in the workspace"):
        result.log(databricks)
    own = workspace.create_experiment("/Users/me/notebook", Path("files").absolute().as_uri())
    notebook = SimpleNamespace(in_context=lambda: True, get_experiment_id=lambda: own)
    default_experiments._default_experiment_provider_registry.append(notebook)
    assert workspace.get_run(result.log(databricks)).info.experiment_id == own
    named = workspace.get_run(result.log(sa.Tracking(uri="databricks", experiment="/Shared/audits")))
    assert workspace.get_experiment(named.info.experiment_id).name == "/Shared/audits"


def test_on_databricks_the_notebooks_own_process_logs(monkeypatch):
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "16.4")
    monkeypatch.setattr(log_process, "mlflow_in_use", lambda: False)
    monkeypatch.setattr(log_process, "multiprocessing", SimpleNamespace(parent_process=lambda: None))
    assert log_process._pool() is None


@pytest.mark.parametrize(("registry", "mark"), [("databricks-uc", "_"), ("databricks", ".")])
def test_unity_catalog_gets_keys_that_it_allows(workspace, monkeypatch, registry, mark):
    register(workspace.tracking_uri)
    audited = quick_audit(
        "models:/risk/1", X, y, track=sa.Tracking(uri=workspace.tracking_uri, read_only=True)
    )
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", registry)
    run_id = audited.log(sa.Tracking(uri="databricks", experiment="/Shared/audits"))
    tags = {"verdict": audited.verdict.status, "explainer": "shap", "run_id": run_id}
    tags["audited"] = audited.record.created
    expected = {f"stability_audit{mark}{name}": value for name, value in tags.items()}
    assert workspace.get_model_version("risk", "1").tags == expected
