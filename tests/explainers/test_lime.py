import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from lime.lime_tabular import LimeTabularExplainer
from scipy import stats
from sklearn.linear_model import LogisticRegression

from stability_audit.data.schema import Schema
from stability_audit.errors import InputError
from stability_audit.explainers.base import Request
from stability_audit.explainers.explanation import explain
from stability_audit.explainers.libraries import LimeLibrary
from stability_audit.explainers.lime import ContinuousLime, Lime, surrogates
from stability_audit.explainers.lime.bins import Bins
from stability_audit.models.predictor import Predictor
from tests.explainers.mixed_table import Recorder, additive, mixed_table, terms
from tests.oracles import assert_close

ON_BINS = pytest.mark.parametrize("method", ["lime", "lime-library"])
EVERY_LIME = pytest.mark.parametrize("method", ["lime", "lime-library", "lime-continuous"])


def numbers(rows=400, width=5, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, width))


def curved(X):
    return np.sin(X[:, 0]) * X[:, 1] + X @ np.cos(np.arange(X.shape[1]))


def package_on_sample(package, predict, row, sample):
    """The package's own bins, distances, kernel and ridge fit, on a sample that it did not draw."""
    inverse = np.vstack([row, sample])
    design = package.discretizer.discretize(inverse) if package.discretizer else inverse.copy()
    coded = package.categorical_features
    design[:, coded] = design[:, coded] == design[0, coded]
    package._LimeTabularExplainer__data_inverse = lambda *_: (design, inverse)
    explanation = package.explain_instance(row, predict, num_features=len(row))
    return np.array([weight for _, weight in sorted(explanation.local_exp[1])]), explanation.intercept[1]


def lime_package(X, **options):
    return LimeTabularExplainer(X, mode="regression", feature_selection="none", **options)


@pytest.mark.parametrize(
    ("width", "ours", "theirs"),
    [
        (3, {}, {}),
        (30, {}, {}),
        (400, {}, {}),
        (12, {"bins": 10}, {"discretizer": "decile"}),
        (12, {"kernel_width": 0.6}, {"kernel_width": 0.6}),
        (60, {"samples": 40}, {}),
        (480, {"samples": 500}, {}),
        (520, {"samples": 500}, {}),
        (1500, {"samples": 300}, {}),
    ],
)
def test_equals_the_package_on_the_same_sample(width, ours, theirs):
    X, model = np.exp(numbers(width=width) / 2), Recorder(curved)
    explanation = explain(model, X[:3], X, Lime(**ours))
    package = lime_package(X, **theirs)
    for row, values, base in zip(X, explanation.values, explanation.base_values, strict=False):
        weights, intercept = package_on_sample(package, curved, row, model.largest[3:])
        assert_close(values, weights, 1e-4)
        assert base == pytest.approx(intercept, abs=1e-4 * np.abs(weights).sum())


@pytest.mark.parametrize("seed", range(12))
def test_equals_the_package_on_random_tables_with_ties_and_rare_categories(seed):
    rng = np.random.default_rng(seed)
    X = np.round(numbers(200, rng.integers(4, 25), seed) * 3, rng.integers(2))
    X[:, 2] = rng.geometric(rng.choice([0.005, 0.3, 0.9]), len(X))
    frame = pd.DataFrame(X).astype({2: "category"})
    scale, offset = 10.0 ** rng.integers(-9, 9), rng.choice([0, 1e6])

    def predict(table):
        return scale * (offset + curved(np.asarray(table, dtype=float)))

    model, subjects = Recorder(predict), [0, X[:, 2].argmax()]
    explanation = explain(model, frame.iloc[subjects], frame, Lime(samples=1000), seed=seed)
    package, sample = lime_package(X, categorical_features=[2]), model.largest[2:].to_numpy(float)
    for row, values in zip(X[subjects], explanation.values, strict=True):
        assert_close(values, package_on_sample(package, predict, row, sample)[0], 1e-4)


def test_without_bins_equals_the_packages_slopes_times_the_standardised_value():
    X = numbers(width=8) * np.arange(1, 9) + 3
    X[:, 2] = X[:, 2] > 4
    frame = pd.DataFrame(X).astype({2: "category"})
    model = Recorder(lambda table: curved(table.to_numpy(float)))
    explanation = explain(model, frame[:4], frame, "lime-continuous")
    package = lime_package(X, discretize_continuous=False, categorical_features=[2])
    standard = stats.zscore(X)
    standard[:, 2] = 1
    for i in range(4):
        slopes, intercept = package_on_sample(package, curved, X[i], model.largest[4:].to_numpy(float))
        assert_close(explanation.values[i], slopes * standard[i], 1e-4)
        assert explanation.base_values[i] == pytest.approx(intercept, abs=1e-3)


def test_without_bins_a_linear_model_gives_each_subject_its_own_terms():
    X, weights = numbers() * [1, 10, 0.1, 1, 1], np.array([1, -0.2, 30, 0, 1])
    assert_close(
        explain(lambda t: t @ weights, X[:20], X, "lime-continuous").values,
        (X - X.mean(0))[:20] * weights,
        0.01,
    )


def test_without_bins_being_missing_is_attributed_to_its_feature():
    X = mixed_table()
    values = explain(additive, X[:30], X, "lime-continuous").values
    assert_close(values[:, 1], (terms(X) - terms(X).mean(axis=0))[:30, 1], 0.15)


def test_the_sample_follows_the_packages_bins_shares_and_truncated_normals():
    X = np.exp(numbers(101, 2))
    bins, package, rng = Bins.of(Schema.of(X), X, 4), lime_package(X), np.random.default_rng(0)
    codes = bins.draw(40_000, rng)
    sample, cut = bins.values(codes, rng), package.discretizer
    np.testing.assert_array_equal(cut.discretize(sample), codes.T - 1)
    assert abs(np.corrcoef(sample.T)[0, 1]) < 0.02
    for j in range(2):
        assert (
            stats.chisquare(np.bincount(codes[j])[1:], package.feature_frequencies[j] * 40_000).pvalue > 1e-3
        )
        for code, (mean, spread, low, high) in enumerate(
            zip(cut.means[j], cut.stds[j], cut.mins[j], cut.maxs[j], strict=True), 1
        ):
            normal = stats.truncnorm((low - mean) / spread, (high - mean) / spread, mean, spread)
            assert stats.kstest(sample[codes[j] == code, j], normal.cdf).pvalue > 1e-3


def test_the_library_agrees_with_ours_up_to_sampling_noise():
    X = mixed_table()
    ours = explain(additive, X[:3], X, Lime(samples=20_000))
    theirs = explain(additive, X[:3], X, LimeLibrary(samples=20_000))
    # A difference has a standard error of about 0.06, and the values reach 1.6.
    np.testing.assert_allclose(theirs.values, ours.values, atol=0.2)
    assert_close(theirs.base_values, ours.base_values, 0.03)


def test_a_value_on_an_edge_belongs_to_the_lower_bin():
    X = np.arange(9.0)[:, None]
    assert Bins.of(Schema.of(X), X, 4).codes(X).ravel().tolist() == [1, 1, 1, 2, 2, 3, 3, 4, 4]


@ON_BINS
def test_a_bin_of_zero_width_keeps_its_value(method):
    X = numbers()
    X[:, 0] = np.where(X[:, 0] < 1, 50.5, 50.5 + X[:, 0])
    X[:, 1] = 1 + (X[:, 1] > 0)
    model = Recorder(curved)
    explain(model, X[:1], X, method)
    assert model.largest[:, 0].min() == 50.5
    assert set(model.largest[:, 1]) == {1, 2}


@ON_BINS
def test_a_feature_that_is_mostly_at_its_largest_value_is_not_hidden(method):
    X = numbers()
    X[:, 0] = np.arange(len(X)) % 10 > 0
    values = explain(lambda t: 4 * t[:, 0], X[:2], X, method).values
    np.testing.assert_allclose(values[:, 0], [-4, 4], atol=0.05)


@EVERY_LIME
def test_all_features_get_a_weight_and_regression_keeps_its_sign(method):
    X = numbers(width=15)
    values = explain(lambda t: t.sum(axis=1), np.full(15, 1.0), X, method).values
    assert (values > 0.5).all()


@EVERY_LIME
def test_the_predicted_class_is_explained(method):
    X = numbers()
    model = LogisticRegression().fit(X, np.array(list("abc"))[X[:, :3].argmax(axis=1)])
    rows = 2 * np.eye(5)[:3]
    explanation = explain(model, rows, X, method, output="probability")
    assert explanation.classes.tolist() == list("abc")
    assert explanation.values.argmax(axis=1).tolist() == [0, 1, 2]
    for i in range(3):
        alone = explain(lambda t, i=i: model.predict_proba(t)[:, i], rows, X, method)
        assert_close(explanation.values[i], alone.values[i], 1e-9)


@ON_BINS
def test_missing_is_a_bin_of_its_own(method):
    X = numbers()
    X[::5, 0] = np.nan
    X[1, 0] = 3
    values = explain(lambda t: 5.0 * np.isnan(t[:, 0]), X[:2], X, method).values
    # The top bin holds a fifth of the rows, and a quarter of the others are missing.
    np.testing.assert_allclose(values[:, 0], [5, -5 / 4], atol=0.15)


@ON_BINS
def test_a_missing_subject_does_not_land_in_the_top_bin(method):
    X = numbers()
    row = np.r_[np.nan, X[0, 1:]]
    values = explain(lambda t: 5.0 * (t[:, 0] > 0.7), row, X, method).values
    assert values[0, 0] < 0


@EVERY_LIME
def test_the_model_meets_its_own_dtypes_and_only_whole_values_that_exist(method):
    X, model = mixed_table(), Recorder(additive)
    explanation = explain(model, X[:3], X, method)
    for name in X.columns.drop(["dose", "gappy"]):
        assert set(model.largest[name].dropna()) <= set(X[name].dropna())
        assert model.largest[name].isna().mean() == pytest.approx(X[name].isna().mean(), abs=0.03)
    assert model.largest["day"].nunique() > 30
    assert model.largest["code"].nunique() == 8
    assert_close(explanation.values[:, 4], 1.5 * np.where(X["grade"][:3] == "high", 1, -1), 0.2)


@pytest.mark.parametrize("seed", range(10))
def test_every_value_is_drawn_from_within_its_bin(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 60)
    X = np.column_stack(
        [
            rng.geometric(rng.uniform(0.05, 0.95), size) * rng.choice([-1, 1]),
            1.7e9 + rng.integers(3, size=size),
            np.round(rng.normal(size=size), 1) * 1e-9,
            rng.choice([np.nan, np.inf, 0.1, 0.3], size),
            np.full(size, np.nan),
            rng.choice([0.5, 1.5, 2.5, np.finfo(float).max], size),
        ]
    )
    bins = Bins.of(Schema.of(X), X, int(rng.integers(2, 11)))
    codes = bins.draw(500, rng)
    np.testing.assert_array_equal(bins.codes(bins.values(codes, rng)), codes.T)


@pytest.mark.parametrize("method", ["lime", "lime-continuous"])
def test_constant_columns_and_constant_models_get_exactly_zero(method):
    X = mixed_table().assign(constant=0.1)
    assert not explain(additive, X[:5], X, method).values[:, -1].any()
    assert not explain(lambda t: np.full(len(t), 0.1), X[:5], X, method).values.any()


@EVERY_LIME
def test_the_seed_alone_decides_whatever_was_called_before(method):
    X = numbers()
    first = explain(curved, X[:2], X, method, seed=2**40).values
    other = explain(curved, X[:2], X, method, seed=1).values
    np.testing.assert_array_equal(explain(curved, X[:2], X, method, seed=2**40).values, first)
    assert not np.array_equal(other, first)


def test_a_subjects_values_do_not_depend_on_the_other_subjects():
    X = numbers()

    def model(table):
        return table[:, 0] * table[:, 1] + table[:, 2]

    np.testing.assert_array_equal(
        explain(model, X[7], X, "lime").values[0], explain(model, X, X, "lime").values[7]
    )


def test_the_fast_solver_answers_by_itself(monkeypatch):
    monkeypatch.delattr(surrogates.LocalFits, "fit_directly")
    X = mixed_table()
    for method in "lime", "lime-continuous":
        assert explain(additive, X, X, method).values.any()


@pytest.mark.parametrize(("factor", "steps"), [(1.001, 4), (np.nan, 4), (0, surrogates.FAILED)])
def test_a_wrong_or_unfinished_solution_is_caught_and_redone(monkeypatch, factor, steps):
    X, solve = numbers(), surrogates.solve
    expected = explain(curved, X[:5], X, "lime")

    def faulty(*arguments):
        coefficients, fitted, taken = solve(*arguments)
        spoilt = 2 if steps == surrogates.FAILED else slice(None)
        coefficients[:, spoilt] *= factor
        fitted[spoilt], taken[spoilt] = 0, steps
        return coefficients, fitted, taken

    monkeypatch.setattr(surrogates, "solve", faulty)
    redone = explain(curved, X[:5], X, "lime")
    assert_close(redone.values, expected.values, 1e-4)
    assert_close(redone.base_values, expected.base_values, 1e-4)


@pytest.mark.parametrize(("subjects", "width"), [(10_000, 4), (3, 2000)])
def test_memory_stays_small(subjects, width):
    X = numbers(max(subjects, 100), width)
    explain(curved, X[:1, :3], X[:, :3], "lime")
    tracemalloc.start()
    values = explain(lambda t: t[:, 0], X[:subjects], X[:100], "lime").values
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 130e6
    assert (np.abs(values).argmax(axis=1) == 0).mean() > 0.6


def test_prepared_bins_are_small_and_outrank_the_background():
    X = numbers(200_000, 3)
    X[:, :2] = np.round(X[:, :2] * [1, 1e4])
    schema = Schema.of(X)
    prepared = Lime().prepared(schema, X).with_more_samples(2)
    assert len(pickle.dumps(prepared)) < 10_000
    assert repr(prepared) == repr(Lime(samples=10_000))
    model = Predictor.of(curved, schema)
    first, second = (
        prepared.explain(Request(model, X[:2], np.zeros(2, int), background, 0)).values
        for background in (X[:5], X[5:10])
    )
    np.testing.assert_array_equal(first, second)


def test_more_samples_mean_less_noise():
    X = numbers()

    def noise(explainer):
        return np.std(
            [explain(curved, X[:5], X, explainer, seed=seed).values for seed in range(6)], axis=0
        ).mean()

    for few in Lime(samples=300), ContinuousLime(samples=300):
        assert noise(few.with_more_samples(16)) < 0.4 * noise(few)


@pytest.mark.parametrize(
    "options", [{"samples": 1}, {"samples": 1e4}, {"bins": 1}, {"kernel_width": 0}, {"kernel_width": "wide"}]
)
def test_bad_settings_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Lime(**options)
