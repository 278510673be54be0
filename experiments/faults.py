"""Kills audits at random moments, and checks that they end as the undisturbed one does, bit for bit.

python -m experiments.faults
"""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from sklearn.datasets import load_diabetes

import stability_audit as sa

KILLS = 20


def audit(out: Path, **options: Any) -> sa.AuditResult:
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    return sa.audit("boosting", X, y, refits=20, out=out, resume=True, track=False, **options)


def same(first: sa.AuditResult, second: sa.AuditResult) -> bool:
    arrays = [
        np.array_equal(array, getattr(second.evidence[name], part))
        for name, evidence in first.evidence.items()
        for part, array in vars(evidence).items()
    ]
    ours, theirs = (result.tables | result.effect_tables for result in (first, second))
    # Only the timings may differ.
    return all(arrays) and all(ours[name].equals(theirs[name]) for name in ours.keys() - {"cost"})


def fits_in(out: Path) -> int:
    return len(list(out.glob("fits/*.npz")))


def killed_and_resumed(out: Path, fits: int) -> sa.AuditResult:
    """Each kill comes a random delay after a random number of fits. The last three aim at the saving."""
    rng = np.random.default_rng(0)
    for goal in [*np.sort(rng.integers(fits, size=KILLS - 3)), *[None] * 3]:
        process = subprocess.Popen([sys.executable, "-m", __spec__.name, out], stderr=subprocess.DEVNULL)
        before = time.time_ns()
        while not (_saving_since(out, before) if goal is None else fits_in(out) > goal):
            if process.poll() is not None:
                raise RuntimeError(f"The audit ended by itself, with code {process.returncode}.")
            time.sleep(0.005)
        time.sleep(rng.uniform(0, 0.1))
        process.kill()
        assert process.wait() == -signal.SIGKILL
        print(
            f"killed with {fits_in(out)} of {fits} fits done{', while saving' * (goal is None)}", flush=True
        )
    return audit(out)


def _saving_since(out: Path, moment: int) -> bool:
    try:
        return (out / "saving.partial").stat().st_mtime_ns > moment
    except FileNotFoundError:
        return False


def on_dask_with_a_killed_worker(out: Path, fits: int) -> sa.AuditResult:
    from distributed import Client

    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with Client(n_workers=2, threads_per_worker=1, **options) as client:
        victim = next(iter(client.run(os.getpid).values()))

        def kill_midway() -> None:
            while fits_in(out) < fits // 2:
                time.sleep(0.05)
            os.kill(victim, signal.SIGKILL)
            print(f"killed a Dask worker with {fits_in(out)} of {fits} fits done", flush=True)

        threading.Thread(target=kill_midway, daemon=True).start()
        return audit(out, client=client)


def main() -> None:
    with TemporaryDirectory() as scratch:
        os.environ["TMPDIR"] = scratch
        undisturbed = audit(Path(scratch, "undisturbed"), n_jobs=1)
        for disturb in (killed_and_resumed, on_dask_with_a_killed_worker):
            equal = same(undisturbed, disturb(Path(scratch, disturb.__name__), undisturbed.record.fits))
            print(f"{disturb.__name__}: {'equal' if equal else 'DIFFERENT'}")
            if not equal:
                sys.exit(1)


if __name__ == "__main__":
    audit(Path(sys.argv[1])) if sys.argv[1:] else main()
