"""Polars tables and sparse matrices, at each entry point."""

import pickle
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from xgboost import XGBRegressor

import stability_audit as sa
from stability_audit.data.schema import Schema
from tests.oracles import assert_close, brute_force_shapley
from tests.samples import QUICK, quick_audit

pytestmark = pytest.mark.filterwarnings("ignore::stability_audit.errors.AuditWarning")

rng = np.random.default_rng(0)
# NaN stands for a cell that the matrix omits. It also stores some zeros, and the target tells the two apart.
CELLS = np.where(rng.random((150, 4)) < 0.4, np.nan, rng.normal(size=(150, 4)).round())
y = np.nan_to_num(CELLS, nan=4) @ [3, -2, 1, 0] + rng.normal(size=150)


def stored(cells, kind=sparse.csr_matrix):
    known = ~np.isnan(cells)
    return kind((cells[known], np.nonzero(known)), cells.shape)


MATRIX = stored(CELLS)


def xgboost():
    return XGBRegressor(n_estimators=5, max_depth=3)


def only(kind):
    def require(table):
        assert type(table) is kind
        return table

    return FunctionTransformer(require)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_matrix])
def test_omitted_cells_stay_missing_and_stored_zeros_stay_zero(kind):
    model = xgboost().fit(MATRIX, y)
    assert not np.allclose(model.predict(MATRIX), model.predict(sparse.csr_matrix(MATRIX.toarray())))
    found = sa.explain(model, stored(CELLS[:6], kind), stored(CELLS[6:16], kind))
    assert found.engine == "tree"
    assert_close(
        found.values, brute_force_shapley(lambda t: model.predict(stored(t)), CELLS[:6], CELLS[6:16])
    )


def test_dense_rows_keep_their_zeros_beside_a_sparse_background():
    dense = np.nan_to_num(CELLS)
    model = xgboost().fit(dense, y)
    found = sa.explain(model, dense[:6], sparse.csr_matrix(dense[6:16]))
    assert_close(found.values, brute_force_shapley(model.predict, dense[:6], dense[6:16]))


def test_a_sparse_audit_equals_that_of_the_same_cells_with_gaps():
    def both(model, **options):
        return [
            quick_audit(model, form(CELLS), y, background=form(CELLS[:9]), **options)
            for form in (stored, np.asarray)
        ]

    for first, second in both(xgboost()), both(xgboost(), subjects=20):
        assert_close(first.evidence["shap"].refits, second.evidence["shap"].refits)
    models = [xgboost().fit(MATRIX, y), xgboost().fit(MATRIX, -y)]
    pd.testing.assert_frame_equal(*(sa.compare(models, audit=each).changes for each in (first, second)))
    curves = [sa.effects.permutation_importance(models[0], each, y) for each in (MATRIX, CELLS)]
    pd.testing.assert_frame_equal(*curves)


def test_a_shipped_model_of_a_sparse_matrix_takes_dense_zeros_as_omitted():
    shipped = sa.StableExplainer(xgboost(), **QUICK).fit(MATRIX, y)
    assert_close(shipped.predict(MATRIX), shipped.model_.predict(MATRIX))
    dense = np.where(np.isnan(CELLS), -0.0, CELLS)
    assert_close(shipped.explain(dense).predictions, shipped.model_.predict(sparse.csr_matrix(dense)))
    assert shipped.reasons(MATRIX[:3])["subject"].nunique() == 3


def test_wrappers_presets_and_remedies_on_sparse_counts():
    counts = sparse.csr_array(np.nan_to_num(CELLS).astype(int))
    model = make_pipeline(only(sparse.csr_array), Ridge())
    averaged = sa.Averaged(model, members=3, columns=0.5, random_state=0).fit(counts, y)
    assert_close(sa.explain(averaged, counts[:5], counts[:9]).predictions, averaged.predict(counts[:5]))
    first, second = (quick_audit("linear", each, y) for each in (counts, counts.toarray()))
    assert_close(first.evidence["shap"].refits, second.evidence["shap"].refits)
    found = sa.remedies(model, counts, rng.normal(size=150), budget=3, **QUICK)
    assert len(found.table) > 1


def test_a_matrix_too_large_to_hold_is_refused_before_training():
    huge = sparse.csr_array((200_000, 40_000))
    for call in lambda: sa.audit(print, huge, np.zeros(200_000)), lambda: sa.explain(print, huge[:1], huge):
        with pytest.raises(sa.InputError, match=r"8,000,000,000\. A sparse matrix is held with all of its"):
            call()


@pytest.fixture
def pl():
    return pytest.importorskip("polars")


def test_polars_dtypes_come_back(pl):
    table = pl.DataFrame(
        {
            "count": pl.Series([1, None, 3], dtype=pl.Int16),
            "nan": pl.Series([np.nan, 1, 2], dtype=pl.Float32),
            "null": [None, 1.5, 2.0],
            "flag": [True, None, False],
            "text": ["a", None, "b"],
            "level": pl.Series(["b", "a", None], dtype=pl.Categorical),
            "grade": pl.Series(["low", "high", "low"], dtype=pl.Enum(["low", "mid", "high"])),
            "day": [date(2020, 1, 1), None, date(2021, 5, 5)],
            "moment": [datetime(2020, 1, 1, 5), None, datetime(2021, 5, 5)],
            "price": [Decimal("1.10"), None, Decimal("2.35")],
        }
    )
    schema = Schema.of(table)
    for rows in table, table[1:2], table[::-1]:
        again = schema.decode(schema.encode(rows))
        assert again.schema == table.schema
        assert again.equals(rows)


def test_nan_that_only_the_background_holds_stays_nan(pl):
    table = pl.DataFrame(CELLS)
    filling = FunctionTransformer(lambda rows: rows.fill_nan(0).to_numpy())
    model = make_pipeline(filling, HistGradientBoostingRegressor(max_iter=4)).fit(table, y)
    found = sa.explain(model, table.drop_nans()[:3], table[:30])
    assert_close(found.base_values, np.full(3, model.predict(table[:30]).mean()))


def test_native_polars_categories_with_nulls_are_read(pl):
    table = pl.from_pandas(pd.DataFrame(CELLS, columns=list("abcd")))
    table = table.with_columns(pl.col("a").cast(pl.String).cast(pl.Categorical))
    model = HistGradientBoostingRegressor(max_iter=4).fit(table, y)
    found = sa.explain(model, table[:20], table[20:40])
    assert found.engine == "tree"
    assert_close(found.base_values + found.values.sum(axis=1), model.predict(table[:20]))


def test_polars_at_each_entry_point(pl):
    frame = pd.DataFrame(np.nan_to_num(CELLS), columns=list("abcd")).astype({"b": int})
    frame["job"] = np.where(y > 5, "cook", "clerk")
    table, target = pl.from_pandas(frame), pl.Series("pay", y)
    groups = pl.Series("family", np.arange(150) // 2).cast(pl.String)

    def model(kind):
        return make_pipeline(
            only(kind), make_column_transformer((OneHotEncoder(), ["job"]), remainder="passthrough"), Ridge()
        )

    options = {"by": table["job"], "sample_weight": pl.Series(np.ones(150)), "background": table[:9]}
    result = quick_audit(
        model(pl.DataFrame), table.with_columns(target).lazy(), "pay", groups=groups, **options
    )
    plain = quick_audit(model(pd.DataFrame), frame, y, groups=groups.to_numpy(), background=frame[:9])
    assert_close(result.evidence["shap"].refits, plain.evidence["shap"].refits)
    assert (result.record.target, list(result.cohort.by)) == ("pay", ["job"])

    fitted, reference = model(pl.DataFrame).fit(table, y), model(pd.DataFrame).fit(frame, y)
    expected = brute_force_shapley(reference.predict, frame[:3], frame[:9])
    assert_close(sa.explain(fitted, table[:3, ::-1], table[:9]).values, expected[:, ::-1])
    pd.testing.assert_frame_equal(
        *(
            sa.effects.partial_dependence(*each, "b", grid=[0.5, 1])
            for each in ((fitted, table), (reference, frame))
        )
    )
    assert len(sa.compare([fitted, model(pl.DataFrame).fit(table, -y)], audit=result).changes)

    shipped = sa.StableExplainer(model(pl.DataFrame), groups=groups, **QUICK).fit(table, target)
    shipped = pickle.loads(pickle.dumps(shipped))
    assert not isinstance(shipped.groups, pl.Series)
    halves = table.with_columns(pl.col("b") + 0.5)
    assert_close(shipped.predict(halves), fitted.predict(halves))
    averaged = sa.Averaged(model(pl.DataFrame), members=2, columns=0.6, random_state=0).fit(table, target)
    assert_close(sa.explain(averaged, table[:3], table[:9]).predictions, averaged.predict(table[:3]))
    assert len(sa.remedies(model(pl.DataFrame), table, pl.Series(y[::-1]), budget=3, **QUICK).table) > 1
