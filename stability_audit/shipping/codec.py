"""Converts an explainer's state to JSON and binary blobs, and back. Only the user's objects are pickled.

The document is a list of records, which refer to each other by index. An instance of one of this package's
classes is a record with a name from `STORED_CLASSES`, also where it occurs inside a user's model. No module
path of this package is stored, so a class can move or be renamed by changing its entry in that table.
"""

import io
import json
from dataclasses import fields, is_dataclass
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.pickling import CodePickler, CodeUnpickler, find_imported_modules
from stability_audit.result import folder
from stability_audit.result.audit_result import AuditResult

# The keys are part of the saved format, and so are the attribute names of these classes.
STORED_CLASSES = {
    name: f"stability_audit.{module}:{name}"
    for module, names in {
        "data.forms": "Form Polars Sparse",
        "data.schema": "Feature Schema _Boxed",
        "data.task": "Anomaly Classification Quantile Ranking Rate Regression Survival",
        "explainers.break_down": "BreakDown",
        "explainers.custom": "Custom",
        "explainers.libraries.lime": "LimeLibrary",
        "explainers.libraries.shap": "ShapLibrary",
        "explainers.lime.bins": "Bins Shapes",
        "explainers.lime.explainer": "ContinuousLime Lime",
        "explainers.live": "Live",
        "explainers.shap": "Shap",
        "models.averaged": "Averaged",
        "models.blanking": "Blank",
        "models.encoder": "TableEncoder",
        "models.libraries.statsmodels": "_Columns",
        "models.predictor": "Predictor _OnTables",
        "models.presets": "Preset",
        "remedy.learning": "Monotone StableFeatures",
        "resampling.draws": "Subsample",
        "shipping.engines": "BackgroundSummary",
        "shipping.forgetting": "NotSaved",
        "shipping.member": "Member",
        "shipping.panel": "Panel",
        "shipping.profile": "FeatureProfile TrainingProfile",
        "stats.reasons.codes": "Coder ReasonCodes",
        "stats.reasons.confidence": "Calibration",
        "tracking.settings": "Tracking",
        "verdict.policy": "Policy",
    }.items()
    for name in names.split()
}
_STORED_NAMES = {path: name for name, path in STORED_CLASSES.items()}
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


class Encoder:
    """After `encode_document`, `blobs` has the binary parts and `module_names` what their pickles import."""

    def __init__(self) -> None:
        self.blobs: list[bytes] = []
        self.module_names: set[str] = set()
        self._records: list[Any] = []
        # By id. Each entry keeps its object alive, so that no id is reused.
        self._indices: dict[int, tuple[int, Any]] = {}

    def encode_document(self, value: Any) -> str:
        return json.dumps({"root": self._encode_value(value), "records": self._records})

    def _encode_value(self, value: Any) -> Any:
        """Return a JSON scalar as it is, and anything else as a list with the index of its record."""
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) not in self._indices:
            index = len(self._records)
            self._indices[id(value)] = index, value
            self._records.append(None)
            self._records[index] = self._create_record(value)
        return [self._indices[id(value)][0]]

    def _create_record(self, value: Any) -> dict[str, Any]:
        kind, encode = type(value), self._encode_value
        if name := _get_stored_name(kind):
            return {"instance": name, "attributes": {k: encode(v) for k, v in _get_attributes(value).items()}}
        if isinstance(value, type) and (name := _get_stored_name(value)):
            return {"class": name}
        if kind in _COLLECTIONS.values():
            return {"collection": kind.__name__, "items": list(map(encode, value))}
        if kind is dict:
            return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
        if kind is np.ndarray and value.dtype == object:
            return {"object_array": encode(list(value.flat)), "shape": value.shape}
        if (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
            np.save(file := io.BytesIO(), value, allow_pickle=False)
            return {"array" if kind is np.ndarray else "scalar": self._add_blob(file.getvalue())}
        if kind is pd.CategoricalDtype:
            return {"categories": encode(value.categories), "ordered": value.ordered}
        if _is_named_dtype(value):
            return {"dtype": str(value)}
        if kind in (pd.Index, pd.RangeIndex) and _is_named_dtype(value.dtype):
            return {
                "index": encode(value.to_numpy()),
                "index_dtype": str(value.dtype),
                "name": encode(value.name),
            }
        if kind is AuditResult:
            return {"audit": self._encode_audit(value), "run_id": value.run_id}
        return {"pickle": self._add_blob(self._pickle_user_object(value))}

    def _encode_audit(self, audit: AuditResult) -> dict[str, int]:
        """Return the blob of each file of the audit's saved format, which has its own migrations."""
        with TemporaryDirectory(prefix="stability-audit-") as directory:
            folder.write(audit, Path(directory), report="")
            paths = sorted(path for path in Path(directory).rglob("*") if path.is_file())
            return {
                path.relative_to(directory).as_posix(): self._add_blob(path.read_bytes()) for path in paths
            }

    def _pickle_user_object(self, value: Any) -> bytes:
        def find_record(part: Any) -> int | None:
            is_class = isinstance(part, type)
            if _get_stored_name(part if is_class else type(part)):
                return int(self._encode_value(part)[0])
            if is_class or isinstance(part, FunctionType | ModuleType):
                self.module_names |= find_imported_modules(part)
            return None

        pickler = CodePickler(file := io.BytesIO())
        pickler.persistent_id = find_record
        pickler.dump(value)
        return file.getvalue()

    def _add_blob(self, content: bytes) -> int:
        self.blobs.append(content)
        return len(self.blobs) - 1


def decode_document(document: str, blobs: list[bytes], python_version: str) -> Any:
    """Return the value that an `Encoder` encoded on `python_version`."""
    content = json.loads(document)
    return _Decoder(content["records"], blobs, python_version).decode_value(content["root"])


class _Decoder:
    def __init__(self, records: list[dict[str, Any]], blobs: list[bytes], python_version: str) -> None:
        self._records, self._blobs, self._python_version = records, blobs, python_version
        self._objects: dict[int, Any] = {}

    def decode_value(self, encoded: Any) -> Any:
        if not isinstance(encoded, list):
            return encoded
        if (index := encoded[0]) not in self._objects:
            self._objects[index] = self._decode_record(index)
        return self._objects[index]

    def _decode_record(self, index: int) -> Any:
        decode = self.decode_value
        match self._records[index]:
            case {"instance": name, "attributes": attributes}:
                kind = resolve_name(STORED_CLASSES[name])
                if issubclass(kind, tuple):
                    return kind(**{key: decode(item) for key, item in attributes.items()})
                instance = self._objects[index] = kind.__new__(kind)  # before its attributes, for cycles
                vars(instance).update({key: decode(item) for key, item in attributes.items()})
                return instance
            case {"class": name}:
                return resolve_name(STORED_CLASSES[name])
            case {"collection": name, "items": items}:
                return _COLLECTIONS[name](map(decode, items))
            case {"dict": pairs}:
                return {decode(key): decode(item) for key, item in pairs}
            case {"object_array": items, "shape": shape}:
                return np.fromiter(decode(items), object).reshape(shape)
            case {"array": blob}:
                return np.load(io.BytesIO(self._blobs[blob]))
            case {"scalar": blob}:
                return np.load(io.BytesIO(self._blobs[blob]))[()]
            case {"categories": categories, "ordered": ordered}:
                return pd.CategoricalDtype(decode(categories), ordered)
            case {"dtype": name}:
                return pd.api.types.pandas_dtype(name)
            case {"index": values, "index_dtype": dtype, "name": name}:
                return pd.Index(decode(values), dtype, name=decode(name), tupleize_cols=False)
            case {"audit": files, "run_id": run_id}:
                return self._decode_audit(files, run_id)
            case record:
                unpickler = CodeUnpickler(io.BytesIO(self._blobs[record["pickle"]]), self._python_version)
                unpickler.persistent_load = lambda reference: decode([reference])  # type: ignore[method-assign]
                return unpickler.load()

    def _decode_audit(self, files: dict[str, int], run_id: str | None) -> AuditResult:
        with TemporaryDirectory(prefix="stability-audit-") as directory:
            for name, blob in files.items():
                (path := Path(directory, name)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(self._blobs[blob])
            return AuditResult(**folder.read(Path(directory)), run_id=run_id)


def _get_stored_name(kind: type) -> str | None:
    return _STORED_NAMES.get(f"{kind.__module__}:{kind.__qualname__}")


def _get_attributes(instance: Any) -> dict[str, Any]:
    """A dataclass's cached properties are left out."""
    if is_dataclass(instance):
        return {field.name: getattr(instance, field.name) for field in fields(instance)}
    return dict(instance._asdict() if hasattr(instance, "_asdict") else vars(instance))


def _is_named_dtype(value: Any) -> bool:
    """Whether `value` is a dtype that its name restores."""
    if not isinstance(value, np.dtype | pd.api.extensions.ExtensionDtype):
        return False
    try:
        return bool(pd.api.types.pandas_dtype(str(value)) == value)
    except TypeError, NotImplementedError:
        return False
