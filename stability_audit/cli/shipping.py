"""The commands `fit` and `explain`. They import what they need when they are called."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from stability_audit.cli.commands import Overwrite
from stability_audit.cli.flags import with_flags_of
from stability_audit.cli.run import run
from stability_audit.data.io.flags import FileFormat


@with_flags_of(run)
def fit(
    context: typer.Context,
    save: Annotated[Path, typer.Option(metavar="FILE", help="The file to save it in.")] = Path(
        "explainer.joblib"
    ),
    register: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Also register it in MLflow under this name.", rich_help_panel="MLflow"
        ),
    ] = None,
    **options: Any,
) -> None:
    """Audit a model as `run` does, and save an explainer that gives new rows their reasons.

    The saved file is an `sa.StableExplainer`. See docs/guides/ship-reasons.md.
    """
    from stability_audit.cli.fitting import fit_file

    del options["config"]
    fit_file(options, context, save, register)


@with_flags_of(run, "id", *(field.name for field in fields(FileFormat)))
def explain(
    explainer: Annotated[
        Path,
        typer.Argument(
            metavar="EXPLAINER",
            help="A file from `fit`, or `models:/NAME/VERSION`. It is a pickle: load only what you trust.",
        ),
    ],
    rows: Annotated[Path, typer.Argument(metavar="ROWS", help="New rows, in any file that `run` reads.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file to write.")] = Path("reasons.csv"),
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Write each new row's prediction and reasons, with their confidence, as CSV.

    Each column is read as it was in training, and flags that `fit` was given about cells, such as
    `--missing`, still hold. Rows are named by `--id`, by the id column of training (in Python, the name of
    the index), or else by their number from 1.
    """
    from stability_audit.cli.explaining import explain_file

    explain_file(explainer, rows, out, options, overwrite=overwrite)
