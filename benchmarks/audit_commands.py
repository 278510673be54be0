"""Runs commands by the clock, each in a new process."""

import compileall
import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import stability_audit as sa
from benchmarks import workloads
from benchmarks.processes import COMMAND

_ROOT = Path(__file__).parent.parent


def seconds_of(*words: object, folder: Path) -> float:
    variables, log = os.environ | {"PYTHONPATH": str(_ROOT)}, folder / "log.txt"
    with log.open("wb") as file:
        start = perf_counter()
        done = subprocess.run([*map(str, words)], cwd=folder, env=variables, stdout=file, stderr=file)
        seconds = perf_counter() - start
    if done.returncode not in (0, 1, 3) or "Traceback" in log.read_text():
        raise RuntimeError(log.read_text())
    return seconds


def audit_seconds(data: Path, model: str, *flags: str, folder: Path | None = None) -> float:
    """Everything counts: start-up, reading the file, control fits, the report and a new MLflow store."""
    with TemporaryDirectory() as scratch:
        words = ["run", data, "--target=y", f"--model={model}", "--out=audit", *flags]
        return seconds_of(COMMAND, *words, folder=folder or Path(scratch))


def warm_up(*models: str) -> None:
    """Python and Numba compile once for each installation, and that is not an audit's cost."""
    compileall.compile_dir(Path(sa.__file__).parent, quiet=1)
    with TemporaryDirectory() as scratch:
        workloads.numeric_table(200).to_csv(data := Path(scratch, "data.csv"), index=False)
        for model in models:
            audit_seconds(data, model, "--refits=2", "--subjects=20", "--n-jobs=1", "--no-track")
