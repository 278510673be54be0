"""Survival from end to end: the forms of the target, accuracy, bad input, and what is done with the audit."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import StratifiedKFold
from statsmodels.duration.hazard_regression import PHReg
from typer.testing import CliRunner

import stability_audit as sa
from stability_audit.cli.app import app
from stability_audit.data.dataset import Dataset
from stability_audit.data.survival import concordance_of
from stability_audit.data.task import Survival
from stability_audit.options import checked
from stability_audit.refits.planning import plan
from stability_audit.shipping.forgetting import holds
from tests.samples import QUICK, quick_audit, survival_table

X, TIME, EVENT, RISK = survival_table()
SIGNED = np.where(EVENT, TIME, -TIME)
STRUCTURED = np.array(list(zip(TIME, EVENT, strict=True)), dtype=[("days", "i8"), ("died", "?")])
COX = xgboost.XGBRegressor(objective="survival:cox", n_estimators=10, max_depth=2)


def untrained(X, y, event):
    pytest.fail("it trained")


@pytest.fixture(scope="module")
def result():
    table = X.assign(days=TIME, died=EVENT)
    return quick_audit("linear", table, "days", event="died", subjects=60, effects="auto")


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (TIME, {"event": EVENT.astype(float)}),
        (TIME, {"event": EVENT + 1, "positive": "2"}),
        (TIME, {"event": np.where(EVENT, "dead", np.resize(["alive", "moved"], 300)), "positive": "dead"}),
        (TIME, {"event": ~EVENT, "positive": 0}),
        (pd.to_timedelta(TIME, unit="D"), {"event": EVENT}),
        (STRUCTURED, {}),
        (SIGNED, {"task": "survival"}),
    ],
)
def test_every_form_of_the_target_reads_alike(y, options):
    data = Dataset.of(X, y, **options)
    assert (data.task.name, data.notes) == ("survival", ())
    np.testing.assert_array_equal(data.target, SIGNED)


def test_a_duration_of_zero_keeps_its_order_and_its_event():
    data = Dataset.of(X, TIME - 1, event=EVENT)
    np.testing.assert_array_equal(data.target, np.sign(SIGNED) * np.maximum(TIME - 1, 0.5))
    assert ["durations are 0" in note for note in data.notes] == [True]


@pytest.mark.parametrize(
    ("model", "table", "y", "options", "remedy"),
    [
        (untrained, X, TIME, {"event": EVENT + 1}, "positive="),
        (untrained, X.assign(censored=~EVENT), TIME, {"event": "censored"}, "positive=0"),
        (untrained, X, TIME, {"event": np.where(EVENT, "yes", "no")}, "positive="),
        (untrained, X, TIME, {"event": EVENT + 1, "positive": 3}, "Choose from"),
        (untrained, X, SIGNED, {"event": EVENT}, "negative"),
        (untrained, X, np.where(EVENT, TIME, np.inf), {"event": EVENT}, "last follow-up"),
        (untrained, X, EVENT + 0, {"event": TIME}, "durations as y"),
        (untrained, X, TIME, {"event": 0 * EVENT}, "No row has an event"),
        (untrained, X, TIME, {"event": np.arange(300) < 6}, "Too few events"),
        (untrained, X, TIME, {"event": np.where(EVENT, 1, np.nan)}, "missing value for event"),
        (untrained, X.assign(status=np.where(EVENT, "D", "A")), STRUCTURED, {}, "'status'.*the event"),
        (untrained, X.assign(years=TIME / 365), TIME, {"event": EVENT}, "'years'.*the duration"),
        (untrained, X, np.column_stack([TIME, EVENT]), {}, "event="),
        (untrained, X, TIME, {"event": EVENT, "exposure": TIME}, "Leave out exposure"),
        (untrained, X, TIME, {}, "event="),
        (COX, X, TIME, {}, "event="),
        (Ridge(), X, TIME, {"event": EVENT}, "ignore censoring"),
        (lambda X, y: pytest.fail("it trained"), X, TIME, {"event": EVENT}, r"train\(X, y, event\)"),
    ],
)
def test_bad_input_is_refused_before_any_training(model, table, y, options, remedy):
    with pytest.raises(sa.InputError, match=remedy):
        quick_audit(model, table, y, **options)


def test_a_column_that_nearly_tells_the_event_is_a_leak():
    cause = np.where(EVENT, np.resize(["heart", "stroke"], 300), None)
    setup = plan("linear", X.assign(cause=cause), TIME, checked({"event": EVENT}))
    assert setup.tables["leaks"]["feature"].tolist() == ["cause"]


@pytest.mark.parametrize("keys", [[TIME], [TIME, EVENT]])
def test_a_table_that_is_sorted_by_its_outcome_has_independent_rows(keys):
    order = np.lexsort(keys)
    assert plan("linear", X.iloc[order], TIME[order], checked({"event": EVENT[order]})).notes == []


@pytest.mark.parametrize("cv", [None, StratifiedKFold(5)])
def test_folds_and_halves_share_the_events_evenly(cv):
    rare = EVENT & (np.cumsum(EVENT) <= 30)
    fits = plan("linear", X, TIME, checked({"event": rare, "cv": cv})).job.plan
    assert {rare[fold.held_out].sum() for fold in fits.folds} == {6}
    assert {rare[fits.training_rows(fit)].sum() for fit in fits.fits if fit.role == "refits"} == {12}


def test_concordance_equals_lifelines_with_ties_in_times_and_risks():
    utils = pytest.importorskip("lifelines.utils")
    weeks, table = np.ceil(TIME / 30), X.assign(score=RISK.round())
    result = quick_audit(
        lambda X, y, event: lambda rows: rows["score"],
        table,
        weeks,
        event=EVENT,
        cv=[(np.arange(100), np.arange(100, 300))],
    )
    expected = utils.concordance_index(weeks[100:], -table["score"][100:], EVENT[100:])
    assert result.accuracy.loc["concordance", "value"] == pytest.approx(expected, abs=1e-12)
    whole = utils.concordance_index(TIME, -RISK.round(), EVENT)
    assert concordance_of(STRUCTURED, RISK.round()) == pytest.approx(whole, abs=1e-12)


def test_a_function_gets_the_target_as_it_was_given_unless_it_names_event():
    def structured(X, y):
        assert y.dtype.names == ("died", "days")
        return PHReg(y["days"], X, status=y["died"]).fit()

    def apart(X, y, event):
        assert y.index.equals(X.index) and event.dtype == bool
        return PHReg(y, X, status=event).fit()

    first, second = (quick_audit(train, X, STRUCTURED, refits=2) for train in (structured, apart))
    np.testing.assert_array_equal(first.evidence["shap"].refits, second.evidence["shap"].refits)
    assert first.accuracy.loc["concordance", "low"] > 0.5


def test_workers_get_what_a_scripts_formula_names():
    script = {"__name__": "__main__", "PHReg": PHReg, "numbers": np, "TERMS": ["numbers.exp(b)"]}
    source = """
def halved(values): return values / 2
def train(X, y, event):
    return PHReg.from_formula(" + ".join(["t ~ halved(a)", *TERMS]), X.assign(t=y), status=event).fit()
"""
    exec(source, script)
    one, two = (quick_audit(script["train"], X, TIME, event=EVENT, refits=2, n_jobs=n) for n in (1, 2))
    np.testing.assert_allclose(one.evidence["shap"].refits, two.evidence["shap"].refits)


def test_a_function_that_returns_no_risk_is_told_so():
    result = quick_audit(lambda X, y, event: Ridge().fit(X, y), X, TIME, event=EVENT, refits=2)
    assert result.verdict.status == "fail"
    assert any("return the negative" in note for note in result.record.notes)
    with pytest.raises(sa.FitError, match="one number for its risk"):
        quick_audit(lambda X, y, event: LogisticRegression().fit(X, event), X, TIME, event=EVENT)
    with pytest.raises(sa.FitError, match="event="):
        quick_audit(lambda X, y: COX.fit(X, y), X, TIME)


def test_a_good_model_passes_and_shuffled_outcomes_fail(result):
    assert result.verdict.status == "pass"
    assert result.accuracy.loc["concordance", "p_value"] < 0.001
    shuffled = quick_audit(
        "linear", X, np.random.default_rng(0).permutation(STRUCTURED), subjects=None, refits=10
    )
    assert shuffled.verdict.status == "fail"


def test_the_direction_is_stated_and_holds_in_every_table(result):
    assert (result.record.task, result.record.units) == ("survival", "log hazard ratio")
    assert "higher means more risk" in result.record.shape
    assert (result.table("associations").query("feature == 'a'")["r"] > 0.3).all()
    curve = result.effect_tables["partial_dependence"].query("feature == 'a'")
    assert curve["factor"].is_monotonic_increasing


def test_the_page_and_the_methods_say_how_the_outcome_was_read(result, tmp_path):
    result.save(tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "high for an early event" in page
    for text in page, result.methods():
        assert f"300 rows with {EVENT.sum()} events" in text
    assert "events" not in result.shareable().record.design


def test_only_the_local_form_holds_durations_and_events(result, tmp_path):
    result.save(tmp_path / "local")
    opened = sa.load(tmp_path / "local")
    assert opened.local["target"]["target"].equals(pd.Series(SIGNED, X.index)[opened.cohort.subjects])
    marked = quick_audit(COX, X, TIME + 0.4321, event=EVENT, subjects=60, effects="auto")
    for include_subjects in True, False:
        marked.save(
            folder := tmp_path / str(include_subjects), shareable=True, include_subjects=include_subjects
        )
        shared = sa.load(folder)
        assert (shared.local, shared.cohort.target, shared.record.digests.get("y")) == ({}, None, None)
        for path in folder.rglob("*.*"):
            if path.suffix == ".parquet":
                numbers = pd.read_parquet(path).select_dtypes(float).abs().to_numpy()
                assert not np.isin(numbers, TIME + 0.4321).any()


def test_a_shipped_explainer_gives_reasons_for_a_high_hazard_ratio():
    options = QUICK | {"subjects": 60, "refits": 6}
    explainer = sa.StableExplainer("linear", sa.ReasonCodes(count=1, cutoff=2), **options)
    ratios = explainer.fit(X, TIME, event=EVENT).predict(X)
    assert np.log(ratios).mean() == pytest.approx(0, abs=1e-9)
    assert set(explainer.reasons(X)["subject"]) == set(X.index[ratios >= 2])
    assert explainer.score(X, STRUCTURED) == pytest.approx(concordance_of(SIGNED, RISK), abs=0.02)


def test_shipped_presets_keep_nothing_for_each_row():
    for name in "linear", "forest", "boosting":
        model = sa.Averaged(name, 1).fit(X, STRUCTURED)
        assert not holds(
            model, lambda part: isinstance(part, np.ndarray | pd.Series) and part.shape == (300,)
        )


def test_a_fitted_model_alone_cannot_be_held_against_a_cutoff():
    audit = quick_audit(COX, X, STRUCTURED, subjects=30, reason_codes=sa.ReasonCodes(count=1, cutoff=1))
    with pytest.raises(sa.InputError, match="average training row"):
        sa.compare({"old": COX.fit(X, SIGNED), "new": COX}, audit=audit)


def test_the_command_line_takes_the_event_and_its_value(tmp_path):
    X.assign(days=TIME, status=EVENT + 1).to_csv(path := tmp_path / "trial.csv", index=False)
    flags = "--target days --event status --positive 2 --model linear --refits 2 --subjects 12 --n-jobs 1"
    flags += " --explainers shap --effects none --no-track"
    ran = CliRunner().invoke(app, ["run", str(path), *flags.split(), "--out", str(tmp_path / "audit")])
    assert "higher means more risk" in ran.output
    assert sa.load(tmp_path / "audit").features.tolist() == list("abcd")


def test_effects_of_one_model_need_the_events():
    model = COX.fit(X, SIGNED)
    importance = sa.effects.permutation_importance(model, X, STRUCTURED)
    assert importance["feature"][:2].tolist() == ["a", "b"]
    with pytest.raises(sa.InputError, match="structured target"):
        sa.effects.permutation_importance(model, X, TIME)


def test_log_rank_scores_follow_their_definition():
    hazard = [sum(1 / (end <= TIME).sum() for end in TIME[EVENT & (time >= TIME)]) for time in TIME]
    np.testing.assert_allclose(Survival().covariate(SIGNED), EVENT - np.array(hazard), atol=1e-12)
