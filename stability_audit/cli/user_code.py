"""Loads a user's object, named as `file.py:name` or `module:name`, so that it can travel to workers."""

import importlib
import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from stability_audit.errors import InputError, unknown_name
from stability_audit.signatures import get_signature

_REFERENCE = re.compile(r"(?P<source>.+\.py|[\w.]+):(?P<name>[\w.]+)")


def is_reference(text: str) -> bool:
    return text.endswith(".py") or _REFERENCE.fullmatch(text) is not None


def load_object(reference: str) -> Any:
    """The named object. A class, or a function without parameters, is called to make it."""
    parts = _REFERENCE.fullmatch(reference)
    if parts is None:
        raise InputError(f"Name an object as file.py:name or module:name, such as {reference}:model.")
    source, names = parts["source"], parts["name"].split(".")
    try:
        module = _imported(source)
        if not hasattr(module, names[0]):
            raise unknown_name(f"name in {source}:", names[0], [n for n in vars(module) if n[0] != "_"])
        found: Any = reduce(getattr, names, module)
        makes_it = inspect.isclass(found) or (
            inspect.isfunction(found) and not get_signature(found).parameters
        )
        return found() if makes_it else found
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"Loading {reference} failed:\n{_own_traceback(error)}") from error


@contextmanager
def _import_eagerly_from(directory: Path) -> Iterator[None]:
    """Turn off `lazy import` for the modules in `directory`, so that they are pickled by value too."""
    if sys.version_info < (3, 15):
        yield
    else:
        previous_filter = sys.get_lazy_imports_filter()
        sys.set_lazy_imports_filter(
            lambda _, name, __: not PathFinder.find_spec(name.partition(".")[0], [str(directory)])
        )
        try:
            yield
        finally:
            sys.set_lazy_imports_filter(previous_filter)


def _imported(source: str) -> ModuleType:
    path = Path(source).resolve()
    is_file = source.endswith(".py")
    if is_file and not path.is_file():
        raise InputError(f"There is no file {source!r}.")
    home = path.parent if is_file else Path.cwd()
    if str(home) not in sys.path:
        sys.path.insert(0, str(home))  # as Python does for a script
    with _import_eagerly_from(home):
        module = _executed(path) if is_file else importlib.import_module(source)
    for loaded in list(sys.modules.values()):
        if _lives_in(home, loaded):
            # A worker on another machine lacks the user's files, so their code travels with each object.
            cloudpickle.register_pickle_by_value(loaded)
    return module


def _executed(path: Path) -> ModuleType:
    name = path.stem.replace(".", "_")
    while name in sys.modules:  # the user's file may be called random.py
        if _file_of(sys.modules[name]) == path:
            return sys.modules[name]
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _lives_in(home: Path, module: object) -> bool:
    """Whether a module is found through `home` itself, and not through an environment that lies below it."""
    file = _file_of(module)
    if file is None or file.suffix != ".py" or not file.is_relative_to(home):
        return False
    package = Path(file.relative_to(home).parts[0]).stem.replace(".", "_")
    name = vars(module)["__name__"].partition(".")[0]
    return package.rstrip("_") == name.rstrip("_") and name != "stability_audit"


def _file_of(module: object) -> Path | None:
    file = vars(module).get("__file__") if type(module) is ModuleType else None
    return Path(file) if file else None


def _own_traceback(error: BaseException) -> str:
    """The traceback without the frames of this loader."""
    report = traceback.TracebackException.from_exception(error)
    machinery = (__file__, importlib.__file__, "<frozen importlib")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(machinery)]
    return "".join(report.format()).rstrip()
