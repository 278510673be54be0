"""The background and noise in the inputs, against closed forms, brute force and the papers' definitions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression, Ridge

import stability_audit as sa
from stability_audit.data.noise import STEP, InputNoise
from stability_audit.data.schema import Schema
from stability_audit.explainers.base import Request
from stability_audit.models.predictor import Predictor
from stability_audit.report import render_report
from stability_audit.stats.shaking.published import Moved, published
from stability_audit.tracking.runs import audit_run
from tests.samples import linear_table, quick_audit, untidy_table

WEIGHTS = np.linspace(1, 2, 40)


def table(rows=1_500):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, len(WEIGHTS)))).add_prefix("x")
    return X, X @ WEIGHTS


def known_model(X, y):
    """Ridge finds the weights of a target without noise."""
    return Ridge(1e-6).fit(X, y)


def exact(model, rows, background, seed):
    return (rows - background.mean()).to_numpy() * model.coef_


def noisy(model, rows, background, seed):
    return exact(model, rows, background, seed) + np.random.default_rng(seed).normal(0, 0.5, rows.shape)


def noisy_by_row(model, rows, background, seed):
    """Equal rows get equal noise, so asking twice in one call would not show it."""
    draws = [np.random.default_rng([seed, *row.view(np.uint32)]) for row in rows.to_numpy().copy()]
    return exact(model, rows, background, seed) + [rng.normal(0, 0.5, rows.shape[1]) for rng in draws]


def r(first, second):
    return np.mean([np.corrcoef(a, b)[0, 1] for a, b in zip(first, second, strict=True)])


def weakest(first, second):
    """Of the four largest features, each with its sign."""
    lists = [
        [[(j, row[j] > 0) for j in np.argsort(-abs(row))[:4]] for row in values] for values in (first, second)
    ]
    return np.mean([[reason in b for reason in a] for a, b in zip(*lists, strict=True)], axis=0)


@pytest.fixture(scope="module")
def audited():
    X, y = table()
    explainers = {"shap": "shap", "noisy": noisy, "by row": noisy_by_row, "lime": sa.Lime(samples=500)}
    options = {"subjects": 100, "background": 20, "explainers": explainers}
    return X, quick_audit(known_model, X, y, input_noise=dict.fromkeys(X, 0.2), **options)


def test_noise_in_the_inputs_gives_the_closed_form_of_a_linear_model(audited):
    _, result = audited
    row, before = result.summary.loc["shap"], result.evidence["shap"].whole[:, 0]
    # An attribution moves by its weight times the error, and the output by the sum of those.
    signal, noise = before.var(axis=1), np.mean((0.2 * WEIGHTS) ** 2) * (1 - 1 / len(WEIGHTS))
    assert row["input_correlation"] == pytest.approx(np.sqrt(signal / (signal + noise)).mean(), abs=0.001)
    assert row["prediction_moved"] == pytest.approx(2 * norm.sf(0.5 / 0.2), abs=0.01)
    rng = np.random.default_rng(1)
    kept = np.mean(
        [weakest(before, before + rng.normal(0, 0.2, before.shape) * WEIGHTS) for _ in range(50)], 0
    )
    assert row["input_reason_survival"] == pytest.approx(kept.min(), abs=0.04)
    assert row["input_reason_survival_low"] < kept.min() < row["input_reason_survival_high"]


def test_the_background_agrees_with_many_real_redraws(audited):
    X, result = audited
    row, before = result.summary.loc["shap"], result.evidence["shap"].whole[:, 0]
    subjects, rng = X.loc[result.subjects].to_numpy(), np.random.default_rng(1)

    def redrawn(rows):
        return (subjects - X.sample(rows, random_state=rng).mean().to_numpy()) * WEIGHTS

    others = [redrawn(20) for _ in range(40)]
    assert row["background_correlation"] == pytest.approx(np.mean([r(before, o) for o in others]), abs=0.008)
    kept = np.mean([weakest(before, other) for other in others], axis=0).min()
    assert row["background_reason_survival_low"] < kept < row["background_reason_survival_high"]
    forecast = result.table("background_sizes").loc["shap"]
    for rows in (100, 1_000):
        real = np.mean([weakest(redrawn(rows), redrawn(rows)) for _ in range(40)], axis=0).min()
        assert forecast.loc[rows, "reason_survival"] == pytest.approx(real, abs=0.04)
    assert forecast.loc[len(X)].tolist() == pytest.approx([1, 1, 1])
    assert f"background={row['background_advised']:.0f} " in " ".join(result.verdict.advice)


@pytest.mark.parametrize("explainer", ["noisy", "by row"])
@pytest.mark.parametrize("source", ["background", "input"])
def test_the_explainers_own_noise_is_not_counted(audited, explainer, source):
    summary = audited[1].summary
    assert summary.loc[explainer, "same"] < 0.92
    lost = 1 - summary[f"{source}_correlation"]
    assert lost[explainer] == pytest.approx(lost["shap"], rel=0.25)


def test_lime_loses_nothing_to_the_background(audited):
    assert audited[1].sources.loc["lime", "background"].tolist() == pytest.approx([1] * 9)
    X, y = linear_table()
    schema = Schema.of(X)
    lime = sa.Lime(samples=100).prepared(schema, schema.encode(X))
    model = Predictor.inferred(Ridge().fit(X, y), schema, schema.encode(X))
    first, second = (
        lime.explain(Request(model, X[:3].to_numpy(), np.zeros(3, int), rows.to_numpy(), 0)).values
        for rows in (X[:20], X[20:40])
    )
    np.testing.assert_array_equal(first, second)


def test_the_sources_stand_side_by_side_everywhere(audited, tmp_path):
    result = audited[1]
    sources = result.sources.loc["shap"]
    assert list(sources.index) == ["retraining", "background", "input"]
    assert sources.loc["retraining", "correlation"] == result.summary.loc["shap", "replicability"]
    assert sources.loc["retraining", "reason_survival"] == result.table("reason_lists").loc["shap", 4].iloc[0]
    # Retraining finds the same weights every time.
    assert "changes explanations more than retraining does" in str(result.verdict)
    page, run = render_report(result), audit_run(result, None)
    assert "Here another background matters most" in page and "Local Lipschitz estimate" in page
    assert "Noise in the inputs: correlation 0.98" in run.tags["mlflow.note.content"]
    shared = sa.load(result.save(tmp_path / "shared", shareable=True))
    assert "input_noise" not in shared.tables and len(result.table("input_noise").loc["shap"]) == 100
    pd.testing.assert_frame_equal(
        shared.sources.drop("retraining", level=1), result.sources.drop("retraining", level=1)
    )


def test_noise_in_the_inputs_can_be_gated(audited):
    def check(result, threshold):
        verdict = result.judge({"min_input_correlation": threshold})
        return verdict.own_checks.set_index("check").loc["input_correlation", "status"], verdict.advice

    result = audited[1]
    assert check(result, 0.95)[0] == "pass" and check(result, 0.99)[0] == "fail"
    assert check(result, result.summary.loc["shap", "input_correlation"])[0] == "inconclusive"
    older = sa.load(Path(__file__).parents[1] / "result" / "format-1")
    status, advice = check(older, 0.9)
    assert status == "inconclusive" and "input_noise=" in " ".join(advice)
    assert set(older.sources.index.get_level_values("source")) == {"retraining"}
    assert 'id="sources"' not in render_report(older)


def test_a_background_of_the_users_or_at_the_cutoff_is_a_sample_of_rows_like_its_own():
    X, y = table(400)
    narrow = quick_audit(known_model, X, y, subjects=40, background=0.1 * X[:20]).summary.loc["shap"]
    # Two such backgrounds differ with a variance of 0.1**2 * 2 / 20, and r loses half of that.
    assert 1 - narrow["background_correlation"] == pytest.approx(0.1**2 * 2 / 20 / 2, rel=0.4)
    assert "background" not in quick_audit(known_model, X, y, background=0 * X[:1]).sources.loc["shap"].index

    seen = []

    def watching(model, rows, background, seed):
        seen.append(background)
        return exact(model, rows, background, seed)

    codes = sa.ReasonCodes(cutoff=0, reference="cutoff")
    result = quick_audit(
        known_model, X, y, reason_codes=codes, background=20, explainers={"own": watching}, subjects=30
    )
    own = result.local["background"]["x0"]
    assert all(rows["x0"].isin(own).all() for rows in seen) and any(
        set(rows["x0"]) != set(own) for rows in seen
    )
    assert result.summary["background_reason_survival"].item() < 1


def test_copies_whose_prediction_moves_are_set_apart():
    X, y = linear_table(600)
    result = quick_audit(LogisticRegression(), X, y > 0, subjects=120, input_noise={"a": 0.1})
    each = result.table("input_noise").loc["shap"]
    margins = result.evidence["shap"].whole[:, 0].sum(axis=1)
    distance = pd.Series(abs(margins + result.table("base_values")["shap"]), result.subjects)
    assert each["prediction_moved"][distance < 0.2].mean() > 0.15
    assert each["prediction_moved"][distance > 2].max() == 0

    wild = quick_audit(
        Ridge(), X, y, subjects=40, input_noise={"a": 1.5}, policy={"max_prediction_moved": 0.2}
    )
    assert wild.verdict.status == "fail" and wild.summary["prediction_moved"].item() > 0.5
    # What is left are the small errors.
    assert wild.summary["input_correlation"].item() > 0.85


def test_the_published_measures_follow_their_definitions():
    rng = np.random.default_rng(0)
    (e, x, h), scales = (rng.normal(size=(6, 5, width)) for width in (4, 4, 2)), rng.random(4) + 0.5
    same = rng.random((6, 4)) < 0.8
    moves = (Moved(each[:, :1], each[:, 1:]) for each in (e, x, h))
    found = published(*moves, same, scales, np.zeros(4, dtype=bool))

    def length(vector):
        return sum(entry**2 for entry in vector) ** 0.5

    for s in range(6):
        near, alike = range(1, 5), [k for k in range(1, 5) if same[s, k - 1]]
        change = {k: e[s, 0] - e[s, k] for k in near}
        naive = {
            "max_sensitivity": max(length(change[k]) for k in near),
            "local_lipschitz": max(length(change[k]) / length((x[s, 0] - x[s, k]) / scales) for k in near),
            "relative_input_stability": max(
                length(change[k] / e[s, 0]) / length((x[s, 0] - x[s, k]) / x[s, 0]) for k in alike
            ),
            "relative_output_stability": max(
                length(change[k] / e[s, 0]) / length(h[s, 0] - h[s, k]) for k in alike
            ),
        }
        assert {name: own[s] for name, own in found.items()} == pytest.approx(naive)


def test_the_published_measures_of_a_linear_model_with_one_noisy_feature():
    X, y = table(300)
    result = quick_audit(known_model, X, y, input_noise={"x39": 0.1})
    each, x = result.table("input_noise").loc["shap"], X.loc[result.subjects, "x39"]
    e = result.evidence["shap"].whole[:, 0, -1]
    np.testing.assert_allclose(each["local_lipschitz"], 2 * X["x39"].std(ddof=0), rtol=1e-5)
    np.testing.assert_allclose(each["relative_input_stability"], abs(2 * x / e), rtol=1e-5)
    np.testing.assert_allclose(each["relative_output_stability"], abs(1 / e), rtol=1e-5)


@pytest.mark.parametrize("given", ["auto", {"age": 3, "dose": "10%", "ward": 0.2, "flag": 0.2, "seen": 2}])
def test_noisy_rows_are_rows_that_the_table_could_hold(given):
    X, _ = untidy_table(3_000)
    X["flag"], X["seen"] = X.index % 2, pd.Timestamp("2020") + pd.to_timedelta(X.index, "D")
    schema = Schema.of(X)
    rows = schema.encode(X)
    moved = InputNoise.of(given, schema, rows).added_to(rows, np.random.default_rng(0))
    after = schema.frame(moved)
    np.testing.assert_array_equal(schema.encode(after)[:, :-1], moved[:, :-1])
    pd.testing.assert_frame_equal(after.isna(), X.isna())
    assert after["age"].dropna().between(20, 79).all() and set(after["flag"]) == {0, 1}
    changed = (after != X).where(X.notna()).astype(float).mean()
    assert changed[["grade", "smoker"]].max() == 0
    if given == "auto":
        assert changed[["ward", "flag"]].max() == 0
        ranks = after["dose"].rank(pct=True) - X["dose"].rank(pct=True)
        assert ranks.std() == pytest.approx(STEP, rel=0.1)
    else:
        assert changed[["ward", "flag"]].tolist() == pytest.approx([0.2, 0.2], abs=0.03)
        assert (after["age"] - X["age"]).std() == pytest.approx(3, rel=0.1)
        assert (after["dose"] / X["dose"]).std() == pytest.approx(0.1, rel=0.1)
        assert (after["seen"] - X["seen"]).std() / pd.Timedelta(days=1) == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"input_noise": 0.1}, "Give 'auto', or each feature's"),
        ({"input_noise": "Auto"}, "Give 'auto', or each feature's"),
        ({"input_noise": {}}, "no feature an error above 0"),
        ({"input_noise": {"doze": 1}}, "Did you mean 'dose'"),
        ({"input_noise": {"dose": -1}}, "of 'dose' is -1. It must be a standard deviation"),
        ({"input_noise": {"dose": np.nan}}, "standard deviation"),
        ({"input_noise": {"dose": "much%"}}, "standard deviation"),
        ({"input_noise": {"ward": 2}}, "the chance that another of its values"),
        ({"policy": {"min_input_correlation": 0.9}}, "Give input_noise="),
    ],
)
def test_bad_values_stop_the_audit_before_any_training(options, message):
    with pytest.raises(sa.InputError, match=message):
        quick_audit(lambda X, y: pytest.fail("trained"), *untidy_table(), **options)


@pytest.mark.parametrize("size", [0.1, 0.2, 0.5, 2, 5])
def test_a_small_error_in_a_whole_number_is_not_rounded_away(size):
    X = pd.DataFrame({"visits": np.arange(40_000) % 1_000})
    schema = Schema.of(X)
    rows = schema.encode(X)
    errors = InputNoise.of({"visits": size}, schema, rows).added_to(rows, np.random.default_rng(0)) - rows
    assert errors.std() == pytest.approx(size, rel=0.08) and not (errors % 1).any()


def test_too_few_people_are_not_taken_for_predictions_that_move():
    X, y = linear_table()
    options = {"input_noise": {"a": 0.01}, "policy": {"min_input_correlation": 0.5}}
    result = quick_audit(Ridge(), X, y, groups=np.arange(len(X)) % 8, **options)
    assert "at least 10 people" in " ".join(result.verdict.advice)


def test_a_background_that_a_baseline_overrules_is_not_passed_over_in_silence():
    X, y = table(400)
    june = quick_audit(known_model, X[:300], y[:300], background=12)
    july = quick_audit(known_model, X[100:], y[100:], baseline=june, background=12)
    assert "new series" not in " ".join(july.record.notes)
    assert not july.summary["background_from_data"].item()
    assert "baseline" not in " ".join(june.verdict.advice)
    with pytest.warns(
        sa.AuditWarning, match="keeps the 12 background rows.*background=50, start a new series"
    ):
        quick_audit(known_model, X[:300], y[:300], baseline=june, background=50)
