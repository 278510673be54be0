from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import stability_audit as sa
from stability_audit.data.io.cells import TEXT
from stability_audit.data.io.dates import parse_dates
from stability_audit.data.io.numbers import parse_numbers
from stability_audit.data.schema import Schema
from stability_audit.shipping.profile import TrainingProfile
from tests.samples import linear_table
from tests.shipping.support import applicants, fitted

X, y = applicants()
NEW_ROWS = applicants(40, seed=1)[0]


def generate_skewed_table(row_count, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "normal": rng.normal(size=row_count),
            "income": rng.lognormal(10, 1, row_count),
            "share": rng.uniform(0, 100, row_count),
            "age": rng.integers(18, 80, row_count),
            "claims": rng.exponential(900, row_count) * (rng.random(row_count) < 0.3),
        }
    )


def check_rows(training, rows):
    schema = Schema.of(training)
    return TrainingProfile.from_training(schema, training, np.arange(len(training))).check_rows(schema, rows)


@pytest.fixture(scope="module")
def explainer():
    codes = sa.ReasonCodes(count=5, direction="either", codes={"Money": ["debt", "income"]})
    return fitted("linear", X, y, codes, positive="bad")


@pytest.mark.parametrize(
    ("feature", "value", "code"),
    [
        ("late", np.nan, "late"),
        ("late", -1, "late"),
        ("late", 500, "late"),
        ("job", None, "job"),
        ("job", "pilot", "job"),
        ("debt", 250.0, "Money"),
        ("income", -np.inf, "Money"),
    ],
)
def test_flagged_feature_gives_no_reason(explainer, feature, value, code):
    rows = NEW_ROWS[:12].astype({feature: object})
    rows.iloc[0, rows.columns.get_loc(feature)] = value
    with pytest.warns(sa.AuditWarning, match=repr(feature)):
        notices = explainer.notices(rows)
    assert notices["out_of_distribution"].fillna("").tolist() == [feature, *[""] * 11]
    pd.testing.assert_frame_equal(notices[1:], explainer.notices(NEW_ROWS[:12])[1:])

    attributions = pd.Series(explainer.explain(rows).values[0], X.columns)
    ranking = attributions.groupby({name: name for name in X} | {"debt": "Money", "income": "Money"}).sum()
    ranks = ranking.abs().rank(ascending=False)
    assert ranking[code] != 0
    reasons = explainer.reasons(rows).query("subject == @rows.index[0]")
    assert dict(zip(reasons["code"], reasons["rank"], strict=True)) == ranks.drop(code).to_dict()


def test_missing_value_is_not_flagged_if_training_had_some():
    training = X.assign(debt=X["debt"].mask(np.arange(len(X)) % 20 == 0))
    assert not check_rows(training, training).any()


@pytest.mark.parametrize("method", ["notices", "reasons", "explain", "predict", "predict_proba"])
def test_blank_column_is_rejected_from_ten_rows(explainer, method):
    getattr(explainer, method)(NEW_ROWS[:9].assign(job=None))
    with pytest.raises(sa.InputError, match="'job' is missing in all 10 rows"):
        getattr(explainer, method)(NEW_ROWS[:10].assign(job=None))


def test_site_that_lacked_column_in_training_is_accepted():
    training = X.assign(debt=X["debt"].mask(np.arange(len(X)) < 60))
    assert not check_rows(training, training[:60]).any()
    with pytest.raises(sa.InputError, match="'debt' is missing in all 100 rows"):
        check_rows(training, training[:100].assign(debt=np.nan))


@pytest.mark.parametrize("factor", [1000, 100, 0.01, 0.001])
@pytest.mark.parametrize("feature", ["normal", "income", "share", "age", "claims"])
def test_rescaled_column_is_rejected(feature, factor):
    rows = generate_skewed_table(100, seed=1)
    with pytest.raises(sa.InputError, match=f"{feature!r} appears to be rescaled"):
        check_rows(generate_skewed_table(500, seed=0), rows.assign(**{feature: rows[feature] * factor}))


def test_fresh_rows_are_rarely_flagged_and_never_rejected():
    training, rows = generate_skewed_table(1000, seed=0), generate_skewed_table(2000, seed=1)
    assert check_rows(training, rows).any(axis=1).mean() < 0.002
    for start in range(0, 500, 10):
        check_rows(training, rows[start : start + 10])
    check_rows(training, rows.nsmallest(50, "age"))
    check_rows(training, training.nlargest(10, "income"))
    check_rows(training, rows.loc[[rows["share"].idxmin()] * 50])


def test_later_dates_are_flagged_but_not_rejected():
    training = pd.DataFrame({"day": pd.date_range("2024-01-01", "2024-12-31")})
    assert not check_rows(training, training + pd.Timedelta(days=365)).any()
    assert check_rows(training, training + pd.Timedelta(days=3650)).all()


def test_profile_does_not_reveal_extreme_values():
    training = generate_skewed_table(500, seed=0).drop(columns="age")
    perturbed = training * np.random.default_rng(1).uniform(0.999, 1.001, training.shape)
    original, other = (
        TrainingProfile.from_training(Schema.of(table), table, np.arange(500))
        for table in (training, perturbed)
    )
    assert astuple(original) == astuple(other)


def test_feature_of_fewer_than_ten_people_has_no_bounds():
    training = generate_skewed_table(90, seed=0)
    profile = TrainingProfile.from_training(Schema.of(training), training, np.arange(90) % 9)
    assert {(feature.upper_bound, feature.max_magnitude) for feature in profile.features} == {
        (np.inf, np.inf)
    }


@pytest.mark.parametrize("row_count", [1, 10, 100])
def test_profile_from_background_accepts_fresh_rows(row_count):
    background, rows = generate_skewed_table(row_count, seed=0), generate_skewed_table(2000, seed=1)
    schema = Schema.of(background)
    profile = TrainingProfile.from_background(schema, {}, schema.encode(background))
    assert profile.check_rows(schema, rows).any(axis=1).mean() < 0.002
    is_flagged = profile.check_rows(schema, rows[:1].assign(normal=250.0, age=np.nan))[0]
    assert is_flagged.tolist() == [row_count > 1, False, False, True, False]


def test_min_count_replaces_a_withheld_reason():
    explainer = fitted(Ridge(), *linear_table(), sa.ReasonCodes(count=1, min_count=1))
    notices = explainer.notices(pd.DataFrame({"a": [50, 2.5], "b": -2, "c": 2, "d": 0}))
    assert notices["reason_1"].tolist() == ["b", "a"]
    assert notices["out_of_distribution"].fillna("").tolist() == ["a", ""]


def test_free_text_keeps_its_reason_and_dropped_columns_reject_no_batch():
    table, target = linear_table()
    is_urgent = np.arange(len(table)) % 2 == 0
    memos = [f"{'urgent' if flag else 'routine'} case {index}" for index, flag in enumerate(is_urgent)]
    table = table.assign(memo=memos, name="unknown", ticket=np.arange(len(table)))
    columns = make_column_transformer((CountVectorizer(min_df=10), "memo"), ("passthrough", list("abcd")))
    explainer = fitted(make_pipeline(columns, Ridge()), table, target + 100 * is_urgent)
    notices = explainer.notices(table[is_urgent].assign(name=None, ticket=10**6))
    assert set(notices["reason_1"]) == {"memo"}
    assert set(notices["out_of_distribution"]) == {"name; ticket"}


def test_column_that_fits_one_convention_is_parsed():
    dates = parse_dates(pd.Series(["03/12/2024", "25/12/2024"], dtype=TEXT), None)
    assert dates.tolist() == [pd.Timestamp("2024-12-03"), pd.Timestamp("2024-12-25")]
    assert parse_numbers(pd.Series(["1,125", "0,25"], dtype=TEXT), None).tolist() == [1.125, 0.25]
    with pytest.raises(sa.InputError, match="day or month may come first"):
        parse_dates(pd.Series(["03/12/2024", "25/12/2024", "12/25/2024"], dtype=TEXT), None)
