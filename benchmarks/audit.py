"""A whole `stability-audit run` beside the hand-written loop, by the clock, on all cores of an idle machine.

python -m benchmarks.audit [--data DIR] [CASE ...]      (the study needs --data, and PyTorch)
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, cpu_count, delayed

import stability_audit as sa
from benchmarks import by_hand, workloads
from benchmarks.audit_commands import audit_seconds, seconds_of, warm_up
from benchmarks.timing import print_table, print_versions

STUDY_SITE = "PITT"
# What the hand-written loop needs before its first refit: its imports, here and in joblib's workers.
START_BY_HAND = """
from joblib import Parallel, cpu_count, delayed
from benchmarks import by_hand, workloads
Parallel(-1)(delayed(id)((by_hand.refit, workloads.pipeline)) for _ in range(cpu_count()))
"""


@dataclass(frozen=True)
class Case:
    table: Callable[[], pd.DataFrame]
    model: Callable[..., Any]
    timed_subjects: int = 50
    # The share of the other rows that a refit trains on, and the flags that differ from the defaults.
    share: float = 0.5
    flags: tuple[str, ...] = ()
    refits: int = 30


class OneSite:
    """Holds out one site of the study, which is about one seventeenth of its work."""

    def split(self, X: Any, y: Any, groups: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        yield np.flatnonzero(groups != STUDY_SITE), np.flatnonzero(groups == STUDY_SITE)


def study(data: Path) -> Case:
    from experiments.brain_age.cohort import build_cohort
    from experiments.brain_age.network import train_network

    def table() -> pd.DataFrame:
        return build_cohort(data / "abide_raw").rename(columns={"age": "y"})

    return Case(table, train_network, 5, 0.8, ("--sites=site", "--cv=benchmarks.audit:OneSite"), 100)


def ours(case: Case, folder: Path, *flags: str) -> tuple[float, sa.AuditResult]:
    case.table().to_csv(data := folder / "data.csv", index=False)
    model = f"{case.model.__module__}:{case.model.__name__}"
    seconds = audit_seconds(data, model, *flags, *case.flags, folder=folder)
    return seconds, sa.load(folder / "audit")


def theirs(case: Case, result: sa.AuditResult) -> by_hand.Seconds:
    """One refit on each core at once, with the audit's subjects and background, scaled to all refits."""
    table = case.table().reset_index(drop=True)
    X, cores = table[result.features], cpu_count()
    subjects, background = X.loc[result.subjects], X.loc[result.local["background"].index]
    draws = [X.drop(result.subjects).sample(frac=case.share, random_state=seed) for seed in range(cores)]
    refits = Parallel(cores)(
        delayed(by_hand.refit)(
            case.model, rows, table["y"][rows.index], subjects, background, case.timed_subjects, i
        )
        for i, rows in enumerate(draws)
    )
    return by_hand.Seconds(*np.mean([astuple(each) for each in refits], axis=0) * case.refits / cores)


def rows_of(name: str, case: Case, both: list[str], start: float) -> Iterator[list[str]]:
    hand = None
    for explainers in both:
        with TemporaryDirectory() as scratch:
            seconds, result = ours(case, Path(scratch), f"--explainers={explainers}")
            hand = hand or theirs(case, result)
        with TemporaryDirectory() as scratch:
            early, settled = ours(case, Path(scratch), f"--explainers={explainers}", "--refits=auto")
        total = hand.training + hand.shap + hand.lime * ("lime" in explainers)
        training = result.record.seconds["training"] / cpu_count()
        yield [
            name,
            explainers,
            f"{total:.0f} s",
            f"{seconds:.1f} s",
            f"{total / seconds:.1f}x",
            f"{(total + start) / seconds:.1f}x",
            f"{training:.1f} s",
            f"{early:.1f} s ({settled.record.fits} fits)",
            f"{total / early:.1f}x",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    cases = {
        "lightgbm": Case(workloads.numeric_table, workloads.lightgbm),
        "forest": Case(workloads.numeric_table, workloads.forest),
        "pipeline": Case(workloads.mixed_table, workloads.pipeline),
        "opaque": Case(workloads.numeric_table, workloads.opaque),
    } | ({"study": study(arguments.data)} if arguments.data else {})
    print_versions("shap", "lime", "scikit-learn", "lightgbm")
    warm_up("benchmarks.workloads:lightgbm", "benchmarks.workloads:opaque")
    with TemporaryDirectory() as scratch:
        start = seconds_of(sys.executable, "-c", START_BY_HAND, folder=Path(scratch))
    print(
        "By hand: timed on one refit for each core and scaled to all. lime and PermutationExplainer are "
        f"timed on 50 subjects (5 in the study) and scaled. Its start-up takes {start:.1f} s more."
    )
    header = [
        "Model",
        "Explainers",
        "By hand",
        "stability-audit",
        "Ratio",
        "With its start-up",
        "Our training",
        "With `--refits auto`",
        "Ratio",
    ]
    rows = (
        rows_of(name, cases[name], ["shap,lime"] if name == "study" else ["shap,lime", "shap"], start)
        for name in arguments.cases or cases
    )
    print_table(header, chain.from_iterable(rows))


if __name__ == "__main__":
    main()
