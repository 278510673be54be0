"""No minimum over ranks or clusters in a shared copy rests on fewer than 10 people."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import stability_audit as sa
from stability_audit.report import render_report
from stability_audit.tracking.runs import audit_run
from tests.report.audits import given, noisy
from tests.samples import quick_audit

SEEDS = range(12)
SEVERITY = {"pass": 0, "inconclusive": 1, "fail": 2}


@cache
def generate_audit(seed):
    """Return a random audit, and each row's person, site and ward. Odd seeds have groups of unequal size."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(400, 6))).add_prefix("x")
    y = X @ [1, 0.8, 0.6, 0.2, 0, 0] + rng.uniform(0.5, 3) * rng.normal(size=400)
    person = (60 * rng.random(400) ** 3).astype(int) if seed % 2 else np.arange(400)
    metadata = pd.DataFrame({"person": person, "site": person % 2, "ward": rng.random(400) < 0.3})
    rule = sa.ReasonCodes(
        count=int(rng.integers(3, 5)),
        min_confidence=float(rng.choice([0, 0.8])),
        min_count=int(rng.integers(2)),
    )
    result = quick_audit(
        Ridge(),
        X,
        y,
        reason_codes=rule,
        subjects=int(rng.integers(25, 60)),
        refits=8,
        groups=person if seed % 2 else None,
        sites=metadata["site"],
        by=metadata[["ward"]],
    )
    return result, metadata


def summarise_ranks(result, metadata, column=None, level=None):
    """Return the mean confidence and the number of people at each rank that the verdict judges."""
    reasons = result.reason_codes.join(metadata, on="subject")
    if column is not None:
        reasons = reasons[reasons[column].astype(str) == level]
    ranks = reasons.groupby("rank").agg(
        survival=("confidence", "mean"), row_count=("subject", "size"), person_count=("person", "nunique")
    )
    return ranks[ranks["row_count"] >= 0.1 * ranks["row_count"].max()]


def find_withheld_seeds():
    return [
        seed for seed in SEEDS if generate_audit(seed)[0].shareable().summary["reason_survival"].isna().all()
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_shared_reason_survival_has_10_people_at_every_rank(seed):
    result, metadata = generate_audit(seed)
    shared, ranks = result.shareable(), summarise_ranks(result, metadata)
    expected = ranks["survival"].min() if ranks["person_count"].min() >= 10 else np.nan
    assert result.summary["reason_survival"].item() == pytest.approx(ranks["survival"].min())
    assert shared.summary["reason_survival"].item() == pytest.approx(expected, nan_ok=True)
    metrics = {key: value for key, value, _ in audit_run(shared, None).metrics}
    assert metrics.get("reason_survival", np.nan) == pytest.approx(expected, nan_ok=True)

    with_subjects = result.shareable(include_subjects=True)
    for copy in shared, with_subjects.shareable():
        strata = copy.table("strata").loc["shap"].filter(regex="^reason_survival").dropna(how="all")
        for column, level in strata.index:
            assert summarise_ranks(result, metadata, column, level)["person_count"].min() >= 10


@pytest.mark.parametrize("seed", SEEDS)
def test_shared_ranks_and_lists_have_10_people(seed):
    result, metadata = generate_audit(seed)
    shared = result.shareable()
    person_counts = result.reason_codes.join(metadata, on="subject").groupby("rank")["person"].nunique()
    assert list(shared.table("reason_ranks").index.unique("rank")) == list(
        person_counts.index[person_counts >= 10]
    )

    persons = metadata["person"][result.subjects]
    positive_counts = (result.evidence["shap"].whole[:, 0] > 0).sum(axis=1)
    expected = result.table("reason_lists").loc["shap"]
    expected.loc[[persons[positive_counts >= length].nunique() < 10 for length in expected.index]] = np.nan
    pd.testing.assert_frame_equal(shared.table("reason_lists").loc["shap"], expected)

    # Release 0.2.0 saved no list lengths.
    subjects = result.tables["subjects"].drop(columns="reason_list_length")
    lists = replace(result, tables=result.tables | {"subjects": subjects}).shareable().table("reason_lists")
    assert set(lists.loc["shap"].dropna().index) <= set(expected.dropna().index)


@pytest.mark.parametrize("seed", SEEDS)
def test_shared_verdict_is_never_better(seed):
    result, _ = generate_audit(seed)
    shared = result.shareable()
    assert shared.verdict.status == result.verdict.status
    assert shared.verdict.safe_reasons <= result.verdict.safe_reasons
    assert SEVERITY[shared.judge(result.policy).status] >= SEVERITY[result.verdict.status]
    for threshold in (0.3, 0.5, 0.7, 0.9, 0.99):
        local_status, shared_status = (
            audit.judge({"min_reason_survival": threshold})
            .checks.query("check == 'reason_survival' and site == ''")["status"]
            .item()
            for audit in (result, shared)
        )
        assert shared_status in (local_status, "inconclusive")
        assert threshold != 0.7 or shared_status == local_status


def test_generated_audits_include_withheld_and_shared_figures():
    assert 3 <= len(find_withheld_seeds()) <= len(SEEDS) - 3


def test_text_does_not_quote_a_withheld_reason_survival():
    for seed in find_withheld_seeds():
        result, _ = generate_audit(seed)
        shared = result.shareable()
        text = str(shared.judge({"min_reason_survival": 0.99})) + shared.methods() + render_report(shared)
        assert "The survival of the reason code at the weakest rank is" not in text
        assert "The code at rank" not in text and "At the weakest rank, the chance" not in text
        assert "Withheld" in text and "Leaving the reason codes aside" in text
        assert shared.summary.filter(regex="^reason_survival.*noise").isna().all(axis=None)


@pytest.mark.parametrize("smallest_size", [6, 12])
def test_minimum_jaccard_needs_10_people_in_every_cluster(smallest_size):
    centres = 5 * np.random.default_rng(0).normal(size=(3, 1, 8))
    result = given(centres[np.repeat([0, 1, 2], [50, 30, smallest_size])] + noisy(80 + smallest_size) / 3)
    local, shared = result.clusters(), result.shareable().clusters()
    assert local.k == shared.k == 3 and local.selection["jaccard"].notna().any()
    assert shared.selection["jaccard"].notna().any() == (smallest_size >= 10)


def test_cluster_note_does_not_quote_the_jaccard_of_a_small_cluster():
    result = given(noisy(20))
    assert result.clusters().description["size"].min() < 10
    assert "(Jaccard 0." in result.clusters().notes[0]
    assert "(Jaccard under 0.75)" in result.shareable().clusters().notes[0]
