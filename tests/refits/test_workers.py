import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_info

import stability_audit as sa
from tests.samples import assert_same_audit, linear_table, quick_audit

X, y = linear_table()


def dying(marker=None):
    """Kills its worker in a half-size fit: once with a marker file, and else every time."""

    def train(X, y):
        if len(X) < 60 and not (marker and marker.exists()):
            if marker:
                marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return Ridge().fit(X, y)

    return train


@pytest.fixture(scope="module")
def undisturbed():
    return quick_audit(lambda X, y: Ridge().fit(X, y), X, y, explainers=("shap", "lime"))


def test_a_worker_that_dies_costs_a_retry(tmp_path, undisturbed):
    result = quick_audit(dying(tmp_path / "died"), X, y, explainers=("shap", "lime"), n_jobs=2)
    assert (tmp_path / "died").exists()
    assert_same_audit(result, undisturbed)


def test_a_fit_that_keeps_killing_its_worker_stops_the_audit():
    with pytest.raises(sa.FitError, match=r"kept dying in new-seed fit \d of fold 0"):
        quick_audit(dying(), X, y, n_jobs=2)


def test_each_fit_has_one_thread(monkeypatch):
    def train(X, y):
        assert {pool["num_threads"] for pool in threadpool_info()} == {1}
        return Ridge().fit(X, y)

    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    assert quick_audit(train, X, y, n_jobs=2).record.fits == 18


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_audit(tmp_path, undisturbed):
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        result = quick_audit(
            dying(tmp_path / "died"), X, y, explainers=("shap", "lime"), client=cluster.scheduler_address
        )
        with cluster.get_client() as client, pytest.raises(sa.FitError, match="ZeroDivisionError"):
            quick_audit(lambda X, y: 1 / 0, X, y, client=client)
    assert (tmp_path / "died").exists()
    assert_same_audit(result, undisturbed)


SLOW_AUDIT = """
import pathlib, sys, time
from sklearn.linear_model import Ridge
from tests.samples import linear_table, quick_audit

hangs_below, hanging = int(sys.argv[2]), pathlib.Path(sys.argv[1]).with_name("hanging")

def train(X, y):
    if len(X) < hangs_below:
        hanging.touch()
        time.sleep(600)
    return Ridge().fit(X, y)

quick_audit(train, *linear_table(), explainers=("shap", "lime"), n_jobs=int(sys.argv[3]), out=sys.argv[1])
"""


@pytest.mark.parametrize(
    ("ending", "hangs_below", "jobs"),
    [(signal.SIGINT, 60, 2), (signal.SIGINT, 60, -1), (signal.SIGKILL, 60, 2), (signal.SIGKILL, 999, 2)],
    ids=["interrupted", "interrupted in its own fit", "killed", "killed while a worker is idle"],
)
def test_an_ended_audit_leaves_no_workers_and_resumes(
    tmp_path, pytestconfig, undisturbed, ending, hangs_below, jobs
):
    process = psutil.Popen(
        [sys.executable, "-c", SLOW_AUDIT, tmp_path / "audit", str(hangs_below), str(jobs)],
        cwd=pytestconfig.rootpath,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    while not (tmp_path / "hanging").exists():
        assert process.poll() is None
        time.sleep(0.1)
    children = process.children(recursive=True)
    process.send_signal(ending)
    process.wait(120)
    deadline = time.monotonic() + 120
    while any(_alive(child) for child in children):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    resumed = quick_audit(
        lambda X, y: Ridge().fit(X, y), X, y, explainers=("shap", "lime"), out=tmp_path / "audit", resume=True
    )
    assert_same_audit(resumed, undisturbed)


def _alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_workers_get_the_callers_scikit_learn_settings():
    by_name = make_column_transformer(("passthrough", ["a", "b", "c"]))
    with sklearn.config_context(transform_output="pandas"):
        result = quick_audit(make_pipeline(StandardScaler(), by_name, Ridge()), X, y, n_jobs=2)
    assert result.summary.loc["shap", "replicability"] > 0.9
