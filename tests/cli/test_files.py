import gzip
import re
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from stability_audit.data.io.flags import FileFormat, Roles
from stability_audit.data.io.table import read_rows_like
from stability_audit.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = """id,age,net income,city,visit,smoker,score
007,34,1234.5,Köln,2024-01-02,true,0.5
012,51,52000.25,New York,2024-03-15,false,1.25
013,47,,Paris,2023-12-01,false,-2.75
104,29,870.75,Köln,2024-02-07,true,3.5
"""
TRUTH = pd.DataFrame(
    {
        "age": [34, 51, 47, 29],
        "net income": [1234.5, 52000.25, np.nan, 870.75],
        "city": ["Köln", "New York", "Paris", "Köln"],
        "visit": pd.to_datetime(["2024-01-02", "2024-03-15", "2023-12-01", "2024-02-07"]).as_unit("us"),
        "smoker": [True, False, False, True],
        "score": [0.5, 1.25, -2.75, 3.5],
    },
    index=pd.Index(["007", "012", "013", "104"], name="id"),
)
HEADER, BODY = CLEAN.split("\n", 1)
SEMICOLONS = CLEAN.replace(",", ";")
GERMAN = SEMICOLONS.replace(".", ",").replace("1234,5", "1.234,50")
ROLES = Roles("score", id="id")


def with_dates(form):
    text = CLEAN
    for day in TRUTH["visit"]:
        text = text.replace(f"{day:%Y-%m-%d}", day.strftime(form))
    return text


@pytest.fixture
def read(read_file):
    return lambda content, name="table.csv", roles=ROLES, **flags: read_file(content, roles, name, **flags)


def assert_is_truth(table):
    frame = table.X.assign(score=table.roles["target"]).set_axis(TRUTH.columns, axis=1)
    frame["visit"] = frame["visit"].dt.as_unit("us")
    pd.testing.assert_frame_equal(frame.rename_axis("id"), TRUTH, check_exact=True)


SAME = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "empty rows": "\n" + CLEAN.replace("\n013", "\n\n  \n013") + ",,,,,,\n\n",
    "title": "Study; export of 2 May, final\nTarget:,score\n\n" + CLEAN,
    "two header rows": ",Person,Person,Person,Care,Care,Outcome\n" + CLEAN,
    "names": HEADER.upper().replace(",", " , ") + "\n" + BODY,
    "spaces": CLEAN.replace(",", ", ").replace("Paris", "Paris "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "saved index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "decomposed accents": CLEAN.replace("Köln", unicodedata.normalize("NFD", "Köln"), 1),
    "minus sign and spaced thousands": CLEAN.replace("-2.75", "\u22122.75").replace("52000", "52\xa0000"),
    "decimal commas": GERMAN,
    "decimal commas between tabs": GERMAN.replace(";", "\t"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "dollars": CLEAN.replace("1234.5", '"$1,234.50"').replace("870", "$870").replace("-2.75", "($2.75)"),
    "euros": GERMAN.replace("1.234,50", "1.234,50 €").encode("cp1252"),
    "trailing minus": CLEAN.replace("-2.75", "2.75-"),
    "percent": re.sub(r"(\d)\n", r"\1%\n", CLEAN),
    "full-width digits": CLEAN.replace("51,", "\uff15\uff11,"),
    "cp1252": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "padded with NUL": CLEAN.replace("Paris", "Paris\0\0"),
    "cells guarded from a spreadsheet": re.sub(r"(?m)^(\d+),(\d+)", r'="\1",="\2"', CLEAN),
    "long dates": with_dates('"%A, %B %d, %Y"'),
    "named totals": CLEAN + "Total,161,54105.5,,,,2.5\n",
    "footnote": CLEAN + "\nSource: registry 2024\n",
    "joined files": CLEAN.replace("013,", f"\ufeff{HEADER}\n013,"),
    "mixed dates": CLEAN.replace("2024-01-02", "02/01/2024")
    .replace("2024-03-15", "15.03.2024 00:00")
    .replace("2023-12-01", "1 December 2023"),
    "offsets": CLEAN.replace("2024-01-02", "2024-01-02T02:00+02:00").replace("03-15", "03-15T00:00"),
    **{
        f"missing as {mark}": CLEAN.replace("47,,", f"47,{mark},")
        for mark in ("?", "n/a", "NA", "-", "#N/A", "#NULL!", ".", ".A", "None", r"\N", "#NV")
    },
    **{
        form: with_dates(form)
        for form in (
            "%d/%m/%Y",
            "%m/%d/%Y",
            "%d.%m.%Y",
            "%d.%m.%Y %H:%M",
            "%d %b %Y",
            "%a %d %b %Y",
            "%Y/%m/%d",
            "%d%b%Y",
            "%d%b%Y:%H:%M:%S",
        )
    },
}


@pytest.mark.parametrize("variant", SAME)
def test_gives_the_clean_files_table(read, variant):
    assert_is_truth(read(SAME[variant]))


NEEDS_A_FLAG = {
    "decimal commas between commas": (
        re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
        "--decimal ','",
        {"decimal": ","},
    ),
    "utf-16 without a mark": (CLEAN.encode("utf-16-le"), "--encoding utf-16-le", {"encoding": "utf-16-le"}),
    "code for missing": (CLEAN.replace("47,,", "47,-999,"), "--missing -999", {"missing": ["-999"]}),
    "own marker": (CLEAN.replace("47,,", "47,refused,"), "--missing 'refused'", {"missing": ["refused"]}),
    "units": (f"{HEADER}\n,years,EUR,,,,points\n{BODY}", "--skip-row 2", {"skip_row": [2]}),
    "dashes for units": (f"{HEADER}\n,-,-,,,,\n{BODY}", "units", {"skip_row": [2]}),
    "totals": (CLEAN + ",161,54105.5,,,,2.5\n", "--skip-row 6", {"skip_row": [6]}),
    "means": (CLEAN + "Mean,40,,,,,0.6\n", "--skip-row 6", {"skip_row": [6]}),
    "a pivot table's margin": (CLEAN + "All,40.25,18035.2,,,,0.625\n", "--skip-row 6", {"skip_row": [6]}),
    "cut off": (CLEAN + "105,33,9", "--skip-row 6", {"skip_row": [6]}),
    "long row": (CLEAN + "105,33,9,Paris, TX,2024-01-01,true,1\n", "--skip-row 6", {"skip_row": [6]}),
    "short years": (with_dates("%d/%m/%y"), "--date-format", {"date_format": "%d/%m/%y"}),
    "odd separator": (CLEAN.replace(",", "~"), "--separator", {"separator": "~"}),
}


@pytest.mark.parametrize("variant", NEEDS_A_FLAG)
def test_names_the_flag_that_then_gives_the_clean_files_table(read, variant):
    content, hint, flags = NEEDS_A_FLAG[variant]
    with pytest.raises(InputError) as error:
        read(content)
    assert hint in str(error.value)
    assert_is_truth(read(content, **flags))


def test_reads_gzip_parquet_and_excel(read, tmp_path):
    assert_is_truth(read(gzip.compress(CLEAN.encode()), "table.CSV.GZ"))
    TRUTH.assign(score=TRUTH["score"].map(Decimal)).to_parquet(tmp_path / "table.parquet")
    assert_is_truth(read(None, "table.parquet"))
    with pd.ExcelWriter(tmp_path / "table.xlsx") as workbook:
        pd.DataFrame(["About this study"]).to_excel(workbook, sheet_name="Cover")
        TRUTH.to_excel(workbook, sheet_name="Data", startrow=2)
    assert_is_truth(read(None, "table.xlsx"))
    assert_is_truth(read(None, "table.xlsx", decimal=",", sheet="Data"))


def test_numbers_come_back_bit_for_bit(read):
    rng = np.random.default_rng(0)
    saved = pd.DataFrame(
        rng.normal(size=(200, 3)) * 10.0 ** rng.integers(-30, 30, (200, 3)), columns=[*"aby"]
    )
    saved.iloc[0, 1] = np.nan
    for flags, options in [({}, {}), ({"decimal": ","}, {"decimal": ",", "sep": ";"})]:
        table = read(saved.to_csv(index=False, **options), roles=Roles("y"), **flags)
        np.testing.assert_array_equal(table.X, saved[["a", "b"]])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2024", "03/04/2024"], "day or month may come first"),
        (["1.234", "980"], "the point may group thousands"),
        (["1,234", "980"], "the comma may group thousands"),
        (["12%", "0.15"], "mixes units"),
        (["$7", "€7"], "mixes units"),
        (["Jan-23", "Feb-23"], "--date-format"),
        (["1.5", "2,5"], "same decimal mark"),
        ([f"2024-{day:02}-03" for day in range(5, 13)] + ["13/03/2024"], "swapped day and month"),
        ([f"{weight} kg" for weight in range(50, 90)], "without units"),
        (["unknown"] * 20 + ["1.5", "2.5"], "--missing 'unknown'"),
        (["1", "2", "3+"], "--categorical 'x'"),
        (["1", "2", "inf"], "--missing 'inf'"),
        (["2024-01-05", "2024-01-06", "soon"], r"'soon' \(row 4\)"),
    ],
)
def test_never_guesses_and_never_turns_numbers_into_categories_unasked(read, values, message):
    text = "x;y\n" + "".join(f"{value};1\n" for value in values)
    with pytest.raises(InputError, match=message):
        read(text, roles=Roles("y"))
    assert read(text, roles=Roles("y"), categorical=["x"]).X["x"].tolist() == values


def test_words_that_only_resemble_missing_values_or_numbers_stay(read):
    text = "site,care,band,code,n,y\nNA,None,18-25,01,-999.0,1\nEU,-,26-35,02,4,2\nNA,?,36-45,03,5,3\n"
    table = read(text, roles=Roles("y", sites="site"), missing=["-999"])
    assert table.roles["sites"].tolist() == ["NA", "EU", "NA"]
    assert table.X["care"].fillna("missing").tolist() == ["None", "-", "missing"]
    assert table.X["band"].tolist() == ["18-25", "26-35", "36-45"]
    assert table.X["n"].isna().tolist() == [True, False, False]
    assert "--categorical 'code'" in table.notes[0]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["2023-01", "2023-12"], [pd.Timestamp(2023, 1, 1), pd.Timestamp(2023, 12, 1)]),
        (["13JAN2023", "Feb 2023"], [pd.Timestamp(2023, 1, 13), pd.Timestamp(2023, 2, 1)]),
        (["9:05", "23:59:30"], [pd.Timedelta(minutes=545), pd.Timedelta(seconds=86370)]),
        (["2010-11", "2011-12", "2012-13"], None),
        ([f"{7590 + i}-VHVE{letter}" for i, letter in enumerate("ABCDEFGHIJKLMNOPQRSTUVWXYZ")], None),
        ([f"{7590 + i}VHVE{letter}" for i, letter in enumerate("ABCDEFGHIJKLMNOPQRSTUVWXYZ")], None),
        (["1-2-3", "Market-12", "123-45-6789"], None),
        (["30,913", "980"], [30913, 980]),
        (["1,23,456.5", "7"], [123456.5, 7]),
        (["1.234", "5.678"], [1.234, 5.678]),
        ([" $-   ", " $1,200.50 ", " $(3.00)"], [0, 1200.5, -3]),
        (["Sun valley", "Mon 1", "Mon 2"], None),
    ],
)
def test_reads_a_column_as_it_is_meant(read, cells, values):
    table = read("x,y\n" + "".join(f'"{cell}",1\n' for cell in cells), roles=Roles("y"))
    assert table.X["x"].tolist() == (values or cells)


def test_one_column_shows_the_decimal_mark_of_another(read):
    assert read("x;y\n1.234;0,5\n980;1\n", roles=Roles("y")).X["x"].tolist() == [1234, 980]
    assert read("x;y\n1.234;0.5\n980;1\n", roles=Roles("y")).X["x"].tolist() == [1.234, 980]
    with pytest.raises(InputError, match="the point may group thousands"):
        read("x\ty\n1.050\t2\n980\t1\n", roles=Roles("y"))


def test_a_named_encoding_is_honoured(read):
    text = "x,y\nМосква,1\n".encode("cp1251")  # noqa: RUF001
    assert "--encoding" in read(text, roles=Roles("y")).notes[0]
    assert read(text, roles=Roles("y"), encoding="cp1251").X["x"].tolist() == ["Москва"]
    with pytest.raises(InputError, match="not utf-8 text"):
        read(text, roles=Roles("y"), encoding="utf-8")


def test_ids_are_integers_only_if_all_are_written_as_such(read):
    assert list(read("id,score\n101.0,1\n20.0,2\n").X.index) == [101, 20]
    assert list(read("id,score\n1.1,1\n1.10,2\n").X.index) == ["1.1", "1.10"]


def test_a_class_named_like_the_target_is_not_taken_for_the_header(read):
    table = read(",a,b,disease\n0,1.5,x,disease\n1,2.5,z,healthy\n", roles=Roles("disease"))
    assert table.X.to_dict("list") == {"a": [1.5, 2.5], "b": ["x", "z"]}


def test_columns_with_a_role_are_no_features(read):
    roles = Roles("Score", groups="ID", exposure="age", drop=["Net_Income", "city"], by=["city", "smoker"])
    table = read(CLEAN.replace("1234.5", "never read"), roles=roles)
    assert list(table.X) == ["visit", "smoker"]
    assert list(table.by) == ["city", "smoker"]
    assert table.roles["groups"].tolist() == list(TRUTH.index)


def test_missing_targets_are_dropped_only_on_request(read):
    text = CLEAN.replace("1.25", "?")
    with pytest.raises(InputError, match=r"missing in 1 of 4 rows, first in row 3.*--drop-missing-target"):
        read(text)
    table = read(text, roles=Roles("score", id="id", drop_missing_target=True))
    assert table.roles["target"].to_dict() == {"007": 0.5, "013": -2.75, "104": 3.5}


def test_new_rows_are_read_like_the_table(read, tmp_path):
    table = read("id,code,x,score\n1,A,1.5,1\n2,B,2.5,2\n3,7,3.5,4\n")
    (tmp_path / "new.csv").write_text("X;Code;ID\n4.5;7;09\n")
    rows = read_rows_like(tmp_path / "new.csv", table, FileFormat())
    assert rows.X.to_dict("index") == {"09": {"code": "7", "x": 4.5}}


def test_a_word_is_missing_among_new_rows_where_it_is_in_the_table(read, tmp_path):
    table = read("id,code,x,score\n1,A,1.5,1\n2,NA,2.5,2\n")
    rows = read_rows_like(tmp_path / "table.csv", table, FileFormat())
    pd.testing.assert_frame_equal(rows.X, table.X)


def test_a_stray_quote_does_not_swallow_rows(read):
    with pytest.raises(InputError, match=r"Row 2 .* opens a quote"):
        read('id,x,score,note\n1,1,1,"tall\n2,2,2,b\n3,3,3,5 ft 3"\n4,4,4,d\n')
    assert len(read('id,x,score,note\n1,1,1,"two\nlines, one comma"\n2,2,2,b\n').X) == 2


def test_parquet_rows_can_be_skipped_and_lists_are_named(read, tmp_path):
    TRUTH.assign(tags=[["a"], [], ["b"], []]).to_parquet(tmp_path / "table.parquet")
    with pytest.raises(InputError, match="--drop 'tags'"):
        read(None, "table.parquet")
    table = read(None, "table.parquet", Roles("score", id="id", drop=["tags"]), skip_row=[4])
    assert list(table.X.index) == ["007", "012", "013"]
    assert table.notes == ["--skip-row leaves out row 4."]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (None, "absent.csv", "no file"),
        ("", "table.csv", "is empty"),
        (HEADER, "table.csv", "no rows"),
        (CLEAN, "table.parquet", "Cannot read"),
        *(
            (CLEAN, f"table.{ending}", "Cannot read")
            for ending in ("xlsx", "xls", "dta", "sav", "sas7bdat", "xpt", "arff")
        ),
        (b"PK\x03\x04" + bytes(range(256)), "table.zip", "is not text. Unpack it"),
        (gzip.compress(CLEAN.encode())[:-20], "table.csv.gz", "Cannot read"),
        (CLEAN.removeprefix("id,").replace("age", "id"), "table.csv", "every other row.*as R saves them"),
        (f"{HEADER}\n" + BODY.replace("\n", ",\n"), "table.csv", "every other row.*end in ','"),
        (CLEAN.replace("city", "age"), "table.csv", "more than once: 'age'"),
        (CLEAN.replace("score", "scores"), "table.csv", "--target: 'score'. Did you mean 'scores'"),
        (CLEAN.replace("012", "007"), "table.csv", "repeats '007' in row 3.*--groups"),
        (CLEAN.replace("012", ""), "table.csv", r"\(--id\) is missing in 1 row"),
    ],
)
def test_a_bad_file_gets_its_cause(read, content, name, message):
    with pytest.raises(InputError, match=message):
        read(content, name)
