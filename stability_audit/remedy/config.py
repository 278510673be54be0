"""The TOML file with which `run` and `fit` repeat what a search has audited."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.options import OPTIONS
from stability_audit.resampling.draws import Subsample
from stability_audit.stats.reasons.codes import ReasonCodes
from stability_audit.verdict import Policy

# The model that `fitted` names was trained by the original recipe.
_KEPT = [
    name for name, each in OPTIONS.items() if each.panel not in ("Running", "MLflow") and name != "fitted"
]
_NONE_MEANS = {"subjects": "all", "effects": "none"}

_typed: ContextVar[Mapping[str, Any] | None] = ContextVar("typed", default=None)


@contextmanager
def typed_as(flags: Mapping[str, Any]) -> Iterator[None]:
    """The searches that are made inside know their flags, which name columns, files and functions."""
    token = _typed.set(flags)
    try:
        yield
    finally:
        _typed.reset(token)


def settings_of(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that decide what is shown or judged, as TOML values. None where TOML cannot hold one."""
    typed = _typed.get() or {}
    settings = {name: value for name, value in typed.items() if name not in OPTIONS}
    for name in _KEPT:
        value, default = options.get(name, OPTIONS[name].default), OPTIONS[name].default
        if not (value is default or (np.isscalar(value) and value == default)):
            spelled = _spelled(name, value)
            settings[name] = typed.get(name) if spelled is None else spelled
    return settings


def config_text(model: Path, settings: Mapping[str, Any]) -> str:
    lines = ["# The model and the settings of the search. A flag replaces its whole key or table."]
    if lacking := [name for name, value in settings.items() if value is None]:
        lines.append(f"# Given as Python objects, so pass them as flags: {', '.join(lacking)}.")
    return "\n".join([*lines, *_lines({"model": str(model), **settings})]) + "\n"


def _spelled(name: str, value: Any) -> Any:
    if value is None:
        return _NONE_MEANS.get(name)
    if name == "policy":
        own, usual = Policy.of(value).to_dict(), Policy().to_dict()
        return {key: False if each is None else each for key, each in own.items() if each != usual[key]}
    if name == "reason_codes" and (rule := ReasonCodes.of(value)):
        return rule.to_dict()
    if name in ("summed", "feature_sets"):
        return ReasonCodes(codes=dict(value)).to_dict()["codes"] or {}
    if name == "input_noise" and isinstance(value, Mapping | pd.Series):
        return {str(feature): np.asarray(error).item() for feature, error in value.items()}
    if isinstance(value, Subsample):
        return f"subsample:{value.fraction}"
    if isinstance(value, PathLike):
        return fspath(value)
    # A list for any other option is a vector, with a value for each person.
    if isinstance(value, list | tuple) and name in ("explainers", "effects", "by"):
        return list(value) if all(isinstance(each, str) for each in value) else None
    return np.asarray(value).item() if np.isscalar(value) else None


def _lines(table: Mapping[str, Any], title: str = "") -> Iterator[str]:
    keys = {key: key if key.isascii() and key.isidentifier() else _toml(key) for key in table}
    for key, value in table.items():
        if not isinstance(value, dict | None):
            yield f"{keys[key]} = {_toml(value)}"
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield f"\n[{title}{keys[key]}]"
            yield from _lines(value, f"{title}{keys[key]}.")


def _toml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
