"""Dates as people write them, in several ways within one column if need be."""

import re
from contextlib import suppress
from datetime import datetime

import pandas as pd

from stability_audit.data.io.cells import example, fits, select_complete_readings
from stability_audit.errors import InputError

_MONTH = (
    "(?i:jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    "|(nov|dec)(ember)?)"
)
_YEAR, _MONTH_NUMBER = r"(19|20)\d\d", "(0[1-9]|1[0-2])"
_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.]\d{2,4}",
    rf"\d\d?[- /]?{_MONTH}[- /]?\d{{2,4}}",
    rf"{_MONTH} \d\d?,? \d{{4}}",
)
_MONTHS = (f"{_YEAR}[-/]{_MONTH_NUMBER}", f"{_MONTH_NUMBER}/{_YEAR}", rf"{_MONTH}[- ](19|20)?\d\d")
_DATE = f"({'|'.join(_DAYS)})([ T:].*)?|{'|'.join(_MONTHS)}"
_WEEKDAY = "^(?i:(mon|fri|sun)(day)?|tue(sday)?|wed(nesday)?|thu(rsday)?|sat(urday)?),? "
_ISO = "ISO8601"
_YEAR_FIRST = r"\d{4}[-/.]\d.*"
_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", ":%H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_NAMED_MONTHS = ("%d %b %Y", "%d-%b-%Y", "%d/%b/%Y", "%d%b%Y", "%b %d, %Y", "%b %d %Y", "%b %Y", "%b-%Y")
_SURE = (*_NAMED_MONTHS, *(day.replace("%b", "%B") for day in _NAMED_MONTHS), "%m/%Y")
_ORDERS = [[mark.join(order) for mark in "/.-"] for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"))]
_UTC_OFFSET = r".*\d[T ]\d.*(Z|UTC|[-+]\d\d(:?\d\d)?)"
_FEWEST_SWAPPED = 5


def read_dates(text: pd.Series, own: str | None, shown: set[tuple[str, str]]) -> pd.Series | None:
    """The dates, or None if the text is not mostly dates. `own` is the format that the user gave.

    The formats that settle the order of day and month are added to `shown`.
    """
    given = _as_dates(text, own) if own else None
    if given is not None and given.notna().all():
        return given
    text = text.str.replace(_WEEKDAY, "", regex=True)
    if fits(text, _DATE).mean() < 0.5 or _are_seasons(text):
        return None
    sure = _as_dates(text.where(fits(text, _YEAR_FIRST)), _ISO)
    if given is not None and given.notna().any():
        readings = [_filled(given.fillna(sure), text, [])]
    else:
        readings = [_filled(sure, text, order) for order in _ORDERS]
    complete = [(dates, formats) for dates, formats in readings if dates.notna().all()]
    if not complete:
        odd = min((text[dates.isna()] for dates, _ in readings), key=len)
        raise InputError(
            f"Column {text.name!r} holds dates, but {example(odd)} cannot be read as one. "
            f"Pass --date-format (such as '%d/%m/%y'), --missing {odd.iloc[0]!r} "
            f"or --categorical {text.name!r}."
        )
    (dates, formats), (rival, others) = complete[0], complete[-1]
    if not dates.equals(rival):
        raise InputError(
            f"Column {text.name!r} holds dates such as {example(text[dates != rival])}, where day "
            f"or month may come first. Pass --date-format {formats[0]!r} or --date-format {others[0]!r}."
        )
    converted = sure.notna()
    if formats and converted.sum() >= _FEWEST_SWAPPED and (dates.dt.day <= 12).equals(converted):
        raise InputError(
            f"Column {text.name!r} has one form for days up to 12, such as {example(text[converted])}, and "
            "another for the rest, as when a spreadsheet has swapped day and month. Export it again or, "
            f"if the dates are right, pass --date-format {formats[0]!r}."
        )
    shown.update(("date_format", _get_day_format(form)) for form in formats)
    return dates


def parse_dates(text: pd.Series, date_format: str | None) -> pd.Series:
    """Parse the cells of a new column. A cell that is not a date gives NaT.

    The result is timezone-naive, and a cell with a UTC offset is converted to UTC. A cell in which day and
    month can be swapped raises `InputError`, unless `date_format` or the other cells give their order.
    """
    dates = pd.Series(pd.NaT, text.index, "datetime64[us]")
    if date_format:
        # pandas reads "now" and "today" as the current time, whatever the format.
        dates = _as_dates(text.where(text.str.contains(r"\d")), date_format)
    text = text[dates.isna()].str.replace(_WEEKDAY, "", regex=True)
    text = text[fits(text, _DATE)]
    is_year_first = fits(text, _YEAR_FIRST)
    dates, text = dates.fillna(_as_dates(text[is_year_first], _ISO)), text[~is_year_first]

    known_format = _get_day_format(date_format or "")
    excluded = {b for pair in zip(*_ORDERS, strict=True) for a, b in (pair, pair[::-1]) if a == known_format}
    day_first, month_first = (
        _parse_with_formats(text, [*(day for day in order if day not in excluded), *_SURE])
        for order in _ORDERS
    )
    day_first, month_first = select_complete_readings(day_first, month_first)
    if (is_ambiguous := day_first.notna() & month_first.notna() & (day_first != month_first)).any():
        raise InputError(
            f"Column {text.name!r} holds {example(text[is_ambiguous])}, where day or month may come first. "
            "Write dates as 2024-12-31, or pass --date-format (such as '%d/%m/%Y') to `fit` or `explain`."
        )
    return dates.fillna(day_first).fillna(month_first)


def has_utc_offset(text: pd.Series) -> pd.Series:
    return fits(text, _UTC_OFFSET)


def parse_durations(text: pd.Series) -> pd.Series:
    """Parse times of day, ISO 8601 durations and text such as "2 days 01:30:00". Other cells give NaT."""
    text = text.where(~fits(text, r"\d\d?:[0-5]\d"), text + ":00")
    # pandas reads a number without a unit as nanoseconds.
    return pd.to_timedelta(text.where(text.str.contains("[:A-Za-z]")), errors="coerce")


def read_clock_times(text: pd.Series) -> pd.Series | None:
    """Times of day, as the time since midnight; or None if the text holds anything else."""
    if not fits(text, r"\d\d?:[0-5]\d(:[0-5]\d)?").all():
        return None
    return parse_durations(text)


def _get_day_format(date_format: str) -> str:
    """Return the entry of `_ORDERS` that `date_format` starts with, or an empty string."""
    return next((day for order in _ORDERS for day in order if date_format.startswith(day)), "")


def _parse_with_formats(text: pd.Series, day_formats: list[str]) -> pd.Series:
    """Parse each cell with the first of `day_formats` that matches, followed by any of `_TIMES`."""
    dates = pd.Series(pd.NaT, text.index, "datetime64[us]")
    for date_format in (day + time for time in _TIMES for day in day_formats):
        if (unparsed := text[dates.isna()]).empty:
            break
        if fits(unparsed, _to_pattern(date_format)).any():
            dates = dates.fillna(_as_dates(unparsed, date_format))
    return dates


def _to_pattern(date_format: str) -> str:
    """Return a regular expression for the separators of `date_format`. It is cheaper than parsing."""
    return re.sub("%.", r"\\w+", re.escape(date_format)).replace("\\ ", " +")


def _are_seasons(text: pd.Series) -> bool:
    """2010-11 and 2011-12 are school years, not months."""
    return len(text) > 1 and all(
        len(cell) == 7 and cell[:4].isdecimal() and cell[5:] == str(int(cell[:4]) + 1)[2:] for cell in text
    )


def _filled(dates: pd.Series, text: pd.Series, order: list[str]) -> tuple[pd.Series, list[str]]:
    """The dates with their gaps read, up to a value that no format fits, and the formats of `order` used."""
    untried, used = [day + time for day in (*order, *_SURE) for time in _TIMES], []
    while (rest := text[dates.isna()]).size and (form := _format_of(rest.iloc[0], untried)):
        dates = dates.fillna(_as_dates(rest, form))
        untried.remove(form)
        used += [form] if form.startswith(tuple(order)) else []
    return dates, used


def _format_of(value: str, formats: list[str]) -> str | None:
    for form in formats:
        with suppress(ValueError):
            datetime.strptime(value, form)
            return form
    return None


def _as_dates(text: pd.Series, form: str) -> pd.Series:
    try:
        dates = pd.to_datetime(text, format=form, errors="coerce", utc=True)
    except ValueError as error:
        raise InputError(f"--date-format {form!r} is no date format: {error}") from error
    return dates.dt.tz_localize(None).dt.as_unit("us")
