"""What a search selects when nothing passes, what it reports, and how it guards its output."""

import re
import shlex
import threading
from unittest.mock import Mock

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.tree import DecisionTreeRegressor

import stability_audit as sa
from stability_audit.cli.app import main
from stability_audit.report.headline import headline
from tests.remedy.test_search import APART, OPTIONS, X, Y, least_squares, search


@pytest.mark.parametrize("seed", range(4))
def test_failing_best_is_not_dominated(seed):
    rng = np.random.default_rng(seed)
    features = pd.DataFrame(rng.normal(size=(400, 8))).add_prefix("x")
    target = features["x0"] + 0.6 * features["x1"] + 1.5 * rng.normal(size=400)
    result = search(
        DecisionTreeRegressor(), features, target, candidates=[Ridge()], reason_codes=sa.ReasonCodes(count=4)
    )
    figures = result.table[["replicability", "reason_survival", "skill_change"]]
    assert result.status != "pass"
    assert not (figures > figures.loc[result.best]).all(axis=1).any()


def test_warnings_of_the_audit_are_shown():
    result = search(LinearRegression())
    (warning,) = headline(result.audit).warnings
    assert "does not cover ranked reasons" in warning
    assert warning in result.to_html()
    assert warning in " ".join(repr(result).split())


@pytest.mark.parametrize(("threshold", "expected"), [(0.75, "0.85"), (0.97, "0.99")])
def test_advised_min_confidence_equals_the_verdicts(threshold, expected):
    policy = {"min_reason_survival": threshold}
    result = search(
        least_squares,
        reason_codes=sa.ReasonCodes(count=2),
        summed={"a": ["a0", "a1"]},
        policy=policy,
        budget=3,
    )
    for texts in result.sentences, result.audit.verdict.advice:
        assert re.findall(r"min_confidence=([\d.]+)", " ".join(texts)) == [expected]


def test_output_directory_is_locked_during_the_search(tmp_path):
    errors = []

    def train_candidate(X, y):
        with pytest.raises(sa.InputError, match="is running") as error:
            sa.audit(Ridge(), APART, Y, out=tmp_path, overwrite=True, **OPTIONS)
        errors.append(str(error.value))
        return Ridge(30).fit(X, y)

    result = search(LinearRegression(), candidates=[train_candidate], out=tmp_path)
    assert len(errors) > result.original.record.fits  # Both its trial and its audit ran under the lock.
    assert sa.load(tmp_path).record.model == "LinearRegression"
    sa.audit(Ridge(), APART, Y, out=tmp_path, overwrite=True, **OPTIONS)


def test_search_is_returned_when_logging_and_pickling_fail(tmp_path, monkeypatch):
    lock = threading.Lock()

    def train(X, y):
        with lock:
            return LinearRegression().fit(X, y)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sa.AuditResult, "log", Mock(side_effect=ConnectionError))
    tracking = sa.Tracking(uri=f"sqlite:///{tmp_path}/store.db")
    with pytest.warns(sa.AuditWarning, match="Nor could it be saved .cannot pickle"):
        result = sa.remedies(train, X, Y, budget=3, **OPTIONS | {"track": tracking})
    assert "original" in result.table.index


@pytest.mark.parametrize("output_directory", [None, "search"])
def test_search_is_saved_when_logging_fails(tmp_path, monkeypatch, output_directory):
    def fail_to_log(*_):
        raise ConnectionError("server unavailable")

    monkeypatch.chdir(tmp_path)
    tracking = sa.Tracking(uri=f"sqlite:///{tmp_path}/store.db")
    options = OPTIONS | {"track": tracking, "out": output_directory}
    with monkeypatch.context() as patch, pytest.warns(sa.AuditWarning, match="server unavailable") as caught:
        patch.setattr(sa.AuditResult, "log", fail_to_log)
        result = sa.remedies(LinearRegression(), X, Y, **options)
    assert (result.folder / "recipe.joblib").is_file()

    command = str(caught[-1].message).rpartition("stability-audit ")[2]
    with pytest.raises(SystemExit) as exit_info:
        main(shlex.split(command))
    assert exit_info.value.code == 0
    if output_directory:
        assert "--resume --out search" in str(caught[-1].message)
        run_id = sa.remedies(LinearRegression(), X, Y, resume=True, **options).run_id
    else:
        run_id = result.log(tracking)
    assert mlflow.MlflowClient(tracking.uri).get_run(run_id).data.params["best"] == result.best
