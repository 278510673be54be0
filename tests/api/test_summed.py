"""A verdict about sums of features."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import stability_audit as sa
from tests.samples import quick_audit

rng = np.random.default_rng(0)
FACTORS = rng.normal(size=(300, 5))
# Each of five things is measured three times, so that a model may credit any of the three.
X = pd.DataFrame(
    FACTORS.repeat(3, axis=1) + 0.03 * rng.normal(size=(300, 15)),
    columns=[f"{thing}{copy}" for thing in "abcde" for copy in range(3)],
)
Y = FACTORS @ [1, -1, 1, 1, -1] + rng.normal(size=300)
SETS = {thing.upper(): list(X.filter(like=thing)) for thing in "abcde"}


def audit(**options):
    return quick_audit(LinearRegression(), X, Y, subjects=60, refits=12, **options)


def test_the_verdict_is_about_the_sums_only_when_asked(tmp_path):
    described, summed = audit(feature_sets=SETS), audit(summed=SETS, out=tmp_path)
    assert (described.verdict.status, summed.verdict.status) == ("fail", "pass")

    sums = summed.attributions["shap"].reshape(60, 12, 5, 3).sum(axis=-1)
    expected = [np.corrcoef(own)[np.triu_indices(12, 1)].mean() for own in sums]
    np.testing.assert_allclose(summed.intra_consistency["shap"], expected)
    assert set(summed.reason_codes["code"]) == set(summed.table("subjects")["top_reason"]) == set(SETS)

    for copy in sa.load(tmp_path), summed.shareable():
        assert copy.judge(None).status == "pass"
        assert any("summed" in reason for reason in copy.verdict.reasons)
    assert "each the sum of their features" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    "sets",
    [{"all": list(X)[:-2]}, {"one": list(X)[:6], "other": list(X)[6:], "none": ["idle"]}],
    ids=["one set", "two sets"],
)
def test_giant_sets_buy_no_pass(sets):
    table = X.assign(idle=np.random.default_rng(1).normal(size=300))
    result = quick_audit(LinearRegression(), table, Y, subjects=60, refits=12, summed=sets)
    check = result.verdict.checks.set_index("check").loc["hidden_share"]
    assert (result.verdict.status, check["status"]) == ("fail", "fail")

    sizes = pd.Series(np.abs(result.attributions["shap"]).sum(axis=(0, 1)), table.columns)
    pairs = pd.Series({(a, b): sizes[a] * sizes[b] for a, b in permutations(table, 2)})
    together = [any({a, b} <= set(members) for members in sets.values()) for a, b in pairs.index]
    assert check["value"] == pytest.approx(pairs[together].sum() / pairs.sum())


def test_sets_are_reason_codes_unless_they_lie_within_one():
    codes = sa.ReasonCodes(count=2, codes={"A and B": SETS["A"] + SETS["B"]})
    assert set(audit(summed=SETS, reason_codes=codes).reason_codes["code"]) == {"A and B", "C", "D", "E"}


@pytest.mark.parametrize(
    "options, message",
    [
        ({"summed": {"all": list(X)[1:]}}, "at least three"),
        ({"summed": {"A": ["a0", "a9"]}}, "Unknown feature 'a9'"),
        ({"summed": SETS, "reason_codes": sa.ReasonCodes(codes={"mixed": ["a0", "b0"]})}, "clashes"),
    ],
)
def test_sets_that_cannot_be_judged_are_refused(options, message):
    with pytest.raises(sa.InputError, match=message):
        audit(**options)


def get_hidden_share_check(verdict):
    return verdict.checks.set_index("check").loc["hidden_share"]


@pytest.mark.parametrize(
    ("sets", "expected_status"),
    [(SETS, "pass"), ({"all": list(X)[:-2]}, "fail")],
    ids=["five sets", "catch-all"],
)
def test_codes_summed_and_feature_sets_have_the_same_hidden_share(sets, expected_status):
    summed, coded = audit(summed=sets), audit(reason_codes=sa.ReasonCodes(1, "either", codes=sets))
    check = get_hidden_share_check(coded.verdict)
    pd.testing.assert_series_equal(check, get_hidden_share_check(summed.verdict))
    assert check["status"] == expected_status
    assert audit(feature_sets=sets).summed_stability.loc[("shap", "user"), "hidden_share"] == pytest.approx(
        check["value"]
    )
    assert not any("sets of features, summed" in reason for reason in coded.verdict.reasons)

    # Release 0.2.0 did not measure it for reason codes.
    coded.tables["summary"] = coded.tables["summary"].drop(columns=["hidden_share", "summed"])
    for copy in coded, coded.shareable():
        assert get_hidden_share_check(copy.judge(None))["value"] == pytest.approx(check["value"])


def test_catch_all_code_fails_around_small_summed_sets():
    result = audit(summed=SETS, reason_codes=sa.ReasonCodes(1, codes={"all": list(X)[:-3]}))
    assert result.verdict.status == get_hidden_share_check(result.verdict)["status"] == "fail"


def test_dropping_codes_is_not_reported_as_an_easier_audit():
    coded, ungrouped = (audit(reason_codes=sa.ReasonCodes(codes=codes)) for codes in (SETS, None))
    assert not sa.compare({"coded": coded, "ungrouped": ungrouped}).standings.easier
