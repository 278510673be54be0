"""The flags of an audit's options, made from their declarations."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from stability_audit.options import OPTIONS


def with_flags(*names: str) -> Callable[[Any], Any]:
    """Give a command that takes `**options` a flag for each of these."""

    def decorated(command: Any) -> Any:
        return _extended(command, [_flag(name, OPTIONS[name].default) for name in names])

    return decorated


def with_flags_of(other: Any, *names: str) -> Callable[[Any], Any]:
    """Give a command that takes `**options` these parameters of another command, or else all of them."""

    def decorated(command: Any) -> Any:
        theirs, own = inspect.signature(other).parameters, inspect.signature(command).parameters
        flags = [theirs[name] for name in names or theirs if name not in own]
        return _extended(command, [flag.replace(kind=inspect.Parameter.KEYWORD_ONLY) for flag in flags])

    return decorated


def _extended(command: Any, flags: list[inspect.Parameter]) -> Any:
    signature = inspect.signature(command)
    command.__signature__ = signature.replace(parameters=[*[*signature.parameters.values()][:-1], *flags])
    command.__annotations__ |= {flag.name: flag.annotation for flag in flags}
    return command


def _flag(name: str, default: Any) -> inspect.Parameter:
    option = OPTIONS[name]
    kind = option.holds or (str if default is None else type(default))
    spelled = "--" + (option.flag_name or name).replace("_", "-")
    flag = typer.Option(
        f"{spelled}/--no-{spelled[2:]}" if default is True else spelled,
        metavar=option.metavar,
        help=f"{option.help} {option.flag}".strip() + " Repeatable." * (kind == list[str]),
        show_default=_listed(default) if default and kind == list[str] else True,
        rich_help_panel=option.panel,
    )
    default = None if default is None or kind == list[str] else kind(default)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind | None, flag]
    )


def _listed(default: str | tuple[str, ...]) -> str:
    return default if isinstance(default, str) else ",".join(default)
