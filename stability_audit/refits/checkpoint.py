"""Keeps each finished fit in a folder, together with what it was made from."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import get_args
from zipfile import BadZipFile

from filelock import FileLock, Timeout

from stability_audit.errors import InputError
from stability_audit.files import atomically, writing_to
from stability_audit.options import Options
from stability_audit.refits.job import Job
from stability_audit.refits.probe import Outcome
from stability_audit.refits.settings import differences
from stability_audit.resampling.plan import Fit, Role
from stability_audit.result import folder as saved
from stability_audit.result.ownership import holds_audit, require_free

RESUME_HINT = "The finished fits are kept: make room, then run again with resume=True (--resume)."
_FINGERPRINT = "fingerprint.json"
_FIT_KEY = rf"\d+-({'|'.join(get_args(Role.__value__))})-\d+"
_MOST_DIFFERENCES = 5


@dataclass(frozen=True)
class Checkpoint:
    folder: Path

    @classmethod
    def under(cls, out: Path) -> Checkpoint:
        return cls(out / saved.FITS)

    @property
    def started(self) -> bool:
        return (self.folder / _FINGERPRINT).exists()

    @property
    def files(self) -> list[Path]:
        """The stored fits. The folder may have held files of the user's before."""
        return [path for path in self.folder.glob("*.npz") if re.fullmatch(_FIT_KEY, path.stem)]

    def read(self, fit: Fit) -> Outcome | None:
        """The stored outcome, or None if the fit has to be done: a damaged file counts as missing."""
        try:
            with self._path(fit).open("rb") as file:
                return Outcome.read(file)
        except FileNotFoundError, BadZipFile, EOFError, ValueError, KeyError, TypeError:
            return None

    def write(self, fit: Fit, outcome: Outcome) -> None:
        with writing_to(self.folder, RESUME_HINT), atomically(self._path(fit)) as file:
            outcome.write(file)

    def start(self, fingerprint: Mapping[str, str]) -> None:
        """Forget any earlier fits."""
        with writing_to(self.folder):
            (self.folder / _FINGERPRINT).unlink(missing_ok=True)
            for path in self.files:
                path.unlink()
            with atomically(self.folder / _FINGERPRINT) as file:
                file.write(json.dumps(fingerprint, indent=1).encode())

    def require_same(self, fingerprint: Mapping[str, str]) -> None:
        try:
            stored = json.loads((self.folder / _FINGERPRINT).read_bytes())
        except ValueError as error:
            raise self.refusal(f"its {_FINGERPRINT} is damaged") from error
        if changes := differences(stored, fingerprint):
            raise self.refusal("; ".join(changes[:_MOST_DIFFERENCES]))

    def refusal(self, cause: str, remedy: str = "Undo the change") -> InputError:
        return InputError(
            f"Cannot resume the audit in {self.folder.parent}: {cause}. {remedy}, choose another folder, "
            "or start afresh with overwrite=True (--overwrite)."
        )

    def _path(self, fit: Fit) -> Path:
        return self.folder / f"{fit.key}.npz"


@contextmanager
def locked_checkpoint(out: Path) -> Iterator[Checkpoint]:
    """The checkpoint under `out`, for this audit alone. The system lifts the lock when a process dies."""
    checkpoint = Checkpoint.under(out)
    lock = FileLock(checkpoint.folder / "lock", blocking=False)
    with writing_to(out):
        checkpoint.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"Another audit is running in {out}. Wait, or choose another folder.") from None
    try:
        yield checkpoint
    finally:
        lock.release()


def require_claimable(options: Options) -> None:
    if options["out"] is not None:
        require_free(Path(options["out"]), overwrite=options["overwrite"] or options["resume"])


@contextmanager
def claimed(
    job: Job, options: Options, fingerprint: Callable[[], Mapping[str, str]]
) -> Iterator[Checkpoint | None]:
    """The checkpoint in `out`, locked, and either empty or holding fits of this very audit."""
    if options["out"] is None:
        yield None
        return
    out, resume, overwrite = Path(options["out"]), options["resume"], options["overwrite"]
    require_claimable(options)
    with locked_checkpoint(out) as checkpoint:
        finished = holds_audit(out)
        # An audit that failed in its first fit has left nothing to protect.
        started = checkpoint.started and (finished or bool(checkpoint.files))
        if resume and started:
            checkpoint.require_same(fingerprint())
            before = saved.refits_in(out) if finished else 0
            last = (Fit(fold, "refits", before - 1) for fold in range(len(job.plan.folds)))
            # After an interrupted overwrite, the finished audit is not the one that these fits belong to.
            if job.plan.refits < before and any(map(checkpoint.read, last)):
                raise checkpoint.refusal(f"refits was {before} and can only be raised")
        elif overwrite or not (finished or started):
            checkpoint.start(fingerprint())
        elif finished:
            raise checkpoint.refusal("it is finished and its single fits were not kept", "Load it")
        else:
            raise InputError(
                f"{out} holds an unfinished audit. Continue it with resume=True (--resume), or start afresh "
                "with overwrite=True (--overwrite)."
            )
        yield checkpoint
