"""Opening saved audits."""

from os import PathLike
from pathlib import Path
from typing import Any

from stability_audit.errors import InputError
from stability_audit.options import Location
from stability_audit.result import folder as saved
from stability_audit.result.audit_result import AuditResult
from stability_audit.tracking import Tracking


def tracking_of(track: Any) -> Tracking | None:
    if not isinstance(track, bool | Tracking | None):
        raise InputError(f"track must be True, False or sa.Tracking(...), but is {track!r}.")
    return Tracking() if track is True else track or None


def load_audit(location: Location, tracking: Tracking | None = None) -> AuditResult:
    """Open the audit in a directory, or in the MLflow run "runs:/<run id>". Nothing is unpickled."""
    if str(location).startswith("runs:/"):
        from stability_audit.tracking import detached, downloaded

        with downloaded(str(location), tracking) as (folder, run_id):
            fields = saved.read(folder)
            fields["evidence"] = {name: detached(own) for name, own in fields["evidence"].items()}
        return AuditResult(**fields, run_id=run_id)
    return AuditResult(**saved.read(Path(location)), folder=Path(location))


def opened(audit: AuditResult | Location, tracking: Tracking | None = None) -> AuditResult:
    if not isinstance(audit, AuditResult | str | PathLike):
        raise InputError(f"Expected an audit's result or its folder, but got a {type(audit).__name__}.")
    return audit if isinstance(audit, AuditResult) else load_audit(audit, tracking)
