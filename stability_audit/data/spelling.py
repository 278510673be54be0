"""Which texts spell the same category."""

import unicodedata
from collections.abc import Sequence

ANSWERS = {"y", "n", "m", "f", "w", "t", "no", "ja", "si", "ok", "yes", "true", "false", "male", "pos", "neg"}


def spelling_key(level: str, case: str | None) -> str:
    """The text without spare spaces or a final dot, and without capitals unless `case` is "keep"."""
    key = " ".join(unicodedata.normalize("NFKC", level).split())
    key = key.removesuffix(".") if key[-2:-1].isalpha() else key
    return key if case == "keep" else key.casefold()


def case_may_matter(levels: Sequence[str], case: str | None) -> bool:
    """Whether texts with one key are short codes such as AA and Aa, of which the user has said nothing."""
    key = spelling_key(levels[0], case)
    short = len(key) <= 2 and key not in ANSWERS
    return case is None and short and len({spelling_key(level, "keep") for level in levels}) > 1
