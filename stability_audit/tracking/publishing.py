"""Logs an audit: lays out its runs and files, and has them written."""

from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from stability_audit import report
from stability_audit.errors import InputError
from stability_audit.formats import short_digest
from stability_audit.result import folder as saved
from stability_audit.result.audit_result import AuditResult
from stability_audit.result.ownership import REPORT
from stability_audit.result.record import Record
from stability_audit.result.spreadsheets import write_csv
from stability_audit.tracking.log_process import start_early, write
from stability_audit.tracking.payload import SAVED_AUDIT, RunPayload
from stability_audit.tracking.runs import audit_run
from stability_audit.tracking.settings import Tracking, on_this_machine


def log(result: AuditResult, tracking: Tracking) -> str:
    """Log the audit as a run with a child for each explainer, and return the run's id."""
    if tracking.read_only:
        raise InputError("This Tracking is read_only. Pass one without that to log the audit.")
    start_early()
    if tracking.include_inputs:
        return _write(result, tracking)
    if tracking.include_subjects:
        return _write(result.shareable(include_subjects=True), tracking)
    run_id = ""
    if tracking.include_subjects is None and result.has_subjects and _may_be_local(tracking):
        run_id = _write(result.shareable(include_subjects=True), tracking, local_only=True)
    return run_id or _write(result.shareable(), tracking)


def dataset_of(result: AuditResult) -> tuple[str, str]:
    """The name and digest of the audited data."""
    record = result.record
    described = sorted(record.digests.items()) or (record.rows, list(result.features))
    return (record.data_file or record.target or "data")[:250], short_digest(repr(described))


def key_of(result: AuditResult) -> str:
    """The same after saving and loading. Each form has its own, so no run holds more than its form says."""
    record, figures = result.record, result.tables["convergence"].to_numpy().tolist()
    seconds = float(record.seconds.get("total", 0))
    return short_digest(repr((record.created, seconds, figures, result.verdict.status, result.form)))


def span_of(record: Record) -> tuple[float, float]:
    """A record is made as its audit ends."""
    end = datetime.fromisoformat(record.created).timestamp()
    return end - record.seconds.get("total", 0), end


def _may_be_local(tracking: Tracking) -> bool:
    """Only the process that has loaded MLflow knows for sure."""
    return tracking.uri is None or on_this_machine(tracking.uri)


def _write(result: AuditResult, tracking: Tracking, *, local_only: bool = False) -> str:
    record = result.record
    with TemporaryDirectory(prefix="stability-audit-") as scratch:
        _write_artifacts(result, Path(scratch))
        payload = RunPayload(
            tracking,
            audit_run(result, tracking.run_name),
            Path(scratch),
            dataset_of(result),
            span_of(record),
            model_uri=record.model_uri,
            model_stamp=record.model_stamp,
            key=key_of(result),
            local_only=local_only,
        )
        return write(payload)


def _write_artifacts(result: AuditResult, folder: Path) -> None:
    page = report.render_report(result)
    (folder / REPORT).write_text(page, encoding="utf-8")
    (folder / "figures").mkdir()
    for name, content in report.figure_files(result).items():
        (folder / "figures" / name).write_bytes(content)
    # As CSV, because MLflow's JSON tables round numbers and turn the id "007" into 7.
    write_csv(result, folder / "tables")
    saved.write(result, folder / SAVED_AUDIT, page)
