"""The work behind `explain`."""

from pathlib import Path
from typing import Any

import pandas as pd

import stability_audit as sa
from stability_audit.cli.terminal import complain, say, show_list
from stability_audit.data.io.flags import FileFormat
from stability_audit.data.io.table import read_feature_cells
from stability_audit.errors import InputError
from stability_audit.files import new_file, require_unused
from stability_audit.result.spreadsheets import write_table
from stability_audit.shipping.estimator import NOT_PASSED
from stability_audit.shipping.loading import load_explainer


def explain_file(saved: Path, path: Path, out: Path, flags: dict[str, Any], *, overwrite: bool) -> None:
    require_unused(out, overwrite=overwrite)
    require_apart(out, saved, path)
    explainer = load_explainer(saved)
    reading = {flag: value for flag, value in getattr(explainer, "reading_", {}).items() if value}
    for flag, given in flags.items():
        if given is not None:
            reading[flag] = [*reading.get(flag, ()), *given] if isinstance(given, list) else given
    id_name = reading.pop("id", explainer.id_column_)
    feature_names = [str(name) for name in explainer.schema_.names]
    cells, ids = read_feature_cells(path, feature_names, id_name, FileFormat(**reading))
    if flags["id"] is not None and ids.name is None:
        raise InputError(f"{path.name} has no column {id_name!r} for --id.")
    # A comma-separated or binary file has a decimal point. Other text files do not imply their decimal mark.
    explainer.reading_ = ({"decimal": "."} if cells.separator in (",", None) else {}) | reading
    try:
        notices = explainer.notices(cells.frame)
    except ValueError as error:  # as from an encoder that meets an unseen level
        raise InputError(f"The explainer cannot answer {path.name}: {error}") from error
    if ids.name is None:
        notices.index = pd.Index(ids + 1, name="row")
    else:
        notices.index = ids.rename("subject" if id_name in notices else id_name)
    with new_file(out, overwrite=overwrite) as file:
        write_table(notices, file)

    warn_unless_passed(explainer)
    if not out.is_file():  # it may be this very terminal, or a pipe
        return
    say(f"{path.name}: {len(notices):,} rows", "bold")
    counts = notices["status"].value_counts().items()
    show_list(
        [*((str(status), f"{count:,}") for status, count in counts), *(("note", n) for n in cells.notes)]
    )
    say(f"\nWritten to {out}")


def require_apart(output: Path, *inputs: Path) -> None:
    if output.exists() and any(each.exists() and output.samefile(each) for each in inputs):
        raise InputError(f"{output} is an input of this command. Choose another name for the output.")


def warn_unless_passed(explainer: sa.StableExplainer) -> None:
    if (status := explainer.audit_.verdict.status) != "pass":
        complain("Warning", f"{NOT_PASSED}: the verdict is {status!r}.")
