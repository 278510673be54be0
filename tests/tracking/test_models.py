import os
from dataclasses import replace
from pathlib import Path

import mlflow
import numpy as np
import pytest
from sklearn.linear_model import Ridge

import stability_audit as sa
from stability_audit.tracking import load_model, ui
from stability_audit.tracking.session import session
from stability_audit.tracking.stores import connect
from tests.samples import assert_same_audit, linear_table, quick_audit
from tests.tracking.support import all_runs

pytestmark = pytest.mark.usefixtures("no_drawing")
X, y = linear_table()


@pytest.fixture
def client():
    with session():
        return connect(f"sqlite:///{Path('mlflow/mlflow.db').absolute()}")


def register(client, flavour, model, params=None, **options):
    """Log and register it as a user would, and leave no tracking URI set."""
    mlflow.set_tracking_uri(client.tracking_uri)
    experiment = client.create_experiment(
        str(len(client.search_experiments())), Path("mlflow/m").absolute().as_uri()
    )
    with mlflow.start_run(experiment_id=experiment):
        mlflow.log_params(params or {})
        options |= {"name": "model", "registered_model_name": "risk"}
        info = flavour.log_model(model, pip_requirements=[], **options)
    mlflow.set_tracking_uri(None)
    return info


def register_ridge(client, alpha):
    return register(client, mlflow.sklearn, Ridge(alpha=alpha).fit(X, y), serialization_format="cloudpickle")


def test_every_form_of_uri_loads_and_creates_no_other_store(client):
    first = register_ridge(client, 7)
    register_ridge(client, 8)
    client.set_registered_model_alias("risk", "champion", "1")
    uris = ["models:/risk/1", "models:/risk@champion", first.model_uri, f"runs:/{first.run_id}/model"]
    uris += [file.parent.as_uri() for file in Path().absolute().rglob("MLmodel")]
    assert sorted(load_model(uri).model.alpha for uri in uris) == [7] * 5 + [8]
    assert load_model("models:/risk/latest").model.alpha == 8
    assert load_model("models:/risk@champion").uri == "models:/risk/1"
    assert load_model("models:/risk/latest").uri == "models:/risk/2"
    assert not mlflow.is_tracking_uri_set()
    assert [path.name for path in Path().iterdir()] == ["mlflow"]


def test_the_models_settings_are_the_recipe_and_its_version_is_tagged(client):
    register_ridge(client, 70)
    register_ridge(client, 1)
    audited = quick_audit("models:/risk/1", X, y, track=True)
    assert_same_audit(audited, quick_audit(Ridge(alpha=70), X, y))
    assert client.get_model_version("risk", "1").tags == {
        "stability_audit.verdict": audited.verdict.status,
        "stability_audit.explainer": "shap",
        "stability_audit.run_id": audited.run_id,
        "stability_audit.audited": audited.record.created,
    }
    assert client.get_model_version("risk", "2").tags == {}


def test_a_version_and_its_audit_link_to_each_other_and_the_users_description_stays(client):
    register_ridge(client, 70)
    client.update_model_version("risk", "1", own := "Trained in May.\n\n[Ticket](#/elsewhere)")
    for _ in range(2):
        audited = quick_audit("models:/risk/1", X, y, track=True)
        run = client.get_run(audited.run_id)
        page = f"#/experiments/{run.info.experiment_id}/runs/{audited.run_id}?workflowType=machine_learning"
        line = f"[Stability audit: {audited.verdict.status}]({page})"
        assert client.get_model_version("risk", "1").description == f"{own}\n\n{line}"
    assert ": risk v1" in run.info.run_name
    assert "[Open risk v1](#/models/risk/versions/1)" in run.data.tags["mlflow.note.content"]
    os.environ["MLFLOW_REGISTRY_URI"] = client.tracking_uri
    audited.log(sa.Tracking(uri="sqlite:///out-of-reach.db"))
    assert client.get_model_version("risk", "1").description == own


def test_an_alias_that_moves_does_not_take_the_verdict_along(client):
    register_ridge(client, 70)
    register_ridge(client, 1)
    client.set_registered_model_alias("risk", "champion", "1")
    audited = quick_audit("models:/risk@champion", X, y)
    client.set_registered_model_alias("risk", "champion", "2")
    run_id = audited.log()
    assert client.get_model_version("risk", "1").tags["stability_audit.run_id"] == run_id
    assert client.get_model_version("risk", "2").tags == {}


def test_a_version_that_is_gone_costs_only_its_tag(client, result):
    with pytest.warns(sa.AuditWarning, match="could not be tagged"):
        run_id = replace(
            result, record=replace(result.record, model_uri="models:/gone/1", model_stamp="0")
        ).log()
    assert client.get_run(run_id).info.status == "FINISHED"


@pytest.mark.parametrize(
    ("library", "estimator", "settings"),
    [
        (
            "lightgbm",
            "LGBMRegressor",
            {"n_estimators": 7, "num_leaves": 3, "learning_rate": 0.4, "verbose": -1},
        ),
        ("xgboost", "XGBRegressor", {"n_estimators": 7, "max_depth": 2, "learning_rate": 0.4}),
        ("xgboost", "XGBRegressor", {"n_estimators": 70, "early_stopping_rounds": 2}),
        (
            "catboost",
            "CatBoostRegressor",
            {"iterations": 7, "depth": 2, "learning_rate": 0.4, "verbose": 0, "allow_writing_files": False},
        ),
    ],
)
def test_a_booster_is_audited_as_the_estimator_that_was_logged(client, library, estimator, settings):
    make = getattr(pytest.importorskip(library), estimator)
    stopping = {"eval_set": [(X, y[::-1])]} if "early_stopping_rounds" in settings else {}
    model = make(**settings).fit(X, y, **stopping)
    options = {"serialization_format": "cloudpickle"} if library == "lightgbm" else {}
    register(client, getattr(mlflow, library), model, model.get_params(), **options)
    audited = quick_audit("models:/risk/1", X, y, fitted="models:/risk/1")
    assert_same_audit(audited, quick_audit(make(**settings), X, y, fitted=model))


def test_xgboosts_settings_are_found_after_autologging(client):
    xgboost = pytest.importorskip("xgboost")
    mlflow.set_tracking_uri(client.tracking_uri)
    mlflow.xgboost.autolog(log_models=False, log_datasets=False, importance_types=[], silent=True)
    try:
        with mlflow.start_run():
            model = xgboost.XGBRegressor(n_estimators=7, max_depth=2, learning_rate=0.4).fit(X, y)
            uri = mlflow.xgboost.log_model(model, "model", pip_requirements=[]).model_uri
    finally:
        mlflow.xgboost.autolog(disable=True)
    np.testing.assert_array_equal(load_model(uri).model.fit(X, y).predict(X), model.predict(X))


def test_a_model_without_its_settings_serves_only_as_the_fitted_one(client):
    xgboost = pytest.importorskip("xgboost")
    model = xgboost.XGBRegressor(n_estimators=7, max_depth=2).fit(X, y)
    register(client, mlflow.xgboost, model, {"n_estimators": 7})
    register(client, mlflow.xgboost, model.get_booster())
    for version, message in [(1, "drops the training settings"), (2, "Booster, which cannot be retrained")]:
        with pytest.raises(sa.InputError, match=message):
            quick_audit(f"models:/risk/{version}", X, y)
        audited = quick_audit(model, X, y, fitted=f"models:/risk/{version}")
        assert_same_audit(audited, quick_audit(model, X, y, fitted=model))


def test_what_cannot_be_loaded_says_why(client):
    info = register_ridge(client, 1)
    Path("other").mkdir()
    mlflow.models.Model().add_flavor("python_function").save("other/MLmodel")
    for uri, message in [
        ("models:/risk/9", "has no models:/risk/9"),
        ("models:/risk@nobody", "has no"),
        ("models:/nothing/latest", "has no"),
        ("models:/risk", "incomplete"),
        ("runs:/abc/model", "knows no id"),
        (f"runs:/{info.run_id}/typo", "Cannot load"),
        (Path("other").absolute().as_uri(), "flavours 'python_function'"),
        (Path("mlflow").absolute().as_uri(), "no MLmodel file"),
    ]:
        with pytest.raises(sa.InputError, match=message):
            load_model(uri)


def test_an_ensembles_verdict_is_not_put_on_the_single_model(client):
    register_ridge(client, 1)
    with pytest.warns(UserWarning, match="mean of 2 models"):
        audited = quick_audit("models:/risk/1", X, y, ensemble=2, track=True, policy={"min_skill": False})
    assert client.get_model_version("risk", "1").tags == {}
    run = client.get_run(audited.run_id).data
    assert run.params["policy.min_skill"] == "off"
    assert "risk v1" not in run.tags["mlflow.runName"] + run.tags["mlflow.note.content"]
    for words in ("mean of 2 models", "The policy is not the default one"):
        assert words in run.tags["mlflow.note.content"]


@pytest.mark.parametrize("private_name", [True, False])
def test_a_read_only_store_supplies_the_model_and_gets_no_run(client, monkeypatch, private_name):
    register_ridge(client, 70)
    mlflow.set_tracking_uri(theirs := f"sqlite:///{Path('theirs.db').absolute()}")
    if not private_name:
        monkeypatch.setattr("stability_audit.tracking.session._MLFLOWS_GLOBALS", "mlflow.renamed")
    tracking, runs = sa.Tracking(uri=client.tracking_uri, read_only=True), len(all_runs(client))
    audited = quick_audit("models:/risk/1", X, y, track=tracking)
    assert_same_audit(audited, quick_audit(Ridge(alpha=70), X, y))
    assert (audited.run_id, len(all_runs(client))) == (None, runs)
    assert mlflow.get_tracking_uri() == os.environ["MLFLOW_TRACKING_URI"] == theirs
    with pytest.raises(sa.InputError, match="read_only"):
        audited.log(tracking)


def test_a_namesake_in_another_registry_keeps_its_verdict(client):
    other = connect(f"sqlite:///{Path('other.db').absolute()}")
    register_ridge(client, 70)
    register_ridge(other, 1)
    other.set_model_version_tag("risk", "1", "stability_audit.verdict", "its own")
    quick_audit("models:/risk/1", X, y).save("saved")
    with pytest.warns(sa.AuditWarning, match="does not hold the version that was audited"):
        sa.load("saved").log(sa.Tracking(uri=other.tracking_uri))
    assert other.get_model_version("risk", "1").tags == {"stability_audit.verdict": "its own"}
    run_id = sa.load("saved").log()
    assert client.get_model_version("risk", "1").tags["stability_audit.run_id"] == run_id


def test_a_version_registered_anew_under_the_same_number_is_not_tagged(client):
    register_ridge(client, 70)
    audited = quick_audit("models:/risk/1", X, y)
    client.delete_registered_model("risk")
    register_ridge(client, 1)
    with pytest.warns(sa.AuditWarning, match="does not hold the version"):
        audited.log()
    assert client.get_model_version("risk", "1").tags == {}


def test_an_alias_in_mlflows_own_database_is_not_confused_with_a_number_in_ours(client):
    theirs = connect(f"sqlite:///{Path('mlflow.db').absolute()}")
    register_ridge(client, 1)
    register_ridge(theirs, 70)
    theirs.set_registered_model_alias("risk", "champion", "1")
    audited = quick_audit("models:/risk@champion", X, y, track=True)
    assert audited.record.model_settings["alpha"] == "70"
    assert theirs.get_model_version("risk", "1").tags["stability_audit.run_id"] == audited.run_id
    assert theirs.get_run(audited.run_id).info.status == "FINISHED"
    served = ui.stores_to_serve(None)
    assert list(served) == [theirs.tracking_uri, client.tracking_uri]
    assert client.get_model_version("risk", "1").tags == {}


def test_the_verdict_goes_to_the_model_that_will_ship_and_not_to_its_recipe(client):
    register_ridge(client, 70)
    register_ridge(client, 1)
    audited = quick_audit("models:/risk/1", X, y, fitted="models:/risk/2", track=True)
    with pytest.warns(sa.AuditWarning, match="that very version"):
        quick_audit("models:/risk/1", X, y, fitted=Ridge().fit(X, -y), track=True)
    assert client.get_model_version("risk", "1").tags == {}
    assert client.get_model_version("risk", "2").tags["stability_audit.run_id"] == audited.run_id
