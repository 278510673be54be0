"""The work behind `tariff`: read, set test rows aside, audit the others, and write the workbook."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer

import stability_audit as sa
from stability_audit.api.recording import fetched
from stability_audit.api.saved import tracking_of
from stability_audit.cli.auditing import audit_file
from stability_audit.cli.explaining import require_apart
from stability_audit.cli.terminal import say, show_table
from stability_audit.data.dataset import Dataset
from stability_audit.data.dependence import grouped
from stability_audit.data.io.table import column_named
from stability_audit.data.schema import Bools, Feature, Schema
from stability_audit.data.task import Survival
from stability_audit.effects.glm.checking import NEEDED_EFFECTS, Wishes, require_served
from stability_audit.effects.glm.tariff import Tariff, require_workbook
from stability_audit.errors import InputError
from stability_audit.formats import significant
from stability_audit.models.training import task_of
from stability_audit.resampling import folds

_COMPANIONS = ("groups", "sites", "time", "sample_weight", "exposure")
_FIFTHS = 5


def price_file(
    options: dict[str, Any],
    context: typer.Context,
    path: Path,
    include: list[str],
    exclude: list[str],
    bands: list[str],
    max_pairs: int,
) -> None:
    overwrite, tariffs = options["overwrite"], []
    require_workbook(path, overwrite=overwrite)
    require_apart(path, options["data"])

    def audit(model: Any, X: pd.DataFrame, y: pd.Series, by: Any, **arguments: Any) -> Any:
        wishes: dict[str, Any] = {
            "include": [column_named(name, X.columns, "include") for name in include],
            "exclude": [column_named(name, X.columns, "exclude") for name in exclude],
            "bands": dict(_bands(text, X) for text in bands),
        }
        Wishes.of(X, Schema.of(X), **wishes)
        if "event" in arguments:
            require_served(Survival())
        companions = {name: arguments.pop(name) for name in _COMPANIONS if name in arguments}
        own = fetched(model, tracking_of(arguments["track"]), to_retrain=True).model
        data = Dataset.of(X, y, task=task_of(own, arguments["task"]), **companions)
        require_served(data.task)
        test = _test_rows(data, arguments["independent"], arguments["seed"])
        say(f"\n{test.sum():,} rows are set aside to test the tariff.")
        rows = {
            name: each[~test]
            for name, each in {"X": X, "y": y, "by": by, **companions}.items()
            if each is not None
        }
        arguments["effects"] = _with_needed(arguments.get("effects", ["auto"]))
        result = sa.audit(model, **rows, **arguments)
        if not arguments["dry_run"]:
            wishes |= {"max_pairs": max_pairs, "seed": arguments["seed"]}
            tariffs.append(sa.effects.to_glm(result, own, X, y, test=test, **companions, **wishes))
        return result

    audit_file(options, context, audit, lambda *_: tariffs[0].to_excel(path, overwrite=overwrite))
    for tariff in tariffs:
        _show(tariff)
        say(f"\nTariff:  {path}")


def _bands(text: str, X: pd.DataFrame) -> tuple[str, list[Any]]:
    name, _, listing = text.partition("=")
    if not listing:
        raise InputError("Write bands as COL=A,B, such as --bands age=21,26,31 or --bands region=a+b,c.")
    name, words = column_named(name, X.columns, "bands"), [word.strip() for word in listing.split(",")]
    if not Feature.of(X[name]).categorical:
        return name, words
    levels = set(map(str, X[name].unique()))
    return name, [[word] if word in levels else word.split("+") for word in words]


def _test_rows(data: Dataset, independent: bool, seed: int) -> Bools:
    """A fifth of the groups, or the latest rows. Copies stay on one side."""
    schema = data.schema()
    data = grouped(data, schema, schema.encode(data.X), independent=independent).data
    return np.isin(np.arange(len(data)), folds.split(data, _FIFTHS, seed)[-1][1])


def _with_needed(effects: Any) -> Any:
    if isinstance(effects, sa.effects.Effects):
        return replace(effects, names=_with_needed(effects.names))
    return [*([effects] if isinstance(effects, str) else effects), *NEEDED_EFFECTS]


def _show(tariff: Tariff) -> None:
    say("\nThe terms that were tried, with their gain on held-out folds", "bold")
    show_table(
        ["term", "outcome", "coefficients", "gain", "standard error"],
        ([*row[:3], *map(significant, row[3:])] for row in tariff["glm_choice"].itertuples(index=False)),
    )
    say("\nThe tariff on the test rows", "bold")
    say(tariff)
