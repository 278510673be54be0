from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager

import stability_audit as sa

AUDIT = """
import stability_audit as sa
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge

def train(X, y):
    return Ridge(0.1).fit(X, y)

X, y = load_diabetes(return_X_y=True, as_frame=True)
result = sa.audit(train, X, y, refits=4, subjects=20, effects=None, n_jobs=2, out="audit")
result
"""


def test_a_notebook_audits_its_own_function_logs_it_and_shows_the_result_and_a_figure(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    # With no folder to look in, the kernel is this Python.
    manager = KernelManager(ip="127.0.0.1", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    manager.start_kernel(cwd=tmp_path)
    kernel = manager.blocking_client()

    def shown_by(cell):
        messages = []
        reply = kernel.execute_interactive(cell, output_hook=messages.append, timeout=600)["content"]
        assert reply["status"] == "ok", reply
        return {kind: data for each in messages for kind, data in each["content"].get("data", {}).items()}

    try:
        kernel.start_channels()
        kernel.wait_for_ready(120)
        shown = shown_by(AUDIT)
        assert shown["text/html"] == sa.load(tmp_path / "audit")._repr_html_()
        assert "image/png" in shown_by("result.plot.accuracy();")
        assert shown_by("sa.load(f'runs:/{result.run_id}').form")["text/plain"] == "'subjects'"
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel()
