"""Inspects callables without evaluating their annotations."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature with string annotations, which may use names imported under `TYPE_CHECKING`."""
    return inspect.signature(function, annotation_format=Format.STRING)
