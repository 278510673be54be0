"""The pip requirements of a registered explainer."""

import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import packages_distributions, version

from stability_audit import __version__
from stability_audit.result.record import ALWAYS_USED


def list_requirements(module_names: Iterable[str]) -> list[str]:
    """Return pins for this package, its numerical libraries, and the distributions of `module_names`."""
    packages = {name.partition(".")[0] for name in module_names} - {"stability_audit"}
    distributions = {*ALWAYS_USED, *(name for package in packages for name in _find_distributions(package))}
    # A local version label, as in torch's "2.16.0+cu132", is on no package index.
    pins = sorted(f"{name}=={version(name).partition('+')[0]}" for name in distributions)
    return [f"stability-audit=={__version__}", *pins]


def list_local_packages(module_names: Iterable[str]) -> set[str]:
    """Return the loaded top-level packages among `module_names` that no requirement could install."""
    packages = {name.partition(".")[0] for name in module_names} & sys.modules.keys()
    packages -= {"__main__", "stability_audit", *sys.stdlib_module_names}
    return {package for package in packages if not _find_distributions(package)}


def _find_distributions(package: str) -> list[str]:
    return _map_distributions().get(package, [])


_map_distributions = cache(packages_distributions)
