"""Beyond a limit an audit is refused at once, and below it planning grows with the data."""

import re
import resource
import subprocess
import sys
import tracemalloc
from itertools import repeat
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, LeaveOneOut

import stability_audit as sa
from stability_audit.limits import LIMITS
from stability_audit.options import checked
from stability_audit.refits.planning import plan
from tests.samples import linear_table, quick_audit

X, y = linear_table()


def untrainable(X, y):
    pytest.fail("it trained")


def table(rows, features=3):
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, features)), rng.normal(size=rows)


def audit(X=X, y=y, **options):
    return quick_audit(untrainable, X, y, **options)


BEYOND = {
    "refits": lambda: audit(refits=10**6),
    "ensemble": lambda: audit(ensemble=10**6),
    "sample_factor": lambda: audit(sample_factor=1e9),
    "models": lambda: audit(refits=10_000, ensemble=1_000),
    "explainers": lambda: audit(explainers={str(number): "shap" for number in range(101)}),
    "samples": lambda: audit(explainers=sa.Lime(samples=10**6), sample_factor=100),
    "neighbours": lambda: sa.Live(neighbours=10**9),
    "bins": lambda: sa.Lime(bins=10**9),
    "features": lambda: audit(*table(20, 50_001)),
    "classes": lambda: audit(table(5_000)[0], np.arange(5_000) % 1_001, task="classification"),
    "sites": lambda: audit(*table(30_000), sites=np.arange(30_000) % 10_001),
    "folds": lambda: audit(cv=10**9),
    "folds of a splitter": lambda: audit(*table(30_000), cv=LeaveOneOut()),
    "folds without end": lambda: audit(cv=repeat((np.arange(100), np.arange(100, 120)))),
    "subjects": lambda: audit(X.to_numpy(), subjects=np.zeros((1_000_001, 4))),
    "subjects of given attributions": lambda: sa.audit_attributions({"a": np.zeros((1_000_001, 2, 3))}),
    "background": lambda: audit(X.to_numpy(), background=np.zeros((100_001, 4))),
    "background of one explanation": lambda: sa.explain(untrainable, np.ones((1, 4)), np.zeros((100_001, 4))),
    "grid": lambda: sa.effects.partial_dependence(Ridge().fit(X, y), X, "a", grid=10**9),
    "repeats": lambda: sa.effects.permutation_importance(Ridge().fit(X, y), X, y, repeats=10**9),
}


@pytest.mark.parametrize("case", BEYOND)
def test_beyond_a_limit_nothing_is_trained(case):
    name = case.split()[0]
    with pytest.raises(sa.InputError, match=f"The limit for {name} is {LIMITS[name]:,}"):
        BEYOND[case]()


def test_a_limit_itself_is_allowed(monkeypatch):
    monkeypatch.setitem(LIMITS, "rows", len(X))
    assert quick_audit(Ridge(), X, y, subjects=10**9, background=10**9).record.subjects == len(X)
    with pytest.raises(sa.InputError, match="The limit for rows"):
        audit(*table(len(X) + 1))


def test_the_manual_states_each_limit():
    page = (Path(__file__).parents[2] / "docs/reference/running.md").read_text(encoding="utf-8")
    stated = re.findall(r"^\| `?(\w+)`?[^|]* \| ([\d,]+) \|$", page, re.MULTILINE)
    assert {name.lower(): int(most.replace(",", "")) for name, most in stated} == LIMITS


@pytest.mark.parametrize("cv", [None, LeaveOneGroupOut()])
def test_ten_times_the_sites_take_little_more_memory_to_plan(cv):
    def peak(sites):
        rows, target = table(10_000)
        tracemalloc.start()
        try:
            setup = plan(Ridge(), rows, target, checked({"sites": np.arange(10_000) % sites, "cv": cv}))
            setup.fingerprint()
            assert len(setup.job.plan.folds) == sites
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2)  # loads what planning imports
    assert peak(1_000) < 2 * peak(100)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the cap")
def test_the_most_sites_are_planned_under_a_cap_on_memory(pytestconfig):
    """Listing each fold's training rows would take 16 GB."""
    program = """
import numpy as np, stability_audit as sa
X = np.random.default_rng(0).normal(size=(200_000, 3))
print(sa.audit("linear", X, X.sum(axis=1), sites=np.arange(200_000) % 10_000, n_jobs=1, dry_run=True).folds)
"""
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=pytestconfig.rootpath,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9,) * 2),
        capture_output=True,
        timeout=600,
    )
    assert done.stdout == b"10000\n", done.stderr.decode()
