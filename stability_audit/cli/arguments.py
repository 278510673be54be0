"""Turns the text of the flags into the arguments of `audit`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import joblib

import stability_audit as sa
from stability_audit.cli.terminal import show_list
from stability_audit.cli.user_code import is_reference, load_object
from stability_audit.data.io.flags import FileFormat
from stability_audit.data.io.table import Table, column_named, read_rows_like
from stability_audit.errors import InputError

# The fields of `ReasonCodes` that map each code to a value, with an example of that value.
_REASON_TABLE_EXAMPLES = {"codes": "late,defaults", "descriptions": "Too many late payments."}


def take[Settings: Any](settings: type[Settings], options: dict[str, Any]) -> Settings:
    """Moves the options that are fields of a dataclass into one."""
    return settings(
        **{field.name: options.pop(field.name) for field in fields(settings) if field.name in options}
    )


def audit_arguments(options: Mapping[str, Any], table: Table, form: FileFormat) -> dict[str, Any]:
    """The options under their own names. Only those that a flag cannot spell need converting."""
    by = table.by
    ids = {role: column for role, column in table.roles.items() if role == "id"}

    def read(text: str, like: Table) -> Table:
        rows = read_rows_like(Path(text), like, form)
        show_list((Path(text).name, line) for line in [f"{len(rows.X):,} rows", *rows.notes])
        return rows

    def background(text: str) -> Any:
        return int(text) if _is_count(text) else read(text, Table(table.X, ids)).X

    def subjects(text: str) -> Any:
        nonlocal by
        if text == "all" or _is_count(text):
            return None if text == "all" else int(text)
        rows = read(text, table)
        by = rows.by
        return rows.X.assign(**{column.name: column for role, column in rows.roles.items() if role != "id"})

    converters: dict[str, Callable[[Any], Any]] = {
        "model": model_named,
        "fitted": model_named,
        "cv": lambda text: int(text) if _is_count(text) else load_object(text),
        "subjects": subjects,
        "refits": lambda text: int(text) if _is_count(text) else text,
        "background": background,
        "resampling": _resampling,
        "explainers": lambda texts: [_explainer(word) for word in _words(texts)],
        "effects": lambda texts: load_object(texts[0]) if is_reference(texts[0]) else _words(texts),
        "reason_codes": lambda given: _reason_codes(given, table),
        "input_noise": lambda given: _input_noise(given, table),
        "feature_sets": lambda sets: _feature_sets(sets, table),
        "summed": lambda sets: _feature_sets(sets, table, "summed"),
    }
    arguments = {name: converters.get(name, lambda same: same)(value) for name, value in options.items()}
    columns = {role: column for role, column in table.roles.items() if role not in ("id", "target")}
    return {"X": table.X, "y": table.roles["target"], "by": by, **columns, **arguments}


def _is_count(text: str) -> bool:
    return text.removeprefix("-").isdecimal()


def _words(texts: Iterable[str]) -> list[str]:
    return [word.strip() for text in texts for word in text.split(",") if word.strip()]


def model_named(text: str) -> Any:
    """A preset's name and an MLflow URI stay text, which `audit` takes."""
    if not text.endswith((".joblib", ".pkl", ".pickle")):
        return load_object(text) if is_reference(text) else text
    try:
        return joblib.load(text)
    except Exception as error:  # unpickling can raise anything
        raise InputError(f"Cannot load the model in {text!r}: {type(error).__name__}: {error}") from error


def _resampling(text: str) -> Any:
    scheme, _, fraction = text.partition(":")
    if scheme != "subsample":
        return text
    if not fraction.replace(".", "", 1).isdecimal():
        raise InputError("A subsample needs its fraction, such as --resampling subsample:0.8.")
    return sa.Subsample(float(fraction))


def _explainer(word: str) -> Any:
    return {word.rpartition(":")[2]: load_object(word)} if is_reference(word) else word


def _reason_codes(given: Mapping[str, Any] | list[str], table: Table) -> dict[str, Any]:
    """From a TOML table, or from flags such as 4, cutoff=0.3 and codes.History=late,defaults."""
    if not isinstance(given, Mapping):
        texts, given = given, {"codes": {}, "descriptions": {}}
        for key, _, value in ((text if "=" in text else f"count={text}").partition("=") for text in texts):
            field, _, code = key.partition(".")
            if field not in _REASON_TABLE_EXAMPLES:
                given[key.replace("-", "_")] = _number_or_text(value)
            elif code:
                given[field][code] = value
            else:
                example = f"--reason-codes '{field}.History={_REASON_TABLE_EXAMPLES[field]}'"
                raise InputError(f"--reason-codes {key}= lacks the name of a code, as in {example}.")
    return {**given, "codes": _feature_sets(given.get("codes", {}), table, "reason_codes") or None}


def _input_noise(given: Mapping[str, Any] | list[str], table: Table) -> Any:
    """From a TOML table, or from flags such as auto, weight=0.5 and glucose=5%."""
    if not isinstance(given, Mapping):
        if not all("=" in text for text in given):
            return " ".join(given)
        given = {name: _number_or_text(size) for name, size in (text.rsplit("=", 1) for text in given)}
    return {column_named(name, table.X.columns, "input_noise"): size for name, size in given.items()}


def _number_or_text(text: str) -> Any:
    try:
        return int(text) if _is_count(text) else float(text)
    except ValueError:
        return text


def _feature_sets(
    sets: Mapping[str, Any] | list[str], table: Table, option: str = "feature_sets"
) -> dict[str, list[str]]:
    if not isinstance(sets, Mapping):
        if not all("=" in text for text in sets):
            flag = option.replace("_", "-")
            raise InputError(f"Write a feature set as NAME=A,B, such as --{flag} size=height,weight.")
        sets = dict(text.split("=", 1) for text in sets)
    return {
        name: [
            column_named(feature, table.X.columns, option)
            for feature in (members if isinstance(members, list) else _words([str(members)]))
        ]
        for name, members in sets.items()
    }
