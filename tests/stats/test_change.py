import numpy as np
import pandas as pd
import pytest

from stability_audit.stats.bootstrap import Grouping
from stability_audit.stats.change import Difference, Version

SUBJECTS, FEATURES, PAIRS = 40, pd.Index(list("abcdefgh")), np.arange(20).reshape(-1, 2)
ROWS = np.random.default_rng(0).normal(size=(SUBJECTS, 1, 8))
WEIGHTS = np.array([3, -2, 1.5, 1, 0.5, 0, 0, 0])


def halves(rng, weights, noise=0.4):
    """Linear models. Both halves of each pair share the accident of their data set, and differ around it."""
    accident, gaps = noise * rng.normal(size=8), noise * rng.normal(size=(10, 1, 8))
    return ROWS * (weights + accident + gaps * [[1], [-1]]).reshape(20, 8)


def between(old, new):
    subjects = np.arange(SUBJECTS)
    versions = (Version(each, PAIRS, FEATURES, subjects) for each in (old, new))
    return Difference.between(*versions, Grouping(0 * subjects, subjects))


def mean_r(first, second):
    return np.mean([np.corrcoef(a, b)[0, 1] for a, b in zip(first, second, strict=True)])


def test_the_change_is_how_far_halves_of_two_versions_fall_short_of_halves_of_one():
    rng = np.random.default_rng(1)
    old, new = halves(rng, WEIGHTS), halves(rng, WEIGHTS * [0.2, 1, 1, 1, 1, 1, 1, 1])
    within = np.mean([mean_r(each[:, a], each[:, b]) for each in (old, new) for a, b in PAIRS])
    across = np.mean([mean_r(old[:, a], new[:, b]) for a in range(20) for b in range(20)])
    found = between(old, new)
    assert found.value == pytest.approx(within - across)
    assert found.by_subject.mean() == pytest.approx(found.value)
    assert found.features.index[0] == "a" and found.features["share"].sum() == pytest.approx(1)


def test_two_data_sets_of_one_population_rarely_differ():
    rng = np.random.default_rng(2)
    found = [between(halves(rng, WEIGHTS), halves(rng, WEIGHTS)) for _ in range(60)]
    assert abs(np.mean([each.value for each in found])) < 0.01
    assert sum(each.low > 0 for each in found) <= 3


def test_a_feature_that_one_version_lacks_counts_as_given_no_credit():
    rng, subjects = np.random.default_rng(3), np.arange(SUBJECTS)
    old, new = halves(rng, WEIGHTS), halves(rng, WEIGHTS) * (FEATURES != "b")
    fewer = Version(np.delete(new, 1, axis=2)[::-1], PAIRS, FEATURES.drop("b"), subjects[::-1])
    found = Difference.between(
        Version(old, PAIRS, FEATURES, subjects), fewer, Grouping(0 * subjects, subjects)
    )
    assert found.value == pytest.approx(between(old, new).value)
    assert found.features.index[0] == "b"


def test_one_features_own_change_is_one_minus_its_concordance():
    rng = np.random.default_rng(4)
    old, new = halves(rng, WEIGHTS, 1e-6), halves(rng, WEIGHTS * [0.5, 1, 1, 1, 1, 1, 1, 1], 1e-6)
    own = between(old, new).features["own_change"]
    assert own["a"] == pytest.approx(1 - 2 * 0.5 / (1 + 0.5**2), abs=1e-4)
    assert own[["b", "c", "d"]].max() < 1e-4 and own[list("efgh")].isna().all()


def test_attributions_that_all_grow_alike_have_not_changed():
    rng = np.random.default_rng(5)
    found = between(halves(rng, WEIGHTS, 1e-6), halves(rng, 3 * WEIGHTS, 1e-6))
    assert found.features["own_change"].max() < 1e-4


def test_p_values_of_unchanged_features_are_rarely_small():
    rng = np.random.default_rng(6)
    least = [
        between(halves(rng, WEIGHTS), halves(rng, WEIGHTS)).features["p_value"].min() for _ in range(100)
    ]
    assert 1 <= np.sum(np.less(least, 0.1)) <= 15


def test_noise_that_is_estimated_near_zero_makes_no_finding():
    """Refits that err each in their own way hide how much the data set's own accident is."""
    rng = np.random.default_rng(7)

    def chaotic():
        return halves(rng, WEIGHTS, 0.2) + ROWS * rng.normal(size=(20, 8))

    least = [between(chaotic(), chaotic()).features["p_value"].min() for _ in range(100)]
    assert np.sum(np.less(least, 0.01)) <= 3
