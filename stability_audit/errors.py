"""The errors that users are meant to read, and the checks on numeric options that raise them."""

from collections.abc import Iterable
from difflib import get_close_matches
from math import inf
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """The data or an option cannot be used. The message names the cause and the remedy.

    It is a `ValueError`. An audit checks its input before any training.

    Examples:
        >>> try:
        ...     sa.audit("linear", X, y, refits=1)
        ... except sa.InputError as error:
        ...     print(error)
        refits must be a whole number of at least 2, but got 1.
    """


class FitError(RuntimeError):
    """A model of an audit could not be trained or explained.

    It is a `RuntimeError`. The message names the fit, and shows the traceback of your code.

    Examples:
        >>> def train(X, y):
        ...     raise MemoryError("The model is too large.")
        >>> try:
        ...     sa.audit(train, X, y, track=False, n_jobs=1)
        ... except sa.FitError as error:
        ...     print(str(error).splitlines()[0])
        Training failed in the full model of fold 0.
    """


class StorageError(OSError):
    """A folder cannot be written, or a saved audit is damaged or too new. It is an `OSError`.

    Examples:
        >>> folder = result.save("audit")
        >>> (folder / "tables" / "summary.parquet").unlink()
        >>> try:
        ...     sa.load(folder)
        ... except sa.StorageError:
        ...     print("The audit is damaged.")
        The audit is damaged.
    """


class AuditWarning(UserWarning):
    """Something about an audit deserves a look, and the audit goes on.

    For example, a column looks like an id or like the target, rows are not independent, or MLflow cannot be
    reached. Warnings about the data are also kept in `result.record.notes`.

    Examples:
        This stops an audit at its first warning, before any training:

        >>> import warnings
        >>> with warnings.catch_warnings(action="error", category=sa.AuditWarning):
        ...     try:
        ...         sa.audit("linear", X.assign(outcome=y), y, track=False)
        ...     except sa.AuditWarning as warning:
        ...         print(str(warning).partition(":")[0])
        Column 'outcome' may be the target in disguise
    """


def unknown_name(kind: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a name that is not among the known ones, with the nearest as a hint."""
    choices = [str(choice) for choice in known]
    by_spelling = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(str(name).casefold(), by_spelling, n=1)
    hint = f" Did you mean {by_spelling[nearest[0]]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {listed(choices, 20)}.")


def listed(items: Iterable[object], limit: int = 5) -> str:
    """The first few items, quoted, for a message."""
    names = [repr(str(item)) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def require_count(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, but got {value!r}.")


def require_positive(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < inf:
        raise InputError(f"{name} must be a positive number, but got {value!r}.")


def require_switch(name: str, value: Any) -> None:
    """Text such as "false" would count as true."""
    if not isinstance(value, bool):
        raise InputError(f"{name} must be True or False, but is {value!r}.")
