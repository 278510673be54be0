"""How many fits refits="auto" saves, and whether its verdicts are those of 30 refits."""

from pathlib import Path

import pandas as pd

from benchmarks.timing import print_table
from experiments.calibration.common import MODELS, audit, simulated
from experiments.calibration.gate import JUST_SHORT

# The model, the signal in words and as a share, and the number of data sets.
_CASES = [
    *((model, words, words, 40) for words in ("strong", "none") for model in ("ridge", "boosting")),
    ("forest", "strong", "strong", 20),
    *((model, "just too weak", JUST_SHORT[model][0], 100) for model in ("ridge", "boosting")),
    ("boosting", "medium", "medium", 40),
]


def trial(model: str, signal: str | float, seed: int) -> dict[str, object]:
    X, y = simulated(400, signal, [18, seed])
    options = {"subjects": 80, "background": 30, "seed": seed}
    early = audit(MODELS[model](), X, y, refits="auto", **options)
    # One that did not stop has the very fits of 30 refits.
    whole = early if early.record.refits == 30 else audit(MODELS[model](), X, y, **options)
    return {"auto": early.verdict.status, "whole": whole.verdict.status, "fits": early.record.fits}


def report(data: Path | None) -> None:
    def row(model: str, words: str, signal: str | float, data_sets: int) -> list[object]:
        found = pd.DataFrame(trial(model, signal, seed) for seed in range(data_sets))
        passes = [(found[name] == "pass").sum() for name in ("auto", "whole")]
        same = (found["auto"] == found["whole"]).sum()
        return [model, words, data_sets, f"{found['fits'].mean():.0f}", *passes, same]

    header = ["Model", "Signal", "Data sets", "Mean fits, of 47", "Passes", "With 30 refits", "Same verdict"]
    print_table(header, (row(*case) for case in _CASES))
