"""False alarms and power of the test for changed explanations, and whether drift shows in its period."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

import stability_audit as sa
from benchmarks.timing import print_table
from experiments.calibration.common import MODELS, audit, simulated
from stability_audit.data.schema import Floats

_ROWS = 600
_QUICK = {"cv": 2, "independent": True, "refits": 20}


def _scaled(factor: float) -> Callable[[Floats], Floats]:
    return lambda X: np.c_[factor * X[:, :1], X[:, 1:]]


def _shifted(share: float, by: float) -> Callable[[Floats], Floats]:
    return lambda X: np.c_[X[:, 0] + by * (np.arange(len(X)) < share * len(X)), X[:, 1:]]


# What goes wrong with the leading feature, which is the first, in the new training rows.
FAULTS: dict[str, Callable[[Floats], Floats]] = {
    "swapped with another column": lambda X: X[:, [-1, *range(1, X.shape[1] - 1), 0]],
    "10 times as large": _scaled(10),
    "2 times as large": _scaled(2),
    "1.5 times as large": _scaled(1.5),
    "1.2 times as large": _scaled(1.2),
    "shifted by 3 SD in half of the rows": _shifted(0.5, 3),
    "shifted by 3 SD in all rows": _shifted(1, 3),
    "shifted by 1 SD in all rows": _shifted(1, 1),
    "shifted by 0.5 SD in all rows": _shifted(1, 0.5),
}
WINDOWS = {"independent samples": _ROWS, "windows that overlap by 90%": _ROWS // 10}


def trial(model: Any, signal: str, seed: int, faults: Any = FAULTS) -> pd.DataFrame:
    """One old version against each kind of new one: as audits, and as two fitted models."""
    X, y = simulated(2 * _ROWS + 100, signal, [16, seed])
    own = _QUICK | {"subjects": X[-60:], "background": X[-100:-60]}
    fresh = slice(_ROWS, 2 * _ROWS)
    tables = {name: (X[step : step + _ROWS], y[step : step + _ROWS]) for name, step in WINDOWS.items()}
    tables |= {name: (fault(X[fresh]), y[fresh]) for name, fault in faults.items()}
    old, deployed, rows = (
        audit(model, X[:_ROWS], y[:_ROWS], **own),
        clone(model).fit(X[:_ROWS], y[:_ROWS]),
        [],
    )
    for name, table in tables.items():
        reseeded = clone(model).set_params(
            **{"random_state": 1} if "random_state" in model.get_params() else {}
        )
        for kind, comparison in {
            "audits": sa.compare([old, audit(model, *table, seed=1, **own)]),
            "models": sa.compare([deployed, reseeded.fit(*table)], audit=old),
        }.items():
            step = comparison.history.iloc[0]
            named = step["feature"] in (
                str(old.features[0]),
                str(old.features[-1]) * name.startswith("swapped"),
            )
            rows.append({"case": name, "kind": kind, "status": step["status"], "named": named})
    return pd.DataFrame(rows)


def drift(model: Any, seed: int, *, planted: bool) -> list[int]:
    """The periods that are named. The leading feature may lose its effect from the fourth of six on."""
    X, y = simulated(1800, "strong", [17, seed])
    X[900:, 0] = np.random.default_rng(seed).permutation(X[900:, 0]) if planted else X[900:, 0]
    result = audit(model, X, y, time=np.arange(len(y)), cv=2, refits=4, subjects=40, background=30)
    periods = result.table("periods")
    return list(periods.index[(periods["change_low"] > 0) & (periods["change"] > 0.05)])


def report(data: Path | None, data_sets: int = 20) -> None:
    names, found = ("ridge", "forest", "boosting"), {}
    for name in names:
        found[name] = pd.concat([trial(MODELS[name](), "strong", seed) for seed in range(data_sets)])
        print(f"{name} is done", file=sys.stderr, flush=True)
        found[f"{name}, weak"] = pd.concat(
            [trial(MODELS[name](), "weak", seed, {}) for seed in range(data_sets)]
        )

    def cell(table: pd.DataFrame, case: str, count: Callable[[pd.DataFrame], pd.Series]) -> str:
        own = table[table["case"] == case]
        return " / ".join(map(str, count(own).groupby(own["kind"]).sum()))

    print(f"Of {data_sets}, as audits / as fitted models.\n")
    print_table(
        ["Model", *(f"{window}: {status}" for window in WINDOWS for status in ("fail", "inconclusive"))],
        (
            [name]
            + [
                cell(table, window, lambda own, status=status: own["status"] == status)
                for window in WINDOWS
                for status in ("fail", "inconclusive")
            ]
            for name, table in found.items()
        ),
    )
    print()
    print_table(
        ["The leading feature is", *names],
        (
            [
                fault,
                *(cell(found[n], fault, lambda own: (own["status"] == "fail") & own["named"]) for n in names),
            ]
            for fault in FAULTS
        ),
    )
    faulty = pd.concat([found[name] for name in names]).loc[lambda table: table["case"].isin(FAULTS)]
    print()
    print_table(
        ["The leading feature is", "Passes, of all three models"],
        ([fault, cell(faulty, fault, lambda own: own["status"] == "pass")] for fault in FAULTS),
    )
    print()
    print_table(
        ["Model", "Only the right period is named", "Without a change, any is named"],
        (
            [
                name,
                sum(drift(MODELS[name](), seed, planted=True) == [4] for seed in range(data_sets)),
                sum(bool(drift(MODELS[name](), seed, planted=False)) for seed in range(data_sets)),
            ]
            for name in names
        ),
    )
