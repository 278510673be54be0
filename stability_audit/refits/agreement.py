"""Whether a fit comes out the same when it is made again, later or in a worker."""

import threading
import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from copy import deepcopy
from functools import partial
from math import inf
from typing import Any

import numpy as np

from stability_audit.errors import AuditWarning
from stability_audit.processes import Died, Worker
from stability_audit.refits.probe import Outcome

# Wide enough for another processor's rounding, and far below what any change of model does.
_TOLERANCE = 1e-6
# Where training is not repeatable, a gap this many times that between two tries is another recipe's.
_BEYOND_CHANCE = 10
_ALONE = (
    "The audit goes on without workers, which is slower, since a fit that one of them repeated {}. Your "
    "process has a state that they lack, such as a module's variable that was changed after import, a "
    "monkeypatch or a library's global setting. To use workers, set it inside the training function."
)


def difference(first: Outcome, second: Outcome) -> str | None:
    return next((what for what, gap in _gaps(first, second).items() if gap > _TOLERANCE), None)


class Trial:
    """Workers get no fit until one has repeated the caller's first, as the caller's state is the truth."""

    def __init__(self) -> None:
        self.passed = False
        self._task: Future[Callable[[], Outcome]] = Future()
        self._ours: Future[Outcome] = Future()
        self._one_worker = threading.Lock()
        self._busy: Worker | None = None
        self._objection: str | None = None
        self._warned = self._ended = False

    def do(self, here: Callable[[], Outcome], there: Callable[[], Outcome]) -> Outcome:
        """Does a fit in the caller. A worker may start on the first one at once."""
        if self._objection and not self._warned:
            self._warned = True
            warnings.warn(_ALONE.format(self._objection), AuditWarning, stacklevel=2)
        if self._task.done():
            return here()
        self._task.set_result(there)
        outcome = here()
        self._ours.set_result(deepcopy(outcome))  # the audit takes the attributions out of it
        return outcome

    def admits(self, worker: Worker) -> bool:
        """Waits for the verdict. If it goes against them, the workers are ended: they may be stale."""
        with self._one_worker:
            if not (self.passed or self._objection):
                try:
                    self._objection = self._objection_to(worker)
                except CancelledError:
                    return False
                self.passed = not self._objection
        if self._objection:
            worker.kill()
        return self.passed

    def end(self, *, at_once: bool) -> None:
        """Unless `at_once`, the worker finishes its fit, and thus stays warm."""
        self._ended = True
        self._task.cancel()
        self._ours.cancel()
        if at_once and (worker := self._busy):
            worker.kill()

    def _objection_to(self, worker: Worker) -> str | None:
        repeat = partial(self._repeat, worker, self._task.result())
        try:
            theirs, ours = repeat(), self._ours.result()
            what = difference(ours, theirs)
            if what and _gaps(ours, theirs)[what] > _BEYOND_CHANCE * _gaps(theirs, repeat()).get(what, inf):
                return f"gave other {what}"
        except CancelledError:
            raise
        except Died:
            return "ended that worker"
        except Exception as error:
            return f"failed ({(str(error) or repr(error)).splitlines()[-1]})"
        return None

    def _repeat(self, worker: Worker, task: Callable[[], Outcome]) -> Any:
        self._busy = worker
        try:
            if self._ended:
                raise CancelledError
            return worker.call(task)
        finally:
            self._busy = None


def _gaps(first: Outcome, second: Outcome) -> dict[str, float]:
    gaps = {"model outputs": _gap(first.signature, second.signature)}
    # Readings on another basis rest on what the whole-part fits settled.
    for name, reading in second.readings.items() if first.basis == second.basis else ():
        arrays = {
            key: own for key, own in first.readings.get(name, {}).items() if isinstance(own, np.ndarray)
        }
        gaps[f"results from the {name}"] = max((_gap(arrays[key], reading[key]) for key in arrays), default=0)
    return gaps


def _gap(first: Any, second: Any) -> float:
    """The largest difference, as a share of the largest value."""
    if first.shape != second.shape:
        return inf
    both = np.nan_to_num(np.array([first, second], float), posinf=0, neginf=0)
    return float(np.abs(both[0] - both[1]).max(initial=0) / (np.abs(both).max(initial=0) or 1))
