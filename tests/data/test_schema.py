import numpy as np
import pandas as pd
import pytest

from stability_audit.data.schema import Schema
from stability_audit.errors import InputError


def untidy():
    return pd.DataFrame(
        {
            "float": [0.5, np.nan, 1e-9],
            "single": np.array([0.1, 2, 3], dtype="float32"),
            "int": [1, 2, 3],
            "huge": [2**60 + 1, 2**60 + 2, 5],
            "nullable": pd.array([1, None, 3], dtype="Int64"),
            "nullable float": pd.array([1.5, None, 3], dtype="Float64"),
            "bool": [True, False, True],
            "boolean": pd.array([True, None, False], dtype="boolean"),
            "text": ["a", None, "b"],
            "string": pd.array(["a", None, "b"], dtype="string"),
            "object": pd.Series(["a", np.nan, 3], dtype=object),
            "boxed": pd.Series([1, 2, 3], dtype=object),
            "category": pd.Categorical(["z", "a", None], ["z", "unused", "a"], ordered=True),
            "date": pd.to_datetime(["2020-01-01", None, "2024-05-06"]),
            "zoned": pd.to_datetime(["2020-01-01", None, "2024-05-06"]).tz_localize("Asia/Tokyo"),
            "duration": pd.to_timedelta([1, None, 3], unit="D"),
            7: pd.array([1, None, 3], dtype="int64[pyarrow]"),
        }
    )


def test_a_table_survives_the_round_trip():
    schema = Schema.of(untidy())
    pd.testing.assert_frame_equal(schema.decode(schema.encode(untidy())), untidy())


@pytest.mark.parametrize(
    "array",
    [np.eye(3), np.eye(3, dtype="float32"), np.eye(3, dtype=int), np.eye(3, dtype=bool),
     np.array([[1, "a", 0.5], [2, "b", 1.5]], dtype=object)],
)  # fmt: skip
def test_an_array_stays_an_array(array):
    schema = Schema.of(array)
    decoded = schema.decode(schema.encode(array))
    assert decoded.dtype == array.dtype
    assert decoded.tolist() == array.tolist()


def test_columns_are_matched_by_name():
    table = untidy()
    schema = Schema.of(table)
    np.testing.assert_array_equal(schema.encode(table.iloc[:, ::-1]), schema.encode(table))
    with pytest.raises(InputError, match="lacks the features 'int'"):
        schema.encode(table.drop(columns="int"))


def test_other_tables_widen_a_dtype_only_where_they_must():
    table = pd.DataFrame({"code": [1, 2], "count": [1, 2], "kind": pd.Categorical(["b", "a"], ["b", "a"])})
    other = pd.DataFrame({"code": [3.0], "count": [1.5], "kind": ["c"]})
    schema = Schema.of(table, other)
    decoded = schema.decode(schema.encode(other))
    assert decoded.dtypes.astype(str).tolist() == ["int64", "float64", "category"]
    assert decoded["kind"].cat.categories.tolist() == ["b", "a", "c"]
    assert decoded.iloc[0].tolist() == [3, 1.5, "c"]


def test_a_wide_table_with_a_few_odd_columns_survives_the_round_trip():
    floats = pd.DataFrame(np.random.default_rng(0).normal(size=(3, 40))).add_prefix("f").round({"f7": 0})
    table = pd.concat([floats.iloc[:, :9], untidy(), floats.iloc[:, 9:]], axis=1)
    schema = Schema.of(table)
    pd.testing.assert_frame_equal(schema.decode(schema.encode(table)), table)
    assert [feature.whole for feature in schema.features[6:9]] == [False, True, False]


@pytest.mark.parametrize(
    "cells",
    [["a", None], ["a", pd.NA], ["a", None, np.nan, pd.NA, None], [1, None], [1, 2.5], [1.0, np.nan], [None]],
    ids=str,
)
def test_objects_come_back_as_the_same_objects(cells):
    table = pd.DataFrame({"objects": pd.Series(cells, dtype=object)})
    schema = Schema.of(table)
    assert repr(schema.decode(schema.encode(table))["objects"].tolist()) == repr(cells)
