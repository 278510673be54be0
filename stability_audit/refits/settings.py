"""An audit's options as its record keeps them, and the fingerprint that resuming checks."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.dataset import digest
from stability_audit.data.schema import Ints, as_frame
from stability_audit.errors import listed
from stability_audit.models.training import plain_repr
from stability_audit.options import OPTIONS
from stability_audit.refits.job import Job

_DIGEST, _TABLE = "the digest of ", "a table ("
# These follow from the data and the options, and are named only if nothing else differs.
_DERIVED = (
    f"{_DIGEST}the folds",
    f"{_DIGEST}the subjects",
    f"{_DIGEST}the background",
    "the baseline's classes",
)
_OUTLINE = "the outline of X"
# Fields of `ReasonCodes` that no fit depends on. They may change when an audit is resumed.
_DISPLAY_FIELDS = ("min_count", "descriptions")


def recorded(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that shape the fits, as JSON values. Tables and lists of rows are only named."""
    return {name: _as_json(options[name]) for name, option in OPTIONS.items() if option.shapes_fits}


def fingerprint(job: Job, settings: Mapping[str, Any], outputs: Ints | None) -> dict[str, str]:
    """All that a stored fit depends on, by names that a user knows. More refits leave it valid."""
    held_out = np.concatenate(
        [np.r_[fold.part.all_but, fold.part.listed, -1, fold.held_out, -1] for fold in job.plan.folds]
    )
    if rule := settings.get("reason_codes"):
        fit_fields = {name: value for name, value in rule.items() if name not in _DISPLAY_FIELDS}
        settings = {**settings, "reason_codes": fit_fields}
    derived = held_out, job.subjects, job.background, outputs
    described = {
        **{f"{_DIGEST}{name}": value for name, value in job.data.digests().items()},
        _OUTLINE: json.dumps(_outline(as_frame(job.data.X))),
        "task": job.data.task.name,
        **{name: value for name, value in settings.items() if name != "refits"},
        "explainers": plain_repr(job.explainers),
        **{f"the model's {name}": value for name, value in job.recipe.settings().items()},
        **{
            name: None if part is None else digest(part) for name, part in zip(_DERIVED, derived, strict=True)
        },
    }
    return {name: str(value) for name, value in described.items()}


def differences(stored: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """What has changed between two fingerprints, in words."""
    # An option that is newer than the stored fits had its default.
    before = {name: str(OPTIONS[name].default) for name in now if name in OPTIONS} | dict(stored)
    names = [name for name in {**now, **before} if name != _OUTLINE and before.get(name) != now.get(name)]
    names = [name for name in names if name not in _DERIVED] or names
    said = []
    if f"{_DIGEST}X" in names and _OUTLINE in before:
        was, new = json.loads(before[_OUTLINE]), json.loads(now[_OUTLINE])
        said = _changes_of_table(was, new)
        names.remove(f"{_DIGEST}X")
        if was["index"] != new["index"]:  # then y and the other vectors differ as a matter of course
            names = [
                name for name in names if not (name.startswith(_DIGEST) and name in before and name in now)
            ]
    return said + [_change(name, before.get(name), now.get(name)) for name in names]


def _change(name: str, was: str | None, now: str | None) -> str:
    part = name.removeprefix(_DIGEST)

    def shown(value: str | None) -> str:
        """A digest tells a person nothing."""
        if value is None:
            return "not set"
        return "given" if part != name or name in _DERIVED or value.startswith(_TABLE) else value

    return (
        f"{part} changed" if shown(was) == shown(now) else f"{part} was {shown(was)} and is now {shown(now)}"
    )


def _outline(X: pd.DataFrame) -> dict[str, Any]:
    """Enough to say how a table differs. Its digest has the last word on whether it does."""
    dtypes = {str(name): str(dtype) for name, dtype in X.dtypes.items()}
    return {"rows": len(X), "index": digest(X.index.to_numpy()), "dtypes": dtypes}


def _changes_of_table(was: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    old, new, said = was["dtypes"], now["dtypes"], []
    if was["rows"] != now["rows"]:
        said.append(f"X had {was['rows']:,} rows and now has {now['rows']:,}")
    elif was["index"] != now["index"]:
        said.append("the rows of X have other ids or another order")
    columns = {
        "X no longer has": [name for name in old if name not in new],
        "X now also has": [name for name in new if name not in old],
        "X has another dtype for": [name for name in old if new.get(name, old[name]) != old[name]],
    }
    said += [f"{words} {listed(names)}" for words, names in columns.items() if names]
    return said or [
        "values in X changed" if list(old) == list(new) else "the columns of X have another order"
    ]


def _as_json(value: Any) -> Any:
    if value is None or np.isscalar(value):
        return np.asarray(value).item()
    if hasattr(value, "shape"):
        return f"{_TABLE}{digest(value)})"
    # A splitter's repr may list rows, and none is needed to name it.
    return "given" if hasattr(value, "__iter__") else plain_repr(value)[:200]
