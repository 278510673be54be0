"""What may be claimed, against planted features."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import eye_array
from sklearn.linear_model import LogisticRegression, Ridge

import stability_audit as sa
from stability_audit.report import render_report
from stability_audit.stats.evidence import Evidence
from stability_audit.stats.feature_sets import feature_correlations
from stability_audit.stats.selection import Entries, false_share, selected, selection_table

QUICK = {"explainers": "shap", "effects": None, "track": False, "n_jobs": 1, "subjects": 60, "refits": 20}


def ridge_selection(X, y, rng, penalty=30):
    """The selection from 15 pairs of ridge fits, whose attributions have a closed form."""
    halves = [half for _ in range(15) for half in np.array_split(rng.permutation(len(X)), 2)]
    slopes = [np.linalg.solve(X[h].T @ X[h] + penalty * np.eye(X.shape[1]), X[h].T @ y[h]) for h in halves]
    evidence = Evidence(X[:30, None] * np.array(slopes), np.arange(30).reshape(-1, 2))
    entries = Entries.of(pd.RangeIndex(X.shape[1]), feature_correlations(X, None, rng), len(X))
    return selected(selection_table(evidence, entries, np.zeros(30, int), np.arange(30)), 1).sort_index()


@pytest.mark.parametrize(
    ("real", "correlation", "scale", "penalty"),
    [(0, 0, 1, 30), (4, 0, 1, 30), (15, 0, 1, 30), (4, 0.7, 1, 300), (0, 0, 30, 3000), (2, 0, 30, 3000)],
    ids=["noise", "planted", "many", "proxies", "only favoured noise", "favoured noise"],
)
def test_false_selections_stay_within_the_bound_and_planted_features_are_found(
    real, correlation, scale, penalty
):
    rng, chosen = np.random.default_rng(0), []
    for _ in range(30):
        X = np.sqrt(1 - correlation) * rng.normal(size=(400, 50))
        X += np.sqrt(correlation) * np.tile(rng.normal(size=(400, 5)), 10)
        X[:, -5:] *= scale
        chosen.append(
            ridge_selection(X, X[:, :real].sum(axis=1) + rng.normal(size=400), rng, penalty)["selected"]
        )
    shares = np.mean(chosen, axis=0)
    assert shares[real:].sum() < (1 if scale > 1 else 0.6)
    assert (shares[:real] > 0.8).all()


@pytest.mark.parametrize("pairs", [2, 4])
def test_the_bound_holds_for_many_features_and_few_pairs(pairs):
    # A slope is the data set's accident, plus in one half and minus in the other an equally large one.
    rng, entries = np.random.default_rng(0), Entries(pd.RangeIndex(1000), eye_array(1000, format="csr"))
    chosen = []
    for _ in range(30):
        whole, gaps = rng.normal(size=1000), rng.normal(size=(pairs, 1000))
        whole[:3] += 12
        slopes = np.stack([whole + gaps, whole - gaps], axis=1).reshape(1, -1, 1000)
        evidence = Evidence(slopes, np.arange(2 * pairs).reshape(-1, 2))
        chosen.append(selection_table(evidence, entries, np.zeros(1, int), np.arange(1))["bound"] <= 1)
    shares = np.mean(chosen, axis=0)
    assert shares[3:].sum() < 1
    assert (shares[:3] > 0.5).all()


def test_correlated_features_with_opposite_effects_are_no_proxies():
    rng = np.random.default_rng(0)
    X = 0.4 * rng.normal(size=(600, 6))
    X[:, :2] += rng.normal(size=(600, 1))
    table = ridge_selection(X, 1.2 * X[:, 0] - X[:, 1] + 0.5 * rng.normal(size=600), rng, penalty=1)
    assert table["selected"][:2].all()


def test_the_constants_are_those_of_shah_and_samworth():
    # At a cutoff of 3/4 with B pairs: 1 / (2 (2τ - 1 - 1 / 2B)), and without assumptions 1 / (2τ - 1).
    assert false_share(np.array(0.05), 50) == pytest.approx(0.05**2 / (2 * (0.5 - 1 / 100)))
    assert false_share(np.array(0.05), 1) == pytest.approx(0.05**2 / 0.5)


@pytest.fixture(scope="module")
def twins():
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.normal(size=(300, 8)), columns=["dose", "age", "b", "c", "d", "e", "<f>", "flat"])
    X = X.assign(flat=1.0, age_again=X["age"], near_dose=X["dose"] + 0.7 * X.pop("e"))
    return sa.audit(Ridge(100), X, 2 * X["dose"] + X["age"] + rng.normal(size=300), **QUICK)


def test_a_proxy_is_named_and_copies_are_claimed_as_a_set(twins):
    table = twins.stable_features()
    assert list(table.query("selected").index) == ["dose"]
    proxies = {"near_dose": "dose", "age": "age_again", "age_again": "age"}
    assert table.query("proxy_of != ''")["proxy_of"].to_dict() == proxies
    assert table.loc["flat", "bound"] == np.inf
    sets = twins.stable_features(sets=True).query("selected")["features"]
    assert sets.tolist() == [["dose", "near_dose"], ["age", "age_again"]]


def test_a_feature_is_selected_from_its_bound_on(twins):
    bound = twins.stable_features().loc["dose", "bound"]
    assert twins.stable_features(expected_false=bound).loc["dose", "selected"]
    assert not twins.stable_features(expected_false=bound * 0.99).loc["dose", "selected"]


@pytest.mark.parametrize("shareable", [False, True])
def test_a_loaded_audit_claims_the_same(twins, tmp_path, shareable):
    loaded = sa.load(twins.save(tmp_path / "audit", shareable=shareable))
    for sets in (False, True):
        ours, theirs = (each.stable_features(expected_false=2, sets=sets) for each in (twins, loaded))
        pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, check_index_type=False)


def test_an_audit_that_was_saved_without_the_tables_claims_from_its_halves(twins):
    tables = {name: table for name, table in twins.tables.items() if not name.startswith("stable_")}
    older = replace(twins, tables=tables, cohort=replace(twins.cohort, sample=None))
    assert list(older.stable_features().query("selected").index) == ["dose"]


def test_the_report_lists_the_claims(twins):
    page = render_report(twins)
    assert "Stable features: 1 of 9" in page
    assert "<b>near_dose</b> (of dose)" in page


def test_a_model_no_better_than_chance_claims_nothing(twins):
    guessing = replace(twins, tables=twins.tables | {"accuracy": twins.accuracy.assign(p_value=0.2)})
    assert not guessing.stable_features(expected_false=5)["selected"].any()
    assert "none, since the model is not shown to predict better than chance" in render_report(guessing)


def test_bad_questions_get_a_remedy(twins):
    with pytest.raises(ValueError, match="expected_false must be a positive number"):
        twins.stable_features(expected_false=0)
    with pytest.raises(ValueError, match="three or more classes"):
        twins.stable_features(of_class="a")
    with pytest.raises(ValueError, match="pairs="):
        sa.audit_attributions({"shap": twins.attributions["shap"]}).stable_features()


def test_a_held_seed_is_no_ground_for_claims(twins):
    held = replace(twins, record=replace(twins.record, settings=twins.record.settings | {"hold_seed": True}))
    with pytest.raises(ValueError, match="without hold_seed"):
        held.stable_features()
    assert "Stable features" not in render_report(held)


@pytest.fixture(scope="module")
def three_classes():
    rng = np.random.default_rng(0)
    y = pd.Series(rng.choice([10, 20, 30, 40], 900, p=[0.33, 0.33, 0.3, 0.04]))
    X = pd.DataFrame(rng.normal(size=(900, 12))).add_prefix("x")
    for number, label in enumerate((10, 20, 30, 40)):
        X[f"x{number}"] += 3 * (y == label)
    return sa.audit(LogisticRegression(), X, y, **QUICK | {"subjects": 150})


def test_each_class_has_its_own_claims(three_classes):
    for number, label in enumerate((10, 20, 30)):
        assert three_classes.stable_features(of_class=label).query("selected").index[0] == f"x{number}"
    with pytest.raises(ValueError, match="Choose from: '10', '20', '30', '40'"):
        three_classes.stable_features(of_class=50)


def test_a_class_of_few_people_is_not_shared(three_classes):
    assert (three_classes.cohort.design["class"] == 40).sum() < 10
    shared = three_classes.shareable().table("stable_features").index.unique("class")
    assert "40" not in shared and len(shared) == 3


def test_attributions_are_held_against_each_class(three_classes, tmp_path):
    table = three_classes.associations.loc["shap"]
    means, classes = three_classes.attributions["shap"].mean(axis=1), three_classes.local["target"]["target"]
    assert table.loc[("target = 20", "x1"), "r"] == pytest.approx(
        np.corrcoef(means[:, 1], classes == 20)[0, 1]
    )
    shared = sa.load(three_classes.save(tmp_path / "audit")).shareable().associations
    assert list(shared.index.unique("covariate")) == ["target = 10", "target = 20", "target = 30"]
