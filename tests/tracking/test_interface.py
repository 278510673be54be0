"""`stability-audit ui`, a real `mlflow server`, in a real browser."""

import os
import re
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient

import stability_audit as sa
from stability_audit.tracking import log, serve_ui, ui, way_to_browse
from stability_audit.tracking.views import list_page
from tests.browser import browser, visit  # noqa: F401
from tests.samples import assert_same_audit, linear_table, quick_audit
from tests.tracking.support import free_port

# ruff: noqa: F811

MODE = "workflowType=machine_learning"
NAMES = ["<script>alert(1)</script>", "=1+1", "$x_1$", "a/b [%]"]
EXPLAINER = "*年齢* ![x](http://127.0.0.1/x) www.example.test | `c` <b>:smile:</b> &amp;"


class Server:
    def __init__(self, folder):
        self.port = free_port()
        self.address = f"http://127.0.0.1:{self.port}"
        self.process = subprocess.Popen(
            [sys.executable, "-m", "stability_audit", "ui", "--port", str(self.port)],
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def wait(self):
        line = self.process.stdout.readline()
        assert line.startswith(f"Open {self.address}/"), line
        self.landing_page = line.split()[1]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The server, and an audit full of text that looks like markup, logged to the store that it serves."""
    folder, (X, y) = tmp_path_factory.mktemp("served"), linear_table()
    explainers = {EXPLAINER: sa.Shap(), "lime": sa.Lime(samples=500)}
    result = quick_audit("linear", X.set_axis(NAMES, axis=1), y.rename("<i>年齢</i>"), explainers=explainers)
    result.log(sa.Tracking(uri=f"sqlite:///{folder}/mlflow/mlflow.db"))
    server = Server(folder)
    try:
        server.wait()
        yield server, result
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.process.pid, signal.SIGKILL)
        server.process.communicate()


def open_page(visit, address, width=1800):
    """Its errors leave out the optional services that MLflow's own page asks its server for."""
    seen, errors = visit("about:blank", width=width, height=1000), []

    def note(message):
        if message.type == "error" and not re.search("/ajax-api/|/static-files/", message.location["url"]):
            errors.append(message.text)

    seen.page.on("console", note)
    seen.page.on("pageerror", lambda error: "ResizeObserver" in str(error) or errors.append(str(error)))
    seen.page.set_default_timeout(60_000)
    seen.page.goto(address)
    return seen.page, errors, seen.outside


def test_the_list_shows_the_verdict_and_leads_to_a_run_where_users_text_stays_text(served, visit):
    server, result = served
    page, errors, outside = open_page(visit, server.landing_page)
    page.get_by_role("gridcell", name=result.verdict.status, exact=True).wait_for()
    page.get_by_role("link", name="linear on <i>年齢</i>").first.click()
    description = page.get_by_test_id("note-editor-preview-content")
    assert description.inner_text().startswith(f"{result.verdict.status.capitalize()} for {EXPLAINER}: ")
    assert description.locator("a, img, em, i, b, script").all_inner_texts() == ["Compare the 2 child runs"]
    assert (errors, outside) == ([], [])


# Whether the first letters of an element lie within its cell and the window, with room for an ellipsis.
_SHOWS = """(link, letters) => {
  const range = document.createRange();
  const text = document.createTreeWalker(link, NodeFilter.SHOW_TEXT).nextNode();
  range.setStart(text, 0);
  range.setEnd(text, letters);
  const edge = Math.min(link.closest("[role=gridcell]").getBoundingClientRect().right, innerWidth);
  return range.getBoundingClientRect().right + 20 < edge;
}"""


def outcome_of(result):
    return f"{result.verdict.status.capitalize()} {result.summary['replicability_median'].iloc[0]:.2f}"


def sort_by_name(page):
    """The number of runs that are then listed."""
    with page.expect_response(lambda response: "runName" in (response.request.post_data or "")) as asked:
        page.get_by_role("columnheader", name="Run Name").last.click()
    return len(asked.value.json()["runs"])


def test_a_narrow_list_has_one_row_with_verdict_and_figure_also_after_going_back_and_sorting(served, visit):
    (server, result), rows = served, []
    page, *_ = open_page(visit, server.landing_page, width=1280)
    link = page.get_by_role("link", name=outcome_of(result))

    def there_and_back():
        link.click()
        page.get_by_test_id("note-editor-preview-content").wait_for()
        page.go_back()

    for step in (lambda: None, there_and_back, page.reload, lambda: rows.append(sort_by_name(page))):
        step()
        assert link.evaluate(_SHOWS, len(outcome_of(result)))
    assert rows == [1]


def test_so_has_the_users_own_experiment_with_a_name_of_their_own(served, visit, no_drawing):
    server, result = served
    client = MlflowClient(server.address)
    experiment = client.get_experiment(client.create_experiment("theirs"))
    log(result, sa.Tracking(uri=server.address, experiment="theirs", run_name="candidate 1"))
    page, *_ = open_page(visit, f"{server.address}/{list_page(experiment)}", width=1280)
    page.get_by_role("link", name="candidate 1", exact=True).wait_for()
    assert sort_by_name(page) == 1
    outcome = outcome_of(result.shareable())
    assert page.get_by_text(outcome).first.evaluate(_SHOWS, len(outcome))


def test_the_report_and_its_explorer_work_in_the_artifact_view(served, visit):
    server, result = served
    address = f"{server.address}/#/experiments/1/runs/{result.run_id}/artifacts/report.html"
    page, errors, outside = open_page(visit, address)
    page = page.frame_locator("iframe")
    assert page.locator("#verdict .status").inner_text().lower() == result.verdict.status
    subject = result.subjects[5]
    page.locator("#explorer-search").fill(subject)
    page.locator("#explorer-list button", has_text=subject).first.click()
    assert subject in page.locator("#explorer-detail h3").inner_text()
    assert page.locator("#explorer-detail .strip").count() == 2 * len(NAMES)
    assert all(name in page.locator("#explorer-detail").inner_text() for name in NAMES)
    assert (errors, outside) == ([], [])


def test_explainers_stand_side_by_side_in_the_compare_view(served, visit):
    server, result = served
    description = MlflowClient(server.address).get_run(result.run_id).data.tags["mlflow.note.content"]
    link = re.search(r"\[Compare .*?\]\((.*?)\)", description)[1]
    page, errors, outside = open_page(visit, f"{server.address}/{link}")
    page.get_by_role("link", name="faithfulness", exact=True).wait_for()
    for value in result.summary["faithfulness"]:
        page.get_by_text(f"{round(value, 3):g}", exact=True).first.wait_for()
    assert (errors, outside) == ([], [])


def test_an_audit_goes_to_a_server_and_back_in_silence(served, monkeypatch, capfd):
    server, result = served
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.address)
    run_id = log(result, sa.Tracking(experiment="over http"))
    assert_same_audit(result.shareable(), sa.load(f"runs:/{run_id}"))
    experiment = MlflowClient(server.address).get_experiment_by_name("over http").experiment_id
    assert way_to_browse(run_id) == f"{server.address}/#/experiments/{experiment}/runs/{run_id}?{MODE}"
    assert capfd.readouterr() == ("", "")
    assert os.listdir() == []  # noqa: PTH208


def test_it_listens_on_loopback_without_telemetry_and_stops_on_ctrl_c(served):
    server, _ = served
    started = psutil.Process(server.process.pid).children(recursive=True)
    listening = [c.laddr for each in started for c in each.net_connections() if c.status == "LISTEN"]
    assert set(listening) == {("127.0.0.1", server.port)}
    assert {each.environ()["MLFLOW_DISABLE_TELEMETRY"] for each in started} == {"true"}
    os.killpg(server.process.pid, signal.SIGINT)
    assert server.process.wait(60) == 0
    assert not [each for each in started if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
    assert server.process.stdout.read() == "Ctrl-C stops the server.\n"


def test_an_interrupt_of_the_command_alone_stops_a_silent_server(monkeypatch, request):
    program = (
        "import pathlib, time; print('Serving on', flush=True); time.sleep(20); pathlib.Path('on').touch()"
    )
    monkeypatch.setattr(ui, "Popen", lambda _, **k: subprocess.Popen([sys.executable, "-c", program], **k))
    monkeypatch.setattr(ui, "stores_to_serve", lambda _: {"runs": ""})
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    signal.siginterrupt(signal.SIGINT, False)  # as importing polars does
    interrupt = threading.Timer(0.5, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    serve_ui(None, free_port(), announce=lambda _: interrupt.start())
    assert not Path("on").exists()


def test_what_cannot_be_served_says_why():
    with pytest.raises(sa.InputError, match="no MLflow database"):
        serve_ui(None, free_port())
    with pytest.raises(sa.InputError, match="its own interface"):
        serve_ui(f"http://127.0.0.1:{free_port()}", free_port())
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(sa.InputError, match="--port"):
        serve_ui(None, taken.getsockname()[1])
