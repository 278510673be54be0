"""Atomic output: a crash, a full disk or a concurrent writer never leaves a partial or mixed file."""

import errno
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from stability_audit.errors import InputError, StorageError, listed

_OPENING_BYTES = 100_000
_STAGING_DIRECTORY = "stability-audit.partial"


@contextmanager
def writing_to(folder: Path, remedy: str = "") -> Iterator[None]:
    """Name the folder and the cause when the system refuses a write."""
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        cause = "the disk is full" if full else error.strerror or str(error)
        raise StorageError(f"Cannot write to {folder}: {cause}. {remedy}".rstrip()) from error


@contextmanager
def _lock_output(output: Path, lock_path: Path) -> Iterator[None]:
    """Hold an exclusive lock on `output`, or raise InputError. The system releases it if the process dies."""
    from filelock import FileLock, Timeout

    try:
        lock = FileLock(lock_path, blocking=False).acquire()
    except Timeout:
        raise InputError(
            f"Another process is writing {output}. Wait until it finishes, or choose another name."
        ) from None
    with lock:
        try:
            yield
        finally:
            # Unlinking is safe only while the lock is held: FileLock rejects an inode that was unlinked.
            with suppress(OSError):
                lock_path.unlink()


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, and exclude other writers of a set of files in it."""
    with writing_to(directory):
        directory.mkdir(parents=True, exist_ok=True)
        with _lock_output(directory, directory / f"{_STAGING_DIRECTORY}.lock"):
            yield


@contextmanager
def atomically(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file that replaces `path` once it is complete. A concurrent writer gets InputError."""
    partial = path.with_name(f"{path.name}.partial")
    with _lock_output(path, path.with_name(f"{partial.name}.lock")):
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def require_unused(path: Path, *, overwrite: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    if path.is_file() and not overwrite:
        raise InputError(
            f"{path} exists. Choose another name, or replace it with overwrite=True (--overwrite)."
        )


def require_absent(folder: Path, names: Iterable[str], *, overwrite: bool) -> None:
    if not overwrite and (taken := [name for name in names if (folder / name).exists()]):
        raise InputError(
            f"{folder} already holds {listed(taken)}. Choose another folder, or replace them with "
            "overwrite=True (--overwrite)."
        )


@contextmanager
def new_file(path: Path, *, overwrite: bool) -> Iterator[IO[bytes]]:
    """Yield an atomic file. Without `overwrite`, exactly one of several concurrent writers creates `path`."""
    require_unused(path, overwrite=overwrite)
    with writing_to(path.parent):
        if path.exists() and not path.is_file():  # a device or a pipe, such as /dev/stdout
            with path.open("wb") as stream:
                yield stream
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomically(path.resolve() if path.is_symlink() else path) as file:
            require_unused(path, overwrite=overwrite)  # another writer may have finished before the lock
            yield file


@contextmanager
def stage_files(directory: Path, names: Iterable[str], *, overwrite: bool) -> Iterator[Path]:
    """Yield a staging directory, whose files move into `directory` once all of them are complete.

    Without `overwrite`, raise InputError if `directory` contains one of the relative paths in `names`.
    """
    staging = directory / _STAGING_DIRECTORY
    with lock_directory(directory):
        require_absent(directory, names, overwrite=overwrite)
        shutil.rmtree(staging, ignore_errors=True)  # left by a killed process
        try:
            staging.mkdir()
            yield staging
            _move_files(staging, directory)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _move_files(source_directory: Path, target_directory: Path) -> None:
    """Move all files. On failure, remove the targets that are new, since they would block a retry."""
    sources = sorted(filter(Path.is_file, source_directory.rglob("*")))
    targets = [target_directory / source.relative_to(source_directory) for source in sources]
    for source, target in zip(sources, targets, strict=True):
        require_unused(target, overwrite=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        with source.open("ab") as file:
            os.fsync(file.fileno())
    new_targets = [target for target in targets if not target.exists()]
    try:
        for source, target in zip(sources, targets, strict=True):
            source.replace(target)
    except BaseException:
        for target in new_targets:
            target.unlink(missing_ok=True)
        raise


def write_own(path: Path, text: str, opening: str, *, overwrite: bool) -> Path:
    """Write `text`. Without `overwrite`, replace only a file whose start matches the pattern `opening`."""
    with new_file(path, overwrite=True) as file:
        if path.is_file() and path.stat().st_size and not overwrite:
            with path.open("rb") as existing_file:
                if not re.match(opening.encode(), existing_file.read(_OPENING_BYTES), re.DOTALL):
                    raise InputError(
                        f"{path} exists, and is not an earlier output of this kind. Choose another name, or "
                        "replace it with overwrite=True (--overwrite)."
                    )
        file.write(text.encode())
    return path
