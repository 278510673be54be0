"""The `run` command. The audit's own options get their flags from their declarations."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from stability_audit import tracking
from stability_audit.cli.config import load_config
from stability_audit.cli.flags import with_flags
from stability_audit.options import OPTIONS
from stability_audit.processes import collector_paused

_role = partial(typer.Option, metavar="COL", rich_help_panel="Columns")
_file = partial(typer.Option, rich_help_panel="Reading the file")
_track = partial(typer.Option, rich_help_panel="MLflow")

RUN_EPILOG = """\
### Naming a model

`--model` takes any of these:

- A preset: `linear`, `forest`, `boosting` or `mlp`. See docs/reference/models.md.
- `file.py:name` or `module:name`, for an estimator, a Pipeline or a training function `train(X, y)`. A class,
  or a function without parameters, is called to make the model.
- An MLflow model, such as `models:/name/3` or `runs:/<run id>/model`. Its hyperparameters are used to train
  new models.
- A `.joblib` or `.pkl` file.

`--fitted` takes the same forms, except for a preset. Loading a file or an MLflow model runs its code, so name
only what you trust.

Your file runs as an import does, and may import other files in its folder. Its code and that of the files
that it imports at its top are sent to the workers, so a Dask cluster needs your packages but not your files.

### The TOML file

With `--config audit.toml`, each flag can be a key, and the data file is the key `data`. A flag on the command
line wins over its key, and an unknown key is an error. Paths are relative to the folder that you run in.
`policy`, `reason_codes`, `input_noise`, `feature_sets` and `summed` can be tables.

```toml
data = "visits.csv"
target = "score"
model = "boosting"
groups = "patient"
drop = ["notes"]
refits = 40
explainers = ["shap", "lime"]
track = false

[feature_sets]
size = ["height", "weight"]

[reason_codes]
min_confidence = 0.8
min_count = 1
descriptions.height = "Your height is above the usual range."

[policy]
min_replicability = 0.8
```
"""

_WHERE = (
    "Where to log, and where to look up runs and models. The default is `MLFLOW_TRACKING_URI`, or else a "
    "database in `./mlflow`."
)

Text = str | None
Texts = list[str] | None

Uri = Annotated[Text, _track(metavar="URI", help=_WHERE)]
Experiment = Annotated[Text, _track(metavar="NAME", help="The experiment to log to.")]
RunName = Annotated[Text, _track(metavar="NAME", help="The name of the run.")]
IncludeSubjects = Annotated[
    bool | None,
    _track(
        "--include-subjects/--no-include-subjects",
        metavar="",
        help="Upload the subjects' ids and attributions. By default they go only to a store on this machine.",
    ),
]
IncludeInputs = Annotated[bool, _track(metavar="", help="Also upload the subjects' inputs and targets.")]


@with_flags(*OPTIONS)
def run(
    context: typer.Context,
    data: Annotated[
        Path,
        typer.Argument(
            metavar="DATA", help="A CSV, Parquet, Excel or other file. See docs/reference/files.md."
        ),
    ],
    target: Annotated[
        str,
        typer.Option(metavar="COL", help="The column to predict. Every column without a role is a feature."),
    ],
    model: Annotated[
        str,
        typer.Option(metavar="NAME", help="A preset, `file.py:name`, `module:name` or an MLflow URI."),
    ],
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            callback=load_config,
            is_eager=True,
            help="A TOML file with any of these flags as keys.",
        ),
    ] = None,
    id: Annotated[Text, _role(help="Gives each row its id. By default, rows are numbered from 0.")] = None,
    drop: Annotated[Texts, _role(help="A column to leave out. Repeatable.")] = None,
    drop_missing_target: Annotated[
        bool, _role("--drop-missing-target", metavar="", help="Leave out rows without a target.")
    ] = False,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", metavar="", help="Only print the plan, and estimate its time and memory."),
    ] = False,
    separator: Annotated[
        Text, _file(metavar="CHAR", help="Needed if it is not a comma, semicolon, tab or bar.")
    ] = None,
    decimal: Annotated[
        Text, _file(metavar=".|,", help="The decimal mark. The other mark then separates thousands.")
    ] = None,
    encoding: Annotated[
        Text, _file(metavar="NAME", help="Needed if it is not UTF-8, UTF-16 or cp1252.")
    ] = None,
    sheet: Annotated[
        Text, _file(metavar="NAME", help="The default is the first sheet with your columns.")
    ] = None,
    skip_row: Annotated[
        list[int] | None,
        _file(metavar="N", help="Leave out this row, numbered as in your editor. Repeatable."),
    ] = None,
    keep_row: Annotated[
        list[int] | None,
        _file(metavar="N", help="Read this row as data, though it looks like a total. Repeatable."),
    ] = None,
    header: Annotated[bool | None, _file(metavar="", help="Whether a row names the columns.")] = None,
    missing: Annotated[
        Texts,
        _file(metavar="[COL=]TEXT", help="Read this text as missing, in one column or in all. Repeatable."),
    ] = None,
    not_missing: Annotated[
        Texts, _file(metavar="[COL=]TEXT", help="Read this text as a real value. Repeatable.")
    ] = None,
    case: Annotated[
        Text, _file(metavar="keep|ignore", help="Whether `Aa` and `aa` are two levels or one.")
    ] = None,
    date_format: Annotated[
        Text, _file(metavar="FORMAT", help="How dates are written, such as `%d/%m/%Y`.")
    ] = None,
    categorical: Annotated[
        Texts, _file(metavar="COL", help="Read this column as categories. Repeatable.")
    ] = None,
    tracking_uri: Uri = None,
    experiment: Experiment = None,
    run_name: RunName = None,
    include_subjects: IncludeSubjects = None,
    include_inputs: IncludeInputs = False,
    **options: Any,
) -> None:
    """Audit a model on a table, save the result and log it to MLflow.

    Before any training, it prints how it read each column. For example:

    ```sh
    stability-audit run visits.csv --target score --model boosting --groups patient --out audits/v1
    ```
    """
    options |= {
        name: value for name, value in locals().items() if name not in ("context", "config", "options")
    }
    if options["track"] and not dry_run:
        tracking.start_early()  # MLflow loads on another core while this one imports and reads
    with collector_paused(freeze=True):
        from stability_audit.cli.auditing import audit_file

    audit_file(options, context)
