"""Writing to the terminal. Everything passes through `plain`, so a user's text is never markup."""

import re
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

STATUS_STYLES = {"pass": "green", "fail": "red", "inconclusive": "yellow"}

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_WIDTH_IN_A_LOG = 120


def plain(text: object, style: str = "") -> Text:
    """The text with control characters, and those that the terminal cannot encode, spelled out."""
    visible = _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(text))
    encoding = sys.stdout.encoding or "utf-8"
    return Text(visible.encode(encoding, "backslashreplace").decode(encoding), style)


def say(text: object = "", style: str = "", *, stderr: bool = False) -> None:
    """One line, left to the terminal to wrap, so that paths and commands can be copied."""
    _console(stderr=stderr).print(plain(text, style), soft_wrap=True)


def complain(kind: str, message: str) -> None:
    label = plain(f"{kind}: ", "bold red" if kind == "Error" else "bold yellow")
    _console(stderr=True).print(Text.assemble(label, plain(message)), soft_wrap=True)


def show_list(items: Iterable[tuple[str, object]]) -> None:
    """Labelled paragraphs, wrapped beside their labels."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in items:
        grid.add_row(plain(label, "bold"), plain(text))
    _print(grid)


def show_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for title in header:
        table.add_column(plain(title), overflow="fold")
    for row in rows:
        table.add_row(*(plain(cell, STATUS_STYLES.get(str(cell), "")) for cell in row))
    _print(table)


def _print(table: Table) -> None:
    console = _console()
    for line in console.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text, soft_wrap=True)


def _console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    return Console(file=stream, width=None if stream.isatty() else _WIDTH_IN_A_LOG)
