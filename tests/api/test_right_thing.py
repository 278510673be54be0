"""A pass is about the user's own model, on features that it may have, and compared with its like."""

import importlib
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso, Ridge

import stability_audit as sa
from experiments.calibration.gate import cheats
from stability_audit.cli import main
from tests.samples import linear_table, quick_audit

X, y = linear_table()


@pytest.mark.filterwarnings("ignore::stability_audit.AuditWarning")
def test_a_column_that_gives_the_target_away_fails_until_the_policy_names_it(tmp_path):
    X, y = linear_table(300)
    result = quick_audit(Ridge(50), X.assign(refund=2 * y + 1), y, subjects=60, refits=12, out=tmp_path)
    failed = sa.load(tmp_path).verdict.own_checks.query("status != 'pass'")
    assert failed["check"].tolist() == ["leaks"] and "'refund'" in result.verdict.advice[0]
    assert result.judge({"not_leaks": ["a"]}).status == "fail"
    assert result.judge({"not_leaks": ["refund"]}).status == "pass"


@pytest.mark.parametrize(("wrong", "leaks"), [(32, ["boat"]), (120, [])])
def test_a_column_gives_the_target_away_by_its_gaps(wrong, leaks):
    rng = np.random.default_rng(0)
    survived = rng.random(1309) < 0.38
    filled = survived ^ (rng.permutation(1309) < wrong)
    table = pd.DataFrame(rng.normal(size=(1309, 3))).assign(boat=np.where(filled, rng.random(1309), np.nan))
    with warnings.catch_warnings(action="ignore"):
        assert quick_audit("linear", table, survived).table("leaks")["feature"].tolist() == leaks


def test_exact_shap_is_faithful_to_a_cohort_that_shares_its_main_reason_and_no_cheat_is():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(2000, 8))
    risk = table @ [4, 0.5, -0.4, 0.3, 0, 0, 0, 0] + rng.logistic(size=2000)
    cohort = table[1500:][table[1500:, 0] > 1]
    explainers = {"shap": "shap"} | cheats(table, risk)
    options = {"subjects": cohort, "explainers": explainers, "refits": 12, "background": 50}
    result = quick_audit(Ridge(), table[:1500], risk[:1500], **options)
    row = result.summary.loc["shap"]
    assert row["faithfulness"] - row["faithfulness_other"] < 0.05 < 0.9 < row["faithfulness_gain"]
    assert result.verdict.statuses.pop("shap") == "pass"
    assert "pass" not in result.verdict.statuses.values()


def test_a_pattern_that_adds_up_fails_though_shuffled_labels_give_a_constant_model():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(600, 6))
    target = table @ [2, 1.5, -1.5, 1, 0, 0] + rng.normal(size=600)
    explainers = {"shap": "shap", "cheat": cheats(table, target)["ignores it, but adds up"]}

    def train(X, y):
        model = Lasso(0.7).fit(X, y)
        return model.set_params(alpha=0.05).fit(X, y) if model.coef_.any() else model.fit(X, 0 * y)

    result = quick_audit(train, table, target, explainers=explainers, refits=10, subjects=60, background=30)
    assert not result.evidence["cheat"].shuffled.any()
    assert result.verdict.statuses == {"shap": "pass", "cheat": "fail"}
    assert result.summary["shuffled_similarity"].tolist() == [0, 1]


@pytest.mark.parametrize("edited", ["recipe", "target", "late"])
def test_workers_run_the_code_that_the_session_has(tmp_path, monkeypatch, edited):
    """The function's own module, one that it imports, and one that only a worker ever imports."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    sources = {
        "target": "def of(X): return 1 * X['a']",
        "late": "def of(X): return 1 * X['a']",
        "recipe": "import target\nfrom sklearn.linear_model import LinearRegression\n"
        "def train(X, y):\n import late\n return LinearRegression().fit(X, 1 * X['a'] "
        "+ target.of(X) + late.of(X))",
    }
    for name, source in sources.items():
        (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.delitem(sys.modules, name, raising=False)
    recipe = importlib.import_module("recipe")
    monkeypatch.setitem(sys.modules, "recipe_again", recipe)  # as a script is

    def size():
        return np.abs(quick_audit(recipe.train, X, y, n_jobs=2).attributions["shap"]).sum()

    before = size()
    (tmp_path / f"{edited}.py").write_text(sources[edited].replace("1 *", "4 *"))
    if edited != "late":
        assert size() == pytest.approx(before), "not reloaded yet"
        importlib.reload(sys.modules[edited])
    assert size() == pytest.approx(2 * before)


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_a_training_function_that_exits_is_an_error(tmp_path, monkeypatch, capsys, jobs):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    X.assign(y=y).to_csv("table.csv", index=False)
    (tmp_path / "quits.py").write_text("import sys\ndef train(X, y): sys.exit()")
    with pytest.raises(SystemExit) as ended:
        main(
            ["run", "table.csv", "--target", "y", "--model", "quits.py:train", "--no-track", "--n-jobs", jobs]
        )
    assert ended.value.code == 2 and "SystemExit" in capsys.readouterr().err


def test_audits_are_paired_by_their_subjects_and_not_by_their_labels():
    def paired(table, target, **options):
        return (
            sa.compare([first, quick_audit(Ridge(), table, target, **options)]).differences["paired"].item()
        )

    first = quick_audit(Ridge(), X, y)
    assert not paired(*linear_table(seed=1))
    assert paired(X.drop(columns="d"), y)
    assert paired(X.assign(a=2 * X["a"]), y.where(y < 5, 5), baseline=first)


@pytest.mark.parametrize(
    ("table", "target", "clue"),
    [
        (linear_table(seed=1)[0], y.rename("cost"), "predicts 'risk' and the other 'cost'"),
        (X, y > 0, "a regression and the other a classification"),
        (X, (X["d"] + y).to_numpy(), "have the same target"),
        (np.random.default_rng(1).normal(size=(120, 4)), -y.to_numpy(), "share no feature"),
    ],
)
def test_audits_of_different_targets_are_not_compared(table, target, clue):
    audits = [quick_audit("linear", X, y.rename("risk")), quick_audit("linear", table, target)]
    with pytest.raises(sa.InputError, match=f"different targets.*{clue}"):
        sa.compare(audits)
