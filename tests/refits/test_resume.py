import errno
import json
import os

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import stability_audit as sa
from stability_audit.refits.checkpoint import locked_checkpoint
from tests.samples import assert_same_audit, linear_table, quick_audit

X, y = linear_table()
OPTIONS = {"explainers": ("shap", "lime"), "effects": "auto", "refits": 6}


class Trainer:
    def __init__(self, stop_after=None, alpha=1):
        self.calls, self.stop_after, self.alpha = 0, stop_after, alpha

    def __call__(self, X, y):
        if self.calls == self.stop_after:
            raise KeyboardInterrupt
        self.calls += 1
        return Ridge(self.alpha).fit(X, y)


@pytest.fixture(scope="module")
def uninterrupted():
    return quick_audit(Trainer(), X, y, **OPTIONS)


@pytest.fixture
def interrupted(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        quick_audit(Trainer(stop_after=8), X, y, out=tmp_path, **OPTIONS)
    return tmp_path


def test_resuming_does_only_what_is_missing_and_one_fit_to_compare(interrupted, uninterrupted):
    resumed = quick_audit(trainer := Trainer(), X, y, out=interrupted, resume=True, **OPTIONS)
    assert trainer.calls == uninterrupted.record.fits - 8 + 1
    assert_same_audit(resumed, uninterrupted)
    assert_same_audit(sa.load(interrupted), uninterrupted)


def test_refits_can_be_raised_but_not_lowered(tmp_path, uninterrupted):
    few = quick_audit(Trainer(), X, y, out=tmp_path, **OPTIONS | {"refits": 2})
    more = quick_audit(trainer := Trainer(), X, y, out=tmp_path, resume=True, **OPTIONS)
    assert trainer.calls == more.record.fits - few.record.fits + 1
    assert_same_audit(more, uninterrupted)
    with pytest.raises(sa.InputError, match="refits was 6"):
        quick_audit(Trainer(), X, y, out=tmp_path, resume=True, **OPTIONS | {"refits": 4})


@pytest.mark.parametrize(
    ("changes", "difference"),
    [
        ({"X": X.assign(d=X["d"] + 1e-9)}, ": values in X changed\\. Undo"),
        ({"y": -y}, ": y changed\\. Undo"),
        ({"X": X[:100], "y": y[:100]}, ": X had 120 rows and now has 100\\. Undo"),
        ({"X": X[::-1], "y": y[::-1]}, ": the rows of X have other ids or another order\\. Undo"),
        ({"X": X.rename(columns={"d": "z"})}, ": X no longer has 'd'; X now also has 'z'\\. Undo"),
        ({"X": X.astype({"d": "float32"})}, ": X has another dtype for 'd'\\. Undo"),
        ({"X": X[X.columns[::-1]]}, ": the columns of X have another order\\. Undo"),
        ({"groups": np.arange(120) // 2}, ": groups was not set and is now given\\. Undo"),
        ({"background": X[:5]}, ": background was \\w+ and is now given\\. Undo"),
        ({"seed": 1}, ": seed was 0 and is now 1\\. Undo"),
        ({"resampling": "folds"}, "resampling was halves and is now folds"),
        ({"sample_factor": 2}, "sample_factor"),
        ({"explainers": ("shap", sa.Lime(samples=99))}, "explainers was"),
        ({"model": Trainer(alpha=1.1)}, "gave other model outputs"),
        ({"resume": False}, "unfinished audit"),
    ],
)
def test_a_change_is_refused_by_name_and_nothing_is_lost(interrupted, changes, difference):
    before = {path: path.read_bytes() for path in interrupted.rglob("*.npz")}
    with pytest.raises(sa.InputError, match=difference):
        quick_audit(
            **{"model": Trainer(), "X": X, "y": y, "out": interrupted, "resume": True} | OPTIONS | changes
        )
    assert before == {path: path.read_bytes() for path in interrupted.rglob("*.npz")}


def test_fits_that_were_stored_without_an_outline_of_the_table_resume(interrupted):
    (file,) = interrupted.rglob("fingerprint.json")
    stored = json.loads(file.read_text())
    del stored["the outline of X"]
    file.write_text(json.dumps(stored))
    with pytest.raises(sa.InputError, match=r": X changed\. Undo"):
        quick_audit(Trainer(), X + 1, y, out=interrupted, resume=True, **OPTIONS)
    quick_audit(Trainer(), X, y, out=interrupted, resume=True, **OPTIONS)


def test_a_changed_parameter_is_named(tmp_path):
    quick_audit(Ridge(), X, y, out=tmp_path)
    with pytest.raises(sa.InputError, match=r"alpha was 1\.0 and is now 2"):
        quick_audit(Ridge(2), X, y, out=tmp_path, resume=True)


def test_training_that_is_not_repeatable_resumes_only_on_trust(tmp_path):
    def train(X, y):
        return Ridge().fit(X, y + np.random.default_rng().normal(size=len(y)))

    first = quick_audit(train, X, y, out=tmp_path)
    with pytest.raises(sa.InputError, match="trust_resume"):
        quick_audit(train, X, y, out=tmp_path, resume=True)
    assert_same_audit(first, quick_audit(train, X, y, out=tmp_path, resume=True, trust_resume=True))


def test_a_finished_audit_is_replaced_only_when_asked(tmp_path):
    quick_audit(Ridge(), X, y, out=tmp_path)
    with pytest.raises(sa.InputError, match="already holds a finished audit"):
        quick_audit(Ridge(), X, y, out=tmp_path, seed=1)
    quick_audit(Ridge(), X, y, out=tmp_path, seed=1, overwrite=True)
    assert_same_audit(sa.load(tmp_path), quick_audit(Ridge(), X, y, seed=1))


def test_two_audits_cannot_share_a_folder(tmp_path):
    with locked_checkpoint(tmp_path), pytest.raises(sa.InputError, match="Another audit is running"):
        quick_audit(Ridge(), X, y, out=tmp_path, resume=True)


def test_a_damaged_fit_is_done_again(interrupted, uninterrupted):
    path = next(interrupted.rglob("*refits*.npz"))
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert_same_audit(quick_audit(Trainer(), X, y, out=interrupted, resume=True, **OPTIONS), uninterrupted)


@pytest.mark.parametrize("files_that_fit", [5, 25])
def test_a_full_disk_is_named_and_the_folder_resumes(tmp_path, monkeypatch, uninterrupted, files_that_fit):
    room = iter(range(files_that_fit))

    def fsync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(sa.StorageError, match=r"disk is full.*resume"):
        patch.setattr(os, "fsync", fsync)
        quick_audit(Trainer(), X, y, out=tmp_path, **OPTIONS)
    assert_same_audit(quick_audit(Trainer(), X, y, out=tmp_path, resume=True, **OPTIONS), uninterrupted)


def test_an_edit_is_noticed_even_if_the_whole_part_fit_is_lost(interrupted, uninterrupted):
    next(interrupted.rglob("*whole*.npz")).unlink()
    with pytest.raises(sa.InputError, match="gave other model outputs"):
        quick_audit(Trainer(alpha=1.1), X, y, out=interrupted, resume=True, **OPTIONS)
    assert_same_audit(quick_audit(Trainer(), X, y, out=interrupted, resume=True, **OPTIONS), uninterrupted)


def test_an_audit_that_never_finished_a_fit_does_not_block_its_folder(tmp_path):
    with pytest.raises(sa.FitError):
        quick_audit(Ridge(alpha=-1), X, y, out=tmp_path)
    assert quick_audit(Ridge(), X, y, out=tmp_path).folder == tmp_path


def test_the_users_own_files_among_the_fits_stay(tmp_path):
    (tmp_path / "fits").mkdir()
    np.savez(own := tmp_path / "fits" / "2024-01-05.npz", [1])
    quick_audit(Ridge(), X, y, out=tmp_path)
    assert own.exists()


def test_an_interrupted_overwrite_with_fewer_refits_resumes(tmp_path):
    quick_audit(Trainer(), X, y, out=tmp_path, refits=6)
    with pytest.raises(KeyboardInterrupt):
        quick_audit(Trainer(stop_after=3), X, y, out=tmp_path, refits=4, overwrite=True)
    assert sa.load(tmp_path).record.refits == 6
    assert quick_audit(Trainer(), X, y, out=tmp_path, refits=4, resume=True).record.refits == 4
