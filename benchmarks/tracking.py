"""What the report and logging cost on the demo's audit, into a new SQLite store.

python -m benchmarks.tracking
"""

import time
from collections.abc import Callable
from contextlib import chdir
from dataclasses import replace
from tempfile import TemporaryDirectory

import psutil
from sklearn.datasets import load_diabetes

import stability_audit as sa
from benchmarks.timing import print_table, print_versions
from stability_audit.tracking import start_early


def measured(step: str, call: Callable[[], object]) -> tuple[str, ...]:
    def clocks() -> tuple[float, float, float]:
        children = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
        return time.process_time(), children, time.perf_counter()

    before = clocks()
    call()
    return (step, *(f"{end - start:.2f}" for start, end in zip(before, clocks(), strict=True)))


def main() -> None:
    print_versions("mlflow")
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    result = sa.audit("linear", X, y, n_jobs=1, track=False, progress=False)
    result.cluster_all()
    # The same audit would be found in the store, and not be written again.
    another = replace(result, record=replace(result.record, seconds={"total": 1}))
    tracking = sa.Tracking(uri="sqlite:///mlflow/mlflow.db")

    def first() -> None:
        start_early()
        result.save("audit")
        result.log(tracking)

    with TemporaryDirectory() as folder, chdir(folder):
        steps = {"Report, saving and first log": first, "A further log": lambda: another.log(tracking)}
        header = ["Step", "CPU s, caller", "CPU s, second process", "Clock s"]
        print_table(header, (measured(*step) for step in steps.items()))


if __name__ == "__main__":
    main()
