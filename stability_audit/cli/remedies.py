"""The `remedies` command. It imports what it needs when it is called."""

from typing import Annotated, Any

import typer

from stability_audit.cli.flags import with_flags_of
from stability_audit.cli.run import run
from stability_audit.options import DEFAULT_BUDGET


@with_flags_of(run)
def remedies(
    context: typer.Context,
    candidate: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Also try this model, named as for `--model`. Repeatable."),
    ] = None,
    budget: Annotated[
        float, typer.Option(metavar="N", help="The search may cost as much as this many audits of the model.")
    ] = DEFAULT_BUDGET,
    **options: Any,
) -> None:
    """Audit a model as `run` does and, unless it passes, find the simplest change that does.

    It also writes a TOML file with that change and your flags, which you can give to `run` or `fit` as
    `--config`. `--out` keeps the audit of your model, and the remedy's audit goes into a subfolder. See
    docs/guides/remedies.md.
    """
    from stability_audit.cli.searching import search_file

    del options["config"]
    search_file(options, context, candidate or [], budget)
