"""`sa.load`, which opens a saved audit or a saved explainer."""

from pathlib import Path
from typing import Any

from stability_audit.api.saved import load_audit
from stability_audit.errors import InputError, StorageError
from stability_audit.options import Location
from stability_audit.tracking import Tracking


def load(location: Location, tracking: Tracking | None = None) -> Any:
    """Open a saved audit or a saved explainer, from this or any earlier release.

    An audit opens with the verdict that it was given. Nothing in it is unpickled, and every file is checked
    against its checksum. See docs/reference/saved-audits.md.

    An explainer holds its models as pickles, so open one only from a source that you trust.

    Args:
        location: An audit's folder, or its MLflow run as `"runs:/<run id>"`. An explainer's file, or its
            registered version as `"models:/<name>/<version>"`.
        tracking: An `sa.Tracking` that names the MLflow store of that run or version.

    Returns:
        An `AuditResult` or a `StableExplainer`.

    Raises:
        StorageError: The audit is damaged, or a newer release saved the audit or the explainer.

    Examples:
        >>> sa.load(result.save("audit")).verdict.status
        'pass'
    """
    if str(location).startswith("models:/") or Path(location).is_file():
        return load_explainer(location, tracking)
    return load_audit(location, tracking)


def load_explainer(location: Location, tracking: Tracking | None = None) -> Any:
    """Return the fitted `StableExplainer` in a file or in a registered version."""
    import joblib

    from stability_audit.shipping.estimator import StableExplainer

    path = Path(location)
    if str(location).startswith("models:/"):
        from stability_audit.tracking import download_explainer

        path = download_explainer(str(location), tracking)
    remedy = "Name a file that StableExplainer.save or stability-audit fit wrote, or an audit's folder."
    try:
        explainer = joblib.load(path)
    except InputError, StorageError:
        raise
    except Exception as error:  # unpickling can raise anything
        raise InputError(f"Cannot load {location}: {type(error).__name__}: {error}. {remedy}") from error
    if not (isinstance(explainer, StableExplainer) and hasattr(explainer, "audit_")):
        raise InputError(f"{location} holds a {type(explainer).__name__}, and no fitted explainer. {remedy}")
    return explainer
