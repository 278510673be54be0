"""Workbooks, the files of statistical packages, and the limits of size."""

import bz2
import gzip
import lzma

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import xlwt

from stability_audit.data.io.flags import Roles
from stability_audit.data.io.limits import LIMITS
from stability_audit.errors import InputError

PEOPLE = pd.DataFrame(
    {
        "id": [11, 12, 13, 14],
        "bmi": [21.5, np.nan, 30.25, 26.0],
        "city": ["Lyon", "Lyon", "Paris", "Paris"],
        "y": [0, 1, 1, 0],
    }
)
ROWS = [list(PEOPLE), *PEOPLE.astype(object).where(PEOPLE.notna(), None).to_numpy().tolist()]
ROLES = Roles("y", id="id")
ARFF = """% people
@relation people
@attribute id integer
@attribute bmi real
@attribute city string
@attribute y numeric
@data
11,21.5,Lyon,0
12,?,'Lyon',1
13,30.25,Paris,1
14,26,Paris,0
"""


def workbook(rows=ROWS):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def write_xls(path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("People")
    for (row, column), value in np.ndenumerate(np.array(ROWS, object)):
        sheet.write(row, column, value)
    book.save(path)


WRITERS = {
    "dta": lambda path: PEOPLE.to_stata(path, write_index=False),
    "sav": lambda path: pyreadstat.write_sav(PEOPLE, str(path)),
    "zsav": lambda path: pyreadstat.write_sav(PEOPLE, str(path), compress=True),
    "por": lambda path: pyreadstat.write_por(PEOPLE, str(path)),
    "xpt": lambda path: pyreadstat.write_xport(PEOPLE, str(path)),
    "arff": lambda path: path.write_text(ARFF),
    "arff.gz": lambda path: path.write_bytes(gzip.compress(ARFF.encode())),
    "xls": write_xls,
    "ods": lambda path: PEOPLE.to_excel(path, index=False),
    "xlsx": lambda path: workbook().save(path),
    "parquet": PEOPLE.to_parquet,
    "csv": lambda path: PEOPLE.to_csv(path, index=False),
}


def assert_is_people(table):
    frame = table.X.rename(columns=str.lower).assign(y=table.roles["target"]).rename_axis("id")
    pd.testing.assert_frame_equal(frame.reset_index().astype({"id": int, "y": int}), PEOPLE)
    assert table.X.index.dtype.kind == table.roles["target"].dtype.kind == "i"


@pytest.mark.parametrize("ending", WRITERS)
def test_each_format_gives_the_same_table(read_file, tmp_path, ending):
    WRITERS[ending](tmp_path / f"people.{ending}")
    assert_is_people(read_file(None, ROLES, f"people.{ending}"))


@pytest.mark.parametrize("ending", ["dta", "sav"])
def test_value_labels_name_levels_and_leave_scales_numeric(read_file, tmp_path, ending):
    days = pd.to_datetime(["2023-01-13", "2023-02-01", None, "2024-02-29"])
    saved = pd.DataFrame({"sex": [1, 2, 2, 1], "mood": [1, 3, 8, 5], "seen": days, "y": [1.5, 2, 3, 4]})
    labels = {"sex": {1: "male", 2: "female"}, "mood": {1: "bad", 5: "good", 8: "Refused"}}
    getattr(pyreadstat, f"write_{ending}")(saved, str(tmp_path / f"t.{ending}"), variable_value_labels=labels)
    X = read_file(None, Roles("y"), f"t.{ending}").X
    assert X["sex"].tolist() == ["male", "female", "female", "male"]
    np.testing.assert_array_equal(X["mood"], [1, 3, np.nan, 5])
    np.testing.assert_array_equal(X["seen"], days)


def test_arff_categories_stay_categories_in_a_sparse_file_too(read_file):
    text = "@relation r\n@attribute zone {7,8,?}\n@attribute y real\n@data\n{0 8,1 2.5}\n{1 1.5}\n"
    assert read_file(text, Roles("y"), "t.arff").X["zone"].tolist() == ["8", "7"]


def test_merged_cells_hold_their_value_throughout(read_file, tmp_path):
    book = workbook([["A title"], ["id", "Person", None, "y"], [None, "bmi", "city"], *ROWS[1:]])
    for area in ("A1:D1", "A2:A3", "B2:C2", "D2:D3", "C4:C5", "C6:C7", "D5:D6"):
        book.active.merge_cells(area)
    book.save(tmp_path / "t.xlsx")
    assert_is_people(read_file(None, ROLES, "t.xlsx"))


def test_a_codebook_and_figures_beside_the_table_are_passed_over(read_file, tmp_path):
    book = workbook([ROWS[0], *ROWS[1:] * 3])
    book.active["G1"], book.active["G2"] = "Mean bmi", 25.9
    codebook = book.create_sheet("Codebook", 0)
    for name in ["variable", *PEOPLE]:
        codebook.append([name, "meaning"])
    book.create_sheet("Empty")
    book.save(tmp_path / "t.xlsx")
    X = read_file(None, Roles("y"), "t.xlsx").X
    assert (list(X), len(X)) == (["id", "bmi", "city"], 12)


@pytest.mark.parametrize("cell", ["A1048576", "XFD1", "Z9000"])
def test_a_stray_space_changes_nothing(read_file, tmp_path, cell):
    book = workbook()
    book.active[cell] = " "
    book.save(tmp_path / "t.xlsx")
    assert_is_people(read_file(None, ROLES, "t.xlsx"))


@pytest.mark.parametrize("cell", ["XFD1048576", "CA1048576"])
def test_a_cell_that_would_exhaust_memory_is_named(read_file, tmp_path, cell):
    book = workbook()
    book.active[cell] = " "
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match=f"reaches {cell}.*Delete the stray cells"):
        read_file(None, ROLES, "t.xlsx")
    book.active[cell].value, book.active[cell].number_format = None, "0.00"
    book.save(tmp_path / "t.xlsx")
    assert_is_people(read_file(None, ROLES, "t.xlsx"))


@pytest.mark.parametrize("unit", ["rows", "columns", "cells"])
@pytest.mark.parametrize("ending", ["csv", "parquet", "dta", "arff"])
def test_a_table_beyond_a_limit_is_refused(read_file, tmp_path, monkeypatch, ending, unit):
    WRITERS[ending](tmp_path / f"t.{ending}")
    monkeypatch.setitem(LIMITS, unit, 3)
    with pytest.raises(InputError, match=f"more than 3 {unit}"):
        read_file(None, ROLES, f"t.{ending}")


@pytest.mark.parametrize(("ending", "packer"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_unpacking_stops_at_the_limit(read_file, monkeypatch, ending, packer):
    monkeypatch.setitem(LIMITS, "bytes", 2**20)
    gigabytes = packer.compress(b"0" * 2**22) * 1000
    with pytest.raises(InputError, match="more than 1,048,576 bytes"):
        read_file(gigabytes, ROLES, f"t.csv.{ending}")


def test_a_workbook_is_measured_unpacked(read_file, tmp_path, monkeypatch):
    workbook([ROWS[0], *ROWS[1:] * 500]).save(tmp_path / "t.xlsx")
    monkeypatch.setitem(LIMITS, "bytes", 2 * (tmp_path / "t.xlsx").stat().st_size)
    with pytest.raises(InputError, match="bytes, which is the limit"):
        read_file(None, ROLES, "t.xlsx")
