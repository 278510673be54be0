"""Times a whole command by the clock, with the peak memory of all its processes."""

import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

COMMAND = str(Path(sys.executable).with_name("stability-audit"))


@dataclass(frozen=True)
class Usage:
    seconds: float
    gigabytes: float


def measured(command: Sequence[object], folder: Path) -> Usage:
    """Memory is the resident size, summed over the processes, so shared libraries count in each."""
    start, peak = time.perf_counter(), 0
    with (folder / "log.txt").open("wb") as log:
        process = subprocess.Popen([str(word) for word in command], cwd=folder, stdout=log, stderr=log)
        root = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in [root, *root.children(True)]))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
    if process.returncode not in (0, 1, 3):
        raise RuntimeError((folder / "log.txt").read_text())
    return Usage(time.perf_counter() - start, peak / 1e9)
