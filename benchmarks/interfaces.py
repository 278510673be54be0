"""Every public function and command, on a small and a large input, by the clock on an idle machine.

python -m benchmarks.interfaces [core] [guides]
"""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

import stability_audit as sa
from benchmarks.audit_commands import seconds_of, warm_up
from benchmarks.processes import COMMAND
from benchmarks.timing import print_table
from benchmarks.workloads import lightgbm, numeric_table

# Rows, features and subjects.
SIZES = {"small": (300, 8, 50), "large": (20_000, 100, 2_000)}
REFITS = 10
EXPLAINERS = ("shap", "lime", "lime-continuous", "live", "break-down")
type Calls = Iterator[tuple[str, Callable[[], Any]]]


def core_calls(folder: Path, rows: int, features: int, subjects: int) -> Calls:
    table = numeric_table(rows, features, seed=1)
    table.to_csv(folder / "data.csv", index=False)
    X, y = table.drop(columns="y"), table["y"]
    model = lightgbm().fit(X, y)
    for method in EXPLAINERS:
        yield f"sa.explain, {method}", partial(sa.explain, model, X[: subjects // 10], X[-100:], method)
    for curve in ("partial_dependence", "ice", "m_plot", "ale"):
        yield f"sa.effects.{curve}", partial(getattr(sa.effects, curve), model, X, "x0")
    for summary in ("partial_dependences", "interactions", "tree_importance", "surrogate"):
        yield f"sa.effects.{summary}", partial(getattr(sa.effects, summary), model, X)
    yield "sa.effects.h_statistic", partial(sa.effects.h_statistic, model, X, ("x0", "x2"))
    yield "sa.effects.permutation_importance", partial(sa.effects.permutation_importance, model, X, y)

    audits = []
    options = {"subjects": subjects, "refits": REFITS, "track": False, "progress": False}
    yield "sa.audit, untracked", lambda: audits.append(sa.audit("boosting", X, y, **options))
    result = audits[0]
    yield "sa.audit_attributions", partial(sa.audit_attributions, result.attributions)
    yield "result.inter_similarity", result.inter_similarity
    yield "result.clusters", result.clusters
    yield "result.save", partial(result.save, folder / "saved")
    yield "result.to_csv", partial(result.to_csv, folder / "csv")
    yield "result.log, new store", result.log
    yield "sa.load", partial(sa.load, folder / "saved")
    yield "sa.compare", partial(sa.compare, [result, result])

    run = f"run data.csv --target=y --model=boosting --subjects={subjects} --refits={REFITS} --out=run"
    yield from commands(folder, run, "report run", "gate run", "compare saved run", "log run")


def job_calls(folder: Path, rows: int, features: int, subjects: int) -> Calls:
    """The calls of the guides. Their audits are of SHAP alone."""
    table = numeric_table(rows, features, seed=1)
    table.to_csv(folder / "data.csv", index=False)
    X, y = table.drop(columns="y"), table["y"]
    options = {
        "subjects": subjects,
        "refits": REFITS,
        "explainers": "shap",
        "track": False,
        "progress": False,
    }
    audit = partial(sa.audit, "boosting", X, **options)
    audits = []
    yield "sa.audit", lambda: audits.append(audit(y))
    yield "sa.audit, refits='auto'", partial(audit, y, refits="auto")
    yield "sa.audit, event=", partial(audit, np.exp(-y / y.std()), event=np.arange(rows) % 3 > 0)
    yield "sa.audit, time=", partial(audit, y, time=np.arange(rows))
    yield "sa.audit, input_noise='auto'", partial(audit, y, input_noise="auto")
    result = audits[0]
    result.save(folder / "saved")
    models = [lightgbm().fit(X[part::2], y[part::2]) for part in (0, 1)]
    yield "sa.compare, fitted models", partial(sa.compare, models, audit=result)
    yield "result.stable_features", result.stable_features
    yield "result.methods", result.methods
    yield "result.to_paper", partial(result.to_paper, folder / "paper")
    effects = ["permutation_importance", "interactions"]
    yield "sa.audit, with a tariff's effects", lambda: audits.append(audit(y, effects=effects))
    everyone = pd.concat([table, numeric_table(rows // 4, features, seed=2)], ignore_index=True)
    yield (
        "sa.effects.to_glm",
        partial(sa.effects.to_glm, audits[-1], "boosting", everyone, "y", test=everyone.index >= rows),
    )
    flags = f"data.csv --target=y --model=boosting --subjects={subjects} --refits={REFITS} --explainers=shap"
    yield from commands(folder, "paper saved --out=printed", f"tariff {flags} --save=tariff.xlsx")


def commands(folder: Path, *lines: str) -> Calls:
    for words in map(str.split, lines):
        yield f"stability-audit {words[0]}", partial(seconds_of, COMMAND, *words, folder=folder)


def seconds_at(
    calls: Callable[..., Calls], rows: int, features: int, subjects: int
) -> Iterator[tuple[str, str]]:
    with TemporaryDirectory() as folder:
        for name, call in calls(Path(folder), rows, features, subjects):
            with contextlib.chdir(folder):
                if calls is core_calls and name.startswith(("sa.explain", "sa.effects")) and rows < 1000:
                    call()  # The first call of a process loads the engine.
                start = perf_counter()
                call()
            yield name, f"{perf_counter() - start:.3f}"


def main() -> None:
    warnings.simplefilter("ignore", sa.effects.UnrealisticRowsWarning)
    warm_up("boosting")
    parts = {"core": core_calls, "guides": job_calls}
    for part in sys.argv[1:] or parts:
        pairs = zip(*(seconds_at(parts[part], *size) for size in SIZES.values()), strict=True)
        rows = ([f"`{name}`", small, large] for (name, small), (_, large) in pairs)
        print_table(["Call", "Small, s", "Large, s"], rows)
    starts = {
        "import stability_audit": [sys.executable, "-c", "import stability_audit"],
        "stability-audit --help": [COMMAND, "--help"],
        "stability-audit demo": [COMMAND, "demo"],
    }
    with TemporaryDirectory() as folder:
        rows = (
            [f"`{name}`", f"{seconds_of(*words, folder=Path(folder)):.2f}"] for name, words in starts.items()
        )
        print_table(["In a new process", "Seconds"], rows)


if __name__ == "__main__":
    main()
