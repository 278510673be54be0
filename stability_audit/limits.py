"""The largest audit that is accepted. Each limit lies well above real use, and catches a slip at once."""

from typing import Any

from stability_audit.errors import InputError

LIMITS = {
    "rows": 100_000_000,
    "features": 50_000,
    "cells": 250_000_000,
    "classes": 1_000,
    "sites": 10_000,
    "folds": 10_000,
    "subjects": 1_000_000,
    "background": 100_000,
    "refits": 10_000,
    "ensemble": 1_000,
    "models": 1_000_000,
    "explainers": 100,
    "sample_factor": 1_000,
    "samples": 10_000_000,
    "neighbours": 100_000,
    "bins": 1_000,
    "grid": 10_000,
    "repeats": 10_000,
}
_REMEDIES = {
    "rows": "Audit a sample of them.",
    "features": "Select features first, and check that X has a row for each case.",
    "cells": "A sparse matrix is held with all of its zeros. Pass a sample of its rows, or select features.",
    "classes": "Merge rare ones. If the target is a quantity, pass task='regression' (--task).",
    "sites": "Merge small ones, or pass the column as groups= (--groups) instead.",
    "folds": "Pass a lower number as cv= (--cv).",
    "subjects": "Pass a lower number, or a shorter table, as subjects= (--subjects).",
    "background": "Pass a lower number, or a shorter table, as background= (--background).",
    "models": "Each fold with subjects has its own. Lower refits, ensemble, subjects or cv.",
    "explainers": "Name fewer.",
    "samples": "Lower it, or sample_factor, which multiplies it.",
    "neighbours": "Lower it, or sample_factor, which multiplies it.",
}


def require_within_limits(**sizes: Any) -> None:
    for name, size in sizes.items():
        if size > LIMITS[name]:
            remedy = _REMEDIES.get(name, "Lower it.")
            raise InputError(f"The limit for {name} is {LIMITS[name]:,}, and this is {size:,}. {remedy}")
