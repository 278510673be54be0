import os

import pytest
from sklearn.linear_model import Ridge

from stability_audit import report
from tests.samples import linear_table, quick_audit


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test has an empty working folder, and leaves none of MLflow's global state behind."""
    import mlflow

    monkeypatch.chdir(tmp_path)
    variables = dict(os.environ)
    yield
    while mlflow.active_run():
        mlflow.end_run()
    mlflow.set_tracking_uri(None)
    mlflow.tracking.fluent._active_experiment_id = None
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]


@pytest.fixture
def no_drawing(monkeypatch):
    """Drawing is most of the cost of logging, and most tests here are about something else."""
    monkeypatch.setattr(report, "render_report", lambda findings: "<p>report</p>")
    monkeypatch.setattr(report, "figure_files", lambda findings: {}, raising=False)
    monkeypatch.setattr(report, "draw_ahead", lambda findings: None)


@pytest.fixture(scope="session")
def result():
    X, y = linear_table()
    return quick_audit(Ridge(), X, y.rename("risk"), explainers=("shap", "lime"), refits=6, subjects=24)
