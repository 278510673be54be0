"""The picture of MLflow's list of audits."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from io import BytesIO
from tempfile import TemporaryDirectory

from PIL import Image
from playwright.sync_api import sync_playwright
from sklearn.datasets import load_diabetes

import stability_audit as sa
from manual.examples import ROOT
from manual.pictures import save
from tests.browser import FLAGS
from tests.tracking.support import free_port

STORE = "sqlite:///audits.db"
MODELS = ("boosting", "forest", "linear")


def log_audits() -> None:
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    options = {"explainers": ["shap"], "refits": 12, "subjects": 100, "effects": None, "n_jobs": 1}
    for model in MODELS:
        sa.audit(model, X, y.rename("progression"), track=sa.Tracking(uri=STORE), **options)


@contextmanager
def served() -> Iterator[str]:
    """The address of the list."""
    command = [
        sys.executable,
        "-m",
        "stability_audit",
        "ui",
        "--tracking-uri",
        STORE,
        f"--port={free_port()}",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().split()[1]
        finally:
            server.terminate()


def picture_of(address: str) -> Image.Image:
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        tab = browser.new_page(viewport={"width": 1296, "height": 440})
        tab.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda route: route.abort())
        tab.goto(address)
        tab.get_by_role("link", name=MODELS[0]).wait_for()
        tab.get_by_role("button", name="Close").last.click()  # the assistant
        tab.get_by_role("button", name="Override saved view").click()
        tab.reload()
        tab.get_by_role("link", name=MODELS[0]).wait_for()
        tab.wait_for_timeout(2_000)  # for the columns to settle
        return Image.open(BytesIO(tab.screenshot()))


def remake() -> None:
    with TemporaryDirectory() as folder, chdir(folder):
        log_audits()
        with served() as address:
            save(picture_of(address), ROOT / "docs/images/mlflow.png")
