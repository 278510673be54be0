"""Outputs are complete or absent under concurrent writers, failed writes and killed processes."""

import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Barrier

import pytest

from stability_audit import files
from stability_audit.errors import InputError, StorageError
from stability_audit.files import new_file, stage_files, write_own

NAMES = ["a.csv", "tables/b.csv", "tables/c.csv"]


def read_tree(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }


@contextmanager
def write_single_file(directory, content, *, overwrite=False):
    with new_file(directory / NAMES[0], overwrite=overwrite) as file:
        file.write(content[:1])
        file.flush()
        yield
        file.write(content[1:])


@contextmanager
def write_file_set(directory, content, *, overwrite=False):
    with stage_files(directory, NAMES, overwrite=overwrite) as staging:
        (staging / "tables").mkdir()
        (staging / NAMES[0]).write_bytes(content)
        yield
        for name in NAMES[1:]:
            (staging / name).write_bytes(content)


each_writer = pytest.mark.parametrize(
    ("write", "names"), [(write_single_file, NAMES[:1]), (write_file_set, NAMES)]
)


def raise_disk_full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


@each_writer
@pytest.mark.parametrize("overwrite", [False, True])
def test_overlapping_writer_is_rejected(tmp_path, write, names, overwrite):
    with write(tmp_path, b"first"):
        assert not (tmp_path / names[0]).exists()
        with pytest.raises(InputError, match="Another process is writing"):
            write(tmp_path, b"second", overwrite=overwrite).__enter__()
    assert read_tree(tmp_path) == dict.fromkeys(names, b"first")


@each_writer
def test_exactly_one_racing_writer_succeeds(tmp_path, write, names):
    contents = [b"writer %d" % index for index in range(4)]
    barrier = Barrier(len(contents))

    def try_write(directory, content):
        barrier.wait()
        try:
            with write(directory, content):
                return content
        except InputError:
            return None

    with ThreadPoolExecutor(len(contents)) as pool:
        for index in range(50):
            directory = tmp_path / str(index)
            (winner,) = filter(None, pool.map(try_write, [directory] * len(contents), contents))
            assert {name: (directory / name).read_bytes() for name in names} == dict.fromkeys(names, winner)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: new_file(path, overwrite=False).__enter__(),
        lambda path: write_own(path, "<report>", "<report>", overwrite=False),
    ],
)
def test_file_created_just_before_the_lock_is_kept(tmp_path, monkeypatch, write):
    original = files.atomically

    def create_then_lock(path):
        path.write_bytes(b"other")
        return original(path)

    monkeypatch.setattr(files, "atomically", create_then_lock)
    with pytest.raises(InputError, match="exists"):
        write(tmp_path / "output")
    assert read_tree(tmp_path) == {"output": b"other"}


@each_writer
@pytest.mark.parametrize("has_previous", [False, True])
def test_full_disk_changes_nothing_and_allows_retry(tmp_path, monkeypatch, write, names, has_previous):
    if has_previous:
        with write(tmp_path, b"previous"):
            pass
    expected = read_tree(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="disk is full"):
        patch.setattr(os, "fsync", raise_disk_full)
        with write(tmp_path, b"failed", overwrite=has_previous):
            pass
    assert read_tree(tmp_path) == expected
    with write(tmp_path, b"retry", overwrite=has_previous):
        pass
    assert read_tree(tmp_path) == dict.fromkeys(names, b"retry")


def test_failed_rename_removes_the_files_already_moved(tmp_path, monkeypatch):
    original = Path.replace

    def fail_on_last_file(source, target):
        return raise_disk_full() if target.name == "c.csv" else original(source, target)

    monkeypatch.setattr(Path, "replace", fail_on_last_file)
    with pytest.raises(StorageError), write_file_set(tmp_path, b"failed"):
        pass
    assert read_tree(tmp_path) == {}


@each_writer
def test_retry_after_sigkill_removes_temporary_files(tmp_path, write, names):
    program = (
        "import os, pathlib, sys\n"
        f"from tests.test_atomic_output import {write.__name__} as write\n"
        "with write(pathlib.Path(sys.argv[1]), b'killed'): os.kill(os.getpid(), 9)"
    )
    process = subprocess.run([sys.executable, "-c", program, tmp_path], cwd=Path(__file__).parents[1])
    assert process.returncode == -signal.SIGKILL
    assert read_tree(tmp_path) and not read_tree(tmp_path).keys() & names
    with write(tmp_path, b"retry"):
        pass
    assert read_tree(tmp_path) == dict.fromkeys(names, b"retry")


def test_symlink_shares_the_lock_of_its_target(tmp_path):
    link = tmp_path / "latest.csv"
    link.symlink_to(NAMES[0])
    with write_single_file(tmp_path, b"first"), pytest.raises(InputError, match="Another process"):
        new_file(link, overwrite=True).__enter__()
    with new_file(link, overwrite=True) as file:
        file.write(b"second")
    assert link.is_symlink() and (tmp_path / NAMES[0]).read_bytes() == b"second"
