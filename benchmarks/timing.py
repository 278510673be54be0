"""Timing at one thread, in CPU seconds, so that other load on the machine hardly counts."""

import platform
import time
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version

from threadpoolctl import threadpool_limits


def timed[Answer](call: Callable[[], Answer], repeats: int = 3, budget: float = 2.0) -> tuple[float, Answer]:
    """The least CPU time of up to `repeats` calls, and the answer. Repeats stop once `budget` is spent."""
    times: list[float] = []
    with threadpool_limits(1):
        while not times or (len(times) < repeats and sum(times) < budget):
            start = time.process_time()
            answer = call()
            times.append(time.process_time() - start)
    return min(times), answer


def print_versions(*packages: str) -> None:
    print(
        ", ".join([f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in packages)])
    )


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A Markdown table, a row at a time as the rows are measured."""
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
