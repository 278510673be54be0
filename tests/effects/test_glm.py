"""From an audit to a GLM."""

import pickle
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import openpyxl
import pandas as pd
import pytest
import statsmodels.api as sm
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.special import expit
from sklearn.metrics import mean_poisson_deviance

import stability_audit as sa
from stability_audit.data.dataset import Dataset
from stability_audit.effects.glm.bands import bands_of
from stability_audit.effects.glm.choosing import Chooser
from stability_audit.effects.glm.model import Portfolio
from stability_audit.errors import AuditWarning, InputError
from stability_audit.resampling import folds

ROWS = 4000
SMALL = {"n_estimators": 40, "num_leaves": 8, "learning_rate": 0.2}
TEST = np.arange(ROWS) % 4 == 0


def planted(task):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-1.5, 1.5, (ROWS, 4)), columns=["a", "b", "c", "noise"])
    X["kind"] = pd.Categorical(rng.choice(list("pqr"), ROWS))
    margin = 0.7 * X["a"] * X["b"] + 0.5 * X["c"] + 0.6 * (X["kind"] == "q")
    if task == "counts":
        exposure = rng.uniform(0.5, 3, ROWS)
        return (
            LGBMRegressor(objective="poisson", **SMALL),
            X,
            rng.poisson(exposure * np.exp(margin)),
            exposure,
        )
    if task == "classes":
        return LGBMClassifier(**SMALL), X, np.where(3 * margin > rng.logistic(size=ROWS), "yes", "no"), None
    return LGBMRegressor(**SMALL), X, (margin + rng.normal(scale=0.3, size=ROWS)).to_numpy(), None


def audit(model, X, y, exposure, rows=~TEST, **options):
    return sa.audit(
        model,
        X[rows],
        y[rows],
        exposure=None if exposure is None else exposure[rows],
        explainers=["shap"],
        subjects=40,
        refits=4,
        effects=["permutation_importance", "interactions"],
        n_jobs=1,
        track=False,
        **options,
    )


def read(path):
    header, *lines = openpyxl.load_workbook(path)["rating_table"].values
    return [dict(zip(header, line, strict=True)) for line in lines]


def by_hand(sheet, policy, task="counts"):
    """As the workbook's first sheet says to."""

    def matches(line, side):
        if (feature := line.get(f"feature{side}")) is None:
            return True
        value, level, start, stop = policy[feature], *(line[key + side] for key in ("level", "from", "to"))
        if pd.isna(value):
            return level == "(missing)"
        if isinstance(value, str):
            levels = {each[f"level{side}"] for each in sheet if each["term"] == line["term"]}
            return level == (value if value in levels else "(other)")
        return level != "(missing)" and (start is None or start <= value) and (stop is None or value < stop)

    lines = [line for line in sheet if matches(line, "") and matches(line, "_2")]
    assert [line["term"] for line in lines] == list(dict.fromkeys(line["term"] for line in sheet))
    if task == "numbers":
        return sum(line["coefficient"] for line in lines)
    product = np.prod([line["factor"] for line in lines])
    return product / (1 + product) if task == "classes" else product


@pytest.fixture(scope="module")
def counts():
    case = planted("counts")
    return *case, audit(*case)


@pytest.mark.parametrize("task", ["counts", "classes", "numbers"])
def test_a_planted_interaction_ranks_first_and_improves_the_glm(task, counts, tmp_path):
    model, X, y, exposure = planted(task)
    result = counts[-1] if task == "counts" else audit(model, X, y, exposure)
    first = result.effects.pair_interactions.iloc[0]
    assert {first["feature"], first["feature_2"]} == {"a", "b"}
    assert first["rank_high"] == 1

    glm = sa.effects.to_glm(result, model, X, y, test=TEST, exposure=exposure)
    assert set(glm.pairs[0]) == {"a", "b"}
    assert set(glm.features) == {"a", "b", "c", "kind"}
    table = glm.glm_comparison.set_index("model")
    assert table["low"]["chosen features and pairs"] > max(0, table["high"]["chosen features"])
    assert (
        table["loss"]["chosen features and pairs"] < table["loss"]["black box"] < table["loss"]["plain GLM"]
    )
    assert glm.glm_choice.set_index("term")["outcome"]["noise"] == "no clear gain"
    sheet = read(glm.to_excel(tmp_path / "tariff.xlsx"))
    np.testing.assert_allclose(
        [by_hand(sheet, row, task) for _, row in X[:40].iterrows()], glm.predict(X[:40])
    )


def test_the_deviances_are_those_of_statsmodels_with_an_offset(counts):
    model, X, y, exposure, result = counts
    glm = sa.effects.to_glm(result, model, X, y, test=TEST, exposure=exposure)
    design = sm.add_constant(pd.get_dummies(X, drop_first=True, dtype=float))
    plain = sm.GLM(y[~TEST], design[~TEST], sm.families.Poisson(), exposure=exposure[~TEST]).fit()
    losses = glm.glm_comparison.set_index("model")["loss"]
    for name, rates in (
        ("plain GLM", plain.predict(design[TEST])),
        ("chosen features and pairs", glm.predict(X[TEST])),
    ):
        expected = mean_poisson_deviance((y / exposure)[TEST], rates, sample_weight=exposure[TEST])
        assert losses[name] == pytest.approx(expected, rel=1e-4)
    factors = glm.glm_terms.set_index("term")["factor"].filter(like="kind")
    assert max(1, factors.max()) / min(1, factors.min()) == pytest.approx(np.exp(0.6), rel=0.1)


def test_the_test_rows_targets_change_nothing_but_the_scores(counts):
    model, X, y, exposure, result = counts
    glms = [
        sa.effects.to_glm(result, model, X, own, test=TEST, exposure=exposure) for own in (y, y + 5 * TEST)
    ]
    pd.testing.assert_frame_equal(glms[0].glm_terms, glms[1].glm_terms)
    assert (glms[1].glm_comparison["loss"] > glms[0].glm_comparison["loss"]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": np.arange(ROWS) % 5 == 0}, "audit saw 3000 rows"),
        ({"test": np.roll(TEST, 1)}, "explained the test rows"),
        ({"test": TEST, "groups": np.arange(ROWS) // 2}, "lie on both sides"),
        ({"test": TEST.astype(int)}, "must hold True"),
    ],
)
def test_rows_that_had_a_part_in_the_choice_cannot_judge(counts, options, message):
    model, X, y, exposure, result = counts
    with pytest.raises(InputError, match=message):
        sa.effects.to_glm(result, model, X, y, exposure=exposure, **options)


def test_an_audit_without_interactions_names_the_option(counts):
    model, X, y, _, _ = counts
    result = sa.audit(model, X[:200], y[:200], refits=2, subjects=10, effects=None, n_jobs=1, track=False)
    with pytest.raises(InputError, match="'interactions'"):
        sa.effects.to_glm(result, model, X, y, test=TEST)


POLICIES = 24_000
SET_ASIDE = np.arange(POLICIES) // 2 % 4 == 0
REGIONS = ["=1+1", "007", "1-2", "north", "south", "west"]
AMOUNTS = {"exposure": "years", "groups": "holder"}


def true_rates(X):
    dear, young = X["region"].isin(REGIONS[:2]), X["age"] < 25
    return 0.3 * 2.0**young * 1.5**dear * 2.0 ** (young & dear) * (X["value"].fillna(1e5) / 1e4) ** 0.3


@pytest.fixture(scope="module")
def motor():
    """A step, a skewed number with gaps, levels that are alike, thin levels, a pair, noise and a date."""
    rng = np.random.default_rng(1)
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 80, POLICIES),
            "value": np.where(rng.random(POLICIES) < 0.05, np.nan, rng.lognormal(9.2, 1, POLICIES)),
            "region": rng.choice([*REGIONS, "rock", "reef"], POLICIES, p=[0.1665] * 6 + [0.0005] * 2),
            "colour": rng.choice(list("abcdefghij"), POLICIES),
            "noise": rng.normal(size=POLICIES),
            "bought": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, POLICIES), "D"),
            "years": rng.uniform(0.05, 1, POLICIES),
            "holder": np.arange(POLICIES) // 2,
        }
    )
    X["claims"] = rng.poisson(X["years"] * true_rates(X))

    def model(X, y, sample_weight):
        def numbers(X):
            return X.drop(columns="bought").assign(
                region=X["region"].isin(REGIONS[:2]), colour=X["colour"].map(ord).astype(int)
            )

        fitted = LGBMRegressor(
            objective="poisson", n_estimators=10, num_leaves=6, learning_rate=0.4, verbose=-1
        )
        fitted.fit(numbers(X), y, sample_weight=sample_weight)
        return lambda rows: fitted.predict(numbers(rows))

    options = {"explainers": ["lime"], "sample_factor": 0.02, "subjects": 6, "refits": 2, "cv": 2}
    effects = sa.effects.Effects(["permutation_importance", "interactions"], rows=40)
    result = sa.audit(
        model, X[~SET_ASIDE], "claims", effects=effects, n_jobs=1, track=False, **options, **AMOUNTS
    )

    def build(table=X, **wishes):
        return sa.effects.to_glm(result, model, table, "claims", test=SET_ASIDE, **AMOUNTS | wishes)

    return X, build, build()


def test_the_tariff_finds_what_was_planted(motor):
    X, _, tariff = motor
    assert set(tariff.features) == {"age", "value", "region"}
    assert [set(pair) for pair in tariff.pairs] == [{"age", "region"}]
    assert tariff.glm_comparison["coefficients"].max() > 12 >= tariff.glm_comparison["coefficients"][3]
    errors = np.log(tariff.predict(X) / true_rates(X))
    assert errors.std() < 0.08
    # The true rate falls without end towards a value of 0, and the first band's cannot.
    assert errors[~(X["value"] < 700)].abs().max() < 0.7

    table = tariff.rating_table
    assert 25 in set(table.query("term == 'age'")["from"])
    regions = table.query("term == 'region'").set_index("level")["band"]
    assert list(regions.index) == [*sorted(REGIONS), "(other)", "(missing)"]
    assert regions["=1+1"] == regions["007"] != regions["north"] == regions["south"]
    np.testing.assert_allclose(table.groupby("term")["exposure"].sum(), X["years"][~SET_ASIDE].sum())
    assert table.query("term == 'value'")["exposure"].min() * 0.4 > 9  # expected claims


def test_the_sheet_prices_odd_policies_as_predict_does_and_sanely(motor, tmp_path):
    X, _, tariff = motor
    odd = pd.DataFrame(
        {
            "age": [25, 24.5, -3, 500, None, 40, 40, 40, 20, 20],
            "value": [1e4, 1e4, 0, 1e12, 1e4, None, np.inf, 1e4, 1e4, 1e4],
            "region": ["007", "=1+1", "1-2", "west", "north", "south", "west", "mars", None, "rock"],
        }
    )
    with pytest.warns(AuditWarning, match="never saw 'mars' in 'region'"):
        rates = pickle.loads(pickle.dumps(tariff)).predict(odd)
    path = tariff.to_excel(tmp_path / "tariff.xlsx")
    np.testing.assert_allclose([by_hand(read(path), row) for _, row in odd.iterrows()], rates, rtol=1e-12)
    usual = tariff.predict(X)
    assert usual.min() <= rates.min() < rates.max() <= usual.max()
    cheap, dear = tariff.predict(pd.DataFrame({"age": 40, "value": 1e4, "region": ["north", "007"]}))
    assert cheap < rates[7] < dear

    cells = [cell for sheet in openpyxl.load_workbook(path) for line in sheet for cell in line]
    assert {cell.data_type for cell in cells if cell.value in REGIONS} == {"s"}
    assert "f" not in {cell.data_type for cell in cells}
    with pytest.raises(InputError, match="exists"):
        tariff.to_excel(path)
    with pytest.raises(InputError, match=r"tariff\.xlsx"):
        tariff.to_excel(tmp_path / "tariff.csv")
    with pytest.raises(InputError, match="bands for 'age'"):
        tariff.predict(odd[:3].assign(age="young"))


def test_with_the_users_bands_it_is_the_glm_of_statsmodels(motor):
    X, build, _ = motor
    bands = {"age": [25, 40, 60], "region": [REGIONS[:2], REGIONS[2:4], "south"]}
    tariff = build(bands=bands, exclude=["value", "colour", "noise", "bought"], max_pairs=0)
    lines = tariff.rating_table.query("coefficient != 0 and exposure > 0").drop_duplicates(["term", "band"])
    assert list(lines["level"][1:]) == [
        "under 25",
        "25 to 39",
        "60 and over",
        *lines["level"][4:6],
        "(other)",
    ]

    X = X[~SET_ASIDE]
    group = {
        "=1+1": REGIONS[:2],
        "1-2": REGIONS[2:4],
        "south": ["south"],
        "(other)": ["west", "rock", "reef"],
    }
    ages = [X["age"] < 25, X["age"].between(25, 39), X["age"] >= 60]
    design = np.column_stack(
        [np.ones(len(X)), *ages, *(X["region"].isin(group[g]) for g in lines["level"][4:])]
    )
    fitted = sm.GLM(X["claims"], design, sm.families.Poisson(), exposure=X["years"]).fit(
        cov_type="cluster", cov_kwds={"groups": X["holder"]}
    )
    np.testing.assert_allclose(lines["coefficient"], fitted.params, atol=1e-3)
    np.testing.assert_allclose(lines["std_error"], fitted.bse, rtol=2e-3)
    # A half's estimate lies about one standard error from that of the whole.
    widths = np.log(lines["high"] / lines["low"]) / (2 * 1.645 * lines["std_error"])
    assert widths.mean() == pytest.approx(1, abs=0.25)
    assert lines["factor"].between(lines["low"], lines["high"]).all()


def test_features_are_forced_in_and_out(motor):
    X, build, _ = motor
    tariff = build(include=["noise", "bought"], exclude="region", bands={"age": [10, 30, 200]})
    assert set(tariff.features) == {"age", "value", "noise", "bought"}
    outcomes = tariff.glm_choice.set_index("term")["outcome"]
    assert list(outcomes[["noise", "region"]]) == ["forced in", "forced out"]
    assert not outcomes.filter(regex="region &|& region").size
    # Bands without exposure follow their neighbours.
    ages = tariff.rating_table.query("term == 'age'")["factor"].to_numpy()
    np.testing.assert_allclose(ages[[0, 3]], ages[[1, 2]])
    day = tariff.rating_table.query("term == 'bought'")["to"].iloc[0]
    around = X[:1].loc[[0, 0]].assign(bought=[day - pd.Timedelta(days=1), day])
    assert day == day.normalize()
    assert len(set(tariff.predict(around))) == 2
    # What the tariff ignores shows in actual against expected.
    balance = tariff.actual_expected.query("feature == 'region'").set_index("level")
    assert not balance["within"][REGIONS[:2]].any()


def test_actual_and_expected_are_the_test_rows_own(motor):
    X, _, tariff = motor
    test = X[SET_ASIDE].assign(expected=lambda rows: rows["years"] * tariff.predict(rows))
    sums = test.groupby("colour")[["claims", "expected", "years"]].sum()
    colours = tariff.actual_expected.query("feature == 'colour'")
    np.testing.assert_allclose(colours["ratio"], sums["claims"] / sums["expected"])
    poisson = np.sqrt(sums["expected"] * 4 / 3) / sums["years"]
    np.testing.assert_allclose(colours["std_error"], poisson, rtol=0.2)
    assert tariff.actual_expected["within"].mean() > 0.9

    lift = tariff.lift
    np.testing.assert_allclose(lift["exposure"], test["years"].sum() / 10, rtol=0.3)
    assert lift["expected"].is_monotonic_increasing
    assert lift["actual"] @ lift["exposure"] == pytest.approx(test["claims"].sum())


def test_the_plots_stand_on_exposure(motor):
    plt.switch_backend("agg")
    tariff = motor[2]
    regions = tariff.rating_table.query("term == 'region' and exposure > 0")["exposure"]
    for ax, exposure in (
        (tariff.plot.rating_table("region"), regions),
        (tariff.plot.actual_expected("age"), tariff.actual_expected.query("feature == 'age'")["exposure"]),
        (tariff.plot.lift(), tariff.lift["exposure"]),
    ):
        heights = np.array([bar.get_height() for bar in ax.patches])
        np.testing.assert_allclose(heights / heights.sum(), exposure / exposure.sum())
    ax = tariff.plot.rating_table(tariff.pairs[0][::-1])
    assert {ax.get_xlabel(), ax.get_ylabel()} == {"age", "region"}
    assert len(tariff.plot.glm_choice().patches) == len(tariff.glm_choice)
    assert len(tariff.plot.glm_comparison().patches) == 4
    assert len(tariff.plot.glm_terms(top=3).patches) == 3
    plt.close("all")


@pytest.mark.parametrize(
    ("wishes", "message"),
    [
        ({"include": "agee"}, "Did you mean 'age'"),
        ({"bands": {"age": [30]}, "exclude": ["age"]}, "both in and out"),
        ({"bands": {"age": [30, 20]}}, "rising values"),
        ({"bands": {"age": 5}}, "rising values"),
        ({"bands": {"region": [["nort"]]}}, "Did you mean 'north'"),
        ({"bands": {"region": [["north"], ["north", "west"]]}}, "'north' twice"),
        ({"exposure": None}, "audit had exposure"),
    ],
)
def test_bad_wishes_are_named(motor, wishes, message):
    with pytest.raises(InputError, match=message):
        motor[1](**wishes)


@pytest.mark.parametrize("kind", ["groups", "sites"])
def test_a_feature_that_only_names_the_group_does_not_pay(kind):
    rng = np.random.default_rng(0)
    unit = np.arange(ROWS) % (8 if kind == "sites" else 40)
    X = pd.DataFrame(rng.normal(size=(ROWS, 2)), columns=["real", "noise"]).assign(badge=unit.astype(str))
    y = X["real"].to_numpy() + rng.normal(size=40)[unit] + rng.normal(size=ROWS)
    result = audit("linear", X, y, None, **{kind: unit[~TEST]})
    assert sa.effects.to_glm(result, "linear", X, y, test=TEST, **{kind: unit}).features == ["real"]
    with pytest.warns(AuditWarning, match=f"audit had {kind}"):
        assert sa.effects.to_glm(result, "linear", X, y, test=TEST).features == ["real"]


def test_a_shared_audit_serves_and_still_asks_for_its_exposure(counts):
    model, X, y, exposure, result = counts
    shared = result.shareable()
    assert set(sa.effects.to_glm(shared, model, X, y, test=TEST, exposure=exposure).pairs[0]) == {"a", "b"}
    with pytest.raises(InputError, match="audit had exposure"):
        sa.effects.to_glm(shared, model, X, y, test=TEST)


def test_it_predicts_the_class_that_the_audit_explained():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, 3))
    y = np.where(rng.random(ROWS) < expit(X[:, 0]), "lapsed", "stayed")
    tariff = sa.effects.to_glm(audit("linear", X, y, None, positive="lapsed"), "linear", X, y, test=TEST)
    assert np.abs(tariff.predict(X) - expit(X[:, 0])).mean() < 0.03


def test_on_noise_few_terms_get_in_and_rates_stay_flat(counts):
    model, X, _, exposure, result = counts
    outcomes, spreads = [], []
    for seed in range(10):
        y = np.random.default_rng(seed).poisson(exposure)
        tariff = sa.effects.to_glm(result, model, X, y, test=TEST, exposure=exposure, max_pairs=1)
        spreads.append(tariff.predict(X).std())
        outcomes += list(tariff.glm_choice["outcome"])
    assert np.mean(spreads) < 0.04
    assert outcomes.count("chosen") <= 0.15 * len(outcomes)


def test_a_thin_tail_is_not_priced_as_its_neighbours():
    """Young drivers are 1 in 60, and their effect is slight beside the step at 40."""
    rng, count, shares = np.random.default_rng(0), 4000, []
    for _ in range(16):
        X = pd.DataFrame({"age": np.rint(rng.triangular(17.5, 35, 85, count))})
        true = 0.5 * 1.5 ** (X["age"] >= 40) * np.exp(0.6 * np.exp((18 - X["age"]) / 5))
        data = Dataset.of(X, rng.poisson(true), exposure=np.ones(count), fewest_features=1)
        bands, young = {0: bands_of(X["age"], np.ones(count), 20)}, X["age"] < 22
        chooser = Chooser.of(Portfolio(data.observed), X, bands, data.units, folds.split(data, 5, 0))
        shares.append(np.exp(chooser.choose_features([]).margin[young]).sum() / true[young].sum())
    assert np.mean(shares) == pytest.approx(1, abs=0.1)


def test_costs_give_the_same_factors_in_any_currency(counts):
    model, X, y, exposure, result = counts
    costs = np.random.default_rng(0).gamma(2 * y + 1e-9, 300) * (y > 0)
    euros, millions = (
        sa.effects.to_glm(result, model, X, costs / unit, test=TEST, exposure=exposure) for unit in (1, 1e6)
    )
    assert set(euros.pairs[0]) == {"a", "b"}
    np.testing.assert_allclose(euros.predict(X), 1e6 * millions.predict(X), rtol=1e-4)
    np.testing.assert_allclose(euros.rating_table["std_error"], millions.rating_table["std_error"], rtol=1e-4)


def test_tasks_without_a_mean_are_refused(counts):
    model, X, y, exposure, result = counts
    ranking = replace(result, record=replace(result.record, task="ranking"))
    with pytest.raises(InputError, match="task is ranking"):
        sa.effects.to_glm(ranking, model, X, y, test=TEST)
    with pytest.raises(InputError, match="gives a quantile"):
        sa.effects.to_glm(
            result, LGBMRegressor(objective="quantile", **SMALL), X, y, test=TEST, exposure=exposure
        )
