"""Persists results: in the output directory, and in MLflow."""

import json
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from functools import cache
from pathlib import Path
from secrets import token_hex
from typing import Any

from stability_audit.errors import AuditWarning, StorageError
from stability_audit.options import Location
from stability_audit.refits.checkpoint import RESUME_HINT
from stability_audit.result.audit_result import AuditResult
from stability_audit.result.ownership import MANIFEST, holds_audit
from stability_audit.result.record import Record
from stability_audit.tracking import Loaded, Tracking, command_to_log, load_model, start_early
from stability_audit.verdict import Comparison

_PACKAGE_DIRECTORY = f"{Path(__file__).parents[1]}{os.sep}"
_IDENTITY_FIELDS = ("refits", "settings", "digests", "model", "model_settings", "model_stamp")
_data_file: ContextVar[str | None] = ContextVar("data_file", default=None)


def fresh_folder(*labels: str) -> Path:
    """An unused name under ./audits, from the time and the labels."""
    words = [re.sub(r"\W+", "_", Path(label).name)[-30:].strip("_") for label in labels]
    return Path("audits", "-".join([f"{datetime.now():%Y%m%d-%H%M%S}", *words, token_hex(2)]))


def fetched(model: Any, tracking: Tracking | None, *, to_retrain: bool) -> Loaded:
    """The model itself, or the one that an MLflow URI names."""
    if not (isinstance(model, str) and ":/" in model):
        return Loaded(model)
    return load_model(model, tracking, to_retrain=to_retrain)


@contextmanager
def read_from(path: Path) -> Iterator[None]:
    """The audits that are made inside record the file's name."""
    token = _data_file.set(path.name.encode(errors="replace").decode())
    try:
        yield
    finally:
        _data_file.reset(token)


def note_origin(record: Record, recipe: Loaded, fitted: Loaded) -> None:
    """The verdict is on the model that will ship. The recipe stands for it only if none is given."""
    record.model_uri = fitted.uri or recipe.uri
    record.model_stamp = (recipe if fitted.model is None else fitted).stamp
    record.data_file = _data_file.get()


def keep_creation_time(record: Record, output_directory: Path) -> None:
    """Copy `created` from the finished audit in `output_directory`, if resuming has only recomputed it.

    Otherwise resuming an old audit would make it the newest audit of its registered version.
    """
    if holds_audit(output_directory):
        previous = json.loads((output_directory / MANIFEST).read_bytes())["record"]
        current = json.loads(json.dumps({name: getattr(record, name) for name in _IDENTITY_FIELDS}))
        if all(previous.get(name) == value for name, value in current.items()):
            record.created = previous["created"]


def prepare(tracking: Tracking | None) -> None:
    if tracking and not tracking.read_only:
        start_early()


def save_to(result: AuditResult, out: Location | None) -> None:
    if out is None:
        return
    try:
        result.folder = result.save(out, overwrite=True)
    except StorageError as error:
        raise StorageError(f"{error} {RESUME_HINT}") from error


def log_or_keep(result: AuditResult, tracking: Tracking | None) -> None:
    """Log the audit. Hours of fits are not lost to a tracking server that is down."""

    def save_audit() -> Path:
        result.folder = result.folder or result.save(fresh_folder())
        return result.folder

    if tracking and not tracking.read_only:
        _log_or_save("audit", result.log, save_audit, tracking)


def log_or_save_comparison(
    comparison: Comparison, audits: Mapping[str, AuditResult], tracking: Tracking, span: tuple[float, float]
) -> str | None:
    """Return the run's id, or None if logging failed."""
    from stability_audit.tracking import ComparisonRun

    # Building can fail too, as for an audit with too few subjects to share.
    build_run = cache(lambda: ComparisonRun.from_comparison(comparison, audits, span))
    return _log_or_save(
        "comparison",
        lambda tracking: build_run().log(tracking),
        lambda: build_run().save(fresh_folder("comparison")),
        tracking,
    )


def _log_or_save(
    kind: str, log: Callable[[Tracking], str], save: Callable[[], Path], tracking: Tracking
) -> str | None:
    """Return the run's id. If `log` fails, call `save` and warn with the command that logs its directory."""
    try:
        return log(tracking)
    except Exception as log_error:
        message = f"The {kind} could not be logged to MLflow: {log_error}"
    try:
        message += f"\nIt is saved. To log it later:\n  {command_to_log(save(), tracking)}"
    except Exception as save_error:
        message += f"\nIt could not be saved either, so it exists only in this process: {save_error}"
    warnings.warn(message, AuditWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))
    return None
