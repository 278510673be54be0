import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pytest

import stability_audit as sa
from stability_audit.tracking.session import PRIVATE
from tests.shipping.support import applicants, fitted
from tests.tracking.conftest import no_drawing, own_folder  # noqa: F401

pytestmark = pytest.mark.usefixtures("no_drawing")
X, y = applicants()
DECLINED = sa.ReasonCodes(count=2, cutoff=0.5)


@contextmanager
def served(model, store):
    """A function that posts to `mlflow models serve` on loopback."""
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    paths = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": str(Path(sa.__file__).parents[1]),
    }
    words = f"-m mlflow models serve -m {model} --env-manager local -h 127.0.0.1 -p {port}".split()
    variables = os.environ | PRIVATE | paths | {"MLFLOW_TRACKING_URI": store}
    server = subprocess.Popen([sys.executable, *words], env=variables, start_new_session=True)
    opener = build_opener(ProxyHandler({}))

    def post(body):
        request = Request(
            f"http://127.0.0.1:{port}/invocations", body.encode(), {"Content-Type": "application/json"}
        )
        with opener.open(request, timeout=120) as answer:
            return json.load(answer, parse_constant=pytest.fail)["predictions"]

    try:
        for _ in range(480):
            assert server.poll() is None
            with socket.socket() as knock:
                if knock.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.5)
        yield post
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_mlflow_serves_the_notices(tmp_path):
    store = f"sqlite:///{tmp_path}/store.db"
    explainer = fitted(
        "linear", X.rename_axis("client"), y, DECLINED, positive="bad", track=sa.Tracking(uri=store)
    )
    rows = applicants(8, seed=1)[0].astype({"late": float})
    rows.iloc[0, 0], rows.iloc[1, 3] = np.nan, "pilot"
    with pytest.warns(sa.AuditWarning, match="pilot"):
        expected = explainer.notices(rows)
    rows["job"] = rows["job"].replace({"clerk": "Clerk", "=cook": "=Cook "})
    with served(explainer.log("credit"), store) as post:
        answers = post(json.dumps({"dataframe_split": json.loads(rows.to_json(orient="split"))}))
        one = post(
            json.dumps(
                {"dataframe_records": json.loads(rows[:1].assign(client="007").to_json(orient="records"))}
            )
        )
        with pytest.raises(HTTPError) as refusal:
            post(json.dumps({"dataframe_records": [{"late": 1}]}))
        complaint = json.load(refusal.value)["message"]  # while the server is there to send it
    assert [answer["subject"] for answer in answers] == list(rows.index)
    assert [answer["status"] for answer in answers] == list(expected["status"])
    assert set(expected["status"]) == {"Reasons given", "Not beyond the cutoff"}
    assert [answer["reason_1"] or "" for answer in answers] == list(expected["reason_1"].fillna(""))
    for column in ("probability", "rank_1", "confidence_1"):
        np.testing.assert_allclose(
            np.array([answer[column] for answer in answers], float), expected[column].astype(float)
        )
    assert [answer["unknown_categories"] for answer in answers] == [None, "job=pilot", *[None] * 6]
    assert one[0]["subject"] == "007"
    assert one[0]["probability"] == pytest.approx(answers[0]["probability"])
    assert refusal.value.code == 400
    assert "missing inputs ['debt'" in complaint


def test_each_version_has_its_verdict_and_the_caller_s_mlflow_stays_as_it_was(tmp_path):
    import mlflow

    ours, theirs = (f"sqlite:///{tmp_path}/{name}.db" for name in ("ours", "theirs"))
    explainer, tracking = fitted("linear", X, y, ensemble=2), sa.Tracking(uri=ours)
    fitted("linear", X, y, track=sa.Tracking(uri=theirs))
    mlflow.set_tracking_uri(theirs)
    with mlflow.start_run() as active:
        uris = [explainer.log("credit", tracking) for _ in range(2)]
        assert mlflow.active_run().info.run_id == active.info.run_id
        assert mlflow.get_tracking_uri() == theirs
    assert uris == ["models:/credit/1", "models:/credit/2"]
    assert not mlflow.MlflowClient(theirs).search_registered_models()
    version = mlflow.MlflowClient(ours, ours).get_model_version("credit", "2")
    assert version.tags["stability_audit.verdict"] == explainer.audit_.verdict.status
    assert version.description == str(explainer.audit_.verdict)
    audit = sa.load(f"runs:/{version.tags['stability_audit.run_id']}", tracking)
    assert audit.verdict.reasons == explainer.audit_.verdict.reasons
    with pytest.raises(sa.InputError, match="name in MLflow"):
        explainer.log("a/b", tracking)
