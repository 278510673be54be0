"""The `tariff` command. It imports what it needs when it is called."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from stability_audit.cli.flags import with_flags_of
from stability_audit.cli.run import Texts, run

_tariff = partial(typer.Option, rich_help_panel="Tariff")


@with_flags_of(run)
def tariff(
    context: typer.Context,
    save: Annotated[Path, _tariff(metavar="FILE", help="The workbook to write.")] = Path("tariff.xlsx"),
    include: Annotated[
        Texts,
        _tariff(metavar="COL", help="Keep this feature even if it does not improve the GLM. Repeatable."),
    ] = None,
    exclude: Annotated[
        Texts,
        _tariff(
            metavar="COL", help="Leave this feature out of the GLM. The model still uses it. Repeatable."
        ),
    ] = None,
    bands: Annotated[
        Texts,
        _tariff(
            metavar="COL=A,B",
            help="Where bands start (`age=21,26`), or which levels join (`area=a+b,c`). Repeatable.",
        ),
    ] = None,
    max_pairs: Annotated[int, _tariff(min=0, metavar="N", help="The most interactions to add.")] = 3,
    **options: Any,
) -> None:
    """Audit a model as `run` does, and write a GLM's rating tables as a workbook.

    A fifth of the rows is set aside first, to test the tariff. See docs/guides/build-a-tariff.md.
    """
    from stability_audit.cli.pricing import price_file

    del options["config"]
    price_file(options, context, save, include or [], exclude or [], bands or [], max_pairs)
