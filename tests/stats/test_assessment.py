"""Each statistic against a plain implementation that forms every pair."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import psutil
import pytest
from scipy import stats

from stability_audit.data.feature_sets import build_membership
from stability_audit.errors import InputError
from stability_audit.stats import correlation
from stability_audit.stats.evidence import Drops, Evidence
from stability_audit.stats.feature_sets import build_partition
from stability_audit.stats.replicability import summed_stability
from stability_audit.stats.strata import levels
from tests.planted import planted, tables_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def r(a, b):
    return 0.0 if np.ptp(a) == 0 or np.ptp(b) == 0 else np.corrcoef(a, b)[0, 1]


def over_pairs(values, measure):
    return np.array([np.mean([measure(a, b) for a, b in combinations(own, 2)]) for own in values])


def matched(first, second):
    return np.array(
        [[r(a, b) for a, b in zip(x, y, strict=True)] for x, y in zip(first, second, strict=True)]
    )


def raised(r, growth):
    odds = growth * r / (1 - r)
    return odds / (1 + odds)


def top_reason(vector):
    position = np.abs(vector).argmax()
    return position, np.sign(vector[position])


@pytest.fixture(scope="module")
def noisy():
    evidence, probes = planted(subjects=14, refits=9, features=12, data=0.4, training=0.3, explainer=0.2)
    evidence = replace(evidence, shipped=evidence.whole[..., ::-1])
    tables = tables_of(evidence, probes, fold=np.arange(14) % 2)
    return evidence, probes, tables["subjects"].loc["a"], tables["summary"].loc["a"], tables


@pytest.mark.parametrize("seed", range(4))
def test_the_views_equal_their_definitions_with_ties_and_zeros(seed):
    values = planted(seed, subjects=5, refits=3 + seed, features=11, data=0.5)[0].refits.round()
    subjects = tables_of(Evidence(values))["subjects"]

    np.testing.assert_allclose(subjects["intra_consistency"], over_pairs(values, r))
    spearman = over_pairs(values, lambda a, b: stats.spearmanr(a, b).statistic)
    np.testing.assert_allclose(subjects["rank_correlation"], spearman)
    agreeing = over_pairs(values, lambda a, b: (a * b > 0).sum())
    credited = over_pairs(values, lambda a, b: ((a != 0) | (b != 0)).sum())
    np.testing.assert_allclose(subjects["sign_agreement"], agreeing / credited)
    distance = over_pairs(values, lambda a, b: ((a - b) ** 2).sum() / 2)
    np.testing.assert_allclose(subjects["relative_spread"] ** 2, distance / (values**2).sum(2).mean(1))


def test_top_k_overlap_is_the_mean_overlap_corrected_for_chance(noisy):
    evidence, _, subjects, *_ = noisy
    shared = over_pairs(np.argsort(-np.abs(evidence.refits))[..., :5], lambda a, b: len(set(a) & set(b)))
    np.testing.assert_allclose(subjects["top_k_overlap"], (shared - 25 / 12) / (5 - 25 / 12))


def test_a_top_reason_is_a_feature_and_its_sign(noisy):
    evidence, _, subjects, *_ = noisy
    kept = over_pairs(evidence.refits, lambda a, b: top_reason(a) == top_reason(b))
    np.testing.assert_allclose(subjects["top_reason_refits"], kept, atol=1e-12)
    apart = [[top_reason(own[a]) == top_reason(own[b]) for a, b in evidence.pairs] for own in evidence.refits]
    np.testing.assert_allclose(subjects["top_reason_apart"], np.mean(apart, axis=1))

    flipping = np.array([[[1, 5, 0], [1, -5, 0], [1, 5, 0], [9, 1, 0]]])
    row = tables_of(Evidence(flipping))["subjects"].iloc[0]
    assert (row["top_reason"], row["top_reason_refits"]) == ("x1", pytest.approx(1 / 6))


def test_replicability_and_its_parts_equal_their_definitions(noisy):
    evidence, _, subjects, summary, tables = noisy
    first, second = (evidence.refits[:, side] for side in evidence.pairs.T)
    by_pair = matched(first, second)
    apart, twin = by_pair.mean(axis=1), matched(first[:, :3], evidence.twins).mean(axis=1)
    same = matched(evidence.twins, evidence.repeats).mean(axis=1)
    growth = summary["growth"]
    each = raised(apart, growth)
    assert (apart > 0).all() and not subjects["quiet"].any()

    np.testing.assert_allclose(subjects["replicability"], each)
    np.testing.assert_allclose(
        summary[["replicability_p10", "replicability_median"]].astype(float), np.quantile(each, [0.1, 0.5])
    )
    a, t, s = apart.mean(), twin.mean(), same.mean()
    assert summary["replicability"] == pytest.approx(raised(a, growth))
    shares = summary[["explainer_share", "seed_share", "data_share"]].astype(float)
    np.testing.assert_allclose(shares, np.array([1 - s, s - t, t - a]) / (1 - a))
    pairs = np.array([raised(by_pair[f::2].mean(axis=0), growth) for f in range(2)])
    np.testing.assert_allclose(tables["pairs"]["replicability"], pairs.ravel())
    assert summary["pair_spread"] == pytest.approx(np.sqrt(pairs.var(axis=1, ddof=1).mean()))


def test_overlap_and_quarter_equal_their_definitions(noisy):
    evidence, _, subjects, *_ = noisy
    of_two_pairs = [(i, j) for i, j in combinations(range(8), 2) if i // 2 != j // 2]
    overlap = [np.mean([r(own[i], own[j]) for i, j in of_two_pairs]) for own in evidence.refits]
    np.testing.assert_allclose(subjects["overlap"], overlap)
    by_set = [over_pairs(own, r) for own in np.split(evidence.quarters, 2, axis=1)]
    np.testing.assert_allclose(subjects["quarter"], np.mean(by_set, axis=0))


def test_opposite_halves_have_a_replicability_of_minus_one():
    one = np.random.default_rng(0).normal(size=(4, 1, 6))
    evidence = Evidence(np.concatenate([one, -one], axis=1), np.array([[0, 1]]), twins=0.5 * one[..., ::-1])
    assert tables_of(evidence)["summary"].loc["a", "replicability"] == pytest.approx(-1)


@pytest.mark.parametrize("cause", ["explainer", "training", "data"])
def test_the_split_recovers_planted_variances(cause):
    noise = {"explainer": 0.1, "training": 0.1, "data": 0.1} | {cause: 0.8}
    row = tables_of(*planted(subjects=200, features=60, **noise))["summary"].loc["a"]
    shares = row[["explainer_share", "seed_share", "data_share"]].astype(float)
    np.testing.assert_allclose(shares, list(noise.values()), atol=0.02)
    assert -0.03 < row["replicability"] - 1 / (2 - noise["data"] / 2) < 0.01
    assert row["cause"] == cause.replace("training", "seed")


def test_a_seed_that_was_not_varied_has_no_share():
    row = tables_of(*planted(explainer=0.1), seed_varied=False)["summary"].loc["a"]
    assert row[["seed_share", "seed_share_low", "seed_part"]].isna().all()
    assert row["explainer_share"] + row["data_share"] == pytest.approx(1)


def test_faithfulness_and_the_control_fits_equal_their_definitions(noisy):
    evidence, probes, subjects, *_ = noisy
    claimed = evidence.whole[:, 0] @ probes.subsets.T
    crossed = np.array([[r(sums, drops) for sums in claimed] for drops in probes.falls])
    np.testing.assert_allclose(subjects["faithfulness"], crossed.diagonal())
    np.testing.assert_allclose(subjects["faithfulness_other"], (crossed.sum(1) - crossed.diagonal()) / 13)

    def with_refits(fits, i=0):
        return matched(np.repeat(fits[:, [i]], 9, axis=1), evidence.refits).mean(axis=1)

    np.testing.assert_allclose(subjects["whole_agreement"], with_refits(evidence.whole))
    np.testing.assert_allclose(subjects["shipped_agreement"], with_refits(evidence.shipped))
    shuffled = np.array([with_refits(evidence.shuffled, i) for i in range(3)])
    np.testing.assert_allclose(subjects["shuffled_mean"], shuffled.mean(axis=0))
    for fold in range(2):
        assert subjects["shuffled_similarity"][fold::2].mean() == pytest.approx(
            shuffled[:, fold::2].mean(1).min()
        )


def test_convergence_is_the_figure_from_the_first_refits(noisy):
    evidence, _, _, summary, tables = noisy
    convergence = tables["convergence"].loc["a"]
    expected = [over_pairs(evidence.refits[:, :count], r).mean() for count in range(2, 10)]
    np.testing.assert_allclose(convergence["intra_consistency"], expected)
    assert convergence.loc[9, "replicability"] == pytest.approx(summary["replicability"])
    two_pairs = matched(evidence.refits[:, 0:4:2], evidence.refits[:, 1:4:2]).mean()
    assert convergence.loc[4, "replicability"] == pytest.approx(raised(two_pairs, summary["growth"]))


def test_control_halves_stand_in_for_refits_that_overlap(noisy):
    evidence, probes, _, summary, _ = noisy
    overlapping = replace(evidence, refits=np.repeat(evidence.whole, 4, axis=1), halves=evidence.refits)
    row = tables_of(overlapping, probes)["summary"].loc["a"]
    assert row["intra_consistency"] == pytest.approx(1)
    assert row["replicability"] == pytest.approx(summary["replicability"])
    assert row["top_reason_apart"] == pytest.approx(summary["top_reason_apart"])


def test_without_quarters_the_interval_reaches_from_no_growth_to_a_doubling():
    evidence, _ = planted(data=1.0)
    row, full = (
        tables_of(own)["summary"].loc["a"] for own in (Evidence(evidence.refits, evidence.pairs), evidence)
    )
    assert row["replicability"] == pytest.approx(1 / 1.5, abs=0.04)
    assert row["replicability_low"] < row["apart"] + 0.02 < full["replicability_low"]
    assert row["replicability_high"] > raised(row["apart"], 2)


def test_summing_features_that_trade_credit_restores_stability(noisy):
    evidence, _, _, summary, _ = noisy
    alone = summed_stability(evidence, build_partition([], 12))
    assert alone == pytest.approx(summary[list(alone)].to_dict())

    steady, _ = planted(data=0.0, features=6)
    trade = np.random.default_rng(1).normal(size=(60, 12, 1)) * [3, 0, 0, -3, 0, 0]
    trading = Evidence(steady.refits + trade, steady.pairs)
    assert summed_stability(trading, build_partition([], 6))["replicability"] < 0.5
    membership = build_membership([[0, 3], [1], [2], [4], [5]], 6)
    assert list(summed_stability(trading, membership).values()) == pytest.approx([1, 1])
    assert np.isnan(
        summed_stability(trading, build_membership([[0, 2, 4], [1, 3, 5]], 6))["intra_consistency"]
    )


def test_flat_vectors_count_as_zero_and_a_subject_with_no_other_has_no_r():
    values = planted(subjects=4, refits=4)[0].refits
    values[0, :2], values[1] = 0.1, 0
    values[2] = 1 + 1e-9 * values[2]
    subjects = tables_of(Evidence(values))["subjects"]
    assert subjects["flat_share"].tolist() == [0.5, 1, 1, 0]
    assert subjects["intra_consistency"].iloc[0] == pytest.approx(r(values[0, 2], values[0, 3]) / 6)
    assert subjects["intra_consistency"].isna().tolist() == [False, True, True, False]


def test_flat_models_are_blamed_on_the_data_and_not_on_an_exact_explainer():
    evidence, probes = planted(data=0.0)
    evidence.refits[:, 0] = evidence.twins[:, 0] = evidence.repeats[:, 0] = 0
    row = tables_of(evidence, probes)["summary"].loc["a"]
    assert (row["apart"], row["data_share"]) == pytest.approx((5 / 6, 1))


def test_a_subject_is_quiet_only_if_the_model_agrees():
    signal = np.random.default_rng(1).normal(size=(60, 1, 20))
    signal[:15] = 0
    evidence, probes = planted(signal=signal, data=0.01)
    row = tables_of(evidence, probes)["summary"].loc["a"]
    assert row["judged_subjects"] == 45 and row["replicability_p10"] > 0.95 > row["replicability"]

    busy = Drops(probes.subsets, probes.falls[np.r_[15:30, 15:60]])
    assert tables_of(evidence, busy)["summary"].loc["a", "replicability_p10"] < 0.4


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_the_unit_of_the_output_changes_nothing(noisy, scale):
    refits = noisy[0].refits
    scaled = tables_of(Evidence((refits * scale).astype(np.float32)))["summary"]
    pd.testing.assert_frame_equal(scaled, tables_of(Evidence(refits))["summary"], rtol=1e-4)


def test_a_stratum_has_the_figures_of_its_subjects_and_the_growth_of_all():
    evidence, probes = planted(data=0.5)
    by = pd.DataFrame(
        {"age": np.r_[np.arange(59.0), np.nan], "sex": ["f", "m", None] * 20, "id": [*map(str, range(60))]}
    )
    strata = tables_of(evidence, probes, by=by, site=[10] * 20 + [2] * 40)["strata"].loc["a"]

    assert list(strata.loc["site"].index) == ["2", "10"]
    assert strata.loc["age", "subjects"].to_dict() == {
        "up to 14": 15,
        "14 to 29": 15,
        "29 to 44": 15,
        "over 44": 14,
        "(missing)": 1,
    }
    assert list(strata.loc["sex"].index) == ["f", "m", "(missing)"]
    assert strata.loc["id", "subjects"].to_dict() == {"(other)": 60}
    site, first = strata.loc["site", "10"], evidence.refits[:20]
    apart = matched(first[:, ::2], first[:, 1::2]).mean(axis=1)
    assert strata["growth"].tolist() == pytest.approx([site["growth"]] * len(strata))
    assert site["intra_consistency"] == pytest.approx(over_pairs(first, r).mean())
    assert site["replicability_median"] == pytest.approx(np.median(raised(apart, site["growth"])))


@pytest.mark.parametrize(
    "column",
    [
        pd.date_range("2020-01-01", periods=60, tz="UTC"),
        pd.array([*range(59), None], dtype="Int64"),
        1.7e9 + np.arange(60),
        pd.to_timedelta(np.arange(60), unit="h"),
        pd.DatetimeIndex([None, *pd.date_range("2020", periods=59, freq="ms")]),
        np.r_[np.zeros(48), 1:13],
        np.r_[np.arange(59), np.inf],
        [1, "1", "b", None] * 15,
        [True, False] * 30,
        pd.cut(np.arange(60), 3),
        [None] * 60,
    ],
)
def test_any_column_gives_distinct_text_levels_that_hold_every_subject(column):
    strata = tables_of(Evidence(planted(refits=3)[0].refits), by=pd.DataFrame({0: column}))["strata"]
    assert strata.index.is_unique and len(strata) <= 5 and strata["subjects"].sum() == 60


@pytest.mark.parametrize("subjects, refits", [(1, 2), (1, 7), (2, 3), (9, 2), (9, 5)])
@pytest.mark.parametrize("kind", ["all", "pairs", "bare", "zeros"])
def test_small_and_sparse_evidence_gives_the_same_columns_and_survives_parquet(
    noisy, tmp_path, subjects, refits, kind
):
    evidence, probes = planted(subjects=subjects, refits=refits, features=3)
    if kind != "all":
        values = evidence.refits * (kind != "zeros")
        evidence, probes = Evidence(values, None if kind == "bare" else evidence.pairs), None
    other = replace(evidence, refits=evidence.refits**3)
    tables = tables_of({"a": evidence, "b": other} if refits > 2 else evidence, probes)

    assert np.isnan(tables["summary"].loc["a", "intra_consistency"]) == (kind == "zeros")
    for name, table in tables.items():
        assert list(table.columns) == list(noisy[-1][name].columns)
        table.to_parquet(tmp_path / name)
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / name), table, check_index_type=False)


def test_bands_are_named_by_round_values_and_not_by_a_subjects_own():
    income = pd.Series(50_000 + 1000 / 3 * np.arange(61))
    assert list(levels(income + 17).categories) == [
        "up to 55000",
        "55000 to 60000",
        "60000 to 65000",
        "over 65000",
    ]
    born = pd.Series(pd.date_range("1950-01-17", periods=61, freq="100D"))
    assert levels(born).categories[1] == "1954-02-01 to 1958-04-01"


def test_nan_is_refused():
    values = planted()[0].refits
    values[3, 1, 2] = np.nan
    with pytest.raises(InputError, match="NaN or infinity"):
        tables_of(Evidence(values))


def test_blocks_and_memory_maps_change_nothing(noisy, tmp_path, monkeypatch):
    evidence, probes, *_, tables = noisy
    np.save(tmp_path / "refits.npy", evidence.refits.transpose(1, 0, 2).copy())
    mapped = np.load(tmp_path / "refits.npy", mmap_mode="r").transpose(1, 0, 2)
    monkeypatch.setattr(correlation, "_CELLS_PER_BLOCK", 700)
    for name, table in tables_of(replace(evidence, refits=mapped), probes, fold=np.arange(14) % 2).items():
        pd.testing.assert_frame_equal(table, tables[name], rtol=1e-9)


@pytest.mark.skipif(not psutil.LINUX, reason="reads the resident size of one mapping")
def test_blocks_hand_back_mapped_pages_and_lose_no_change(tmp_path):
    path = tmp_path / "values"

    def resident():
        return sum(area.rss for area in psutil.Process().memory_maps() if area.path == str(path))

    values = np.memmap(path, np.float32, "w+", shape=(40, 100, 1000))
    values[:] = 1
    assert resident() > values.nbytes / 2
    assert sum(values[block].sum() for block in correlation.subject_blocks(values[:, 1:])) == values.size
    assert resident() == 0

    private = np.memmap(path, np.float32, "c", shape=values.shape)
    private[:] = 2
    assert all((private[block] == 2).all() for block in correlation.subject_blocks(private))
