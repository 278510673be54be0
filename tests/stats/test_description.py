import io
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from scipy.stats.contingency import association

from stability_audit.stats import agreement, correlation
from stability_audit.stats.clusters import Clusters, cluster_tables
from stability_audit.stats.covariates import covariates
from stability_audit.stats.description import describe
from stability_audit.stats.evidence import Cohort, Evidence
from stability_audit.stats.feature_sets import candidate_sets, feature_correlations
from stability_audit.stats.similarity import inter_similarity

pytestmark = pytest.mark.filterwarnings("error")


def noisy(subjects=40, refits=6, features=8, seed=0):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(subjects, 1, features)) * np.linspace(2, 0.1, features)
    return signal + 0.5 * rng.normal(size=(subjects, refits, features))


def cohort_of(values, design=None, **more):
    subjects, _, features = values.shape
    design = pd.DataFrame({"fold": np.zeros(subjects, int), **(design or {})})
    return Cohort(pd.RangeIndex(subjects), pd.RangeIndex(features), design, **more)


def described(values, other=None, sets=None, **more):
    evidence = {"a": Evidence(values)} | ({} if other is None else {"b": Evidence(other)})
    return describe(evidence, cohort_of(values, **more), sets or {}, 0)


def test_inter_similarity_is_r_between_refit_means():
    values = noisy()
    values[3] = 0.7
    with np.errstate(invalid="ignore"):
        expected = np.corrcoef(values.mean(axis=1))
    expected[3] = expected[:, 3] = np.nan
    np.testing.assert_allclose(inter_similarity(values), expected, atol=1e-12)


def test_features_equal_their_definitions():
    values = noisy(refits=50)
    found = described(values)["features"].loc["a"]
    per_refit = np.abs(values).mean(axis=0)
    ranks = (-per_refit).argsort().argsort() + 1
    products = np.array([values[:, i] * values[:, j] for i, j in combinations(range(50), 2)])
    expected = {
        "importance": per_refit.mean(axis=0),
        "importance_low": np.sort(per_refit, axis=0)[1],
        "importance_high": np.sort(per_refit, axis=0)[-2],
        "rank": (-per_refit.mean(axis=0)).argsort().argsort() + 1,
        "rank_low": np.sort(ranks, axis=0)[1],
        "rank_high": np.sort(ranks, axis=0)[-2],
        "top_reason": [(np.abs(values).argmax(axis=2) == feature).mean() for feature in range(8)],
        "sign_flips": (products < 0).mean(axis=(0, 1)),
        "stability": products.mean(axis=(0, 1)) / (values**2).mean(axis=(0, 1)),
    }
    for name, column in expected.items():
        np.testing.assert_allclose(found[name], column, err_msg=name)


def test_more_folds_do_not_narrow_the_spread_of_importance():
    rng = np.random.default_rng(0)
    folds = np.arange(200) % 10
    values = (1 + 0.1 * rng.normal(size=(10, 100, 3)))[folds]
    found = described(values, design={"fold": folds})["features"]
    np.testing.assert_allclose(found["importance_high"] - found["importance_low"], 2 * 0.196, rtol=0.1)


def test_unused_features_rank_last_and_have_no_stability():
    values = noisy()
    values[:, :, 2:] = 0
    unused = described(values)["features"].iloc[2:]
    assert (unused[["rank", "rank_low"]] == 8).all(axis=None)
    assert unused["stability"].isna().all()


def trading(copies):
    """Copies of one feature that split its credit at random, and a correlated pair that does not."""
    rng = np.random.default_rng(0)
    sample = rng.normal(size=(80, copies + 5))
    sample[:, :copies] = sample[:, [0]] + 0.1 * rng.normal(size=(80, copies))
    sample[:, -1] = -sample[:, -2]
    slopes = 0.3 + 0.01 * rng.normal(size=(20, copies + 5))
    slopes[:, :copies] = 3 * rng.dirichlet(np.full(copies, 0.3), size=20)
    slopes[:, -1] = -slopes[:, -2]
    return sample, sample[:, None] * slopes


@pytest.mark.parametrize("with_inputs", [True, False])
@pytest.mark.parametrize(("copies", "name"), [(2, "0 + 1"), (8, "0 + 1 + 6 more")])
def test_features_that_trade_credit_are_found(copies, name, with_inputs):
    sample, values = trading(copies)
    tables = described(values, sample=sample if with_inputs else None)
    assert tables["feature_sets"].index.tolist() == [("a", "found", name)]
    assert tables["feature_set_members"]["feature"].tolist() == list(range(copies))
    found = tables["feature_sets"].iloc[0]
    assert found["stability_apart"] < 0.7 < 0.99 < found["stability_summed"]
    assert tables["summed_stability"].loc[("a", "found"), "intra_consistency"] > 0.95


def test_a_users_sets_are_always_shown_and_may_overlap():
    values = noisy()
    tables = described(values, sets={"first": [0, 1, 2], "second": [2, 3], "alone": [7]})
    sums = values[:, :, 2:4].sum(axis=2)
    found = tables["feature_sets"].loc["a", "user", "second"]
    assert found["importance"] == pytest.approx(np.abs(sums).mean())
    assert found["cancelled"] == pytest.approx(
        1 - sums.var(axis=1).sum() / values[:, :, 2:4].var(axis=1).sum()
    )
    summed = np.dstack([values[:, :, :3].sum(axis=2), values[:, :, 3:]])
    expected = np.mean([np.corrcoef(subject)[np.triu_indices(6, 1)] for subject in summed])
    assert tables["summed_stability"].loc[("a", "user"), "intra_consistency"] == pytest.approx(expected)


def test_feature_correlations_cover_numbers_and_categories():
    rng = np.random.default_rng(0)
    base = rng.normal(size=300)
    x, y, u, v = base + rng.normal(size=(4, 300))
    three, four = np.array([2, 0, 1])[np.digitize(u, [-1, 1])], np.digitize(v, [-1, 0, 1])
    sample = np.column_stack([x, -np.exp(y), three, four, np.ones(300), np.full(300, np.nan)])
    found = feature_correlations(sample, np.array([0, 0, 1, 1, 0, 0], bool), rng).among(range(6))
    ranks = pd.Series(x).rank()
    assert found[0, 1] == pytest.approx(stats.spearmanr(x, y).statistic)
    assert found[0, 2] ** 2 == pytest.approx(ranks.groupby(three).transform("mean").var() / ranks.var())
    assert found[2, 3] == pytest.approx(association(pd.crosstab(three, four).to_numpy()))
    assert not found[4:].any()


def test_sets_and_links_of_a_wide_table_are_those_of_the_whole_matrix():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(80, 1)) + rng.normal(size=(80, 40))
    sample = factors[:, rng.integers(40, size=600)] + rng.normal(size=(80, 600)) * rng.uniform(0.3, 1.5, 600)
    categorical = np.arange(600) % 50 == 7
    sample[:, categorical] = np.digitize(sample[:, categorical], [-1, 0, 1])
    correlations = feature_correlations(sample, categorical, rng)
    whole = correlations.among(range(600))
    numbers = np.ix_(~categorical, ~categorical)
    np.testing.assert_allclose(whole[numbers], abs(stats.spearmanr(sample).statistic[numbers]), atol=1e-9)
    np.fill_diagonal(whole, 0)
    np.testing.assert_allclose(correlations.above(0.6).toarray(), whole * (whole >= 0.6), atol=1e-9)
    for within in None, np.arange(600) % 3:
        allowed = whole if within is None else whole * (within[:, None] == within)
        labels = fcluster(linkage(squareform(1 - allowed, checks=False), "average"), 0.3, "distance")
        expected = {tuple(np.flatnonzero(labels == each)) for each in np.flatnonzero(np.bincount(labels) > 1)}
        found = candidate_sets(correlations, pd.RangeIndex(600), {}, within=within)
        assert len(expected) > 20
        assert {each.members for each in found} == expected


def agreement_by_hand(a, b, k):
    top_a, top_b = (list(np.argsort(-np.abs(vector))[:k]) for vector in (a, b))
    both = [f for f in top_a if f in top_b]
    placed = [f for f in both if top_a.index(f) == top_b.index(f)]
    signed = [[f for f in features if a[f] * b[f] > 0] for features in (both, placed)]
    orders = [(abs(a[i]) > abs(a[j])) == (abs(b[i]) > abs(b[j])) for i, j in combinations(range(len(a)), 2)]
    shares = [len(features) / k for features in (both, placed, *signed)]
    return [*shares, stats.spearmanr(abs(a), abs(b)).statistic, np.mean(orders)]


def test_agreement_equals_its_definitions_and_a_sample_comes_close(monkeypatch):
    a = noisy(features=12)
    b = a + np.random.default_rng(1).normal(size=a.shape)
    pairs = zip(a.reshape(-1, 12), b.reshape(-1, 12), strict=True)
    expected = np.mean([agreement_by_hand(*pair, k=5) for pair in pairs], axis=0)
    measures = list(agreement.MEASURES)
    np.testing.assert_allclose(described(a, b)["agreement"].loc[("a", "b"), measures], expected)

    monkeypatch.setattr(agreement, "_MOST_EXPLANATIONS", 150)
    monkeypatch.setattr(agreement, "_MOST_FEATURE_PAIRS", 40)
    sampled = described(a, b)["agreement"].loc["a", "b"]
    assert sampled["explanations"] == 150
    np.testing.assert_allclose(sampled[measures], expected, atol=0.04)


def test_zeros_are_not_reasons_to_agree_on():
    sparse, other, nothing = np.zeros((3, 10, 2, 12))
    sparse[..., 10], other[..., 11] = 1, 1
    assert (described(sparse, sparse)["agreement"][list(agreement.MEASURES)].iloc[0] > 0.999).all()
    assert described(sparse, other)["agreement"]["feature_agreement"].item() == 0
    assert described(nothing, nothing)["agreement"][list(agreement.MEASURES)].isna().all(axis=None)


def test_associations_equal_scipy():
    values = noisy()
    values[:, :, 7] = 0.1
    means, site = values.mean(axis=1), np.arange(40) % 3
    target = means[:, 0] + site + np.random.default_rng(1).normal(size=40)
    target[:4] = np.nan
    found = described(values, target=target, design={"site": site})["associations"].loc["a", "target"]
    assert found.loc[7, ["r", "p_value", "q_value", "same_sign", "r_within_site"]].isna().all()

    found, values, means, target, site = found[:7], values[4:, :, :7], means[4:, :7], target[4:], site[4:]
    r, p_value = np.apply_along_axis(stats.pearsonr, 0, means, target)
    np.testing.assert_allclose(found["r"], r)
    np.testing.assert_allclose(found["p_value"], p_value)
    np.testing.assert_allclose(found["q_value"], stats.false_discovery_control(p_value))
    per_refit = np.apply_along_axis(stats.pearsonr, 0, values, target)[0]
    np.testing.assert_allclose(found["same_sign"], (per_refit * r > 0).mean(axis=0))
    columns = pd.DataFrame(np.column_stack([means, target]))
    within = (columns - columns.groupby(site).transform("mean")).corr()[7][:7]
    np.testing.assert_allclose(found["r_within_site"], within)
    assert found["significant"][0]
    assert (found["subjects"] == 36).all()


def test_visits_of_one_patient_are_not_independent_evidence():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(40), rng.integers(3, 20, 40))
    values, target = noisy(40, 2, 400)[groups], rng.normal(size=40)[groups]
    values[:, :, 0] = target[:, None] + 0.3 * rng.normal(size=(len(groups), 2))
    by_row = described(values, target=target)["associations"]
    by_group = described(values, target=target, design={"group": groups})["associations"]
    assert (by_row["p_value"] < 0.05).mean() > 0.4
    assert (by_group["p_value"] < 0.05).mean() < 0.08
    assert by_group["p_value"].iloc[0] < 0.001
    np.testing.assert_allclose(by_row["r"], by_group["r"])


def test_covariates_of_any_type_name_no_rare_level():
    by = pd.DataFrame(
        {
            "sex": pd.Categorical(["F", "M", None, "M"] * 10),
            "smoker": [True, False] * 20,
            "town": ["a"] * 20 + ["b"] * 19 + ["Little Snoring"],
            "name": [f"person {i}" for i in range(40)],
            "target": pd.array([*range(39), None], dtype="Int64"),
            "seen": pd.date_range("2020-01-01", periods=40),
            "stay": pd.to_timedelta(range(40), unit="D"),
            "same": 1.0,
            "unknown": None,
        },
        index=range(100, 140),
    )
    found = covariates(cohort_of(noisy(), by=by, target=np.arange(40.0)))
    names = "target, sex = M, smoker = True, town = a, town = b, target (by), seen (year), stay (days)"
    assert ", ".join(found.columns) == names
    np.testing.assert_array_equal(found["sex = M"][:4], [0, 1, np.nan, 1])


AWKWARD = {
    "ordinary": noisy(),
    "one subject": noisy(subjects=1),
    "two refits": noisy(refits=2),
    "two features": noisy(features=2),
    "wide": noisy(subjects=12, features=60),
    "zeros": np.zeros((20, 4, 5)),
    "flat": np.full((20, 4, 5), 0.1, np.float32),
    "identical": np.tile(np.arange(5, dtype=np.float16), (20, 4, 1)),
    "some flat": noisy() * (np.arange(40) % 2)[:, None, None],
    "tiny": (noisy() * 1e-25).astype(np.float32),
}


@pytest.mark.parametrize("everything", [False, True])
@pytest.mark.parametrize("case", AWKWARD)
def test_tables_of_awkward_input_survive_parquet(case, everything):
    values = AWKWARD[case]
    rows = np.arange(len(values))
    more = {
        "design": {"site": pd.Categorical(rows % 2), "group": rows // 30, "class": rows % 3},
        "target": rows * 1.0,
        "by": pd.DataFrame({7: np.where(rows % 2, "F", "M")}),
        "sample": values[:, 0].astype(float),
        "other": values,
        "sets": {"<b>": [0, 1]},
    }
    given = more if everything else {}
    cohort = cohort_of(values, **{name: given[name] for name in ("design", "target", "by") if given})
    tables = described(values, **given) | cluster_tables(Evidence(values), cohort, 0)
    loaded = {name: pd.read_parquet(io.BytesIO(table.to_parquet())) for name, table in tables.items()}
    for name, table in tables.items():
        typed = not table.empty
        pd.testing.assert_frame_equal(
            loaded[name], table, check_index_type=False, check_dtype=typed, obj=name
        )
    clusters = Clusters.of(loaded)
    assert clusters.k == len(clusters.medoids) == len(clusters.jaccard) == 1
    assert len(clusters.description) == clusters.best.k
    assert repr(clusters).startswith("1 cluster\n")


def test_blocks_of_a_mapped_file_give_the_same_tables(tmp_path, monkeypatch):
    sample, values = trading(3)
    given = {"sample": sample, "target": sample[:, 0], "design": {"fold": np.arange(80) % 3}}
    expected = described(values, values**3, **given)
    np.save(tmp_path / "a.npy", values)
    monkeypatch.setattr(correlation, "_CELLS_PER_BLOCK", 1000)
    found = described(np.load(tmp_path / "a.npy", mmap_mode="r"), values**3, **given)
    for name, table in expected.items():
        pd.testing.assert_frame_equal(found[name], table)
