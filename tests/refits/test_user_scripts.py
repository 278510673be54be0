"""Scripts that use recent language features or start processes are audited as they run in the caller."""

import subprocess
import sys
import textwrap

import pytest

PREAMBLE = """
import multiprocessing
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import stability_audit as sa
from tests.samples import assert_same_audit, linear_table, quick_audit
from tests.shipping.support import fitted

X, y = linear_table()

def assert_workers_match_caller(model, **options):
    in_workers = quick_audit(model, X, y, n_jobs=2, **options)
    assert_same_audit(in_workers, quick_audit(model, X, y, n_jobs=1, **options))
"""


@pytest.fixture
def run_script(tmp_path, pytestconfig, monkeypatch):
    def run(source):
        (path := tmp_path / "script.py").write_text(PREAMBLE + textwrap.dedent(source))
        process = subprocess.run([sys.executable, path], cwd=tmp_path, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr

    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    return run


def test_audit_does_not_evaluate_annotations(run_script):
    run_script("""
        import pickle
        from typing import Literal, cast, get_args, get_type_hints
        from numpy.typing import NDArray
        from sklearn.linear_model import Ridge
        if TYPE_CHECKING:
            from numpy.typing import ArrayLike

        type Weights = ArrayLike | None
        type Loss = Literal["squared"]
        type Tree = list[Tree]

        def center(values: NDArray[np.float64], tree: Tree = None) -> np.ndarray:
            return values

        @dataclass
        class LinearModel[Scalar: ArrayLike]:
            coefficients: ArrayLike
            weights: Weights = None

            def predict(self, table: ArrayLike) -> ArrayLike:
                return np.asarray(table) @ self.coefficients

        def train(X: ArrayLike, y: np.NoSuchType, sample_weight: Weights = None) -> LinearModel:
            assert get_args(Loss.__value__) == ("squared",)
            assert get_type_hints(center)["return"] is np.ndarray
            return LinearModel(cast(NDArray[np.float64], Ridge().fit(X, y).coef_))

        def explain(model: LinearModel, rows: ArrayLike, background: ArrayLike, seed) -> ArrayLike:
            return np.asarray(rows) * model.coefficients

        assert_workers_match_caller(train, explainers={"shap": "shap", "custom": explain})
        explainer = fitted(train, X, y)
        assert pickle.loads(pickle.dumps(explainer)).notices(X[:3]).equals(explainer.notices(X[:3]))
    """)


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports need Python 3.15")
def test_workers_receive_lazy_imports(run_script):
    run_script("""
        lazy import email.mime.text
        lazy import not_installed
        lazy import statsmodels.formula.api as smf
        lazy from numpy import tanh

        def train(X, y):
            email.mime.text.MIMEText("a lazily imported submodule")
            if not len(X):
                not_installed.fail()
            return smf.ols("y ~ tanh(a) + b + c + d", X.assign(y=y)).fit()

        assert_workers_match_caller(train)
    """)


@pytest.mark.parametrize("start_method", ["fork", "spawn", None])
def test_training_function_starts_processes_with_the_callers_start_method(run_script, start_method):
    run_script(f"""
        from sklearn.linear_model import Ridge

        def send_alpha(connection):
            connection.send(2.0)

        def train(X, y):
            assert multiprocessing.get_start_method() == expected_method
            if len(X) > 90:  # One process for the fit on all training rows is enough.
                receiver, sender = multiprocessing.Pipe()
                (process := multiprocessing.Process(target=send_alpha, args=(sender,))).start()
                sender.close()
                assert receiver.recv() == 2.0
                process.join()
                open("started", "w").close()
            return Ridge().fit(X, y)

        if __name__ == "__main__":
            multiprocessing.set_start_method({start_method!r})
            expected_method = {start_method!r} or multiprocessing.get_all_start_methods()[0]
            quick_audit(train, X, y, n_jobs=2)
            open("started").close()
    """)
