"""Tells an audit's own files from the user's, so that saving removes or replaces only the first."""

import json
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path

from stability_audit.errors import InputError
from stability_audit.result.tables import TABLES
from stability_audit.stats.evidence import Evidence

MANIFEST = "summary.json"
REPORT = "report.html"
STAGING = "saving.partial"
FORMAT_KEY = "stability_audit_format"

# Each subfolder, with the names that an audit gives to the files in it.
_NAMES = {
    "cohort/*.parquet": ("design", "features"),
    "tables/*.parquet": TABLES,
    "effects/*.parquet": TABLES,
    "explainers/[0-9]*/*.npy": [part.name for part in fields(Evidence)],
    "explainers/[0-9]*/clusters/*.parquet": TABLES,
    "local/*.parquet": ("inputs", "target", "background", "by", "means"),
}
_IN_EVERY_AUDIT = ("cohort/design.parquet", "cohort/features.parquet", "tables/summary.parquet")


def holds_audit(folder: Path) -> bool:
    """Whether an audit was finished in the folder."""
    try:
        return FORMAT_KEY in json.loads((folder / MANIFEST).read_bytes())
    except OSError, ValueError, TypeError:
        return False


def holds_remains(folder: Path) -> bool:
    """Whether it holds an audit whose manifest is lost or cut, as it is when saving is interrupted."""
    manifest = folder / MANIFEST
    text = manifest.read_bytes() if manifest.is_file() else b""
    try:
        json.loads(text)
    except ValueError:
        whole = all((folder / name).is_file() for name in _IN_EVERY_AUDIT)
        return whole or (folder / STAGING).is_dir() or text.startswith(b'{\n "%s"' % FORMAT_KEY.encode())
    return False


def own_files(folder: Path) -> set[Path]:
    """Those that the manifest lists or, without one, those with an audit's names."""
    pages = {folder / MANIFEST, folder / REPORT}
    if not holds_audit(folder):
        return pages | _named_like_ours(folder) if holds_remains(folder) else set()
    listed = json.loads((folder / MANIFEST).read_bytes()).get("files")
    if not isinstance(listed, dict):
        return pages | _named_like_ours(folder)
    # The manifest is not trusted to name a path elsewhere.
    found = (path for pattern in _NAMES for path in folder.glob(pattern))
    return pages | {path for path in found if path.relative_to(folder).as_posix() in listed}


def require_free(folder: Path, *, overwrite: bool) -> None:
    """Refuse a folder where saving would replace an audit unasked, or anyone else's files at all."""
    if not overwrite and holds_audit(folder):
        raise InputError(
            f"{folder} already holds a finished audit. Choose another folder, or replace it with "
            "overwrite=True (--overwrite)."
        )
    if not overwrite and holds_remains(folder) and any(map(Path.exists, own_files(folder))):
        raise InputError(
            f"{folder} holds an audit whose {MANIFEST} is lost or damaged. Rebuild it from its fits with "
            "resume=True (--resume), or replace it with overwrite=True (--overwrite)."
        )
    subfolders = {folder / pattern.partition("/")[0] for pattern in _NAMES}
    pages = [folder / MANIFEST, folder / REPORT]
    require_ours(folder, [*pages, *_named_like_ours(folder), *filter(Path.is_file, subfolders)])


def require_ours(folder: Path, paths: Iterable[Path]) -> None:
    for path in sorted(set(paths) - own_files(folder)):
        if path.exists():
            raise InputError(f"{path} is in the way and is no audit's. Move it, or choose another folder.")


def _named_like_ours(folder: Path) -> set[Path]:
    return {path for pattern, names in _NAMES.items() for path in folder.glob(pattern) if path.stem in names}
