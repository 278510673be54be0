"""Refits follow the user's scikit-learn callbacks without modifying them."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stability_audit.models.estimators import fresh
from tests.samples import linear_table, quick_audit

callback = pytest.importorskip("sklearn.callback")
if not hasattr(callback, "AutoPropagatedCallbackMixin"):
    pytest.skip("these callbacks need scikit-learn 1.10", allow_module_level=True)
X, y = map(np.asarray, linear_table())
LABELS = y > 0


class MonitorSubclass(callback.ScoringMonitor):
    pass


class StopAfterTwoTasks(callback.FitCallback):
    call_count = 0

    def setup(self, estimator, context):
        self.task_count = 0

    def teardown(self, estimator, context):
        pass

    def on_fit_task_begin(self, estimator, context):
        pass

    def on_fit_task_end(self, estimator, context):
        self.call_count, self.task_count = self.call_count + 1, self.task_count + 1
        return self.task_count >= 2


def create_classifier(*callbacks):
    return LogisticRegression(solver="lbfgs").set_callbacks(*callbacks)


@pytest.mark.parametrize("monitor_class", [callback.ScoringMonitor, MonitorSubclass])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: make_pipeline(StandardScaler(), model),
        lambda model: GridSearchCV(model, {}, cv=2),
    ],
    ids=["bare", "pipeline", "search"],
)
def test_audit_leaves_the_monitor_log_unchanged(monitor_class, wrap):
    monitor = monitor_class(scoring_train="accuracy")
    model = wrap(create_classifier(monitor)).fit(X, LABELS)
    expected_count = len(monitor.get_logs(select="all"))
    quick_audit(model, X, LABELS, refits=2)
    assert len(monitor.get_logs(select="all")) == expected_count > 0


def test_refit_stops_early_with_a_copy_of_the_callback():
    stopper = StopAfterTwoTasks()
    refit = fresh(create_classifier(stopper), 0, hold_seed=False).fit(X, LABELS)
    assert stopper.call_count == 0
    expected = create_classifier(stopper).fit(X, LABELS)
    assert refit.n_iter_ == expected.n_iter_ < create_classifier().fit(X, LABELS).n_iter_
