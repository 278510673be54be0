"""Columns of words: which of them stand for a missing value, and which spell the same level."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import pandas as pd

from stability_audit.data.io.cells import fits
from stability_audit.data.spelling import ANSWERS, case_may_matter, spelling_key
from stability_audit.errors import InputError, listed

_SPREADSHEET_ERRORS = {
    *("#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#null!", "#name?", "#spill!"),
    # The commonest, as German, French, Spanish, Italian, Portuguese and Dutch Excel save them.
    *("#nv", "#n/d", "#n/b", "#¡div/0!", "#deel/0!"),
    *("#wert!", "#valeur!", "#¡valor!", "#valore!", "#valor!", "#waarde!"),
}
MISSING = {"", "?", "n/a", "nan", "<na>", "null", r"\n", *_SPREADSHEET_ERRORS}  # databases export \N
DASHES = {".", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
_SPECIAL_MISSING = {f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz_"}  # of SAS and Stata
MISSING_AMONG_NUMBERS = {"na", "n.a.", "nat", "none", *MISSING, *DASHES, *_SPECIAL_MISSING}

_REGIONS = {"EU", "EUR", "EMEA", "APAC", "APJ", "LATAM", "ANZ", "MEA", "ROW", "AF", "AS", "OC", "SA", "ASIA"}


def dash_is_level(others: pd.Series) -> bool:
    """It is beside "+", and where it is the only alternative to a tick."""
    return others.str.lower().nunique() == 1 or bool(fits(others, r"[-+/]*\+[-+/]*|±").any())


def na_is_level(others: pd.Series, column: str) -> bool:
    """NA is North America among regions, and missing among words. Among other codes it may be either."""
    if others.empty:
        return False
    if others.str.upper().isin(_REGIONS).mean() >= 0.5:
        return True
    if (fits(others, "[A-Z]{2,3}") & ~others.str.lower().isin(ANSWERS)).mean() > 0.5:
        raise InputError(
            f"Column {column!r} holds NA among codes such as {listed(others[:3])}. "
            "If it is a code, pass --not-missing NA. If it means missing, pass --missing NA."
        )
    return False


def respellings(counts: Mapping[str, int], known: Collection[str], case: str | None, column: str) -> dict:
    """For each level that has a better spelling, that one: a known one, or else the commonest."""
    alike = defaultdict(list)
    for level in dict.fromkeys([*sorted(known), *sorted(counts, key=lambda level: -counts[level])]):
        alike[spelling_key(level, case)].append(level)
    for levels in alike.values():
        if case_may_matter(levels, case):
            raise InputError(
                f"Column {column!r} holds {listed(levels)}, where case may matter. "
                "If it does, pass --case keep. If not, pass --case ignore."
            )
    return {level: best for best, *levels in alike.values() for level in levels if level not in known}
