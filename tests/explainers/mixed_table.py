"""A table with every kind of column, and a model of it that insists on the dtypes."""

import numpy as np
import pandas as pd


def mixed_table(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "dose": rng.normal(size=rows),
            "gappy": np.where(rng.random(rows) < 0.2, np.nan, rng.normal(size=rows)),
            "code": rng.choice([1, 2, 5, 9, 40, 70, 71, 200], rows).astype("uint8"),
            "town": pd.array(rng.choice(np.array(["a", "b", "c", None]), rows), dtype="string"),
            "grade": pd.Categorical(rng.choice(["low", "high"], rows), ["low", "unused", "high"]),
            "smoker": rng.random(rows) < 0.3,
            "visits": pd.array(np.where(rng.random(rows) < 0.1, None, rng.poisson(4, rows)), dtype="Int64"),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=rows), unit="D"),
            "constant": 7.1,
        }
    )


def terms(table):
    """The additive model's term for each column."""
    assert table.dtypes.equals(mixed_table(2).dtypes)
    return np.column_stack(
        [
            2 * table["dose"],
            3.0 * table["gappy"].isna(),
            table["code"] / 50,
            -2.0 * table["town"].isna(),
            1.5 * (table["grade"] == "high"),
            1.0 * table["smoker"],
            np.zeros(len(table)),
            (table["day"] - pd.Timestamp("2020-01-01")).dt.days / 300,
            table["constant"],
        ]
    )


def additive(table):
    return terms(table).sum(axis=1)


class Recorder:
    """A predict function that keeps what it was asked."""

    def __init__(self, function):
        self.function, self.tables = function, []

    def __call__(self, table):
        self.tables.append(table.copy())
        return self.function(table)

    @property
    def largest(self):
        return max(self.tables, key=len)
