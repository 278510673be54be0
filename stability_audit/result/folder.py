"""The folder format: JSON, NumPy and Parquet files, listed with their checksums in summary.json."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile, gettempdir
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from stability_audit.errors import StorageError
from stability_audit.files import atomically, lock_directory, writing_to
from stability_audit.result.migrations import FORMAT, migrate
from stability_audit.result.ownership import (
    FORMAT_KEY,
    MANIFEST,
    REPORT,
    STAGING,
    holds_audit,
    holds_remains,
    own_files,
    require_free,
    require_ours,
)
from stability_audit.result.record import Record
from stability_audit.stats.correlation import subject_blocks
from stability_audit.stats.evidence import Cohort, Evidence, Tables
from stability_audit.verdict import Verdict

if TYPE_CHECKING:
    from stability_audit.result.audit_result import AuditResult

FITS = "fits"

_MAPPED_FROM_BYTES = 200e6
_MAPS_LOCK_FILES = os.name == "nt"
_WITH_FEATURE_COLUMNS = ("inputs", "background")


def refits_in(folder: Path) -> int:
    return int(_manifest(folder)["record"]["refits"])


def write(result: AuditResult, folder: Path, report: str, *, overwrite: bool = False) -> None:
    """An earlier audit stays whole until all of the new one is on the disk."""
    contents, staging = dict(_contents(result)), folder / STAGING
    with lock_directory(folder):
        require_free(folder, overwrite=overwrite)
        interrupted, earlier = holds_remains(folder), own_files(folder)
        if not interrupted:
            require_ours(folder, [folder / name for name in contents])
        staging.mkdir(parents=True, exist_ok=True)
        try:
            _stage(result, contents, staging, report)
        except BaseException:
            _empty(staging)
            # It is all that may mark the remains of an interrupted saving as ours.
            if not interrupted:
                staging.rmdir()
            raise
        _remove(earlier, folder)
        for name in [*contents, REPORT, MANIFEST]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(folder / name)
        shutil.rmtree(staging)


def read(folder: Path) -> dict[str, Any]:
    """The fields of the result in a folder. Nothing is unpickled."""
    manifest = _manifest(folder)
    try:
        for name, checksum in manifest["files"].items():
            if not (folder / name).is_file() or _checksum(folder / name) != checksum:
                raise StorageError(f"The audit in {folder} is damaged: {name} is missing or has changed.")
        migrate(manifest, manifest[FORMAT_KEY])
        return _fields(folder, manifest)
    except (KeyError, TypeError, AttributeError) as error:
        raise StorageError(f"The audit in {folder} is damaged: {MANIFEST} lacks {error}.") from error


def _remove(files: set[Path], folder: Path) -> None:
    """The manifest goes first. A subfolder stays if the user has files in it."""
    for path in sorted(files, key=lambda path: path.name != MANIFEST):
        path.unlink(missing_ok=True)
        for parent in path.relative_to(folder).parents[:-1]:
            with suppress(OSError):
                (folder / parent).rmdir()


def _empty(staging: Path) -> None:
    for path in staging.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _stage(result: AuditResult, contents: dict[str, Any], staging: Path, report: str) -> None:
    _empty(staging)
    checksums = {}
    for name, content in contents.items():
        path = staging / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomically(path) as file:
            (_write_table if isinstance(content, pd.DataFrame) else _write_array)(content, file)
        checksums[name] = _checksum(path)
    manifest = {
        FORMAT_KEY: FORMAT,
        "verdict": result.verdict.to_dict(),
        "summary": json.loads(result.summary.to_json(orient="index", double_precision=15)),
        "record": asdict(result.record),
        "policy": result.policy.to_dict(),
        "form": result.form,
        "explainers": result.explainers,
        "seed_varied": result.cohort.seed_varied,
        "files": checksums,
    }
    for name, text in [(REPORT, report), (MANIFEST, json.dumps(manifest, indent=1, ensure_ascii=False))]:
        with atomically(staging / name) as file:
            file.write(text.encode())


def _contents(result: AuditResult) -> Iterator[tuple[str, Any]]:
    result.cluster_all()
    cohort = result.cohort
    local = result.local | ({} if cohort.by is None else {"by": cohort.by})
    groups = {
        "cohort": {"design": cohort.design, "features": pd.DataFrame({"feature": cohort.features})},
        "tables": result.tables,
        "effects": result.effect_tables,
        "local": {name: table.rename(columns=str) for name, table in local.items()},
    }
    # Explainers are numbered, because their names are the user's and need not be fit for a path.
    for number, explainer in enumerate(result.explainers):
        groups[f"explainers/{number}/clusters"] = result.cluster_tables[explainer]
        for part, array in vars(result.evidence[explainer]).items() if result.has_subjects else ():
            if array is not None:
                yield f"explainers/{number}/{part}.npy", array
    for group, tables in groups.items():
        for name, table in tables.items():
            yield f"{group}/{name}.parquet", table


def _fields(folder: Path, manifest: dict[str, Any]) -> dict[str, Any]:
    def group(name: str) -> dict[str, Any]:
        paths = [PurePosixPath(path) for path in manifest["files"]]
        return {path.stem: _read_file(folder / path) for path in paths if str(path.parent) == name}

    about, local = group("cohort"), group("local")
    features = pd.Index(about["features"]["feature"])
    for name in local.keys() & _WITH_FEATURE_COLUMNS:
        local[name].columns = features.rename(None)
    design, by = about["design"], local.pop("by", None)
    explainers = dict(enumerate(manifest["explainers"]))
    arrays = {name: group(f"explainers/{i}") for i, name in explainers.items()}
    clusters: dict[str, Tables] = {name: group(f"explainers/{i}/clusters") for i, name in explainers.items()}
    return {
        "record": Record(**manifest["record"]),
        "verdict": Verdict.from_dict(manifest["verdict"]),
        "cohort": Cohort(design.index, features, design, by, seed_varied=manifest["seed_varied"]),
        "evidence": {name: Evidence(**own) for name, own in arrays.items() if own},
        "tables": group("tables"),
        "effect_tables": group("effects"),
        "cluster_tables": clusters,
        "local": local,
        "form": manifest["form"],
    }


def _manifest(folder: Path) -> dict[str, Any]:
    remedy = " Its fits are kept: resume it." if (folder / FITS).is_dir() else ""
    if not (folder / MANIFEST).is_file():
        raise StorageError(f"{folder} holds no finished audit: there is no {MANIFEST}.{remedy}")
    if not holds_audit(folder):
        raise StorageError(f"{folder / MANIFEST} is damaged, or is not an audit's.{remedy}")
    manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
    if manifest[FORMAT_KEY] not in range(1, FORMAT + 1):
        raise StorageError(
            f"The audit in {folder} has format {manifest[FORMAT_KEY]}, and this version reads "
            f"formats up to {FORMAT}. A newer version saved it: upgrade stability-audit."
        )
    return manifest


def _write_table(table: pd.DataFrame, file: IO[bytes]) -> None:
    boxed = table.loc[:, [dtype.kind == "O" for dtype in table.dtypes.tolist()]]
    if odd := [name for name, column in boxed.items() if _needs_text(column)]:
        table = table.astype(dict.fromkeys(odd, object)).astype(dict.fromkeys(odd, "string"))
    table.to_parquet(file)


def _needs_text(column: pd.Series) -> bool:
    """Parquet refuses mixed types, and writes categories of intervals that it cannot read back."""
    values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    return pd.api.types.infer_dtype(values).startswith(("mixed", "interval", "period", "unknown"))


def _write_array(array: np.ndarray, file: IO[bytes]) -> None:
    """A block at a time, since the array may be larger than memory."""
    header = {
        "descr": np.lib.format.dtype_to_descr(array.dtype),
        "fortran_order": False,
        "shape": array.shape,
    }
    np.lib.format.write_array_header_1_0(file, header)
    for block in subject_blocks(array):
        file.write(array[block].tobytes())


def _read_file(path: Path) -> Any:
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    if path.stat().st_size <= _MAPPED_FROM_BYTES:
        return np.load(path)
    mapped = np.load(path, mmap_mode="r")
    if not _MAPS_LOCK_FILES:
        return mapped
    # This copy goes with its last map, and leaves the audit's file free to be replaced or deleted.
    with writing_to(Path(gettempdir())), TemporaryFile() as copy, path.open("rb") as file:
        shutil.copyfileobj(file, copy)
        copy.flush()
        return np.memmap(copy, mapped.dtype, "r", mapped.offset, mapped.shape)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
