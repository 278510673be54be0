"""What could be misread without a word: spellings, markers, codes, totals and a missing header."""

import numpy as np
import pandas as pd
import pytest

from stability_audit.data.io.flags import FileFormat, Roles
from stability_audit.data.io.table import read_rows_like
from stability_audit.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "id": [f"P{i}" for i in range(30)],
        "city": np.repeat(["Lyon", "Nice", "Paris"], 10),
        "age": RNG.integers(20, 80, 30),
        "income": RNG.normal(40_000, 9000, 30).round(2),
        "y": RNG.normal(50, 5, 30).round(1),
    }
)
Y = Roles("y")


def csv(*frames, **columns):
    return (pd.concat(frames) if frames else pd.DataFrame(columns)).to_csv(index=False)


def shown(column):
    return [None if pd.isna(value) else value for value in column]


def test_spellings_of_a_class_site_group_or_level_are_one_and_ids_stay_apart(read_file):
    text = csv(
        id=["a", "A", "b", "B"],
        site=["Mayo", "mayo", "Mayo", "Leeds"],
        patient=["P01", "p01", "P02", "P02"],
        city=["NEW  YORK", "New York", "New York", "new york."],
        y=["yes", "Yes", "YES ", "yes"],
    )
    table = read_file(text, Roles("y", id="id", sites="site", groups="patient"))
    assert {role: column.tolist() for role, column in table.roles.items()} == {
        "target": ["yes"] * 4,
        "id": ["a", "A", "b", "B"],
        "groups": ["P01", "P01", "P02", "P02"],
        "sites": ["Mayo", "Mayo", "Mayo", "Leeds"],
    }
    assert set(table.X["city"]) == {"New York"}


def test_saved_categories_are_respelled_too(read_file, tmp_path):
    frame = pd.DataFrame({"size": ["small", "big", "big"], "y": ["yes", "Yes", "yes"]}, dtype="category")
    frame.to_parquet(tmp_path / "t.parquet")
    table = read_file(None, Y, "t.parquet")
    assert table.roles["target"].tolist() == ["yes"] * 3
    assert table.X["size"].dtype == frame["size"].dtype


EITHER_WAY = {
    "genotypes": (
        ["AA", "Aa", "aa", "AA"],
        ("--case keep", {"case": "keep"}, ["AA", "Aa", "aa", "AA"]),
        ("--case ignore", {"case": "ignore"}, ["AA"] * 4),
    ),
    "NA among codes": (
        ["CA", "NA", "NY"],
        ("--not-missing NA", {"not_missing": ["NA"]}, ["CA", "NA", "NY"]),
        ("--missing NA", {"missing": ["NA"]}, ["CA", None, "NY"]),
    ),
    "-999 among words": (
        ["yes", "no", "-999"],
        ("--not-missing -999", {"not_missing": ["-999"]}, ["yes", "no", "-999"]),
        ("--missing -999", {"missing": ["-999"]}, ["yes", "no", None]),
    ),
    **{
        f"{code} among {real[:3]}": (
            [*real, code, code, code],
            (f"--not-missing {marker!r}", {"not_missing": [str(marker)]}, [*real, code, code, code]),
            (f"--missing {marker!r}", {"missing": [str(marker)]}, [*real, None, None, None]),
        )
        for code, marker, real in [
            (-999, -999, [0, 1]),
            (-999, -999, [2000, 90_000]),
            (9, "x=9", [1, 2]),
            (999.9, "x=999.9", [-3.5, 20.5]),
            (-1, "x=-1", list(range(20, 40))),
            (-32768, -32768, list(range(20, 40))),
        ]
    },
}


@pytest.mark.parametrize("case", EITHER_WAY)
def test_each_answer_to_a_doubt_has_its_flag(read_file, case):
    cells, *answers = EITHER_WAY[case]
    text = csv(x=cells, y=9)
    with pytest.raises(InputError) as error:
        read_file(text, Y)
    for hint, flags, expected in answers:
        assert hint in str(error.value)
        table = read_file(text, Y, **flags)
        assert shown(table.X["x"]) == expected
        assert (table.roles["target"] == 9).all()


@pytest.mark.parametrize(
    ("cells", "missing"),
    [
        (["EU", "NA", "APAC"], None),
        (["+", "-", "++"], None),
        (["x", "-"], None),
        (["YES", "NO", "NA"], "NA"),
        (["red", "blue", "NA"], "NA"),
        (["red", "blue", "-"], "-"),
        (["yes", "no", r"\N"], r"\N"),
        (["ja", "nein", "#NV"], "#NV"),
        ([97, 97, 98, 98, 99, 99, 100, 101], None),
        ([18, 45, 90, 99, 99], None),
        ([-1, -1, -1, *range(15)], None),
        ([0, 0, 0, *range(1990, 2010)], None),
    ],
)
def test_a_marker_is_missing_only_where_it_is_no_value(read_file, cells, missing):
    assert shown(read_file(csv(x=cells, y=1), Y).X["x"]) == [None if c == missing else c for c in cells]


def test_a_dash_is_no_class_unless_the_user_says_so(read_file):
    text = csv(x=[1, 2, 3], y=["yes", "-", "no"])
    with pytest.raises(InputError, match=r"--drop-missing-target.*--not-missing '-'"):
        read_file(text, Y)
    assert read_file(text, Y, not_missing=["-"]).roles["target"].tolist() == ["yes", "-", "no"]
    assert read_file(text, Roles("y", drop_missing_target=True)).roles["target"].tolist() == ["yes", "no"]


def total(rows, label):
    return pd.DataFrame([{"id": label, **rows[["age", "income", "y"]].sum()}])


def with_subtotals(label, order=1):
    cities = PEOPLE.groupby("city")
    return [part for city, rows in cities for part in (rows, total(rows, label.format(city)))[::order]]


@pytest.mark.parametrize(
    "parts",
    [
        [total(PEOPLE, "Total"), PEOPLE],
        [PEOPLE[:12], total(PEOPLE, "TOTAL:"), PEOPLE[12:]],
        [*with_subtotals("{} Total"), total(PEOPLE, "Grand Total")],
        with_subtotals("Subtotal", order=-1),
    ],
)
def test_totals_that_say_so_and_add_up_are_left_out_anywhere(read_file, parts):
    table = read_file(csv(PEOPLE[:0], *parts), Roles("y", id="id"))
    pd.testing.assert_frame_equal(table.X, PEOPLE.set_index("id").drop(columns="y"), check_dtype=False)
    assert "totals" in table.notes[0]


@pytest.mark.parametrize(
    ("parts", "rows"),
    [
        ([total(PEOPLE, "All").assign(city="All"), PEOPLE], [2]),
        (with_subtotals("{}"), [12, 23, 34]),
        ([PEOPLE[:12], total(PEOPLE[:2], "Total"), PEOPLE[12:]], [14]),
        ([PEOPLE, total(PEOPLE[:1], "Mean"), total(PEOPLE[:1], "SD")], [32, 33]),
    ],
)
def test_rows_that_may_be_totals_are_skipped_or_kept_on_request(read_file, parts, rows):
    text, roles = csv(PEOPLE[:0], *parts), Roles("y", id="id")
    with pytest.raises(InputError, match=" ".join(f"--skip-row {row}" for row in rows) + r"\..*--keep-row"):
        read_file(text, roles)
    assert list(read_file(text, roles, skip_row=rows).X.index) == list(PEOPLE["id"])
    assert len(read_file(text, roles, keep_row=rows).X) == len(PEOPLE) + len(rows)


@pytest.mark.parametrize("seed", range(20))
def test_ordinary_rows_are_not_taken_for_totals(read_file, seed):
    rng = np.random.default_rng(seed)
    text = csv(
        surgery=rng.choice(["Total", "Partial", "total knee"], 40),
        grade=rng.choice(["Good", "Average", "Poor"], 40),
        note=["x", "", *["x"] * 38],
        a=rng.integers(0, 2, 40),
        b=rng.poisson(1, 40),
        y=rng.integers(0, 2, 40),
    )
    assert len(read_file(text, Y).X) == 40


@pytest.mark.parametrize("target", ["Lyon", "y"])
def test_a_file_without_a_header_needs_its_flag(read_file, target):
    text = PEOPLE.to_csv(index=False, header=False)
    with pytest.raises(InputError, match=r"no header.*--no-header"):
        read_file(text, Roles(target))
    table = read_file(text, Roles("column_5", id="column_1"), header=False)
    assert table.X.to_numpy().tolist() == PEOPLE[["city", "age", "income"]].to_numpy().tolist()


def test_numbers_may_be_names(read_file):
    assert list(read_file("2019,2020,y\n5,6,a\n7,8,b\n", Y).X) == ["2019", "2020"]
    with pytest.raises(InputError, match="pass --header"):
        read_file("3,2,1\n5,6,7\n", Roles("1"))
    assert list(read_file("3,2,1\n5,6,7\n", Roles("1"), header=True).X) == ["3", "2"]


def test_a_default_id_is_the_rows_place_whatever_is_left_out(read_file):
    text = "Title\nplace,y\n0,\n1,5\n\n2,6\n3,7\n4,n/a\n5,8\n"
    table = read_file(text, Roles("y", drop_missing_target=True), skip_row=[6])
    assert list(table.X.index) == list(table.roles["target"].index) == table.X["place"].tolist() == [1, 3, 5]


def test_one_run_names_every_problem_and_their_flags_settle_them_all(read_file):
    people = PEOPLE.astype(object).assign(seen="01/02/2024")
    people.loc[3, "age"], people.loc[5, "income"], people.loc[7, "y"] = "refused", -999, None
    text = csv(people) + "P30,Lyon\nP31,Nice,1\n"
    with pytest.raises(InputError, match="has 6 problems") as error:
        read_file(text, Roles("y", drop=["town"]))
    hints = ["--skip-row 32 --skip-row 33", "'town'", "'refused'", "-999", "--date-format", "missing-target"]
    assert [hint for hint in hints if hint not in str(error.value)] == []
    flags = {"skip_row": [32, 33], "missing": ["refused", "-999"], "date_format": "%d/%m/%Y"}
    assert len(read_file(text, Roles("y", drop_missing_target=True), **flags).X) == 29


def test_a_second_file_is_read_as_the_first(read_file, tmp_path):
    text = csv(
        patient=["07", "10", "11"], city=["Lyon", "Nice", "Lyon"], area=["NA", "EU", "EU"], x=[1, 2, 3], y=1
    )
    table = read_file(text, Roles("y", groups="patient"))

    def read_second(**columns):
        (tmp_path / "new.csv").write_text(
            csv(**{"patient": [10], "city": "LYON", "area": "NA", "x": 2} | columns)
        )
        return read_rows_like(tmp_path / "new.csv", table, FileFormat())

    rows = read_second()
    assert rows.X.to_dict("records") == [{"city": "Lyon", "area": "NA", "x": 2}]
    assert rows.roles["groups"].tolist() == ["10"]
    with pytest.raises(InputError, match="--missing -999"):
        read_second(x=-999)
    with pytest.raises(InputError, match="'x' holds text such as 'many'"):
        read_second(x="many")
