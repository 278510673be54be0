"""A file's cells on their way to a table, with all that there is to say about them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import pandas as pd

from stability_audit.errors import InputError

TEXT = pd.StringDtype("pyarrow")

_MOST_PROBLEMS = 30
_MOST_ROWS_NAMED = 20


@dataclass
class Cells:
    """A file's columns, as text unless the file has types, indexed by an editor's row numbers.

    `rows` keeps the number of every row below the header that is not empty, even after it is left out.
    """

    name: str
    frame: pd.DataFrame
    separator: str | None = None
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    # The values that its columns have shown for some flags, as ("decimal", ",").
    shown: set[tuple[str, str]] = field(default_factory=set)
    rows: pd.Index = field(init=False)

    def __post_init__(self) -> None:
        self.rows = self.frame.index

    def leave_out(self, rows: Iterable[int], note: str | None = None) -> None:
        """The note, which is made only if there are such rows, names them in place of `{}`."""
        if len(found := self.frame.index.intersection(list(rows))):
            self.frame = self.frame.drop(index=found)
            self.notes += [note.format(named_rows(found))] if note else []

    @contextmanager
    def noting_problems(self) -> Iterator[None]:
        """Goes on after a problem, so that one run finds them all."""
        try:
            yield
        except InputError as error:
            self.problems.append(str(error))

    @property
    def is_full_of_problems(self) -> bool:
        return len(self.problems) > _MOST_PROBLEMS

    def refuse_problems(self) -> None:
        if len(self.problems) == 1:
            raise InputError(self.problems[0])
        if self.problems:
            shown = "".join(f"\n- {problem}" for problem in self.problems[:_MOST_PROBLEMS])
            count = f"more than {_MOST_PROBLEMS}" if self.is_full_of_problems else len(self.problems)
            raise InputError(f"{self.name} has {count} problems:{shown}")


def tidy(text: object) -> str:
    return unicodedata.normalize("NFC", str(text)).lstrip("\ufeff").strip()


def name_key(name: object) -> str:
    """A column name without the differences that people do not mean: case, spaces and underscores."""
    return re.sub(r"[\s_]+", " ", tidy(name)).casefold()


def fits(text: pd.Series, pattern: str) -> pd.Series:
    return text.str.fullmatch(pattern).astype(bool)


def select_complete_readings(first: pd.Series, second: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Of two readings of a column, return the one that alone has no missing cell twice, or else both."""
    if first.hasnans == second.hasnans:
        return first, second
    return (second, second) if first.hasnans else (first, first)


def example(text: pd.Series) -> str:
    return f"{text.iloc[:1].tolist()[0]!r} (row {text.index[0]})"


def named_rows(rows: pd.Index) -> str:
    rest = f" and {len(rows) - _MOST_ROWS_NAMED:,} more" if len(rows) > _MOST_ROWS_NAMED else ""
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:_MOST_ROWS_NAMED]))}{rest}"


def row_flags(flag: str, rows: pd.Index) -> str:
    return " ".join(f"{flag} {row}" for row in rows[:_MOST_ROWS_NAMED])
