"""Numbers as people write them: with a decimal point or comma, grouped thousands, a currency or percent."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from stability_audit.data.io.cells import TEXT, Cells, example, fits, select_complete_readings
from stability_audit.errors import InputError

MAX_EXACT_INTEGER = 2**53

_SPACERS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_SIGNS = "%$€£¥₹"
_DECORATED = (
    rf"[-+(<>=~≤≥{_SIGNS}{_SPACERS}]*[.,]?\d[\d.,{_SPACERS}]*([eE][-+]?\d+)?[-+){_SIGNS}*{_SPACERS}]*"
)
_INFINITY = "[-+]?(?i:inf|infinity)"
_WITH_UNIT = r"([A-Z]{3} )?[-+]?\d[\d.,]* ?[^\d\s_-]{0,8}"
_LOOKALIKES = {0xFF01 + i: 0x21 + i for i in range(94)} | {ord("\N{MINUS SIGN}"): ord("-")}
_FEW_LEVELS = 20
_FEW_UNITS = 3
_ROWS_SAMPLED = 2000


@dataclass
class NumberReader:
    """Reads the numbers of one file, whose columns vouch for each other's decimal mark."""

    cells: Cells
    decimal: str | None

    def plain(self, column: pd.Series) -> pd.Series | None:
        """The common case, made fast: a column of nothing but plain numbers, in no doubt."""
        if self.decimal == "," or column.empty:
            return None
        try:
            numbers = _as_floats(column)
        except pa.ArrowInvalid:
            return None
        pointed = column.str.contains(".", regex=False).any()
        may_group = pointed and not self.decimal and fits(column[:_ROWS_SAMPLED], _number(",")).all()
        if may_group or not np.isfinite(numbers).all():
            return None
        self.cells.shown |= {("decimal", ".")} if pointed else set()
        return numbers if pointed else self._whole(column, numbers)

    def read(self, text: pd.Series) -> pd.Series | None:
        """The numbers, or None if there is anything else."""
        written = _in_digits(text)
        if not fits(written[:1], _DECORATED).all():
            return None
        bare = _bare(written)
        marks = [mark for mark in self.decimal or ".," if fits(bare, _number(mark)).all()]
        if not marks:
            return None
        self._check_units(text)
        mark = self._mark(text, bare, marks)
        self.cells.shown |= {("decimal", mark)} if bare.str.contains("[.,]").any() else set()
        numbers = _parse_with_mark(bare, mark)
        return numbers if bare.str.contains(mark, regex=False).any() else self._whole(text, numbers)

    def _whole(self, text: pd.Series, numbers: pd.Series) -> pd.Series:
        if (padded := text[text.str.match(r"0\d")]).size:
            self.cells.notes.append(
                f"Column {text.name!r} is read as numbers, though it holds {example(padded)}. "
                f"If these are codes, pass --categorical {text.name!r}."
            )
        return whole_as_integers(numbers)

    def _mark(self, text: pd.Series, bare: pd.Series, marks: list[str]) -> str:
        """The decimal mark, out of those that fit the column."""
        marked, separator = bare[bare.str.contains("[.,]")], self.cells.separator
        if self.decimal or marked.empty or marks == ["."]:
            return marks[0]
        found = f"Column {text.name!r} holds {example(text[marked.index])}"
        if marks == [","]:
            if separator == ";" or (separator not in (",", None) and self._shown_marks == {","}):
                return ","
            raise InputError(
                f"{found}. If that is a number, pass --decimal ','. If not, pass --categorical {text.name!r}."
            )
        commas = marked.str.contains(",").any()
        # Who writes 1.050 for a fraction would write 980.000, not 980.
        grouped = marked.str.endswith("0").any() and fits(bare, r"-?[1-9]\d\d").any()
        if separator and len(self._shown_marks) == 1:
            return next(iter(self._shown_marks))
        if separator != ";" and not commas and not grouped:
            return "."
        if commas and separator in (",", None):
            self.cells.notes.append(f"{found}, where the comma is taken to group thousands.")
            return "."
        mark, other = ("comma", ".") if commas else ("point", ",")
        raise InputError(
            f"{found}, where the {mark} may group thousands. If it does, pass --decimal {other!r}. "
            f"If not, pass --decimal {'.,'.replace(other, '')!r}."
        )

    @cached_property
    def _shown_marks(self) -> set[str]:
        """The decimal marks of the columns that can be read in just one way."""
        shown = set()
        for _, column in self.cells.frame[:_ROWS_SAMPLED].items():
            bare = _bare(column[column.str.contains(r"\d")].str.strip())
            marks = [mark for mark in ".," if fits(bare, _number(mark)).all()]
            shown |= set(marks if len(marks) == 1 else ())
        return shown

    def _check_units(self, text: pd.Series) -> None:
        if "%" in _require_single_unit(text, f"Write them alike, or pass --categorical {text.name!r}."):
            self.cells.notes.append(f"Column {text.name!r} is read in percent: 5% is 5.")

    def refuse_if_mostly_numbers(self, text: pd.Series) -> None:
        """Text that is mostly numbers is a numeric column with a flaw, unless the user says otherwise."""
        written = _in_digits(text)
        numeric = fits(written, _DECORATED)
        if len(text) > _FEW_LEVELS:
            measured = fits(written, _WITH_UNIT)
            units = written[measured].str.replace(r"[-+\d., ]", "", regex=True)
            # Ids such as 7590VHVEG end in many ways, and measurements in few.
            numeric |= measured & (units.nunique() <= _FEW_UNITS)
        if numeric.mean() < 0.5:
            return
        bare = _bare(written)
        odd = min((text[~fits(bare, _number(mark))] for mark in self.decimal or ".,"), key=len)
        value = odd.iloc[0]
        if fits(bare[odd.index], f"{_number('.')}|{_number(',')}").all():
            remedy = "Write all its numbers with the same decimal mark, which --decimal names."
        elif len(odd) <= 3:
            remedy = f"Correct it, or pass --missing {value!r} or --skip-row {odd.index[0]}."
        else:
            remedy = f"Save the numbers plain, without units, or pass --missing {value!r}."
        raise InputError(
            f"Column {text.name!r} looks numeric, but holds text such as {example(odd)}. {remedy} "
            f"If the column holds categories, pass --categorical {text.name!r}; if ids, --id or --drop."
        )


def parse_numbers(text: pd.Series, decimal: str | None) -> pd.Series:
    """Parse the cells of a new column. A cell that is not a number gives NaN.

    With `decimal=None`, a cell whose value depends on the decimal mark raises `InputError`, unless the
    other cells fit only one mark.
    """
    if decimal == ".":
        with suppress(pa.ArrowInvalid):
            return _as_floats(text)
    bare = _bare(_in_digits(text))
    first, *others = (
        _parse_with_mark(bare.where(fits(bare, f"{_number(mark)}|{_INFINITY}")), mark)
        for mark in decimal or ".,"
    )
    for other in others:
        first, other = select_complete_readings(first, other)
        if (is_ambiguous := first.notna() & other.notna() & (first != other)).any():
            raise InputError(
                f"Column {text.name!r} holds {example(text[is_ambiguous])}, where the mark may be a decimal "
                "mark or a thousands separator. Send a number instead of text, or pass --decimal '.' or "
                "--decimal ',' to `fit` or `explain`."
            )
        first = first.fillna(other)
    _require_single_unit(text[first.notna()], "Write all values in the unit of training.")
    return first


def _require_single_unit(text: pd.Series, remedy: str) -> set[str]:
    """Return the currency or percent signs in `text`. Raise `InputError` if they conflict."""
    written = _in_digits(text)
    signs = written.str.replace(f"[^{_SIGNS}]", "", regex=True)[~fits(_bare(written), "[0.,]+")]
    units = signs.drop_duplicates()
    # An amount needs no sign beside $7, but 0.5 beside 7% may be 50%.
    units = units if "%" in set(units) else units[units != ""]
    if len(units) > 1:
        raise InputError(
            f"Column {text.name!r} mixes units, as in {example(text[units.index])} and "
            f"{example(text[units.index[1:]])}. {remedy}"
        )
    return set(units)


def _parse_with_mark(bare: pd.Series, decimal: str) -> pd.Series:
    return _as_floats(bare.str.replace(f"[{_thousands(decimal)}+]", "", regex=True).str.replace(",", "."))


def whole_as_integers(column: pd.Series) -> pd.Series:
    if column.dtype.kind != "f" or column.hasnans:
        return column
    values = column.to_numpy()
    return (
        column.astype(np.int64)
        if ((np.abs(values) < MAX_EXACT_INTEGER) & (values == np.rint(values))).all()
        else column
    )


def _thousands(decimal: str) -> str:
    return _SPACERS + ".,".replace(decimal, "")


def _number(decimal: str) -> str:
    group = f"[{_thousands(decimal)}]"
    whole = rf"(\d+|[1-9]\d?\d?({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}})"
    return rf"[-+]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?"


def _in_digits(text: pd.Series) -> pd.Series:
    """With the usual characters for full-width digits, the typographic minus and an accountant's zero, $-."""
    text = text.str.replace("^([$€£¥₹] *-|- *[$€£¥₹])$", "0", regex=True)
    if not text.str.contains("[\uff01-\uff5e\N{MINUS SIGN}]").any():
        return text
    return text.str.translate(_LOOKALIKES).astype(TEXT)


def _bare(text: pd.Series) -> pd.Series:
    """Without a sign of currency or percent, and with -3 for an accountant's (3) or 3.00-."""
    text = text.str.replace(r"^(.*[.,]\d+)-$", r"-\1", regex=True)
    text = text.str.replace(r"^([$€£¥₹]?) ?\((.*)\)$", r"-\1\2", regex=True)
    text = text.str.replace(rf"^([-+]?)[$€£¥₹][{_SPACERS}]*", r"\1", regex=True)
    return text.str.replace(rf"[{_SPACERS}]*[{_SIGNS}]$", "", regex=True)


def _as_floats(text: pd.Series) -> pd.Series:
    # Arrow rounds correctly, so that a CSV file gives the very numbers that were saved.
    numbers = pa.array(text, pa.large_string()).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return pd.Series(numbers, text.index, name=text.name)
