import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from experiments.calibration.common import simulated
from stability_audit.errors import InputError
from stability_audit.stats.evidence import Evidence
from stability_audit.verdict import Policy, judge
from tests.planted import planted, tables_of
from tests.samples import linear_table, quick_audit

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def steady():
    return tables_of(*planted(data=0.3))


def with_status(verdict, status):
    own = verdict.checks[verdict.checks["explainer"] == verdict.explainer]
    return set(own.loc[own["status"] == status, "check"])


def mixed(first, second, rows):
    """The first evidence, with some subjects' refits and twins from the second."""
    for name in ("refits", "twins", "repeats"):
        getattr(first, name)[rows] = getattr(second, name)[rows]
    return first


def test_a_check_passes_or_fails_on_its_interval(steady):
    low, high = steady["summary"].loc["a", ["replicability_median_low", "replicability_median_high"]]
    thresholds = (low - 1e-6, low + 1e-6, high - 1e-6, high + 1e-6)
    statuses = [judge(steady, {"min_replicability": threshold}).status for threshold in thresholds]
    assert statuses == ["pass", "inconclusive", "inconclusive", "fail"]


@pytest.mark.parametrize(
    "skill, status",
    [
        ((0.1, 0.01, 0.2), "pass"),
        ((0.1, -0.1, 0.3), "inconclusive"),
        ((0, 0, 0), "fail"),
        (None, "inconclusive"),
    ],
)
def test_the_model_must_beat_a_constant(skill, status):
    assert judge(tables_of(*planted(), skill=skill)).status == status


def test_an_unstable_minority_fails_the_tail_and_its_site():
    evidence, probes = planted(subjects=105)
    evidence = mixed(evidence, planted(subjects=105, data=30)[0], slice(0, 25))
    verdict = judge(tables_of(evidence, probes, site=["tiny"] * 5 + ["weak"] * 20 + ["good"] * 80))
    assert with_status(verdict, "fail") == {"tail_replicability", "site_replicability"}
    assert verdict.checks.query("site != ''").set_index("site")["status"].to_dict() == {
        "good": "pass",
        "weak": "fail",
    }
    assert "'weak'" in " ".join(verdict.advice) and "'tiny'" in verdict.reasons[-1]


def test_an_explainer_cannot_pass_by_saying_nothing_about_hard_subjects():
    evidence, probes = planted(subjects=100)
    evidence.refits[:25] = 0
    assert "tail_replicability" in with_status(judge(tables_of(evidence, probes)), "fail")


@pytest.mark.parametrize("level", [0.0, 1.0])
def test_flat_explanations_fail(level):
    evidence, probes = planted()
    flat = {name: np.full_like(fits, level) for name, fits in vars(evidence).items() if np.ndim(fits) == 3}
    assert judge(tables_of(replace(evidence, **flat), probes)).status == "fail"
    assert judge(tables_of(Evidence(flat["refits"]), skill=None)).status == "fail"


def test_a_steadier_explainer_is_recommended_but_earns_no_pass():
    good, probes = planted()
    tables = tables_of({"lime": planted(explainer=2)[0], "shap": good}, probes)
    verdict = judge(tables)
    assert (verdict.status, verdict.recommended, verdict.statuses["shap"]) == ("fail", "shap", "pass")
    assert judge(tables, Policy(explainer="shap")).status == "pass"
    with pytest.raises(InputError, match="Did you mean 'shap'"):
        judge(tables, {"explainer": "shapp"})


def test_advice_sends_no_one_to_an_explainer_that_fails_too_or_to_sites_that_all_fail():
    def noisy(spread):
        def explain(model, rows, background, seed):
            exact = model.coef_ * (rows - background.mean()).to_numpy()
            return exact + np.random.default_rng(seed).normal(0, spread, exact.shape)

        return explain

    X, y = linear_table()
    policy = {"min_replicability": 0.99, "min_site_replicability": 0.99}
    explainers = {"rough": noisy(1.5), "finer": noisy(0.5)}
    verdict = quick_audit(
        Ridge(), X, y, sites=np.arange(120) % 2, explainers=explainers, subjects=60, refits=12, policy=policy
    ).verdict
    assert (verdict.recommended, verdict.statuses["finer"]) == ("finer", "fail")
    assert "site_replicability" in with_status(verdict, "fail")
    assert "would not help" in verdict.advice[-1] and "worse for" not in " ".join(verdict.advice)


def at_sites(measure, figures):
    """Tables in which each site's figure has the given value and interval."""
    sites = np.repeat(list(figures), 30)
    tables = tables_of(*planted(subjects=len(sites)), site=sites)
    columns = [measure, f"{measure}_low", f"{measure}_high"]
    tables["strata"][columns] = [figures[site] for site in tables["strata"].index.get_level_values("level")]
    return tables


@pytest.mark.parametrize("other, named", [((0.2, -0.2, 0.6), False), ((0.5, 0.2, 0.8), True)])
def test_a_site_that_fails_only_for_its_narrow_interval_is_not_blamed(other, named):
    verdict = judge(at_sites("replicability_median", {"large": (0.3, 0.25, 0.35), "small": other}))
    assert with_status(verdict, "fail") == {"site_replicability"}
    assert ("worse for 'large'" in " ".join(verdict.advice)) == named


def test_sentences_say_which_of_two_like_figures_they_quote():
    X, y = simulated(400, "medium", 0)
    plain = quick_audit(Ridge(), X, y, refits=12, subjects=80, policy={"min_reason_survival": 0.99})
    assert plain.verdict.status == "pass" and "overall pattern only. It is not safe" in str(plain.verdict)
    assert f"mean replicability should go from {plain.summary['replicability'].item():.2f}" in str(
        plain.verdict
    )

    policy = {"min_reason_survival": 0.85}
    coded = str(quick_audit(Ridge(), X, y, refits=12, subjects=80, reason_codes={}, policy=policy).verdict)
    assert "top reason survives" not in coded and "Leaving the reason codes aside" in coded
    assert "min_confidence=0.95" in coded


def test_an_unfaithful_explainer_is_never_recommended():
    shaky, probes = planted(data=3)
    blind, _ = planted(data=0)
    blind = replace(blind, shuffled=blind.refits[:, :3])
    verdict = judge(tables_of({"blind": blind, "shaky": shaky}, probes))
    assert with_status(verdict, "fail") == {"shuffled_similarity"}
    assert verdict.recommended == "shaky"


@pytest.mark.parametrize("features, status", [(slice(None), "fail"), (slice(1), "pass")])
def test_a_change_of_sign_alone_is_no_change_unless_there_is_one_feature(features, status):
    signal = np.zeros((60, 1, 20))
    signal[..., features] = np.random.default_rng(1).normal(size=signal.shape)[..., features]
    evidence, probes = planted(signal=signal, data=0)
    flipped = signal * np.random.default_rng(2).normal(size=(60, 3, 1))
    assert judge(tables_of(replace(evidence, shuffled=flipped), probes)).status == status


def test_a_fitted_model_unlike_its_refits_fails():
    evidence, probes = planted()
    assert judge(tables_of(replace(evidence, shipped=evidence.whole), probes)).status == "pass"
    verdict = judge(tables_of(replace(evidence, shipped=evidence.shuffled[:, :1]), probes))
    assert with_status(verdict, "fail") == {"shipped_agreement"}


def test_top_reason_survival_is_shown_and_can_be_required(steady):
    verdict = judge(steady)
    assert verdict.status == "pass" and f"{verdict.top_reason_survival:.0%}" in repr(verdict)
    assert with_status(judge(steady, {"min_top_reason_survival": 0.8}), "fail") == {"top_reason_survival"}


def test_checks_that_cannot_be_made_give_no_pass_until_they_are_turned_off():
    tables = tables_of(Evidence(planted()[0].refits), skill=None)
    verdict = judge(tables)
    assert verdict.status == "inconclusive" and "pairs=" in verdict.advice[0]
    off = {key: False for key, value in Policy().to_dict().items() if isinstance(value, float)}
    del off["max_replicability_drop"]
    assert judge(tables, off).status == "inconclusive"
    assert 'errors="1"' in judge(tables, off).to_junit()
    assert judge(tables, off | {"min_intra_consistency": 0.8}).status == "pass"


@pytest.mark.parametrize(
    "noise, remedy", [("explainer", "sample_factor="), ("training", "ensemble="), ("data", "more data")]
)
def test_advice_names_the_remedy_and_foretells_its_effect(noise, remedy):
    advice = judge(tables_of(*planted(features=60, **{noise: 1.5}))).advice[0]
    factor, foretold = (
        int(re.search(r"(\d+) times", advice)[1]),
        float(re.search(r"about (0\.\d+)", advice)[1]),
    )
    after = tables_of(*planted(features=60, **{noise: 1.5 / factor}))
    assert remedy in advice and judge(after).status == "pass"
    assert after["summary"].loc["a", "replicability"] == pytest.approx(foretold, abs=0.03)


def test_an_inconclusive_verdict_says_how_many_subjects_settle_it():
    def audit(subjects, rows=0):
        signal = np.random.default_rng(1).normal(size=(subjects, 1, 8))
        tables = tables_of(*planted(signal=signal, refits=60, data=0.5))
        tables["summary"]["rows"] = rows
        return judge(tables, {"min_tail_replicability": False})

    verdict = audit(14)
    assert verdict.status == "inconclusive"
    assert audit(int(re.search(r"(\d+) subjects \(now 14\)", verdict.advice[-1])[1])).status == "pass"
    assert "new data" not in audit(14, rows=10_000).advice[-1]
    assert "That takes new data, since the table has 15 rows." in audit(14, rows=15).advice[-1]


def test_noise_that_all_subjects_share_asks_for_refits():
    def audit(refits):
        evidence, probes = planted(subjects=200, refits=refits, data=0.01)
        rng = np.random.default_rng(0)
        for fits in (evidence.refits, evidence.quarters):
            fits[:] += rng.normal(size=fits.shape) * np.resize(
                [0.2, 0.3, 1.3, 1, 0.8, 0.5], (fits.shape[1], 1)
            )
        return judge(tables_of(evidence, probes), {"min_replicability": 0.55})

    verdict = audit(8)
    assert verdict.status == "inconclusive" and "(now 200)" not in verdict.advice[-1]
    assert "refits (now 8)" in verdict.advice[-1]
    assert "too few refits" in judge(tables_of(*planted(refits=2))).advice[-1]


def test_where_only_more_data_can_settle_a_verdict_the_advice_gives_rows_and_no_refits():
    def audit(rows, refits=30):
        X, y = simulated(rows, "weak", 0)
        return quick_audit(Ridge(), X, y, subjects=80, refits=refits, policy={"min_skill": False}).verdict

    verdict = audit(400)
    assert verdict.status == audit(400, refits=300).status == "inconclusive"
    assert not any("refits" in text for text in verdict.advice)
    rows = re.search(r"Only more data can settle that. About ([\d,]+) rows \(now 400\)", str(verdict))[1]
    assert audit(int(rows.replace(",", ""))).status == "pass"


def test_junit_and_json_hold_every_check_and_keep_odd_text():
    name = 'a<b>&"年齢\x00'
    evidence, probes = planted(data=2)
    verdict = judge(tables_of({name: evidence}, probes, skill=None))
    suite = ElementTree.fromstring(verdict.to_junit().encode("ascii")).find("testsuite")
    assert suite.get("name").endswith('a<b>&"年齢\ufffd')
    assert [case.get("name") for case in suite.iter("testcase")] == list(verdict.checks["check"])
    counts = verdict.checks["status"].value_counts()
    assert (int(suite.get("failures")), int(suite.get("errors"))) == (counts["fail"], counts["inconclusive"])
    saved = json.loads(json.dumps(verdict.to_dict(), allow_nan=False))
    assert saved["status"] == "fail" and Policy.of(saved["policy"]) == Policy()


def test_the_assertion_explains_itself(steady):
    judge(steady).assert_passed()
    with pytest.raises(AssertionError, match=r"must be at least 0\.99"):
        judge(steady, {"min_replicability": 0.99}).assert_passed()
    with pytest.raises(AssertionError, match="inconclusive"):
        judge(tables_of(*planted(refits=2))).assert_passed()


def test_saved_tables_give_the_same_verdict(tmp_path):
    tables = tables_of(*planted(data=1), site=["x", "y"] * 30)
    for name, table in tables.items():
        table.to_parquet(tmp_path / name)
    assert (
        judge({name: pd.read_parquet(tmp_path / name) for name in tables}).to_dict()
        == judge(tables).to_dict()
    )


def test_a_model_that_only_guessed_the_averages_of_four_sites_does_not_pass():
    rng, sites = np.random.default_rng(6), np.repeat(range(4), 100)
    X = rng.normal(size=(4, 8))[sites] + rng.normal(size=(400, 8))
    y = rng.normal(size=4)[sites] + rng.normal(size=400) / 2
    verdict = quick_audit(Ridge(), X, y, sites=sites, subjects=120, refits=10).verdict
    open_checks = verdict.checks[verdict.checks["status"] != "pass"]
    assert open_checks["check"].tolist() == ["skill"]
    assert open_checks["value"].item() > 0.2
    assert any("whether the model predicts" in text and "sites" in text for text in verdict.advice)
