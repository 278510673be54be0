"""How time and memory grow, by the clock and over all processes, on an idle machine.

python -m benchmarks.scale [--data DIR]      (needs 8 GB of temporary disk; --data adds the insurance table)
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from joblib import cpu_count

from benchmarks.processes import COMMAND, Usage, measured
from benchmarks.timing import print_table
from benchmarks.workloads import numeric_table

BASE = {"rows": 25_000, "subjects": 500, "refits": 10}
SHAPES = [(2_000, 100, 500), (20_000, 10, 500), (20_000, 100, 500)]
STATISTICS = """
import numpy, stability_audit
values = numpy.load("values.npy", mmap_mode="r")
pairs = numpy.arange(values.shape[1]).reshape(-1, 2)
stability_audit.audit_attributions({"shap": values}, pairs).clusters()
"""


def whole_audit(data: Path | None, *flags: str, rows: int = 0) -> tuple[Usage, float]:
    """An audit's usage, and the seconds of it that were not fits shared evenly among the cores."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if data is None:
            numeric_table(rows).to_parquet(data := folder / "data.parquet")
        usage = measured([COMMAND, "run", data, "--model=boosting", "--out=audit", *flags], folder)
        seconds = json.loads((folder / "audit" / "summary.json").read_text())["record"]["seconds"]
    return usage, usage.seconds - sum(
        seconds[part] for part in ("training", "explaining", "effects")
    ) / cpu_count()


def audit_row(name: str, usage: Usage, serial: float) -> list[str]:
    one_core = serial + (usage.seconds - serial) * cpu_count()
    return [
        name,
        f"{usage.seconds:.0f} s",
        f"{usage.gigabytes:.2f} GB",
        f"{serial:.0f} s",
        f"{serial / one_core:.0%}",
    ]


def audit_rows(data: Path | None) -> Iterator[list[str]]:
    for grown in [None, *BASE]:
        size = {name: value * (10 if name == grown else 1) for name, value in BASE.items()}
        flags = ["--target=y", f"--subjects={size['subjects']}", f"--refits={size['refits']}"]
        name = ", ".join(f"{value:,} {name}" for name, value in size.items())
        yield audit_row(name, *whole_audit(None, *flags, rows=size["rows"]))
    if data:
        flags = ["--target=ClaimNb", "--exposure=Exposure", "--id=IDpol"]
        yield audit_row(
            "Insurance, all defaults", *whole_audit(data.absolute() / "freMTPL2freq.csv.gz", *flags)
        )


def statistics_row(shape: tuple[int, int, int]) -> list[str]:
    subjects, refits, features = shape
    rng = np.random.default_rng(0)
    slopes = 1 / np.arange(1, features + 1) + 0.05 * rng.normal(size=(refits, features))
    with TemporaryDirectory() as scratch:
        values = np.lib.format.open_memmap(Path(scratch, "values.npy"), "w+", np.float64, shape)
        for subject in range(subjects):
            values[subject] = slopes * rng.normal(size=features)
        values.flush()
        usage = measured([sys.executable, "-c", STATISTICS], Path(scratch))
    return [f"{subjects:,} x {refits} x {features}", f"{usage.seconds:.0f} s", f"{usage.gigabytes:.2f} GB"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    header = ["Audit", "Time", "Peak memory", "Serial time", "Serial share of one core's time"]
    print_table(header, audit_rows(parser.parse_args().data))
    print_table(["Subjects x refits x features", "Time", "Peak memory"], map(statistics_row, SHAPES))


if __name__ == "__main__":
    main()
