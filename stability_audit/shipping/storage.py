"""The saved format of a `StableExplainer`, and its migrations.

A saved explainer is a pickle of a dict of strings and bytes, so that `joblib.load` opens it. Format 1 has the
document and the blobs of `codec`. Release 0.2.0 stored a pickle of its classes under the key "pickled".
"""

import io
import platform
from collections.abc import Mapping
from dataclasses import replace
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

from stability_audit.errors import StorageError
from stability_audit.pickling import CodeUnpickler
from stability_audit.shipping.codec import STORED_CLASSES, Encoder, decode_document
from stability_audit.shipping.profile import TrainingProfile

# A change to a stored class's attributes needs a new format, a migration here, and a fixture in the tests.
FORMAT = 1
# No interpreter has this version, so no bytecode is loaded for it.
_UNKNOWN_PYTHON = "0.0"


def encode_state(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the state to pickle for an explainer with these attributes."""
    encoder = Encoder()
    document = encoder.encode_document(dict(attributes))
    return {
        "format": FORMAT,
        "python": platform.python_version(),
        "document": document,
        "blobs": encoder.blobs,
    }


def decode_state(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes of the explainer that any release saved as `state`."""
    if "pickled" in state:
        return _migrate_release_0_2(state["pickled"])
    if state["format"] > FORMAT:
        raise StorageError(
            f"The explainer has format {state['format']}, and this version reads formats up to {FORMAT}. A "
            "newer version saved it: upgrade stability-audit."
        )
    return dict(decode_document(state["document"], state["blobs"], state["python"]))


def _migrate_release_0_2(content: bytes) -> dict[str, Any]:
    """The pickle's Python version is in its audit's record, so a first pass loads it without bytecode."""
    attributes = _Release02Unpickler(io.BytesIO(content), _UNKNOWN_PYTHON).load()
    if "audit_" not in attributes:
        return dict(attributes)
    python_version = attributes["audit_"].record.versions["python"]
    attributes = _Release02Unpickler(io.BytesIO(content), python_version).load()
    panel = attributes["_panel"]
    categories = vars(panel).pop("categories").features
    vars(panel)["profile"] = TrainingProfile.from_background(panel.schema, categories, panel.whole.background)
    return {**attributes, "_panel": replace(panel, retained_data="data that release 0.2.0 did not remove")}


class _Release02Unpickler(CodeUnpickler):
    def find_class(self, module: str, name: str) -> Any:
        if not module.startswith("stability_audit."):
            return super().find_class(module, name)
        if name == "Categories":
            return SimpleNamespace
        if name == "_columns":  # It rebuilt the data of a statsmodels model from a nested pickle.
            return self._load_columns
        return (
            resolve_name(STORED_CLASSES[name]) if name in STORED_CLASSES else super().find_class(module, name)
        )

    def _load_columns(self, content: bytes) -> Any:
        attributes = type(self)(io.BytesIO(content), self.python_version).load()
        return resolve_name(STORED_CLASSES["_Columns"])(**attributes)
