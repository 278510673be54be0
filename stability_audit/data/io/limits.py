"""The largest file that is read. Sizes are checked before the memory is spent."""

from stability_audit.errors import InputError

LIMITS = {"bytes": 2_000_000_000, "rows": 20_000_000, "columns": 100_000, "cells": 500_000_000}


def check_size(name: str, **sizes: int) -> None:
    if "rows" in sizes and "columns" in sizes:
        sizes["cells"] = sizes["rows"] * sizes["columns"]
    for unit, size in sizes.items():
        if size > LIMITS[unit]:
            raise InputError(
                f"{name} holds more than {LIMITS[unit]:,} {unit}, which is the limit. "
                "Audit a sample of its rows, or fewer columns."
            )
