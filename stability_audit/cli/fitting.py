"""Implements `fit`, and the registration of the explainer that it saves."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import typer

import stability_audit as sa
from stability_audit.cli.auditing import audit_file
from stability_audit.cli.explaining import require_apart, warn_unless_passed
from stability_audit.cli.terminal import say
from stability_audit.data.io.flags import FileFormat
from stability_audit.data.io.table import Table
from stability_audit.errors import InputError
from stability_audit.files import require_unused
from stability_audit.shipping.estimator import NOT_PASSED
from stability_audit.tracking import Tracking, command_to_log, format_command, require_model_name

# What was said of the training file's cells holds for new rows. What was said of its layout need not.
_LASTING = ("decimal", "missing", "not_missing", "case", "date_format", "categorical")


def fit_file(options: dict[str, Any], context: typer.Context, path: Path, name: str | None) -> None:
    if options["dry_run"]:
        audit_file(options, context)
        return
    overwrite, explainer = options["overwrite"], sa.StableExplainer(None)
    require_unused(path, overwrite=overwrite)
    require_apart(path, options["data"])
    if name is not None:
        require_model_name(name)
        if not options["track"]:
            raise InputError("--register logs to MLflow, which --no-track forbids. Pass one of them.")

    def audit(X: Any, y: Any, dry_run: bool, **params: Any) -> sa.AuditResult:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", NOT_PASSED)  # the verdict is about to be shown
            explainer.set_params(**params).fit(X, y)
        return replace(sa.load(params["out"]), run_id=explainer.audit_.run_id)

    def save_explainer(table: Table, form: FileFormat) -> None:
        explainer.reading_ = {flag: getattr(form, flag) or table.settled.get(flag) for flag in _LASTING}
        explainer.save(path, overwrite=overwrite)

    audit_file(options, context, audit, save_explainer)
    say(f"\nExplainer: {path}, which holds {len(explainer.background_):,} background rows")
    argument = f"./{path}" if str(path).startswith("-") else str(path)
    say(f"Use it:    {format_command('explain', argument, 'ROWS')}")
    warn_unless_passed(explainer)
    if name is not None:
        say(f"MLflow:    {register_explainer(explainer, path, name, explainer.track)}")


def register_explainer(explainer: sa.StableExplainer, path: Path, name: str, tracking: Tracking) -> str:
    """Register the explainer that is saved in `path`, and return its URI. An error gets the retry command."""
    try:
        return explainer.log(name, tracking)
    except Exception as error:
        condition = "later"
        if isinstance(error, InputError) and "include_inputs" in str(error):
            # A shareable audit has no subjects, so include_subjects has no effect on a registration.
            tracking = replace(tracking, include_inputs=True, include_subjects=None)
            condition = "with the training rows that it needs"
        command = command_to_log(path, tracking, model_name=name)
        error.add_note(
            f"The explainer is saved, but not registered. To register it {condition}:\n  {command}"
        )
        raise
