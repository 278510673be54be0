"""The command `remedies`, and what it leaves behind."""

import re

import mlflow
import pandas as pd
import pytest

import stability_audit as sa
from stability_audit.cli.app import main
from tests.remedy.test_search import X, Y

FLAGS = "--target y --explainers shap --effects none --refits 12 --subjects 60 --background 10 --n-jobs 1"


def exit_code(command):
    with pytest.raises(SystemExit) as stopped:
        main(command.split())
    return stopped.value.code


def call(command, capsys):
    code = exit_code(f"{command} {FLAGS}")
    output = capsys.readouterr()
    assert code == 0, output.err
    return output.out


def test_it_goes_on_from_a_failed_audit_to_a_recipe_that_passes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X.assign(y=Y).to_csv("data.csv", index=False)
    (tmp_path / "mine.py").write_text(
        "from sklearn.linear_model import LinearRegression\n"
        "def train(X, y):\n    return LinearRegression().fit(X, y)\n"
    )
    start = "data.csv --model mine.py:train --out first"
    assert "stability-audit remedies" in " ".join(call(f"run {start} --no-track", capsys).split())

    uri = f"sqlite:///{tmp_path}/store.db"
    said = call(f"remedies {start} --resume --candidate mine.py:train --tracking-uri {uri}", capsys)
    assert "The remedy is 'summed'." in said
    table = pd.read_csv("first/remedies/candidates.csv", index_col="candidate")
    assert table.loc["mine.py:train", "status"] == "dropped"

    client = mlflow.MlflowClient(uri)
    runs = client.search_runs([each.experiment_id for each in client.search_experiments()])
    (parent,) = (run for run in runs if run.data.tags["stability_audit.role"] == "remedies")
    children = [run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    logged = {run.info.run_name: run.data.metrics["replicability_median"] for run in children}
    assert logged == pytest.approx(table["replicability"].round(2).to_dict())
    assert f"runs:/{parent.info.run_id}\nBrowse:  stability-audit ui" in said
    assert client.get_run(parent.data.tags["audit_run_id"]).data.tags["verdict"] == "pass"

    call("run data.csv --config first/remedies/recipe.toml --out second --no-track", capsys)
    assert (sa.load("first").verdict.status, sa.load("second").verdict.status) == ("fail", "pass")


@pytest.mark.filterwarnings("ignore::stability_audit.AuditWarning", "ignore:'C' was deprecated")
def test_the_recipe_ships_what_the_search_audited(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = pd.RangeIndex(len(X))
    extra = {"y": (Y > 0).map({True: "ill", False: "well"}), "patient": rows // 2, "ward": rows % 2}
    X.assign(**extra, note=rows % 7).to_csv("data.csv", index=False)
    (tmp_path / "policy.toml").write_text(
        "min_reason_survival = false\nmin_reason_coverage = false\nmin_replicability = 0.85"
    )
    (tmp_path / "mine.py").write_text(
        "from sklearn.linear_model import LogisticRegression\n"
        "from sklearn.model_selection import GroupKFold\n"
        "model, folds = LogisticRegression(C=100, max_iter=1000), GroupKFold(3)\n"
    )
    said = call(
        "remedies data.csv --model mine.py:model --out first --no-track --positive ill --groups patient "
        "--by ward --drop ward --drop note --cv mine.py:folds --policy policy.toml --reason-codes 2 "
        "--reason-codes cutoff=0.5 --reason-codes codes.Größe=a0,a1,a2 --reason-codes min_confidence=0.6",
        capsys,
    )
    assert re.search("miscalibration +decisions changed +by retraining alone", said)
    (folder,) = re.findall(r"Audit: +(\S+)", said)
    assert "Before:  first is" in said
    assert (exit_code("gate first"), exit_code(f"gate {folder}")) == (1, 0)

    (tmp_path / "policy.toml").unlink()
    recipe = "data.csv --config first/remedies/recipe.toml --no-track --n-jobs 1"
    passed = sa.load(folder)
    assert exit_code(f"fit {recipe} --out fitted --seed {passed.record.seed}") == 0
    fitted = sa.load("fitted")
    assert (fitted.policy, fitted.record.settings) == (passed.policy, passed.record.settings)
    pd.testing.assert_frame_equal(fitted.reason_codes, passed.reason_codes)
    pd.testing.assert_frame_equal(fitted.verdict.checks, passed.verdict.checks)

    assert exit_code(f"run {recipe} --out flagged --reason-codes 1 --refits 4") == 0
    flagged = sa.load("flagged").record
    assert (flagged.settings["reason_codes"]["count"], flagged.refits) == (1, 4)
