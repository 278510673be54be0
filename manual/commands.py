"""The command line's help, as Markdown."""

import inspect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import typer

from manual.docstrings import linked
from stability_audit.cli.app import app

_PROGRAM = "stability-audit"
_MOST_IN_ONE_TABLE = 20
# So few flags are quicker to read again than to look up.
_FEW = 5


def paragraphs() -> Iterator[str]:
    program: Any = typer.main.get_command(app)
    commands = program.commands
    yield _table(
        ["Command", "What it does"],
        ([f"[`{name}`](#{name})", each.help.partition("\n\n")[0]] for name, each in commands.items()),
    )
    yield _text(program.epilog)
    of_run = {_row(flag) for flag in commands["run"].params}
    for name, command in commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        usage = " ".join([_PROGRAM, name, *(each.metavar for each in arguments), "[OPTIONS]"])
        yield from (f"## {name}", f"```sh\n{usage}\n```", _text(command.help))
        shared = [flag for flag in command.params if name != "run" and _row(flag) in of_run]
        if len(shared) <= _FEW:
            shared = []
        yield from _flags(flag for flag in command.params if flag not in shared)
        if len(shared) == len(of_run):
            yield "It also takes the data file and all the flags of [`run`](#run)."
        elif shared:
            named = ", ".join(f"`{flag.opts[0]}`" for flag in shared)
            yield f"It also takes these flags of [`run`](#run): {named}."
        if command.epilog:
            yield _text(command.epilog)


def _flags(flags: Iterable[Any]) -> Iterator[str]:
    panels: dict[str | None, list[tuple[str, str, str]]] = defaultdict(list)
    for flag in flags:
        panels[flag.rich_help_panel].append(_row(flag))
    if sum(map(len, panels.values())) <= _MOST_IN_ONE_TABLE:
        panels = {None: [row for rows in panels.values() for row in rows]}
    for panel, rows in panels.items():
        if panel:
            yield f"### {panel}"
        yield _table(["Flag", "Default", "Meaning"], rows)


def _row(flag: Any) -> tuple[str, str, str]:
    names = [flag.metavar] if flag.param_type_name == "argument" else [*flag.opts, *flag.secondary_opts]
    value = f" {flag.metavar}" if flag.param_type_name == "option" and flag.metavar else ""
    return ", ".join(f"`{name}{value}`" for name in names), _default(flag), linked(flag.help or "")


def _default(flag: Any) -> str:
    default = flag.show_default if isinstance(flag.show_default, str) else flag.default
    if default is None or isinstance(default, bool):
        return "required" if flag.required else "on" if default else ""
    return f"`{default:g}`" if isinstance(default, float) else f"`{default}`"


def _table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = ([cell.replace("|", r"\|").replace("\n", " ") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _text(text: str) -> str:
    return linked(inspect.cleandoc(text))
