"""Users' names as labels: whole, on one line for a page and wrapped for a figure."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from unicodedata import east_asian_width

import numpy as np
import pandas as pd

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_PIECE = re.compile(r".*?(?:[ _/\\-]+|[a-z](?=[A-Z])|[.,](?=\D)|$)")
# Only a name that is longer than any real one loses its middle.
LONGEST = 200
# Labels of up to this width stand side by side.
_NARROW = 20
_wrap_at: ContextVar[int | None] = ContextVar("wrap_at", default=None)


@contextmanager
def wrapping_at(width: int) -> Iterator[None]:
    """Inside, names wrap at this width, and those that stand side by side no later."""
    token = _wrap_at.set(width)
    try:
        yield
    finally:
        _wrap_at.reset(token)


def one_line(name: object) -> str:
    return _UNPRINTABLE.sub(" ", str(name))


def label(name: object, width: int = LONGEST) -> str:
    """The name on one line. A longer one loses its middle, since names tend to differ at their ends."""
    text = one_line(name)
    taken = columns_taken(text)
    if taken <= width:
        return text
    letters = max(width * len(text) // taken, 3)
    return f"{text[: letters // 2]}…{text[letters // 2 + 1 - letters :]}"


def columns_taken(text: str) -> int:
    """Its length, with Chinese, Japanese and Korean letters counted twice."""
    return len(text) + (0 if text.isascii() else sum(east_asian_width(letter) in "WF" for letter in text))


def labels(names: Iterable[object], width: int = LONGEST) -> list[str]:
    """A label for each name. Names that differ get labels that differ."""
    texts = [str(name) for name in names]
    short = {text: label(text, width) for text in texts}
    for alike in _clashes(short):
        short |= dict(zip(alike, _from_first_difference(alike, width), strict=True))
    for alike in _clashes(short):
        short |= {text: f"{short[text]} ({number})" for number, text in enumerate(alike, 1)}
    return [short[text] for text in texts]


def wrapped(name: object, width: int = 32) -> str:
    """The name on as many lines as it takes. They break between its parts."""
    if (most := _wrap_at.get()) is not None:
        width = most if width > _NARROW else min(most, width)
    lines = [""]
    for piece in pieces(label(name)):
        for part in [piece] if columns_taken(piece) <= width else piece:
            if lines[-1] and columns_taken(lines[-1] + part.rstrip()) > width:
                lines.append("")
            lines[-1] += part
    return "\n".join(lines)


def pieces(text: str) -> list[str]:
    """The parts of a name between which a line may break."""
    return list(filter(None, _PIECE.findall(text)))


def value_label(value: object, width: int = LONGEST) -> str:
    """One cell of the user's table."""
    if pd.isna(value):
        return "(missing)"
    if isinstance(value, float | np.floating):
        return f"{value:z.0f}" if 1e4 <= abs(float(value)) < 1e12 else f"{value:z.4g}"
    return label(without_midnight(value), width)


def without_midnight(value: object) -> str:
    """As text, and a time at the start of its day as the day alone."""
    return re.sub(r" 00:00:00([+-]\d\d:\d\d)?$", "", str(value))


def _clashes(short: dict[str, str]) -> list[list[str]]:
    by_label = defaultdict(list)
    for text, shown in short.items():
        by_label[shown].append(text)
    return [texts for texts in by_label.values() if len(texts) > 1]


def _from_first_difference(texts: list[str], width: int) -> list[str]:
    shared = next((i for i, letters in enumerate(zip(*texts, strict=False)) if len(set(letters)) > 1), 0)
    head, start = width // 3, shared - width // 4
    if start <= head:
        return [label(text, width) for text in texts]
    kept = [f"{text[:head]}…{text[start:]}" for text in texts]
    return [label(text if len(text) <= width else f"{text[: width - 1]}…", width) for text in kept]
