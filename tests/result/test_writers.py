"""The writers of several files are atomic, and resuming keeps an audit's creation time."""

import errno
import json
import os

import pytest

import stability_audit as sa
from stability_audit import plots
from stability_audit.files import lock_directory
from tests.samples import linear_table, quick_audit
from tests.test_atomic_output import read_tree


@pytest.fixture(scope="module")
def result():
    return quick_audit("linear", *linear_table())


@pytest.mark.parametrize("method", ["to_csv", "to_paper", "save"])
def test_failed_or_concurrent_write_leaves_no_file(result, tmp_path, monkeypatch, method):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(plots.printed, "printed", lambda *_: dict.fromkeys(plots.printed.FORMATS, b"image"))
    write = getattr(result, method)
    with lock_directory(tmp_path), pytest.raises(sa.InputError, match="Another process is writing"):
        write(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(sa.StorageError, match="disk is full"):
        patch.setattr(os, "fsync", raise_disk_full)
        write(tmp_path)
    assert read_tree(tmp_path) == {}
    write(tmp_path)
    assert read_tree(tmp_path) and not list(tmp_path.rglob("*.partial*"))


def test_resuming_keeps_the_creation_time_unless_refits_are_added(tmp_path, monkeypatch):
    def run_audit(**options):
        return quick_audit("linear", *linear_table(), out=tmp_path, resume=True, **options)

    monkeypatch.setattr("stability_audit.report.render_report", lambda _: "")
    monkeypatch.setattr("stability_audit.report.draw_ahead", lambda _: None)
    run_audit(refits=4)
    manifest = json.loads((tmp_path / "summary.json").read_bytes())
    manifest["record"]["created"] = created = "2020-01-01T00:00:00+00:00"
    (tmp_path / "summary.json").write_text(json.dumps(manifest))
    assert run_audit(refits=4, policy={"min_replicability": 0.1}).record.created == created
    assert run_audit(refits=6).record.created > created
