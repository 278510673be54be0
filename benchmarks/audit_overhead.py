"""What an audit costs beside its training, and what `n_jobs` changes, by the clock on an idle machine.

python -m benchmarks.audit_overhead [bare] [jobs]
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from joblib import cpu_count

from benchmarks import workloads
from benchmarks.audit_commands import audit_seconds, seconds_of, warm_up
from benchmarks.processes import COMMAND
from benchmarks.timing import print_table, print_versions
from stability_audit.api.audit import Planned

LIGHTGBM = "benchmarks.workloads:lightgbm"
BARE_SCRIPT = """
import json
import pandas as pd
from lightgbm import LGBMRegressor

X = pd.read_csv("data.csv")
y = X.pop("y")
for rows, labels in json.load(open("fits.json")):
    LGBMRegressor(n_jobs=1, verbose=-1).fit(X.iloc[rows], y.to_numpy()[labels])
"""
# Rows, features, the model and further flags.
JOBS = {
    "small, quick fits": (300, 8, "linear"),
    "small, slow fits": (300, 8, "mlp", "--subjects=60"),
    "large, quick fits": (20_000, 100, "linear", "--subjects=2000", "--refits=10"),
    "large, slow fits": (20_000, 100, "boosting", "--subjects=2000", "--refits=10"),
}


def least(call: Callable[[], float], repeats: int = 3, budget: float = 10) -> float:
    """Repeats stop once `budget` seconds are spent."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < budget:
        times.append(call())
    return min(times)


def against_training(folder: Path) -> Iterator[list[str]]:
    table = workloads.numeric_table(3_000)
    table.to_csv(data := folder / "data.csv", index=False)
    plan = Planned.of(workloads.lightgbm(), table, "y", {"explainers": "shap"}).setup.job.plan
    fits = [(rows := plan.training_rows(fit), plan.label_rows(fit, rows)) for fit in plan.fits]
    (folder / "fits.json").write_text(json.dumps([[each.tolist() for each in fit] for fit in fits]))
    bare = least(partial(seconds_of, sys.executable, "-c", BARE_SCRIPT, folder=folder))
    yield [f"A script that trains the {len(fits)} models on one core", f"{bare:.1f}", ""]
    run = partial(audit_seconds, data, LIGHTGBM, "--explainers=shap")
    ours = min(run(folder=folder), run())
    yield ["`stability-audit run`", f"{ours:.1f}", f"{ours / bare:.2f}x"]
    for words in (["gate", "audit"], ["compare", "audit", "audit"]):
        seconds = least(partial(seconds_of, COMMAND, *words, folder=folder), 5)
        yield [f"`stability-audit {words[0]}`", f"{seconds:.2f}", ""]


def by_jobs(folder: Path, settings: list[int]) -> Iterator[list[str]]:
    for name, (rows, features, model, *flags) in JOBS.items():
        workloads.numeric_table(rows, features, seed=2).to_csv(data := folder / "jobs.csv", index=False)
        run = partial(audit_seconds, data, model, *flags)
        default, *others = (least(partial(run, f"--n-jobs={jobs}"), budget=7) for jobs in (-1, *settings))
        times = [f"{seconds:.1f} s" for seconds in (default, *others)]
        yield [f"{name} (`{model}`)", *times, f"{default / min(others) - 1:+.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["bare", "jobs"])
    parts = parser.parse_args().parts
    print_versions("scikit-learn", "lightgbm", "mlflow")
    warm_up(LIGHTGBM, "mlp")
    with TemporaryDirectory() as folder:
        if "bare" in parts:
            print_table(["", "Seconds", "Against the script"], against_training(Path(folder)))
        if "jobs" in parts:
            settings = sorted({1, 2, cpu_count()})
            header = [
                "Case",
                "Default",
                *(f"`n_jobs={jobs}`" for jobs in settings),
                "Default against the best",
            ]
            print_table(header, by_jobs(Path(folder), settings))


if __name__ == "__main__":
    main()
