import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score, silhouette_score

from experiments.calibration.clusters import cloud, clusters_of, our_jaccard, planted
from stability_audit.stats.clusters import Clusters, cluster_tables, tables
from stability_audit.stats.clusters.selection import draw_resamples
from stability_audit.stats.evidence import Cohort, Evidence

pytestmark = pytest.mark.filterwarnings("error")

# From experiments/calibration/clusterboot.R with 1,000 resamples: k -> medoid -> mean Jaccard.
FPC = {
    3: {81: 0.925, 38: 0.952, 10: 0.881},
    4: {45: 0.635, 81: 0.702, 38: 0.976, 10: 0.881},
    5: {45: 0.654, 81: 0.694, 38: 0.945, 22: 0.491, 10: 0.794},
}


def three(**more):
    return planted(np.random.default_rng(0), [50, 30, 20], **more)


def mentions(clusters, words):
    return any(words in note for note in clusters.notes)


@pytest.mark.parametrize("k", FPC)
def test_jaccard_agrees_with_fpc_clusterboot(k):
    # The largest standard error of a difference is 0.016.
    assert our_jaccard(k, 1000).to_dict() == pytest.approx(FPC[k], abs=0.04)


@pytest.mark.parametrize(("sizes", "features"), [([60, 60], 30), ([80, 30, 15], 30), ([20] * 5, 200)])
def test_planted_clusters_are_found(sizes, features):
    vectors, truth = planted(np.random.default_rng(0), sizes, features)
    found = clusters_of(vectors)
    assert found.k == len(sizes)
    assert adjusted_rand_score(truth, found.labels) >= 0.9
    assert found.jaccard.min() >= 0.75
    assert found.notes == []
    assert repr(found).startswith(f"{found.k} stable clusters")


def test_one_cloud_is_one_cluster_although_its_halves_survive_resampling():
    found = [clusters_of(cloud(np.random.default_rng(seed), decay=1), seed) for seed in range(20)]
    assert sum(clusters.k == 1 for clusters in found) >= 18
    assert sum(clusters.best.jaccard.min() >= 0.75 for clusters in found) >= 15
    whole = found[0]
    assert (whole.labels == 0).all()
    assert whole.best.labels.nunique() == whole.best.k > 1
    assert mentions(whole, "without clusters")
    assert whole.medoids.item() == np.corrcoef(cloud(np.random.default_rng(0), decay=1)).sum(axis=0).argmax()


def test_patients_are_not_mistaken_for_clusters():
    rng, patients = np.random.default_rng(0), np.arange(150) // 25
    vectors = cloud(rng)[patients] + 0.3 * cloud(rng)
    assert clusters_of(vectors).k == 6
    assert clusters_of(vectors, group=patients).k == 1
    for kept in draw_resamples(patients, 10, np.random.default_rng(0)):
        assert set(np.bincount(patients[kept])) <= {0, 25}


def test_silhouette_and_medoids_equal_their_definitions():
    vectors, _ = three()
    found = clusters_of(vectors)
    distances = 1 - np.corrcoef(vectors)
    expected = silhouette_score(vectors, found.labels, metric="correlation")
    assert found.selection.loc[3, "silhouette"] == pytest.approx(expected, abs=1e-5)
    for cluster, medoid in enumerate(found.medoids):
        members = np.flatnonzero(found.labels == cluster)
        assert medoid == members[distances[np.ix_(members, members)].sum(axis=0).argmin()]


def test_clusters_are_described_without_giving_away_a_subject():
    vectors, truth = three()
    subjects, features = pd.Index([f"{i:03}" for i in range(100)]), pd.Index([f"f{i}" for i in range(30)])
    dose = np.where(truth == 2, np.nan, 1.0 + truth)
    dose[np.argmax(truth == 2)] = 77
    by = pd.DataFrame({"sex": np.where(truth == 1, "M", "F"), "dose": dose})
    cohort = Cohort(subjects, features, pd.DataFrame({"fold": np.arange(100) % 5}), by, 10.0 * truth)
    found = Clusters.of(cluster_tables(Evidence(vectors[:, None]), cohort, 0))
    description = found.description
    assert description["size"].tolist() == [50, 30, 20]
    assert description["mean target"].tolist() == [0, 10, 20]
    assert description["mean sex = M"].tolist() == [0, 1, 0]
    np.testing.assert_array_equal(description["mean dose"], [1, 2, np.nan])
    assert found.labels[found.medoids].tolist() == [0, 1, 2]
    centre = pd.Series(vectors[truth == 1].mean(axis=0), features)
    leading = centre[centre.abs().nlargest(5).index]
    assert found.best.features.loc[1, "attribution"].to_dict() == pytest.approx(leading.to_dict())
    assert description.loc[1, "leading_features"].startswith(f"{leading.index[0]} {leading.iloc[0]:+.3g}, ")


@pytest.mark.parametrize(("column", "words"), [("fold", "folds"), ("site", "sites"), ("class", "class")])
def test_clusters_that_repeat_the_design_are_pointed_out(column, words):
    vectors, truth = three()
    finer, unrelated = 3 * truth + np.arange(100) % 3, np.arange(100) % 9
    assert mentions(clusters_of(vectors, **{column: finer}), words)
    assert clusters_of(vectors, **{column: unrelated}).notes == []


def test_clusters_that_split_one_feature_or_hardly_differ_are_pointed_out():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(100, 10))
    vectors[:, 4] = rng.choice([-8, 8], 100)
    split = clusters_of(vectors)
    assert split.k == 2
    assert mentions(split, "one feature, '4'")
    assert mentions(clusters_of(three()[0] + 10 * rng.normal(size=30)), "nearly one story")


def test_subjects_beyond_the_sample_join_a_medoid_and_flat_ones_none(monkeypatch):
    monkeypatch.setattr(tables, "MOST_CLUSTERED", 80)
    vectors, truth = planted(np.random.default_rng(0), [500, 300, 200])
    vectors[:3] = 0.5
    found = clusters_of(vectors)
    assert found.labels[:3].tolist() == [-1] * 3
    assert adjusted_rand_score(truth[3:], found.labels[3:]) > 0.99
    assert found.description["size"].sum() == 997
    assert mentions(found, "3 of 1,000")
    assert mentions(found, "80 subjects were clustered")


@pytest.mark.parametrize("signs", [[1], [-1, 1]])
def test_one_explanation_in_many_sizes_is_one_cluster(signs):
    rng = np.random.default_rng(0)
    sizes = rng.lognormal(size=(60, 1)) * rng.choice(signs, (60, 1))
    assert clusters_of((sizes * rng.normal(size=8)).astype(np.float32)).k == 1


def test_one_seed_gives_one_result_and_leaves_the_global_generator_alone():
    vectors, _ = three(noise=1.5)
    before = np.random.get_state()  # noqa: NPY002
    first, second = clusters_of(vectors), clusters_of(vectors)
    pd.testing.assert_frame_equal(first.selection, second.selection, check_exact=True)
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002
