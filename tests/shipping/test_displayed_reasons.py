"""`min_count` and `descriptions`, in the audit and in the explainer's answers."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import stability_audit as sa
from stability_audit.cli.app import main
from stability_audit.report import render_report
from stability_audit.stats.reasons.codes import NONE, Reasons
from tests.samples import linear_table, quick_audit
from tests.shipping.support import fitted

X, signal = linear_table(300)
Y = signal + 30 * np.random.default_rng(1).normal(size=300)
Y -= Y.mean()
NEW_ROWS = linear_table(200, seed=1)[0]
DESCRIPTIONS = {"a": "=A is <b>high</b>, at 1.5", "minor": "Minor factors"}
RULE = sa.ReasonCodes(3, cutoff=1, codes={"minor": ["c", "d"]}, min_confidence=0.8)
OPTIONS = {"subjects": 80, "refits": 12}


def audit_rule(rule, **options):
    return quick_audit(Ridge(), X, Y, reason_codes=rule, **OPTIONS | options)


def fail_training(X, y):
    pytest.fail("Training started before validation.")


@pytest.mark.parametrize("min_count", [0, 1, 2, 3])
def test_audit_and_explainer_display_principal_and_confident_reasons(min_count):
    complete_rule, rule = replace(RULE, min_confidence=0), replace(RULE, min_count=min_count)
    result = audit_rule(rule)
    complete_answers, answers = (
        fitted(Ridge(), X, Y, each, **OPTIONS).reasons(NEW_ROWS) for each in (complete_rule, rule)
    )
    pairs = [(audit_rule(complete_rule).reason_codes, result.reason_codes), (complete_answers, answers)]
    for complete, displayed in pairs:
        assert (complete.query("rank == 1")["confidence"] < 0.8).any()
        assert not min_count or set(displayed.query("rank > 0")["subject"]) == set(
            complete.query("rank > 0")["subject"]
        )
        expected = complete.query("rank > 0 and (rank <= @min_count or confidence >= 0.8)")
        pd.testing.assert_frame_equal(
            displayed.query("rank > 0").reset_index(drop=True), expected.reset_index(drop=True)
        )

    by_rank = result.reason_codes.groupby("rank")["confidence"].agg(["mean", "size"])
    expected_survival = by_rank.loc[by_rank["size"] >= 0.1 * by_rank["size"].max(), "mean"].min()
    checks = result.verdict.checks.set_index("check")["value"]
    assert checks["reason_survival"] == pytest.approx(expected_survival)
    assert checks["reason_coverage"] == pytest.approx(result.reason_codes["subject"].nunique() / 80)


def test_min_count_skips_gaps_in_a_list():
    codes = np.array([[NONE, 4, 5], [3, NONE, 5], [NONE, NONE, NONE], [3, 4, 5]])
    confidence = np.array([[0.9, 0.1, 0.1], [0.1, 0.9, 0.1], [0.9, 0.9, 0.9], [0.1, 0.1, 0.9]])
    reasons = Reasons(codes, np.ones(codes.shape))
    expected = {
        1: [[0, 1, 0], [1, 0, 0], [0, 0, 0], [1, 0, 1]],
        2: [[0, 1, 1], [1, 0, 1], [0, 0, 0], [1, 1, 1]],
    }
    for min_count, mask in expected.items():
        np.testing.assert_array_equal(
            replace(RULE, min_count=min_count).select_displayed(reasons, confidence), mask
        )


def test_advice_does_not_suggest_withholding_a_principal_reason():
    result = audit_rule(replace(RULE, min_count=3), policy={"min_reason_survival": 0.99})
    assert "With min_count=3" in result.verdict.advice[0]
    assert "Withhold" not in result.verdict.advice[0] and "(count=" not in result.verdict.advice[0]


def test_descriptions_follow_their_codes():
    explainer = fitted(Ridge(), X, Y, replace(RULE, descriptions=DESCRIPTIONS), **OPTIONS)
    notices, reasons = explainer.notices(NEW_ROWS), explainer.reasons(NEW_ROWS)
    expected = DESCRIPTIONS | {"b": "b"}
    assert {"a", "b", "No stable reason"} <= set(reasons["code"])
    pd.testing.assert_series_equal(reasons["description"], reasons["code"].map(expected), check_names=False)
    for number in (1, 2, 3):
        assert notices[f"description_{number}"].fillna("").tolist() == [
            expected.get(code, "") for code in notices[f"reason_{number}"]
        ]
    assert explainer.notices(NEW_ROWS[:0]).dtypes.equals(notices.dtypes)

    undescribed = fitted(Ridge(), X, Y, RULE, **OPTIONS)
    pd.testing.assert_frame_equal(undescribed.notices(NEW_ROWS), notices.filter(regex="^(?!description)"))
    pd.testing.assert_frame_equal(undescribed.reasons(NEW_ROWS), reasons.drop(columns="description"))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"min_count": 5}, "min_count=5 exceeds count=4"),
        ({"min_count": -1}, "min_count must be a whole number"),
        ({"min_count": 1.5}, "min_count must be a whole number"),
        ({"min_count": True}, "min_count must be a whole number"),
        ({"descriptions": ["a"]}, "descriptions must map each code"),
        ({"descriptions": {"a": " "}}, r"descriptions\['a'\] must be a non-empty string"),
        ({"descriptions": {"a": None}}, r"descriptions\['a'\] must be a non-empty string"),
        ({"codes": RULE.codes, "descriptions": {"Minr": "Text"}}, "'Minr'. Did you mean 'minor'"),
        ({"codes": RULE.codes, "descriptions": {"c": "Text"}}, "Unknown reason code in descriptions: 'c'"),
    ],
)
def test_invalid_fields_are_rejected_before_training(fields, message):
    with pytest.raises(sa.InputError, match=message):
        fitted(fail_training, X, Y, {"cutoff": 1} | fields)


def test_summed_sets_take_descriptions_and_replace_those_of_their_features():
    rule = sa.ReasonCodes(descriptions={"minor": "Minor factors", "c": "Absorbed", "a": "A is high"})
    result = audit_rule(rule, summed={"minor": ["c", "d"]})
    assert result.record.settings["reason_codes"]["descriptions"] == {
        "minor": "Minor factors",
        "a": "A is high",
    }


def test_baseline_carries_over_fields_for_the_remaining_codes():
    baseline = audit_rule(replace(RULE, min_count=1, descriptions=DESCRIPTIONS | {"b": "B is low"}))
    same = quick_audit(Ridge(), X, Y, baseline=baseline)
    assert same.record.settings["reason_codes"] == baseline.record.settings["reason_codes"]
    rule = quick_audit(Ridge(), X.drop(columns="b"), Y, baseline=baseline).record.settings["reason_codes"]
    assert (rule["min_count"], rule["descriptions"]) == (1, DESCRIPTIONS)


def test_resume_accepts_new_display_fields(tmp_path):
    audit_rule(RULE, out=tmp_path)
    fingerprint = json.loads((tmp_path / "fits" / "fingerprint.json").read_text())
    # The text that release 0.2.0 wrote, so its unfinished audits can be resumed.
    assert fingerprint["reason_codes"] == (
        "{'count': 3, 'direction': 'up', 'cutoff': 1.0, 'codes': {'minor': ['c', 'd']}, "
        "'reference': 'all', 'min_confidence': 0.8}"
    )
    rule = replace(RULE, min_count=1, descriptions=DESCRIPTIONS)
    audit_rule(rule, out=tmp_path, resume=True)
    resumed = sa.load(tmp_path)
    pd.testing.assert_frame_equal(resumed.reason_codes, audit_rule(rule).reason_codes)
    assert sa.ReasonCodes(**resumed.record.settings["reason_codes"]) == rule

    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "except for each person" in report and "except for each person" in resumed.methods()
    assert "&lt;b&gt;high" in report and "<b>high" not in report


def test_audit_saved_without_the_new_fields_is_reported_and_serves_as_baseline():
    result = audit_rule(RULE)
    for field in ("min_count", "descriptions"):
        del result.record.settings["reason_codes"][field]
    assert "under 0.8 are withheld." in render_report(result) and "were withheld." in result.methods()
    assert quick_audit(Ridge(), X, Y, baseline=result).record.settings["reason_codes"] == RULE.to_dict()


@pytest.mark.parametrize("source", ["flags", "toml"])
def test_command_line_sets_min_count_and_descriptions(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(target=Y).to_csv("train.csv", index=False)
    NEW_ROWS.to_csv("new.csv", index=False)
    fields = [
        "min_confidence=0.99",
        "min_count=1",
        "direction=either",
        "descriptions.a==A, at 1.5",
        "descriptions.b=7",
    ]
    arguments = [f"--reason-codes={field}" for field in fields]
    if source == "toml":
        (tmp_path / "audit.toml").write_text(
            '[reason_codes]\nmin_confidence = 0.99\nmin_count = 1\ndirection = "either"\n'
            '[reason_codes.descriptions]\na = "=A, at 1.5"\nb = "7"\n'
        )
        arguments = ["--config", "audit.toml"]
    fit_command = "fit train.csv --target target --model linear --explainers shap --effects none "
    fit_command += "--refits 4 --subjects 30 --n-jobs 1 --no-track"
    for command in [*fit_command.split(), *arguments], ["explain", "explainer.joblib", "new.csv"]:
        with pytest.raises(SystemExit) as exit_info:
            main(command)
        assert exit_info.value.code == 0
    notices = pd.read_csv("reasons.csv", dtype=str)
    assert set(notices["status"]) == {"Reasons given"}
    descriptions = dict(zip(notices["reason_1"], notices["description_1"], strict=True))
    assert (descriptions["a"], descriptions["b"]) == ("'=A, at 1.5", "7")
