"""Remakes the output and the pictures of the given pages, or else all that is made by code in the manual."""

import argparse
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from manual import mlflow_picture, pictures
from manual.examples import PAGES, ROOT, with_real_output


def remake(page: Path) -> None:
    with TemporaryDirectory() as folder, chdir(folder):
        page.write_text(with_real_output(page), encoding="utf-8")
        pictures.collect(page)


def remake_demo() -> None:
    report = ROOT / "reports/demo/report.html"
    with TemporaryDirectory() as folder:
        demo = [sys.executable, "-m", "stability_audit", "demo", "--no-track", "--out", folder]
        subprocess.run(demo, check=True)
        shutil.copyfile(Path(folder) / "report.html", report)
    pictures.save(pictures.first_screen(report), ROOT / "docs/images/report.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path)
    chosen = [page.resolve() for page in parser.parse_args().pages]
    for page in chosen or PAGES:
        remake(page)
    if not chosen:
        remake_demo()
        mlflow_picture.remake()


if __name__ == "__main__":
    main()
