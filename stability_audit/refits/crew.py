"""Shares work between this process and workers, which start once they pay and then stay for later audits."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue
from time import perf_counter
from typing import Any, ClassVar

from stability_audit.processes import Died, Worker
from stability_audit.refits.agreement import Trial

# A worker takes over a second to load. It pays for this much work, or once a single task takes this long.
_WORTH_SECONDS, _SLOW_TASK_SECONDS = 2.5, 1.0
# Beside a run this long one more worker costs little, and with it a crash no longer ends the caller.
_LONG_RUN_SECONDS = 20

# By process id, as a fork cannot use its parent's.
_idle: defaultdict[int, list[Worker]] = defaultdict(list)


def idle_workers() -> int:
    return len(_idle[os.getpid()])


@dataclass(eq=False)
class Work[Item: Hashable]:
    """What to do with each item: `here` in this process, or else `there`, which is sent to a worker."""

    here: Callable[[Item], Any]
    there: Callable[[Item], Any]
    # Gets each answer at once, even while the caller is busy with an item of its own.
    keep: Callable[[Item, Any], None] = lambda item, answer: None


@dataclass(eq=False)
class _Round:
    work: Work[Any]
    # Each item with its answer, or else its error.
    done: SimpleQueue[tuple[Any, Any, BaseException | None]] = field(default_factory=SimpleQueue)
    busy: set[Worker] = field(default_factory=set)
    # A thread of its own, so that no worker waits for the disk.
    keeper: ThreadPoolExecutor = field(default_factory=partial(ThreadPoolExecutor, 1))

    def finish(self, item: Any, answer: Any) -> None:
        try:
            self.work.keep(item, answer)
        except Exception as error:
            self.done.put((item, None, error))
        else:
            self.done.put((item, answer, None))

    def end(self) -> None:
        """What has been answered is still kept, and nothing after it."""
        for worker in list(self.busy):
            worker.kill()
        self.keeper.shutdown()


class Crew:
    """`size` tasks run at a time. With `helping`, the caller does one of them. Close it after use.

    A worker calls `warm_up` before it takes a task, so that nobody waits for one that is still loading,
    and `wind_down` when the crew is closed. With a `trial`, the caller does all tasks until that is passed.
    """

    # Over all crews, since many short audits are worth workers too.
    _seconds_alone: ClassVar[float] = 0

    def __init__(
        self,
        size: int,
        warm_up: Callable[[], None],
        *,
        helping: bool,
        wind_down: Callable[[], None] | None = None,
        trial: Trial | None = None,
    ) -> None:
        self._size, self._warm_up, self._helping = size, warm_up, helping
        self._wind_down, self._trial, self._cut_short = wind_down, trial, False
        self._workers: list[Worker] = []
        self._tasks: SimpleQueue[tuple[_Round, Any] | None] = SimpleQueue()
        self._start, self._last_seconds = perf_counter(), 0.0
        self.hire(only_idle=True)

    def do[Item: Hashable](
        self, items: Iterable[Item], work: Work[Item], meanwhile: Callable[[], None] | None = None
    ) -> Generator[tuple[Item, Any]]:
        """Yields each item with its answer as it finishes. Closing the generator stops the rest.

        The caller does `meanwhile` first, while the workers begin.
        """
        pending, self._cut_short = dict.fromkeys(items), True
        while pending:
            fatal, meanwhile = (yield from self._round(list(pending), work, pending, meanwhile)), None
            # Alone, each task that lost its worker shows whether it was the cause.
            for item in fatal:
                if (yield from self._round([item], work, pending)):
                    raise Died(item)
        self._cut_short = False

    def close(self) -> None:
        if self._trial:
            self._trial.end(at_once=self._cut_short)
        for _ in self._workers:
            self._tasks.put(None)
        _idle[os.getpid()] += self._workers

    def _round[Item: Hashable](
        self,
        items: list[Item],
        work: Work[Item],
        pending: dict[Item, None],
        meanwhile: Callable[[], None] | None = None,
    ) -> Generator[tuple[Item, Any], None, list[Item]]:
        """Goes on until a worker dies, and returns the items that cost one."""
        this, owed, fatal = _Round(work), len(items), []
        try:
            for item in items:
                self._tasks.put((this, item))
            if meanwhile:
                meanwhile()
            while owed:
                if not self._helping:
                    self.hire()
                elif this.done.empty():
                    self._help()
                try:
                    item, answer, error = this.done.get(timeout=1)  # Windows sees Ctrl-C only between waits
                except Empty:
                    continue
                owed -= 1
                if isinstance(error, Died):
                    fatal.append(item)
                    self._helping, owed = False, owed - self._withdraw()
                elif error:
                    raise error
                else:
                    del pending[item]
                    yield item, answer
        finally:
            self._withdraw()
            this.end()
        return fatal

    def _withdraw(self) -> int:
        count = 0
        with suppress(Empty):
            while self._tasks.get_nowait():
                count += 1
            self._tasks.put(None)  # the crew has been closed meanwhile, and a worker's thread waits for this
        return count

    def _help(self) -> None:
        with suppress(Empty):
            if task := self._tasks.get_nowait():
                self._do_here(*task)

    def _do_here(self, this: _Round, item: Any) -> None:
        start, slow = perf_counter(), threading.Timer(_SLOW_TASK_SECONDS, self.hire)
        slow.start()
        try:
            here, there = partial(this.work.here, item), partial(this.work.there, item)
            this.finish(item, self._trial.do(here, there) if self._trial else here())
        finally:
            slow.cancel()
            slow.join()
        seconds = perf_counter() - start
        # The lesser of two leaves out what is loaded once.
        ahead, self._last_seconds = self._tasks.qsize() * min(seconds, self._last_seconds), seconds
        if self._size > 1:
            Crew._seconds_alone += 0 if self._workers else seconds
            if not self._trial or self._trial.passed:
                self._helping = perf_counter() - self._start + ahead / self._size < _LONG_RUN_SECONDS
            if Crew._seconds_alone + ahead > _WORTH_SECONDS:
                self.hire()

    def hire(self, *, only_idle: bool = False) -> None:
        """Fill the crew now. It does so by itself once the work shows that this pays."""
        idle = _idle[os.getpid()]
        while len(self._workers) < self._size - self._helping:
            try:
                worker = idle.pop()
            except IndexError:
                if only_idle:
                    return
                worker, Crew._seconds_alone = Worker(), 0
            worker.start()
            self._workers.append(worker)
            threading.Thread(target=self._serve, args=(worker,), daemon=True).start()

    def _serve(self, worker: Worker) -> None:
        with worker.turn:
            with suppress(Exception):  # a task will meet the same error, and report it
                worker.call(self._warm_up)
            admitted = not self._trial or self._trial.admits(worker)
            while admitted and (task := self._tasks.get()):
                this, item = task
                this.busy.add(worker)
                try:
                    answer = worker.call(this.work.there, item)
                    this.busy.discard(worker)
                    this.keeper.submit(this.finish, item, answer)
                except BaseException as error:
                    this.busy.discard(worker)
                    this.done.put((item, None, error))
            if self._wind_down and worker.is_running:
                with suppress(Died):
                    worker.call(self._wind_down)
