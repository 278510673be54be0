"""Figures: tables or arrays in, Axes out. A module that needs matplotlib loads on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stability_audit.plots import attributions, change, printed, remedies, stability, svg

__all__ = ["attributions", "change", "printed", "remedies", "stability", "svg"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
