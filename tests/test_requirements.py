"""The package declares what it imports, and the tests run on the releases that it requires."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

import stability_audit as sa

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIREMENTS = [Requirement(line) for line in PROJECT["dependencies"]]
# Imported only for a model, a table or a Dask client that the user made with the same library.
USER_LIBRARIES = {"catboost", "dask", "distributed", "lifelines", "patsy", "polars", "torch", "xgboost"}


def iterate_imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_imported_package_is_a_declared_dependency():
    paths = (ROOT / "stability_audit").rglob("*.py")
    imported = {package for path in paths for package in iterate_imported_packages(path)}
    imported -= {"stability_audit", *sys.stdlib_module_names, *USER_LIBRARIES}
    declared = {canonicalize_name(requirement.name) for requirement in REQUIREMENTS}
    distributions = packages_distributions()
    assert "llvmlite" in imported
    assert [
        name for name in imported if declared.isdisjoint(map(canonicalize_name, distributions[name]))
    ] == []


def test_every_minimum_version_is_a_tested_minor_release():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    tested = {(pin.name, Version(next(iter(pin.specifier)).version).release[:2]) for pin in pins}
    for requirement in REQUIREMENTS:
        (minimum,) = requirement.specifier
        assert (requirement.name, (*Version(minimum.version).release, 0)[:2]) in tested


def test_changelog_starts_with_the_package_version():
    headings = [line for line in (ROOT / "CHANGELOG.md").read_text().splitlines() if line.startswith("## ")]
    assert headings[0] == f"## {sa.__version__}"
