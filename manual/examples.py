"""Runs the examples of a page, and puts what they print back into it.

A page's `python` blocks run in order, in one namespace. A `text` block right after one holds its output. In a
`console` block, a line that starts with "$ " is a command, and any lines below it hold its output.
"""

import os
import re
import subprocess
import sys
import textwrap
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

ROOT = Path(__file__).parent.parent
PAGES = [page for pattern in ("*.md", "docs/**/*.md", "reports/*.md") for page in sorted(ROOT.glob(pattern))]
WIDTH = 100
# Pandas does not print a wider table whole in a usual terminal.
_TERMINAL = 80

_BODY = r"(?:(?!```).*\n)*"
EXAMPLE = re.compile(
    rf"^```python\n(?P<code>{_BODY})```\n(?:\n```text\n(?P<printed>{_BODY})```\n)?"
    rf"|^```console\n(?P<session>{_BODY})```\n",
    re.MULTILINE,
)
_COMMAND = re.compile(r"^\$ (?P<command>(?:.*\\\n)*.*\n)(?P<printed>(?:(?!\$ ).*\n)*)", re.MULTILINE)


def with_real_output(page: Path) -> str:
    """The page's text, with the output that its examples give when they run in the working folder."""
    namespace = {"__name__": "__main__"}

    def rerun(example: re.Match[str]) -> str:
        if example["session"]:
            return f"```console\n{_COMMAND.sub(_rerun_command, example['session'])}```\n"
        with redirect_stdout(StringIO()) as printed:
            exec(compile(example["code"], str(page), "exec"), namespace)
        shown = "" if example["printed"] is None else f"\n```text\n{_wrapped(printed.getvalue())}```\n"
        return f"```python\n{example['code']}```\n{shown}"

    plt.switch_backend("agg")
    with pd.option_context("display.width", _TERMINAL, "display.max_columns", None):
        text = EXAMPLE.sub(rerun, page.read_text(encoding="utf-8"))
    plt.close("all")
    return text


def _rerun_command(step: re.Match[str]) -> str:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "COLUMNS": str(WIDTH)}
    done = subprocess.run(step["command"], shell=True, env=environment, capture_output=True, text=True)
    # A verdict of fail exits with 1, and an inconclusive one with 3.
    if done.returncode not in (0, 1, 3):
        raise RuntimeError(f"{step['command']}{done.stdout}{done.stderr}")
    return f"$ {step['command']}{_wrapped(done.stdout) if step['printed'] else ''}"


def _wrapped(printed: str) -> str:
    """Long sentences are wrapped as a terminal would, so that nobody has to scroll. Tables stay whole."""
    lines = [
        line if "  " in line else textwrap.fill(line, WIDTH, subsequent_indent="  ", break_on_hyphens=False)
        for line in map(str.rstrip, printed.strip("\n").splitlines())
    ]
    return "\n".join(lines) + "\n"
