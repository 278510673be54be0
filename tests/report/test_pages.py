import json
import re
import subprocess
import sys
import warnings
from base64 import b64decode
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge

import stability_audit as sa
from stability_audit import formats, plots, report
from stability_audit.formats import beside
from stability_audit.report import explorer, wording
from stability_audit.report.headline import headline
from tests.report.audits import (
    IMAGE,
    NAMES,
    QUICK,
    SCRIPT,
    dated_claims,
    given,
    hostile,
    linear,
    noisy,
    patients,
    three_classes,
)
from tests.samples import linear_table

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


class Page(HTMLParser):
    """What a reader sees of a page, its elements, and the explorer's data."""

    def __init__(self, html):
        super().__init__()
        self.elements, self.words, self.data, self._hidden = [], [], None, None
        self.feed(html)
        self.text = " ".join("".join(self.words).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self._hidden = dict(attributes).get("id", tag) if tag in ("script", "style") else None
        self.words.append("" if tag in ("b", "wbr") else " ")

    def handle_endtag(self, tag):
        self._hidden = None

    def handle_data(self, text):
        if self._hidden == "explorer-data":
            self.data = json.loads(text)
        elif self._hidden is None:
            self.words.append(text)

    def count(self, tag):
        return sum(name == tag for name, _ in self.elements)


def page_of(result):
    return Page(report.render_report(result))


def cards(result):
    return {card.title: card for card in headline(result).cards}


def test_first_screen_gives_the_verdict_and_its_figures():
    result = hostile()
    row, text = result.summary.iloc[0], Page(result._repr_html_()).text
    assert result.verdict.status.capitalize() in text
    assert f"survives retraining {row['top_reason_survival']:.0%} of the time" in text
    assert f"Steadiest explainer {result.comparisons['steadier'].item() or 'A tie'} " in text
    assert f"Training data {row['data_share']:.0%} of the instability" in text
    assert all(advice in text for advice in result.verdict.advice)
    assert text.count("top reason survives retraining") == 1


@pytest.mark.parametrize(
    ("make", "status", "words"),
    [
        (linear, "Pass", "survives retraining."),
        (lambda: given(noisy(noise=3)), "Fail", "should not be shipped"),
        (lambda: given(noisy()), "Inconclusive", "cannot tell whether"),
    ],
)
def test_each_verdict_has_its_own_words(make, status, words):
    assert re.search(f"{status} [^.]*{words}", Page(make()._repr_html_()).text)


def test_a_loosened_policy_is_pointed_out():
    assert headline(linear()).notes == []
    loose = replace(linear(), verdict=linear().judge({"min_replicability": 0.1, "min_skill": None}))
    text = Page(report.render_first_screen(loose)).text
    assert "min_replicability is 0.1 (default: 0.7); min_skill is off (default: 0.0)" in text


def test_an_unfaithful_explainer_is_never_called_the_steadiest():
    def constant(model, rows, background, seed):
        return np.tile([1.0, 2, 3, 4], (len(rows), 1))

    X = np.random.default_rng(0).normal(size=(120, 4))
    y = X @ [1, 1, 1, 0] + np.random.default_rng(1).normal(size=120)
    result = sa.audit(
        "linear", X, y, explainers={"shap": "shap", "constant": constant}, effects=None, **QUICK
    )
    assert result.summary["replicability"].idxmax() == "constant"
    card = cards(result)["Steadiest explainer"]
    assert card.figure == "shap"
    assert "failing to describe the model: constant" in card.sentence


def test_a_gap_between_explainers_is_only_called_real_if_it_is():
    unequal = given({"a": noisy(noise=1, refits=12), "b": noisy(noise=0.1, refits=12)})
    assert "beyond chance" in cards(unequal)["Steadiest explainer"].sentence
    assert cards(unequal)["Steadiest explainer"].figure == "b"
    tied = given({"a": noisy(refits=12), "b": noisy(refits=12, seed=1), "c": noisy(noise=2, refits=12)})
    card = cards(tied)["Steadiest explainer"]
    assert card.figure == "A tie"
    assert sorted(re.findall(r"for (\w)\b", card.sentence)) == ["a", "b"]


def test_a_real_gap_is_never_shown_as_two_equal_figures():
    card = cards(given({"a": noisy(noise=0.01, refits=12), "b": noisy(noise=0.05, refits=12)}))
    first, second = re.findall(r"\d\.\d+", card["Steadiest explainer"].sentence)
    assert card["Steadiest explainer"].figure == "a"
    assert float(first) > float(second) > 0.995


@pytest.mark.parametrize("policy", [None, {"min_skill": None}])
def test_a_model_that_is_worse_than_a_constant_is_called_so_beside_the_verdict(policy):
    result = replace(patients(), verdict=patients().judge(policy))
    assert result.accuracy["value"]["skill"] < 0
    assert "predicts worse than a constant" in banner(result._repr_html_())
    assert headline(linear()).warnings == []


def banner(html):
    return Page(re.search('<div id="verdict".*?</div>', html, re.S)[0]).text


def test_a_figure_above_its_threshold_comes_with_the_interval_that_keeps_it_from_passing():
    result = given(noisy(noise=0.62))
    row, card = result.summary.iloc[0], cards(result)["Median replicability"]
    assert row["replicability_median_low"] < 0.7 < row["replicability_median"]
    assert f"interval {row['replicability_median_low']:.2f} to" in card.sentence


def test_a_pass_says_that_it_covers_no_unsafe_reasons_and_no_drift():
    unsafe = replace(linear(), verdict=replace(linear().verdict, safe_reasons=0))
    assert "does not cover ranked reasons" in banner(unsafe._repr_html_())
    rng, when = np.random.default_rng(0), np.arange(900)
    X = rng.normal(size=(900, 4))
    y = X @ [3, 0, 2, 1] + np.where(when < 750, 2, -2) * X[:, 1] + rng.normal(size=900)
    drifting = sa.audit("linear", X, y, time=when, subjects=60, explainers=["shap"], effects=None, **QUICK)
    assert drifting.verdict.status == "pass"
    assert "drift over time" in banner(drifting._repr_html_())
    assert "Nothing needs to change" not in drifting._repr_html_()


def test_nothing_is_ranked_or_blamed_where_there_is_one_explainer_and_no_instability():
    assert linear().summary["data_share"].item() == 1 and linear().summary["apart"].item() > 0.995
    assert "Steadiest explainer" not in cards(linear())
    assert cards(linear())["Main cause"].figure == "None"


def test_the_page_has_none_of_our_private_words():
    values = noisy()
    values[:2], values[2, 0] = 1e-6 * values[:2], 0
    for result in (hostile(), patients(), given(values, sites=np.arange(30) % 5)):
        text = page_of(result).text.partition("What it takes to repeat")[0]
        assert not re.findall(r"\b(?:twins?|apart|quiet|judged|whole-part|gate)\b", text)


def test_clusters_that_lead_with_one_feature_get_names_that_differ():
    kinds = np.array([[10, 6, 0, 0, 0, 0, 0, 0], [10, 0, 0, -6, 0, 0, 0, 0]])[np.arange(40) % 2]
    names = wording.cluster_names(given(kinds[:, None] + 0.3 * noisy(40)), "a")
    assert sorted(names) == ["raised by x0, lowered by x3", "raised by x0, raised by x1"]


def test_a_row_is_shown_under_its_own_group_where_copies_have_joined_two():
    X, groups = np.random.default_rng(0).normal(size=(90, 4)), np.arange(90) // 3
    X[3:60:6] = X[:60:6]
    with pytest.warns(sa.AuditWarning, match="joins your 30 groups into 20"):
        result = sa.audit(
            "linear", X, X.sum(axis=1), groups=groups, explainers=["shap"], effects=None, **QUICK
        )
    data = explorer.explorer(result).data
    assert data["tags"]["group"] == [str(int(row) // 3) for row in data["ids"]]


def test_with_reason_codes_the_card_is_about_those_shown():
    result = three_classes()
    assert cards(result)["Reason codes kept"].figure == formats.percent(
        result.summary["reason_survival"].item()
    )
    assert any(
        re.match("If no code is withheld|Without withholding", text) for text in result.verdict.reasons
    )
    assert cards(linear())["Safe reasons"].figure == str(linear().verdict.safe_reasons)


def test_every_form_says_what_a_subject_is_and_only_those_with_subjects_name_groups():
    result = patients()
    names = np.array([f"Mrs {number:.0f}" for number in result.cohort.design["group"]])
    named = replace(result, cohort=replace(result.cohort, design=result.cohort.design.assign(group=names)))
    for form in (named, named.shareable(include_subjects=True), named.shareable()):
        html = report.render_report(form)
        assert "explains 150 held-out rows (the subjects)" in Page(html).text
        assert "These 150 rows belong to 30 groups of the column “patient”." in Page(html).text
        assert ("Mrs " in html) == form.has_subjects


def test_groups_that_the_audit_found_are_not_shown_as_if_they_had_names():
    result = patients()
    found = replace(result, record=replace(result.record, design={"found_groups": 30}))
    assert explorer.explorer(found).data["tags"] == {}
    assert "30 groups that the audit formed" in found._repr_html_()


def test_with_three_classes_the_page_tells_predicted_from_true():
    result = three_classes()
    page, predicted = page_of(result), result.cohort.design["class"]
    assert page.data["tags"] == {"predicted class": predicted[list(map(int, page.data["ids"]))].tolist()}
    for name, count in predicted.value_counts().items():
        assert f"Why subjects are predicted as {name}" in page.text
        assert f"{count} subjects predicted {name}" in page.text
        assert f"true class {name}" in page.text
    shares = pd.crosstab(result.clusters().best.labels, predicted, normalize="index")
    for cluster, own in shares.iterrows():
        assert f"{cluster}: {formats.percent(own.max())} predicted {own.idxmax()}" in page.text
    assert "target =" not in page.text
    assert not any(b"high value" in image for image in report.figure_files(result).values())
    assert not any("high value" in image for image in result.drawn.values())


def test_figures_that_seem_to_conflict_are_reconciled():
    result = hostile()
    text, row, used = page_of(result).text, result.summary.iloc[0], result.effects["about"]["refits"].item()
    assert used != 6
    assert f"6 refits in each of {result.record.folds} folds" in text
    assert f"effects are measured on {used} from all folds" in text
    assert f"1 \N{MINUS SIGN} {row['apart']:.2f}. Replicability, {row['replicability']:.2f}, is" in text
    assert "Wilcoxon rank-sum p Wilcoxon signed-rank p" in text


def test_page_has_every_check_and_a_reading_for_every_figure():
    result, html = hostile(), report.render_report(hostile())
    page = Page(html)
    assert all(title in page.text for title in result.verdict.checks["title"])
    assert (
        page.count("figure") == page.count("figcaption") == html.count('<figcaption class="read"><b>How') > 6
    )
    for fact in [*result.record.digests.values(), *result.record.versions.values(), result.effects.band]:
        assert fact in page.text


def test_page_refers_to_nothing_outside_itself():
    html = report.render_report(hostile())
    for _, attributes in Page(html).elements:
        for name in attributes.keys() & {"src", "href", "xlink:href"}:
            assert attributes[name].startswith(("#", "data:"))
    assert not re.search(r"@import|url\((?!#)", html)


def test_names_stay_text_in_the_page():
    page = page_of(hostile())
    for name in [*NAMES, IMAGE, "<b>north</b>", "$s_2$", "<i>kind</i>", "<u>set</u>", "<em>shap", "_$l$"]:
        assert name in page.text
    assert (page.count("script"), page.count("img"), page.count("em"), page.count("u")) == (2, 0, 0, 0)
    assert {SCRIPT, IMAGE, "007"} <= set(page.data["ids"])


def test_names_stay_text_in_the_figure_files():
    files = report.figure_files(hostile())
    texts = {
        name: {text.text for text in ElementTree.fromstring(image).findall(".//{*}text")}
        for name, image in files.items()
    }
    assert all(re.fullmatch(r"[a-z_0-9]+\.svg", name) for name in files)
    assert set(NAMES) <= texts["importance.svg"] & texts["beeswarm.svg"] & texts["importance_stability.svg"]
    assert {"<b>north</b>", "$s_2$", "<em>shap", "_$l$"} <= texts["sites.svg"]


def test_shareable_page_and_figure_files_hold_no_inputs():
    result = hostile()
    local, shared = page_of(result), page_of(result.shareable(include_subjects=True))
    first, feature = local.data["ids"][0], local.data["names"][local.data["features"][0][0]]
    assert float(local.data["inputs"][0][0]) == pytest.approx(
        result.local["inputs"].loc[first, feature], 1e-3
    )
    assert shared.data["inputs"] is None
    for words in ("subject by subject", "high value"):
        assert words in local.text
        assert words not in shared.text
    files = report.figure_files(result)
    assert "dependence.svg" not in files
    assert not any(b"high value" in image for image in files.values())


def test_each_figure_is_drawn_once(monkeypatch):
    result, drawn = given(noisy()), []
    monkeypatch.setattr(plots.svg, "svg", lambda *_, name: drawn.append(name) or "<svg/>")
    report.render_report(result)
    report.render_report(result.shareable(include_subjects=True))
    assert len(report.figure_files(result)) == len(drawn) == len(set(drawn))


def test_a_saved_audit_gives_the_same_page_whatever_the_callers_style(tmp_path):
    linear().save(tmp_path / "audit")
    with mpl.rc_context(
        {"font.size": 30, "lines.linewidth": 9, "text.usetex": True, "figure.autolayout": True}
    ):
        before = dict(mpl.rcParams), plt.get_fignums(), list(warnings.filters)
        report.write_report(sa.load(tmp_path / "audit"), tmp_path / "again.html")
        assert (dict(mpl.rcParams), plt.get_fignums(), warnings.filters) == before
    assert (tmp_path / "again.html").read_bytes() == (tmp_path / "audit" / "report.html").read_bytes()


def test_a_page_that_cannot_be_written_says_why(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(sa.StorageError, match="Cannot write"):
        report.write_report(linear(), tmp_path / "file" / "report.html")


def wine():
    X, y = load_wine(return_X_y=True, as_frame=True)
    return sa.audit(
        "linear", X.iloc[:, :4], y, explainers=["shap"], effects="all", cv=2, **QUICK | {"refits": 2}
    )


def constant_model():
    X = np.random.default_rng(0).normal(size=(60, 3))
    return sa.audit(DummyRegressor(), X, X.sum(axis=1), explainers=["shap"], cv=2, **QUICK | {"refits": 2})


UNUSUAL = {
    "one subject": lambda: given(noisy(subjects=1, refits=2, features=3)),
    "no pairs": lambda: given({"a": noisy(), "b": noisy(seed=1)}, None, sites=np.arange(30) % 3),
    "one explainer flat": lambda: given({"a": 0 * noisy(), "b": noisy()}),
    "identical refits, tiny units": lambda: given(
        1e-12 * noisy(noise=0), subjects=pd.date_range("2020", periods=30)
    ),
    "no checks": lambda: given(
        noisy(),
        policy={
            k: None
            for k, v in sa.Policy().to_dict().items()
            if k[:3] in ("min", "max") and k[-4:] not in ("size", "drop")
        },
    ),
    "three classes, all effects": wine,
    "constant model": constant_model,
}


@pytest.mark.parametrize("case", UNUSUAL)
def test_unusual_audits_get_a_whole_page(case):
    result = UNUSUAL[case]()
    html = report.render_report(result)
    assert result.verdict.status.capitalize() in Page(html).text
    assert not re.search(
        r"\b(nan|inf)\b", Page(html).text + " ".join(re.findall('style="[^"]*"', html)), re.I
    )
    assert all(
        ElementTree.fromstring(image).tag.endswith("svg") for image in report.figure_files(result).values()
    )


def test_explorer_holds_the_attributions_least_stable_first():
    arrays = {"a": noisy(features=40), "b": 100 * noisy(features=40, seed=1)}
    result = given(arrays)
    data = explorer.explorer(result).data
    subjects = [int(subject) for subject in data["ids"]]
    assert subjects == list(result.replicability["a"].sort_values().index)
    scales = np.frombuffer(b64decode(data["scales"]), "<f4").reshape(30, 2)
    values = np.frombuffer(b64decode(data["values"]), "i1").reshape(30, 2, -1, 6)
    for place, subject in enumerate(subjects):
        features = [int(data["names"][name][1:]) for name in data["features"][place]]
        for number, array in enumerate(arrays.values()):
            step = scales[place, number] / 127
            assert np.abs(values[place, number] * step - array[subject][:, features].T).max() <= 0.51 * step


@pytest.mark.parametrize("include_subjects", [True, False])
@pytest.mark.parametrize("name", [name for name in UNUSUAL if name != "one subject"])
def test_unusual_audits_can_be_shared(name, include_subjects, tmp_path):
    result = UNUSUAL[name]()
    shared = sa.load(result.save(tmp_path, shareable=True, include_subjects=include_subjects))
    assert shared.judge(shared.policy).statuses == shared.verdict.statuses == result.verdict.statuses
    assert not re.search(r"\bnan\b", page_of(shared).text, re.IGNORECASE)
    assert shared.to_csv(tmp_path / "csv") and repr(shared.clusters())


def test_ten_thousand_subjects_and_a_thousand_features_fit_in_a_mail():
    """A small audit's tables, repeated: the size of the page depends on shapes and names alone."""
    names = [f"a_long_name_of_a_measurement_in_the_left_hemisphere_{i}" for i in range(1000)]
    small = given({"a": noisy(20, 30, 1000), "b": noisy(20, 30, 1000, seed=1)}, features=names)
    small.cluster_all()
    ids, copies = pd.Index([f"hospital-patient-{i:019}" for i in range(10_000)]), np.arange(10_000) % 20
    subjects = {name: small.tables["subjects"].loc[name].iloc[copies].set_axis(ids) for name in "ab"}
    clusters = small.cluster_tables["a"]
    large = replace(
        small,
        cohort=replace(small.cohort, subjects=ids, design=pd.DataFrame({"fold": 0, "site": "a site"}, ids)),
        evidence={
            name: replace(own, refits=np.broadcast_to(own.refits[0].astype("f4"), (10_000, 30, 1000)))
            for name, own in small.evidence.items()
        },
        tables=small.tables | {"subjects": pd.concat(subjects, names=["explainer"])},
        cluster_tables={
            "a": clusters | {"cluster_labels": clusters["cluster_labels"].iloc[copies].set_axis(ids)}
        },
        local={"inputs": pd.DataFrame(np.broadcast_to(-np.pi / 1e5, (10_000, 1000)), ids, names, copy=False)},
    )
    html = report.render_report(large)
    assert len(html.encode()) < 10e6
    page = Page(html)
    assert len(page.data["ids"]) == 10_000
    assert (
        f"attributions for the {len(page.data['features']):,} least stable of its 10,000 subjects"
        in page.text
    )
    assert "15 most important of 1,000 features" in page.text
    assert "Only 500 subjects are drawn" in page.text


def test_comparison_page_ranks_the_candidates(tmp_path):
    candidates = {"<b>old</b>": linear(), SCRIPT: linear(noise=40)}
    comparison = sa.compare(candidates)
    page = Page(report.write_comparison(comparison, candidates, tmp_path / "c.html").read_text("utf-8"))
    assert f"Fail {SCRIPT} is less stable than <b>old</b>." in page.text
    assert f"1. <b>old</b> Pass {comparison.table['replicability'].iloc[0]:.2f}" in page.text
    assert page.count("script") == 0


def compared(candidates, folder, **options):
    comparison = sa.compare(candidates, **options)
    return comparison, Page(
        report.write_comparison(comparison, candidates, folder / "c.html").read_text("utf-8")
    )


def test_comparison_page_tells_long_paths_apart_and_names_no_winner_of_a_tie(tmp_path):
    paths = [f"/{'models/' * 9}{month}/{'output/' * 9}audit" for month in ("may", "june", "july")]
    comparison, page = compared(dict.fromkeys(paths, linear()), tmp_path)
    assert all(path in page.text for path in paths)
    assert "…/july/… explains people as …/june/… did" in page.text
    assert "No model is clearly ahead" in page.text
    assert page.count("li") == len(comparison.reasons) > 2


def test_a_loose_policy_hides_neither_a_failed_audit_nor_a_loss(tmp_path):
    old, new = given(noisy(refits=12)), given(noisy(subjects=40, noise=3, refits=12), subjects=range(50, 90))
    loose = {"min_replicability": 0.01, "min_tail_replicability": None, "max_replicability_drop": 1}
    comparison, page = compared({"old": old, "new": new}, tmp_path, policy=loose)
    here = comparison.table["status"]["new"]
    assert (comparison.status, new.verdict.status) == ("pass", "fail") and here != "fail"
    assert f"2. new Fail {here.capitalize()}" in page.text
    assert (
        "Pass new is less stable than old, but by no more than is allowed. That does not approve" in page.text
    )
    assert "'new' is less stable than 'old', but within the 1 that is allowed." in comparison.reasons


def test_an_easier_audit_is_pointed_out_beside_the_status_and_the_ranking(tmp_path):
    old, new = given(noisy()), given(noisy(), policy={"min_replicability": 0.1})
    page = compared({"old": old, "new": new}, tmp_path)[1]
    assert "had an easier audit" in banner((tmp_path / "c.html").read_text("utf-8"))
    assert page.text.count("had an easier audit") == page.text.count("may flatter its rank") == 1
    assert "easier" not in compared({"old": new, "new": old}, tmp_path)[1].text


def test_the_page_of_fitted_models_says_what_its_audit_is_for(tmp_path):
    X, y = linear_table()
    audit = sa.audit(Ridge(), X, y, explainers=["shap"], effects=None, subjects=30, **QUICK)
    comparison = sa.compare({"old": Ridge().fit(X, y), "new": Ridge(9).fit(X, y)}, audit=audit)
    for audits in ({}, {"may": audit}):
        page = Page(report.write_comparison(comparison, audits, tmp_path / "c.html").read_text("utf-8"))
        assert "The audits" not in page.text
        assert ("Both models explain" in page.text) == bool(audits)


def test_a_shared_page_says_why_a_check_or_a_rank_has_no_figure():
    X, y = linear_table(400)
    ward = pd.DataFrame({"ward": np.where(np.arange(400) % 8, "large", "small")}, X.index)
    options = QUICK | {"explainers": ["shap"], "effects": None, "subjects": 120}
    first, codes = sa.audit(Ridge(), X, y, **options), sa.ReasonCodes(count=4, cutoff=1)
    result = sa.audit(Ridge(), X, y, baseline=first, by=ward, reason_codes=codes, **options)
    shared = result.shareable()
    assert shared.verdict.checks["value"].isna().any()
    assert len(shared.table("reason_ranks")) < len(result.table("reason_ranks"))
    for note in ("A check without a figure", "leaves out a rank"):
        assert note in page_of(shared).text and note not in page_of(result).text
    assert re.search("Reason codes by ward.*A figure is withheld.*Do the refits", page_of(shared).text)


def test_with_exposure_the_page_says_that_the_model_predicts_a_rate():
    assert "predicts claims per unit of exposure from" in wording.overview(dated_claims())[0]


def test_a_comparison_says_beside_its_status_that_the_last_model_predicts_nothing(tmp_path):
    compared({"old": patients(), "new": patients()}, tmp_path)
    assert "'new' predicts worse than a constant" in banner((tmp_path / "c.html").read_text("utf-8"))


def test_a_change_that_was_only_waived_is_not_shown_as_a_pass(tmp_path):
    candidates = {"old": given(noisy(noise=1)), "new": given(noisy(noise=1) + 0.5 * noisy(seed=1))}
    assert sa.compare(candidates).change.status == "inconclusive"
    assert "May have changed, as allowed" in compared(candidates, tmp_path, allow_change=True)[1].text


def test_comparison_page_of_attributions_alone(tmp_path):
    candidates = {"old": given(noisy(), None), "new": given(noisy(subjects=20), None)}
    page = Page(
        report.write_comparison(sa.compare(candidates), candidates, tmp_path / "c.html").read_text("utf-8")
    )
    assert "Difference in intra-consistency" in page.text
    assert "nan" not in page.text.split()


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (formats.percent(0.997), ">99%"),
        (formats.percent(0.002), "<1%"),
        (formats.percent(0.005), "<1%"),
        (formats.percent(1), "100%"),
        (beside(0.6996, 0.7), "0.6996"),
        (formats.fixed(-0.001), "0.00"),
        (formats.significant(123456.7), "123,457"),
        (formats.alike(12.3)(0.04), "0.0"),
        (formats.duration(0.0042), "4.2 ms"),
        (formats.p_value(1 / 1001), "0.001"),
    ],
)
def test_numbers_are_not_rounded_into_something_else(shown, expected):
    assert shown == expected


def test_importing_the_report_loads_no_plotting_library():
    code = "import sys, stability_audit.report.pages; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_an_explainer_that_says_nothing_to_many_is_not_the_steadiest():
    honest = noisy(noise=0.2)
    silent = honest[:, :1].repeat(6, axis=1)
    silent[:14] = 0
    result = given({"honest": honest, "silent": silent})
    assert result.summary["replicability"].idxmax() == "silent"
    card = cards(result)["Steadiest explainer"]
    assert card.figure == result.comparisons["steadier"].item() == "honest"
    assert f"against {16 / 30:.2f} for silent" in card.sentence
    assert "Faithfulness was not measured" in card.sentence


def test_first_screen_says_what_a_pass_presumes():
    result = linear()
    record = replace(result.record, settings=result.record.settings | {"ensemble": 5, "sample_factor": 2})
    tables = {
        "accuracy": result.accuracy.assign(low_over_sites=True),
        "accuracy_by_site": pd.DataFrame([1, 2]),
    }
    eased = replace(
        result, record=record, cohort=replace(result.cohort, seed_varied=False), tables=result.tables | tables
    )
    text = Page(report.render_first_screen(eased)).text
    for words in ("mean of 5 models", "2 times their samples", "seed was not varied", "between 2 sites"):
        assert words in text


def test_the_title_reads_as_a_phrase():
    assert hostile().record.title == "Stability audit of the linear model"
    assert linear().record.title == "Stability audit of LinearRegression"


def test_the_top_reason_is_given_for_models_with_no_rows_in_common():
    values = noisy(noise=0.01)
    values[:, 1::2] *= -1
    result = given(values)
    assert result.summary["top_reason_refits"].iloc[0] > 0.3
    assert "top reason survives retraining 0% of the time" in page_of(result).text
