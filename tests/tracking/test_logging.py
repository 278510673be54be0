import logging
import math
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import mlflow
import numpy as np
import pytest
from sklearn.linear_model import Ridge

import stability_audit as sa
from stability_audit.models.autologging import autolog_paused
from stability_audit.result import folder as saved
from stability_audit.tracking.runs import audit_run, safe_key
from tests.samples import assert_same_audit, linear_table, quick_audit
from tests.tracking.support import all_runs, children, local_client

pytestmark = pytest.mark.usefixtures("no_drawing")


def test_an_audit_is_a_parent_with_a_child_for_each_explainer(result):
    run_id = result.log()
    client = local_client()
    parent, each = client.get_run(run_id), children(client, run_id)
    assert client.get_experiment(parent.info.experiment_id).name == "stability-audit"
    assert parent.data.tags["verdict"] == result.verdict.status
    median = f"{result.summary.loc['shap', 'replicability_median']:.2f}"
    assert parent.info.run_name == f"{result.verdict.status.capitalize()} {median}: Ridge on risk"
    assert parent.data.tags["replicability_median"] == median
    assert parent.data.tags["accuracy"] == f"R² {parent.data.metrics['held_out_r2']:.2f}"
    for figure in ("difference", "p_value", "rank_sum_p", "signed_rank_p", "cohen_d", "cohen_dz"):
        assert parent.data.metrics[f"shap_vs_lime_{figure}"] == result.comparisons.loc[0, figure]
    assert parent.data.params["model.alpha"] == "1.0"
    assert parent.data.params["digest.X"] == result.record.digests["X"]
    assert parent.data.params["version.numpy"] == np.__version__
    assert parent.data.metrics["held_out_mae"] == result.shareable().accuracy.loc["mae", "value"]
    assert parent.data.metrics["replicability"] == result.summary.loc["shap", "replicability"]
    assert each.keys() == {"shap", "lime"}
    assert each["shap"].data.metrics.keys() == each["lime"].data.metrics.keys()
    for name, child in each.items():
        assert child.data.metrics["intra_consistency"] == result.summary.loc[name, "intra_consistency"]
        assert child.data.tags["verdict"] == result.summary.loc[name, "status"]
        history = client.get_metric_history(child.info.run_id, "intra_consistency_by_refits")
        expected = result.tables["convergence"].loc[name, "intra_consistency"]
        assert {point.step: point.value for point in history} == expected.to_dict()
        assert list(expected.index) == [2, 3, 4, 5, 6]
    assert [run.info.status for run in all_runs(client)] == ["FINISHED"] * 3


def test_a_name_of_the_users_stays_as_it_is_and_the_dataset_has_the_outcome(result):
    run_id = result.log(sa.Tracking(run_name="candidate 1"))
    (run,) = local_client().search_runs(["1"], "attributes.run_name = 'candidate 1'")
    outcome = f"{result.verdict.status.capitalize()} {result.summary.loc['shap', 'replicability_median']:.2f}"
    assert (run.info.run_id, run.inputs.dataset_inputs[0].dataset.name) == (run_id, f"{outcome}: risk")
    assert children(local_client(), run_id)["lime"].inputs.dataset_inputs[0].dataset.name == "risk"


def test_the_figure_in_a_name_is_not_rounded_onto_its_threshold(result):
    summary = result.tables["summary"].assign(replicability_median=0.698)
    assert " 0.698: " in audit_run(replace(result, tables=result.tables | {"summary": summary}), None).name


def test_a_run_loads_by_its_own_id_or_a_childs(result):
    run_id = result.log()
    child_id = children(local_client(), run_id)["lime"].info.run_id
    for each in (run_id, child_id):
        loaded = sa.load(f"runs:/{each}")
        assert loaded.run_id == run_id
        assert_same_audit(result.shareable(include_subjects=True), loaded)


def test_mapped_arrays_outlive_the_download(result, monkeypatch):
    monkeypatch.setattr(saved, "_MAPPED_FROM_BYTES", 0)
    loaded = sa.load(f"runs:/{result.log()}")
    assert isinstance(loaded.attributions["shap"], np.memmap)
    assert_same_audit(result.shareable(include_subjects=True), sa.load(loaded.save("again")))


def test_what_is_no_audit_says_so(result):
    with pytest.raises(sa.InputError, match="no MLflow database"):
        sa.load("runs:/abc")
    assert not list(Path().iterdir())
    result.log()
    other = local_client().create_run("0").info.run_id
    for uri, message in [
        ("abc", "knows no id 'abc'"),
        (other, "holds no saved audit"),
        ("", "names no audit"),
    ]:
        with pytest.raises(sa.InputError, match=message):
            sa.load(f"runs:/{uri}")


def test_attributions_from_elsewhere_are_logged_when_asked():
    values = np.random.default_rng(0).normal(size=(12, 4, 5))
    audited = sa.audit_attributions({"mine": values}, track=True)
    run = local_client().get_run(audited.run_id)
    metrics = run.data.metrics
    assert run.info.run_name.endswith(f" {metrics['intra_consistency']:z.2f}: given attributions")
    assert metrics["intra_consistency"] == audited.summary.loc["mine", "intra_consistency"]
    assert "replicability" not in metrics


@pytest.mark.parametrize("folder", ["plain", "50% of #1? 年齢 a%20b"])
def test_the_default_store_keeps_all_under_one_folder(result, monkeypatch, folder):
    Path(folder, "mlruns", "0").mkdir(parents=True)
    monkeypatch.chdir(folder)
    Path("mlruns/0/meta.yaml").touch()  # a file store that no MLflow opens
    run_id = result.log()
    assert Path("mlflow/mlflow.db").is_file()
    assert Path("mlflow/artifacts", run_id, "artifacts/report.html").is_file()
    assert sorted(path.name for path in Path().iterdir()) == ["mlflow", "mlruns"]
    assert [path.name for path in Path("mlruns").rglob("[!.]*")] == ["0", "meta.yaml"]
    assert sa.load(f"runs:/{run_id}").explainers == result.explainers


@pytest.mark.parametrize("way", ["argument", "setter", "environment"])
def test_the_users_store_is_used_and_has_the_artifacts_beside_it(result, monkeypatch, way):
    uri = "sqlite:///theirs/runs.db"
    if way == "setter":
        mlflow.set_tracking_uri(uri)
    elif way == "environment":
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    run_id = result.log(sa.Tracking(uri=uri if way == "argument" else None))
    assert [path.name for path in Path().iterdir()] == ["theirs"]
    assert Path("theirs/artifacts", run_id, "artifacts/audit/summary.json").is_file()


def test_a_store_that_was_deleted_is_made_anew(result):
    result.log()
    shutil.rmtree("mlflow")
    run_id = result.log()
    assert run_id.encode() in Path("mlflow/mlflow.db").read_bytes()


def test_it_nests_under_the_active_run_and_leaves_all_as_it_was(result, capfd):
    result.log(sa.Tracking(uri="sqlite:///theirs.db"))
    mlflow.set_tracking_uri(f"sqlite:///{Path('theirs.db').absolute()}")
    experiment = mlflow.set_experiment("theirs")
    loggers = [logging.getLogger(name) for name in ("", "mlflow", "alembic", "urllib3")]

    def state():
        levels = [(logger.level, list(logger.handlers)) for logger in loggers]
        return dict(os.environ), mlflow.get_tracking_uri(), mlflow.active_run().info.run_id, levels

    with mlflow.start_run() as outer:
        before = state()
        capfd.readouterr()
        run = mlflow.get_run(result.log())
        assert capfd.readouterr() == ("", "")
        assert state() == before
        theirs = mlflow.get_run(outer.info.run_id)
        assert (theirs.info.status, theirs.data.metrics, theirs.data.params) == ("RUNNING", {}, {})
    assert run.data.tags["mlflow.parentRunId"] == outer.info.run_id
    assert run.info.experiment_id == experiment.experiment_id
    assert mlflow.get_run(result.log()).info.experiment_id == experiment.experiment_id


def test_an_active_run_in_mlflows_own_default_store_is_the_parent(result):
    result.log(sa.Tracking(uri="sqlite:///mlflow.db"))
    with mlflow.start_run() as outer:
        run_id = result.log()
    assert mlflow.get_run(run_id).data.tags["mlflow.parentRunId"] == outer.info.run_id
    assert sa.load(f"runs:/{run_id}").run_id == run_id


def test_a_run_or_experiment_of_another_store_is_ignored(result):
    result.log(sa.Tracking(uri="sqlite:///theirs.db"))
    mlflow.set_tracking_uri(f"sqlite:///{Path('theirs.db').absolute()}")
    mlflow.set_experiment("theirs")
    with mlflow.start_run():
        run_id = result.log(sa.Tracking(uri="sqlite:///mlflow/mlflow.db"))
    run = local_client().get_run(run_id)
    assert "mlflow.parentRunId" not in run.data.tags
    assert local_client().get_experiment(run.info.experiment_id).name == "stability-audit"


def test_a_deleted_experiment_stays_deleted(result):
    tracking = sa.Tracking(experiment="mine", run_name="first")
    run_id = result.log(tracking)
    client = local_client()
    client.delete_experiment(client.get_run(run_id).info.experiment_id)
    for _ in range(2):
        run = client.get_run(result.log(tracking))
        assert (run.info.run_name, client.get_experiment(run.info.experiment_id).name) == (
            "first",
            "mine (2)",
        )
    assert client.get_experiment_by_name("mine").lifecycle_stage == "deleted"


def test_threads_log_side_by_side(result):
    before = dict(os.environ)
    with ThreadPoolExecutor(3) as pool:
        run_ids = set(pool.map(lambda name: result.log(sa.Tracking(experiment=name)), "aab"))
    assert len(run_ids) == 2
    assert [run.info.status for run in all_runs(local_client())] == ["FINISHED"] * 6
    assert dict(os.environ) == before


def test_autologging_sees_none_of_the_fits_and_goes_on_afterwards(result):
    result.log()
    client, (X, y) = local_client(), linear_table()
    mlflow.set_tracking_uri(client.tracking_uri)
    mlflow.sklearn.autolog(log_models=False, log_datasets=False, silent=True)
    try:
        quick_audit(Ridge(), X, y)
        sa.explain(lambda rows: rows["a"], X[:2], X, sa.LimeLibrary(samples=50))
        with autolog_paused():
            quick_audit(Ridge(), X, y)
            Ridge().fit(X, y)
        assert len(all_runs(client)) == 3
        Ridge().fit(X, y)
        assert len(all_runs(client)) == 4
    finally:
        mlflow.sklearn.autolog(disable=True)


def test_odd_keys_long_values_and_numbers_that_are_none_lose_nothing_else(result):
    settings = {"a/b [%]": "1", "a/b (%)": "2", "../x": "3", "k" * 300: "4", "long": "x" * 7_000}
    settings |= {f"many{i}": str(i) for i in range(250)}
    summary = result.tables["summary"].assign(relative_spread=math.inf, faithfulness=math.nan)
    record = replace(result.record, model_settings=settings, notes=["<>" * 3_000] * 5)
    run_id = replace(result, record=record, tables=result.tables | {"summary": summary}).log()
    logged = local_client().get_run(run_id).data
    values = [value for key, value in logged.params.items() if key.startswith("model.")]
    assert sorted(values) == sorted((settings | {"long": "x" * 4_999 + "…"}).values())
    assert "replicability" in logged.metrics
    assert not {"relative_spread", "faithfulness"} & logged.metrics.keys()
    assert logged.tags["mlflow.note.content"].endswith("personal data.")


def test_any_text_makes_a_key_of_its_own_that_mlflow_takes():
    rng, signs = np.random.default_rng(0), list("a./ :\n%年_-\\")
    names = {"".join(rng.choice(signs, rng.choice([0, 1, 2, 3, 4, 249, 251]))) for _ in range(2_000)}
    keys = {safe_key(name) for name in names}
    assert len(keys) == len(names)
    for key in keys:
        mlflow.utils.validation._validate_metric(key, 1.0, 0, 0)


def test_a_run_takes_one_batch(result, monkeypatch):
    result.log()
    store, calls = type(local_client()._tracking_client.store), []
    original = store.log_batch
    monkeypatch.setattr(store, "log_batch", lambda *a, **k: (calls.append(k), original(*a, **k))[1])
    result.log(sa.Tracking(experiment="another"))
    assert len(calls) == 3


@pytest.mark.parametrize(
    "bad",
    [
        {"uri": ""},
        {"experiment": 3},
        {"include_inputs": "false"},
        {"include_subjects": "no"},
        {"include_inputs": True, "include_subjects": False},
    ],
)
def test_bad_settings_are_refused(bad):
    with pytest.raises(sa.InputError, match=next(iter(bad))):
        sa.Tracking(**bad)
