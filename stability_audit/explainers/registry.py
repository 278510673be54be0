"""Turns the `explainers=` option into named explainers."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib import import_module
from typing import Any

from stability_audit.errors import InputError, listed, unknown_name
from stability_audit.explainers.base import Explainer
from stability_audit.explainers.custom import Custom
from stability_audit.limits import require_within_limits

type Method = str | Explainer | Callable[..., Any]
type Explainers = str | Explainer | Mapping[str, Method] | Iterable[str | Explainer | Mapping[str, Method]]

# Each module loads only when its explainer is asked for.
_BUILT_IN = {
    "shap": ("shap", "Shap"),
    "lime": ("lime", "Lime"),
    "lime-continuous": ("lime", "ContinuousLime"),
    "live": ("live", "Live"),
    "break-down": ("break_down", "BreakDown"),
    "shap-library": ("libraries", "ShapLibrary"),
    "lime-library": ("libraries", "LimeLibrary"),
}
NAMES = tuple(_BUILT_IN)


def resolve(explainers: Explainers) -> dict[str, Explainer]:
    """The explainers by name, in the order given."""
    resolved: dict[str, Explainer] = {}
    for name, explainer in _named(explainers):
        if name in resolved:
            raise InputError(
                f"Two explainers are named {name!r}. Drop one, or name them apart with a dictionary: "
                "explainers={'first': ..., 'second': ...}."
            )
        resolved[name] = explainer
    if not resolved:
        raise InputError(f"No explainer was given. Choose at least one of: {listed(NAMES, len(NAMES))}.")
    require_within_limits(explainers=len(resolved))
    return resolved


def explainer_of(method: Method) -> Explainer:
    """The explainer that a name, a configured explainer or a user's function stands for."""
    if isinstance(method, Explainer):
        return method
    if isinstance(method, str):
        if method not in _BUILT_IN:
            raise unknown_name("explainer", method, NAMES)
        module, name = _BUILT_IN[method]
        return getattr(import_module(f"{__package__}.{module}"), name)()
    if isinstance(method, type) and issubclass(method, Explainer):
        raise InputError(f"{method.__name__} is a class. Pass an instance: {method.__name__}().")
    if not callable(method):
        raise InputError(
            f"Expected an explainer's name, a configured explainer or a function, but got {method!r}."
        )
    return Custom(method)


def _named(explainers: Any) -> Iterator[tuple[str, Explainer]]:
    if isinstance(explainers, Mapping):
        for name, method in explainers.items():
            if not isinstance(name, str) or not name.strip():
                raise InputError(f"An explainer's name must be text, and not empty, but got {name!r}.")
            yield name, explainer_of(method)
    elif isinstance(explainers, set | frozenset):
        raise InputError("A set has no order, and the first explainer decides the verdict. Pass a list.")
    elif isinstance(explainers, Iterable) and not isinstance(explainers, str | bytes):
        for entry in explainers:
            yield from _named(entry)
    else:
        explainer = explainer_of(explainers)
        if isinstance(explainer, Custom):
            raise InputError("Your own explainer needs a name. Pass it as explainers={'name': function}.")
        yield explainer.name, explainer
