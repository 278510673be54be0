"""Checks the verdict and its statistics, and prints the tables that docs/calibration.md summarises."""

import argparse
import time
import warnings
from pathlib import Path

from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from experiments.calibration import (
    alarms,
    causes,
    change,
    coverage,
    dependence,
    distribution,
    gate,
    real_tables,
    reasons,
    selection,
    settling,
    shipping,
    stopping,
    survival,
    truth,
)

STUDIES = {
    "truth": truth.report,
    "gate": gate.report,
    "dependence": dependence.report,
    "reasons": reasons.report,
    "selection": selection.report,
    "shipping": shipping.report,
    "distribution": distribution.report,
    "change": change.report,
    "alarms": alarms.report,
    "coverage": coverage.report,
    "causes": causes.report,
    "settling": settling.report,
    "stopping": stopping.report,
    "survival": survival.report,
    "real_tables": real_tables.report,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=STUDIES, action="append", help="run this study; repeat for more")
    parser.add_argument("--data", type=Path, help="folder with the insurance, heart and Parkinsons tables")
    arguments = parser.parse_args()
    # The small networks stop early on purpose.
    warnings.simplefilter("ignore", ConvergenceWarning)
    for name in arguments.only or STUDIES:
        print(f"\n## {name}\n")
        start = time.process_time()
        with threadpool_limits(1):
            STUDIES[name](arguments.data)
        print(f"\n{time.process_time() - start:.0f} CPU seconds", flush=True)


if __name__ == "__main__":
    main()
