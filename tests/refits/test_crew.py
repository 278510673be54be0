"""How work is shared between the caller and workers."""

import os
import re
import sys
import threading
import time
import warnings
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_info, threadpool_limits

import stability_audit as sa
from stability_audit.processes import Died, Worker
from stability_audit.refits import crew, workers
from stability_audit.refits.agreement import Trial
from stability_audit.refits.crew import Crew, Work
from tests.samples import assert_same_audit, linear_table, quick_audit

X, y = linear_table()


@pytest.fixture(autouse=True)
def hired(monkeypatch):
    """Two cores, no workers yet, and a clock that a busy machine does not run out."""
    idle = defaultdict(list)
    monkeypatch.setattr(crew, "_idle", idle)
    monkeypatch.setattr("stability_audit.refits.workers.effective_n_jobs", lambda asked: min(asked % 3, 2))
    for limit in ("_WORTH_SECONDS", "_SLOW_TASK_SECONDS", "_LONG_RUN_SECONDS"):
        monkeypatch.setattr(crew, limit, 600)
    yield idle[os.getpid()]
    for worker in idle[os.getpid()]:
        worker.kill()


def pids(items, *, helping=True):
    with closing(Crew(2, int, helping=helping)) as team:
        return dict(team.do(items, Work(lambda _: os.getpid(), lambda _: os.getpid())))


def test_a_short_audit_starts_no_worker_and_leaves_the_caller_as_it_was(hired):
    def train(X, y):
        assert joblib.cpu_count() == 1
        assert {pool["num_threads"] for pool in threadpool_info()} == {1}
        return Ridge().fit(X, y + np.random.normal(size=len(y)))  # noqa: NPY002

    def state():
        return dict(os.environ), threadpool_info(), np.random.get_state()[1].tolist()  # noqa: NPY002

    with threadpool_limits(2):
        quick_audit(Ridge(), X, y)  # loads every library
        before = state()
        quick_audit(train, X, y, n_jobs=-1)
        assert state() == before
    assert not hired


def test_the_threads_that_the_caller_gave_pytorch_are_not_for_fits():
    torch = pytest.importorskip("torch")

    def train(X, y):
        counts = re.findall(r"(?:get_num|max)_threads\(\) : (\d+)", torch.__config__.parallel_info())
        assert set(counts) == {"1"}
        return Ridge().fit(X, y)

    usual = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        quick_audit(train, X, y, n_jobs=-1)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(usual)


def test_a_fit_that_loads_a_library_with_threads_is_done_again_on_one(monkeypatch):
    late, threads = SimpleNamespace(filepath="late", num_threads=8), []
    pools = SimpleNamespace(lib_controllers=[])

    @contextmanager
    def limit(limits):
        late.num_threads = limits if pools.lib_controllers else 8
        yield

    def train(X, y):
        pools.lib_controllers = [late]
        threads.append(late.num_threads)
        return Ridge().fit(X, y)

    pools.limit = limit
    monkeypatch.setattr("stability_audit.refits.work._thread_pools", lambda _: pools)
    fits = quick_audit(train, X, y).record.fits
    assert threads == [8] + [1] * fits


def test_fits_shared_with_a_worker_give_the_same_audit(monkeypatch, tmp_path):
    monkeypatch.setattr(crew, "_SLOW_TASK_SECONDS", 0)
    caller, seen = os.getpid(), tmp_path / "a worker has fitted"

    def train(X, y):
        if os.getpid() != caller and len(X) < 60:
            seen.touch()
        while len(X) < 60 and not seen.exists():
            time.sleep(0.05)
        return Ridge().fit(X, y)

    shared, alone = (
        quick_audit(train, X, y, explainers=("shap", "lime"), n_jobs=jobs, out=tmp_path / str(jobs))
        for jobs in (-1, 1)
    )
    assert_same_audit(shared, alone)
    assert shared.drawn == alone.drawn
    for name, tables in alone.cluster_tables.items():
        assert all(table.equals(shared.cluster_tables[name][key]) for key, table in tables.items())


@pytest.fixture
def after_the_trial(monkeypatch):
    """Hires at once, and lets the caller start on its second fit only when the trial is over."""
    monkeypatch.setattr(crew, "_SLOW_TASK_SECONDS", 0)
    monkeypatch.setattr(crew, "_WORTH_SECONDS", -1)
    monkeypatch.setattr(crew, "_LONG_RUN_SECONDS", 0)
    verdicts, over = [], threading.Event()

    class Awaited(Trial):
        def admits(self, worker):
            verdicts.append(super().admits(worker))
            over.set()
            return verdicts[-1]

        def do(self, here, there):
            # By its second fit, the audit has taken the first one's outcome apart.
            assert not self._task.done() or over.wait(120)
            return super().do(here, there)

    monkeypatch.setattr(workers, "Trial", Awaited)
    return verdicts


@pytest.mark.parametrize(
    ("in_the_file", "noise", "cause"),
    [("1.0", 0, "gave other model outputs"), ("1.0", 0.01, "gave other"), ("None", 0, "failed .TypeError")],
    ids=["another value", "though not repeatable", "no value"],
)
def test_a_state_that_workers_lack_keeps_all_fits_in_the_caller(
    monkeypatch, tmp_path, after_the_trial, in_the_file, noise, cause
):
    (tmp_path / "own_settings.py").write_text(f"ALPHA = {in_the_file}")
    os.utime(tmp_path / "own_settings.py", (0, 0))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "own_settings", raising=False)
    import own_settings

    own_settings.ALPHA, here = 300.0, []

    def train(X, y):
        here.append(len(X))
        return Ridge(1 * own_settings.ALPHA).fit(X, y + np.random.default_rng().normal(0, noise, len(y)))

    with pytest.warns(sa.AuditWarning, match=f"without workers.*{cause}") as caught:
        result = quick_audit(train, X, y, n_jobs=-1)
    assert len(caught) == 1
    assert len(here) == result.record.fits
    if not noise:
        assert_same_audit(result, quick_audit(train, X, y))


def test_a_state_that_only_the_explainer_reads_counts_too(monkeypatch, after_the_trial):
    monkeypatch.setattr(np, "own_power", 3, raising=False)

    def explain(model, rows, background, seed):
        return rows ** getattr(np, "own_power", 1)

    with pytest.warns(sa.AuditWarning, match="without workers.*gave other results"):
        result = quick_audit(Ridge(), X, y, explainers={"own": explain}, n_jobs=-1)
    assert_same_audit(result, quick_audit(Ridge(), X, y, explainers={"own": explain}))


def test_training_that_is_not_repeatable_keeps_its_workers(after_the_trial):
    caller, tries = os.getpid(), []

    def train(X, y):
        tries.append(os.getpid())
        noise = np.random.default_rng([len(tries), os.getpid() == caller]).normal(size=len(y))
        return Ridge().fit(X, y + noise)

    with warnings.catch_warnings():
        warnings.simplefilter("error", sa.AuditWarning)
        quick_audit(train, X, y, n_jobs=-1)
    assert all(after_the_trial)
    assert tries == [caller] * 2


def test_an_interrupt_ends_the_worker_that_is_on_trial(monkeypatch, tmp_path, hired):
    monkeypatch.setattr(crew, "_SLOW_TASK_SECONDS", 0)
    started = tmp_path / "started"

    def here(item):
        while not started.exists():
            time.sleep(0.05)
        raise KeyboardInterrupt

    with closing(Crew(2, int, helping=True, trial=Trial())) as team, pytest.raises(KeyboardInterrupt):
        list(team.do([0], Work(here, lambda _: started.touch() or time.sleep(600))))
    assert hired[0].turn.acquire(timeout=120)
    assert not hired[0].is_running


def test_warm_workers_drop_the_data_and_take_the_environment_of_each_audit(monkeypatch, hired):
    def train(X, y):
        return Ridge(float(os.getenv("OWN_ALPHA", "1"))).fit(X, y)

    def jobs_held():
        import gc

        gc.unfreeze()
        return sum(type(each).__name__ == "Dataset" for each in gc.get_objects())

    for alpha in "300", "30", None:
        monkeypatch.setenv("OWN_ALPHA", alpha) if alpha else monkeypatch.delenv("OWN_ALPHA")
        assert_same_audit(quick_audit(train, X, y, n_jobs=2), quick_audit(train, X, y))
    for worker in hired:
        with worker.turn:
            assert worker.call(jobs_held) == 0


def test_audits_in_two_threads_do_not_lift_each_others_limits():
    def explain(model, rows, background, seed):
        time.sleep(0.01)
        assert os.getenv("LOKY_MAX_CPU_COUNT") == "1"
        return rows - background.mean(axis=0)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda _: quick_audit(Ridge(), X, y, explainers={"own": explain}), range(2)))
    assert "LOKY_MAX_CPU_COUNT" not in os.environ


def test_a_workers_death_is_seen_though_its_child_lives_on(tmp_path, hired):
    def die():
        if not os.fork():
            while not (tmp_path / "seen").exists():
                time.sleep(0.1)
        os._exit(1)

    hired.append(worker := Worker())
    try:
        with pytest.raises(Died):
            worker.call(die)
    finally:
        (tmp_path / "seen").touch()


def test_a_workers_answer_is_kept_while_the_caller_is_busy(monkeypatch):
    monkeypatch.setattr(crew, "_SLOW_TASK_SECONDS", 0)
    kept, others_kept = [], threading.Event()

    def keep(item, answer):
        kept.append(answer)
        if len(kept) == 3:
            others_kept.set()

    def interrupted(item):
        assert others_kept.wait(120)
        raise KeyboardInterrupt

    with closing(Crew(2, int, helping=True)) as team, pytest.raises(KeyboardInterrupt):
        list(team.do(range(4), Work(interrupted, str, keep)))
    assert kept == ["1", "2", "3"]


def test_an_answer_that_cannot_be_kept_stops_the_work():
    def keep(item, answer):
        raise OSError("the disk is full")

    for helping in True, False:
        with closing(Crew(1, int, helping=helping)) as team, pytest.raises(OSError, match="full"):
            list(team.do(range(4), Work(str, str, keep)))


def test_the_caller_leaves_a_long_run_to_workers_and_they_stay(monkeypatch, hired):
    monkeypatch.setattr(crew, "_LONG_RUN_SECONDS", 0)
    done = pids(range(6))
    assert [item for item, pid in done.items() if pid == os.getpid()] == [0]
    stayed = {worker.call(os.getpid) for worker in hired if worker.turn.acquire()}
    for worker in hired:
        worker.turn.release()
    assert len(stayed) == 2
    assert set(pids(range(6), helping=False).values()) <= stayed


def test_many_subjects_are_clustered_by_a_worker_that_is_started_for_it(monkeypatch, tmp_path, hired):
    monkeypatch.setattr("stability_audit.refits.analysis._PAIRS_WORTH_A_WORKER", 1)
    result = quick_audit(Ridge(), X, y, n_jobs=-1, out=tmp_path)
    assert len(hired) == 1
    assert result.clusters().labels.equals(quick_audit(Ridge(), X, y).clusters().labels)


def test_a_worker_may_start_processes_and_is_replaced_when_it_dies(hired):
    def with_a_child():
        import multiprocessing

        child = multiprocessing.get_context("spawn").Process(target=sys.exit, args=(7,))
        child.start()
        child.join()
        return child.exitcode

    hired.append(worker := Worker())
    with pytest.raises(Died):
        worker.call(os._exit, 1)
    assert worker.call(with_a_child) == 7
    with pytest.raises(ZeroDivisionError):
        worker.call(lambda: 1 / 0)
