"""refits="auto" is the audit of as many refits as it took."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeClassifier

import stability_audit as sa
from stability_audit.verdict.checks import checks_of
from tests.samples import linear_table, quick_audit

X, y = linear_table(400)
OPTIONS = {"subjects": 40, "explainers": ["shap", sa.Lime(samples=200)], "effects": "auto"}


class Counting(Ridge):
    fits = 0

    def fit(self, X, y):
        Counting.fits += 1
        return super().fit(X, y)


def assert_same(first, second):
    for name in first.explainers:
        for part, values in first.evidence[name].parts.items():
            np.testing.assert_array_equal(values, second.evidence[name].parts[part])
    pd.testing.assert_frame_equal(first.tables["summary"], second.tables["summary"])
    for name, table in first.effect_tables.items():
        pd.testing.assert_frame_equal(table, second.effect_tables[name])


@pytest.mark.parametrize("in_memory_mb", [0, 100])
def test_a_clear_pass_stops_early_and_trains_one_twin(in_memory_mb, tmp_path):
    Counting.fits = 0
    early = quick_audit(Counting(), X, y, refits="auto", in_memory_mb=in_memory_mb, **OPTIONS)
    assert (early.verdict.status, early.record.refits) == ("pass", 8)
    assert Counting.fits == early.record.fits == 21
    assert "settled after 8 refits" in " ".join(early.record.notes)
    assert_same(sa.load(early.save(tmp_path / "a")), quick_audit(Counting(), X, y, refits=8, **OPTIONS))


def test_training_that_uses_its_seed_keeps_its_twins():
    noise = np.random.default_rng(0).normal(size=400)
    early = quick_audit(ExtraTreesRegressor(3, max_depth=4), X, noise, refits="auto", subjects=40)
    fixed = quick_audit(
        ExtraTreesRegressor(3, max_depth=4), X, noise, refits=early.record.refits, subjects=40
    )
    assert early.verdict.status == "fail" and early.record.fits == fixed.record.fits < 47
    assert_same(early, fixed)


def test_a_seed_that_only_chooses_between_copies_of_a_feature_keeps_its_twins():
    copies = X.assign(a2=3 * X["a"], b2=-X["b"])
    early = quick_audit(DecisionTreeClassifier(max_depth=4), copies, y > 0, refits="auto")
    assert_same(
        early, quick_audit(DecisionTreeClassifier(max_depth=4), copies, y > 0, refits=early.record.refits)
    )


def test_resuming_keeps_the_refits_of_a_finished_audit(tmp_path):
    assert quick_audit(Ridge(), X, y, refits="auto", out=tmp_path).record.refits == 8
    quick_audit(Ridge(), X, y, refits=12, out=tmp_path, resume=True)
    assert quick_audit(Ridge(), X, y, refits="auto", out=tmp_path, resume=True).record.refits == 16


def test_a_verdict_that_never_settles_gets_all_refits_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr("stability_audit.verdict.checks.Check.possible", ("pass", "fail"))
    whole = quick_audit(Ridge(), X, y, refits=30)
    for resume in False, True:
        result = quick_audit(Ridge(), X, y, refits="auto", out=tmp_path, resume=resume)
        assert (result.record.refits, result.record.fits) == (30, 43)
        assert_same(result, whole)


def test_a_check_is_only_sure_to_pass_with_room_to_spare():
    result = quick_audit(Ridge(), X, y)
    check = next(c for c in checks_of(result.tables, "shap", sa.Policy()) if c.gate.check == "replicability")
    rng = np.random.default_rng(0)
    for value, width, share in rng.uniform([0.4, 0, 0], [1, 0.2, 1], (300, 3)):
        own = replace(check, value=value, low=value - width, high=value + width, refit_noise=share)
        best, worst = own.possible
        assert (worst == "pass") == (value - width * (share**0.5 + (1 - share) ** 0.5) >= 0.7)
        assert best != "fail" or own.status == "fail"


def test_where_auto_cannot_serve_it_is_refused():
    with pytest.raises(sa.InputError, match="whole number or 'auto'"):
        quick_audit(Ridge(), X, y, refits="all")
    with pytest.raises(sa.InputError, match="confidence needs all"):
        sa.StableExplainer(Ridge(), refits="auto").fit(X, y)
