"""The program: its commands, and what becomes of their errors."""

import atexit
import gc
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence

import typer

from stability_audit.cli import commands, shipping
from stability_audit.cli.remedies import remedies
from stability_audit.cli.run import RUN_EPILOG, run
from stability_audit.cli.tariff import tariff
from stability_audit.cli.terminal import complain
from stability_audit.errors import FitError, InputError

_ERROR = 2
_EPILOG = """\
`python -m stability_audit` is the same program. Wherever a command reads a saved audit, you can name an
MLflow run as `runs:/<run id>`. It is looked up in `MLFLOW_TRACKING_URI`, or else in `./mlflow`.

The exit code is one of these:

- `0`: The command finished. For `gate` and `compare`, the status is pass. The other commands exit with 0
  whatever the verdict is.
- `1`: `gate` or `compare` failed.
- `2`: The input was bad, or there was an error. If MLflow is down, only `log` and `fit --register` exit
  with 2. Every command keeps its result, and prints the command that logs it later.
- `3`: `gate` or `compare` was inconclusive.
- `130`: Ctrl-C or SIGTERM stopped the command. An audit then prints the command that resumes it.
"""

app = typer.Typer(
    help="Would a retrained model give each person the same SHAP or LIME explanation?",
    epilog=_EPILOG,
    rich_markup_mode="markdown",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.callback()(commands.version)
for command in (
    commands.demo,
    run,
    shipping.fit,
    shipping.explain,
    remedies,
    tariff,
    commands.report,
    commands.paper,
    commands.gate,
    commands.compare,
    commands.log,
    commands.ui,
):
    app.command(epilog=RUN_EPILOG if command is run else None)(command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs one command and exits. No error ends in code 1, which a pipeline would take for a failed gate."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    former = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that `kill` stops the workers too
    atexit.register(gc.freeze)  # or Python would search all libraries for garbage as it ends
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain("Warning", str(message))
            app(words, prog_name="stability-audit", obj=words)
    except (InputError, FitError, OSError) as error:
        complain("Error", "\n".join([str(error), *getattr(error, "__notes__", ())]))
        sys.exit(_ERROR)
    except Exception:
        traceback.print_exc()
        sys.exit(_ERROR)
    finally:
        gc.unfreeze()  # what the commands' imports froze
        signal.signal(signal.SIGTERM, former)
