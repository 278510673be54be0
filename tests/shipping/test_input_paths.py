"""Python, `explain` and a server give equal notices or equal errors for the same rows."""

import json
import re
from datetime import date, timedelta
from decimal import Decimal
from urllib.error import HTTPError

import numpy as np
import pandas as pd
import pytest

import stability_audit as sa
from stability_audit.tracking.interface import answer_request
from tests.shipping.support import fitted
from tests.shipping.test_files import command
from tests.shipping.test_serving import served
from tests.tracking.conftest import own_folder  # noqa: F401

REQUEST_FORMATS = ["dataframe_split", "dataframe_records", "inputs", "instances", "input_columns"]
# Each cell, in any row, makes the whole table invalid.
INVALID_CELLS = [
    ("float", "1.234", "decimal mark or a thousands separator"),
    ("integer", "1,234", "decimal mark or a thousands separator"),
    ("float", "much", "held numbers in training"),
    ("datetime", "03.12.2024", "day or month may come first"),
    ("datetime", "12/25/2024", "held dates in training"),
    ("datetime", "today", "held dates in training"),
    ("zoned", "2024-03-01 10:00", "Add an offset"),
    ("duration", "90", "held durations in training"),
    ("boolean", "maybe", "held boolean values"),
    ("integer_category", "many", "held integer values"),
    ("grade", "aa", "training had 'AA'"),
]


def generate_table(rng, row_count):
    """Return a table with a column of every supported type."""

    def choose(*values):
        return [values[i] for i in rng.integers(len(values), size=row_count)]

    minutes = pd.to_timedelta(rng.integers(500_000, size=row_count), "min")
    columns = {
        "float": rng.normal(size=row_count),
        "float32": rng.normal(size=row_count).astype(np.float32),
        "integer": rng.integers(5000, size=row_count),
        "nullable_integer": pd.array(choose(1, 2, 3, 4, 5, None), "Int64"),
        "boxed_number": pd.array(list(rng.normal(size=row_count)), object),
        "decimal": choose(Decimal("0.50"), Decimal("2.25")),
        "large_integer": choose(2**60 + 1, 2**60 + 2),
        "boolean": choose(True, False),
        "nullable_boolean": pd.array(choose(True, False, None), "boolean"),
        "text": choose("007", "7", "clerk", "Köchin", None),
        "grade": pd.Categorical(choose("AA", "B", "NA")),
        "integer_category": pd.Categorical(choose(10, 20, 30)),
        "float_category": pd.Categorical(choose(0.5, 1.0)),
        "interval": pd.cut(rng.uniform(0, 90, row_count), [0, 30, 60, 90]),
        "date_category": choose(date(2024, 3, 12), date(2024, 12, 3)),
        "timestamp_category": pd.Categorical(pd.to_datetime(choose("2024-01-02", "2024-02-01"))),
        "period": pd.PeriodIndex(choose("2024Q1", "2024Q2"), freq="Q"),
        "datetime": pd.Timestamp("2024-01-01") + minutes,
        "zoned": pd.Timestamp("2024-01-01", tz="Europe/Paris") + minutes[::-1],
        "duration": pd.to_timedelta(rng.integers(3000, size=row_count), "min"),
    }
    return pd.DataFrame(columns).set_axis(pd.Index([f"{i:03}" for i in range(row_count)], name="client"))


def generate_rows(rng):
    """Return a few rows, in which some cells are missing, unknown or far outside the training range."""
    rows = generate_table(rng, rng.integers(1, 9)).astype(object)
    unusual_cells = [
        *((name, None) for name in rows.columns.drop("large_integer")),
        ("float", 250.5),
        ("integer", -3),
        ("text", "pilot"),
        ("integer_category", 40),
        ("interval", pd.Interval(90, 120)),
        ("date_category", date(2025, 1, 2)),
        ("period", pd.Period("2025Q1")),
        ("datetime", pd.Timestamp("1970-02-01")),
    ]
    for index in rng.integers(len(unusual_cells), size=5):
        name, value = unusual_cells[index]
        rows.loc[rng.choice(rows.index), name] = value
    return rows.infer_objects()


def serialise_cell(rng, name, cell):
    """Return one of the JSON values that denote `cell`, given `--missing -999 --date-format %d/%m/%Y`."""
    if pd.isna(cell):
        options = [None, "", "n/a", "-999"]
    elif name == "large_integer":
        options = [cell, str(cell)]
    elif isinstance(cell, bool):
        options = [cell, str(cell), str(cell).lower()]
    elif isinstance(cell, int | float | Decimal):
        options = [float(cell), str(cell), f" {float(cell):.17e}"]
    elif name == "zoned":
        options = [cell.isoformat(), f"{cell.tz_convert('UTC'):%Y-%m-%dT%H:%M:%S}Z"]
    elif name == "datetime":
        in_tokyo = cell.tz_localize("UTC").tz_convert("Asia/Tokyo")
        options = [str(cell), f"{cell.isoformat()}Z", in_tokyo.isoformat(), f"{cell:%d/%m/%Y %H:%M}"]
    elif isinstance(cell, date):
        options = [cell.isoformat(), f"{cell:%d/%m/%Y}", f"{cell:%d %b %Y}"]
    elif isinstance(cell, timedelta):
        options = [str(cell), cell.isoformat()]
    else:
        options = [cell.upper(), f"{cell} ", cell] if cell in ("clerk", "Köchin") else [str(cell)]
    return options[rng.integers(len(options))]


def serialise_rows(rng, rows):
    return [
        {name: serialise_cell(rng, name, cell) for name, cell in row.items()} | {"client": client}
        for client, row in rows.astype(object).iterrows()
    ]


def format_request(records, request_format):
    names = list(records[0])[::-1]
    if request_format == "dataframe_split":
        data = [[record[name] for name in names] for record in records]
        return json.dumps({request_format: {"columns": names, "data": data}})
    if request_format == "input_columns":
        return json.dumps({"inputs": {name: [record[name] for record in records] for name in names}})
    return json.dumps({request_format: records})


def run_explain(directory, records):
    pd.DataFrame(records, dtype=object).to_csv("rows.csv", sep=";", index=False)
    return command(f"explain {directory}/explainer.joblib rows.csv --overwrite")


def assert_equal_notices(actual, expected):
    def normalise(notices):
        return notices.astype(object).where(notices.notna(), np.nan).infer_objects()

    pd.testing.assert_frame_equal(
        normalise(actual), normalise(expected.reset_index()), check_dtype=False, atol=1e-6
    )


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("input-paths")


@pytest.fixture(scope="module")
def explainer(directory):
    rng = np.random.default_rng(0)
    X = generate_table(rng, 400)
    # Every feature affects the target, so a cell that is misread changes the prediction.
    y = sum(X[name].astype(str).rank(pct=True).fillna(0) for name in X) + X["float"] + rng.normal(size=len(X))
    explainer = fitted("linear", X, y, sa.ReasonCodes(count=3))
    explainer.reading_ = {"date_format": "%d/%m/%Y", "missing": ["-999"], "decimal": None}
    explainer.save(directory / "explainer.joblib")
    return explainer


@pytest.fixture(scope="module")
def post(explainer, directory):
    store = f"sqlite:///{directory}/store.db"
    with served(explainer.log("types", sa.Tracking(uri=store)), store) as post:
        yield post


@pytest.mark.parametrize("seed", range(20))
def test_all_paths_give_equal_notices(explainer, directory, post, seed):
    rng = np.random.default_rng(seed)
    rows = generate_rows(rng)
    records, expected = serialise_rows(rng, rows), explainer.notices(rows)
    text_rows = pd.DataFrame(records, dtype=object).set_index("client")

    assert_equal_notices(explainer.notices(text_rows).reset_index(), expected)
    assert_equal_notices(explainer.notices(text_rows[-1:]).reset_index(), expected[-1:])
    assert_equal_notices(answer_request(explainer, records), expected)
    assert run_explain(directory, records) == 0
    written = pd.read_csv("reasons.csv", dtype={"client": str})
    assert_equal_notices(written.rename(columns={"client": "subject"}), expected)
    request_format = REQUEST_FORMATS[seed % len(REQUEST_FORMATS)]
    assert_equal_notices(pd.DataFrame(post(format_request(records, request_format))), expected)


def test_serialised_rows_get_predictions_of_underlying_model(explainer):
    rng = np.random.default_rng(1)
    rows = generate_table(rng, 60)
    text_rows = pd.DataFrame(serialise_rows(rng, rows), dtype=object)
    np.testing.assert_allclose(explainer.predict(text_rows), explainer.model_.predict(rows), atol=1e-6)
    assert explainer.notices(text_rows)["out_of_distribution"].isna().all()


def collect_errors(explainer, directory, post, records, request_format, capsys):
    """Return the error messages of the three paths, without the row labels, which differ."""
    with pytest.raises(sa.InputError) as python_error:
        explainer.notices(pd.DataFrame(records, dtype=object))
    assert run_explain(directory, records) == 2
    with pytest.raises(HTTPError) as http_error:
        post(format_request(records, request_format))
    with http_error.value as response:
        assert response.code == 400
        messages = [str(python_error.value), capsys.readouterr().err, json.load(response)["message"]]
    return [re.sub(r"\(row \w+\)", "", " ".join(message.split())) for message in messages]


@pytest.mark.parametrize("seed", range(len(INVALID_CELLS)))
def test_all_paths_reject_invalid_cell(explainer, directory, post, seed, capsys):
    rng, (name, cell, cause) = np.random.default_rng(seed), INVALID_CELLS[seed]
    records = serialise_rows(rng, generate_table(rng, rng.integers(1, 9)))
    is_ambiguous = "decimal mark" in cause or "may come first" in cause  # unless other cells settle it
    for record in records if is_ambiguous else [records[rng.integers(len(records))]]:
        record[name] = cell
    request_format = REQUEST_FORMATS[seed % len(REQUEST_FORMATS)]
    expected, *others = collect_errors(explainer, directory, post, records, request_format, capsys)
    assert all(part in expected for part in (repr(name), repr(cell), cause))
    assert all(expected in message for message in others)


@pytest.mark.parametrize(
    ("name", "factor", "cause"),
    [("float", np.nan, "missing in all 30 rows"), ("integer", 100, "rescaled"), ("float", 1e-3, "rescaled")],
)
def test_all_paths_reject_blank_or_rescaled_column(explainer, directory, post, name, factor, cause, capsys):
    rng = np.random.default_rng(0)
    rows = generate_table(rng, 30)
    records = serialise_rows(rng, rows.assign(**{name: rows[name] * factor}))
    expected, *others = collect_errors(explainer, directory, post, records, "inputs", capsys)
    assert repr(name) in expected and cause in expected
    assert all(expected in message for message in others)
