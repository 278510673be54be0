"""A whole audit with LIME, saved with its report, as the table gets wider.

python -m benchmarks.wide [--widths N ...]
"""

import argparse
import resource
import subprocess
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timing import print_table, print_versions, timed

ROWS, SUBJECTS, REFITS = 200, 32, 2
HERE = Path(__file__).parents[1]


def audit(width: int) -> None:
    import numpy as np
    import pandas as pd
    from sklearn.linear_model import Ridge

    import stability_audit as sa

    rng = np.random.default_rng(0)
    # As genes do, the features come in correlated modules.
    modules = rng.normal(size=(ROWS, width // 10))
    X = pd.DataFrame(2 * modules.repeat(10, axis=1) + rng.normal(size=(ROWS, width))).add_prefix("gene ")
    y = modules[:, :3].sum(axis=1) + rng.normal(size=ROWS)
    with TemporaryDirectory() as folder:
        options = {"subjects": SUBJECTS, "refits": REFITS, "n_jobs": 1, "track": False, "progress": False}
        sa.audit(Ridge(), X, y, explainers=["lime"], out=Path(folder, "audit"), **options)


def measured(width: int) -> tuple[float, float]:
    """CPU seconds and peak gigabytes, in a process of its own."""
    command = [sys.executable, "-c", f"from benchmarks.wide import report; report({width})"]
    answer = subprocess.run(command, cwd=HERE, stdout=subprocess.PIPE, check=True)
    seconds, gigabytes = map(float, answer.stdout.split())
    return seconds, gigabytes


def report(width: int) -> None:
    warnings.simplefilter("ignore")
    audit(30)  # for the imports and the kernels
    print(timed(lambda: audit(width), 1)[0], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)


def row(width: int) -> list[str]:
    seconds, gigabytes = measured(width)
    return [f"{width:,}", f"{seconds:.1f} s", f"{1000 * seconds / width:.1f} s", f"{gigabytes:.1f} GB"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", type=int, nargs="+", default=[1_000, 3_000, 5_000, 10_000, 20_000])
    widths = parser.parse_args().widths
    print_versions("numba", "numpy", "pandas", "scikit-learn")
    print_table(["Features", "Audit", "For 1,000 features", "Memory"], map(row, widths))


if __name__ == "__main__":
    main()
