"""Pickles user code by value, for worker processes and saved models."""

import dis
import inspect
import io
import pickle
import platform
import re
import sys
import types
from annotationlib import Format, ForwardRef, get_annotations
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, update_wrapper
from importlib import import_module
from multiprocessing.reduction import ForkingPickler
from operator import getitem
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any, TypeAliasType, TypeVar

import cloudpickle

from stability_audit.errors import InputError

_CALLED_NAME = re.compile(r"(?<![\w.])(\w+)[\w.]*\(")
# What `lazy import` binds until its first use. Python 3.14 has no such type.
_LAZY_IMPORT = getattr(types, "LazyImportType", ())


class CodePickler(cloudpickle.Pickler):
    """cloudpickle, extended to deferred annotations, lazy imports and globals that only a formula names."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _LAZY_IMPORT):
            with suppress(ImportError):
                return getitem, ([value.resolve()], 0)
            return getitem, ([None], 0)  # The failed import is an error only if the code uses it.
        if isinstance(value, ForwardRef):  # as in a dataclass's fields. It holds all globals of its module.
            return ForwardRef, (value.__forward_arg__,)
        if isinstance(value, TypeAliasType) and not _is_importable(value):
            return partial(TypeAliasType, type_params=value.__type_params__), (
                value.__name__,
                _evaluate_alias(value),
            )
        if isinstance(value, TypeVar):
            try:
                value.__bound__, value.__constraints__  # noqa: B018
            except NameError:
                return TypeVar, (value.__name__,)
        if type(value).__module__.startswith("patsy."):  # Its objects are plain, but refuse to be pickled.
            return object.__new__, (type(value),), vars(value)
        return super().reducer_override(value)

    def _dynamic_function_reduce(self, function: FunctionType) -> Any:
        """cloudpickle calls this for each function that it pickles by value."""
        names = (name for block in _iterate_code(function.__code__) for name in block.co_names)
        _resolve_lazy_imports(function.__globals__, names)
        reduced = super()._dynamic_function_reduce(copy := _copy_with_string_annotations(function))
        pickled_globals = reduced[2][1]["__globals__"]
        pickled_globals |= _find_formula_globals(function, pickled_globals.values())
        pickled_globals |= _find_annotation_globals(copy)
        return reduced


class CodeUnpickler(pickle.Unpickler):
    """Loads a pickle from `python_version`. Bytecode of another minor version would crash the interpreter.

    So each function that was pickled by value there becomes one that raises an `InputError` when called. A
    model still loads, and answers if it needs none of them.
    """

    def __init__(self, file: IO[bytes], python_version: str) -> None:
        super().__init__(file)
        self.python_version = python_version

    def find_class(self, module: str, name: str) -> Any:
        is_compatible = self.python_version.split(".")[:2] == list(platform.python_version_tuple()[:2])
        if is_compatible or not module.startswith("cloudpickle"):
            return super().find_class(module, name)
        replacements: dict[str, Any] = {
            "_builtin_type": lambda kind: (lambda *_: None) if kind == "CodeType" else getattr(types, kind),
            "_make_function": lambda *_: _create_failing_function(self.python_version),
            "_function_setstate": lambda function, state: setattr(function, "__name__", state[1]["__name__"]),
        }
        return replacements.get(name) or super().find_class(module, name)


def find_imported_modules(code: type | FunctionType | ModuleType) -> set[str]:
    """Return the module that defines `code`, and those that a function from a script imports in its body."""
    if isinstance(code, ModuleType):
        return {code.__name__}
    names = {str(code.__module__)}
    if isinstance(code, FunctionType) and _is_pickled_by_value(code.__module__):
        instructions = (
            step for block in _iterate_code(code.__code__) for step in dis.get_instructions(block)
        )
        names |= {step.argval for step in instructions if step.opname == "IMPORT_NAME"}
    return names


@contextmanager
def include_modules_by_value(modules: Iterable[ModuleType]) -> Iterator[None]:
    """Within this context, pickles hold the code of `modules` and of their submodules."""
    registered_names = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as cleanup:
        for module in modules:
            if module.__name__ not in registered_names:
                cloudpickle.register_pickle_by_value(module)
                cleanup.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def pickle_by_value(value: Any) -> bytes:
    """Return the pickle of `value`, including any code that another process cannot import."""
    CodePickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def enable_multiprocessing_by_value() -> None:
    """Let `multiprocessing` send code that this worker process received by value to its own children.

    The forkserver and spawn start methods pickle code by name, and a worker has not run the user's script.
    """

    def reduce_code(_: pickle.Pickler, value: Any) -> Any:
        if isinstance(value, FunctionType | type):
            try:
                pickle.dumps(value)
            except pickle.PicklingError:
                return pickle.loads, (pickle_by_value(value),)
        return NotImplemented

    ForkingPickler.reducer_override = reduce_code  # type: ignore[method-assign]


def _is_pickled_by_value(module_name: str | None) -> bool:
    names = "__main__", *cloudpickle.list_registry_pickle_by_value()
    return f"{module_name}.".startswith(tuple(f"{name}." for name in names))


def _is_importable(alias: TypeAliasType) -> bool:
    """An alias that was unpickled by value names the module that unpickled it, which does not define it."""
    module = sys.modules.get(alias.__module__ or "")
    return getattr(module, alias.__name__, None) is alias and not _is_pickled_by_value(alias.__module__)


def _evaluate_alias(alias: TypeAliasType) -> Any:
    """Return the alias's value, or `Any` if that is undefined or recursive."""
    with suppress(NameError):
        if alias.__name__ not in re.findall(r"\w+", repr(alias.__value__)):
            return alias.__value__
    return Any


def _find_annotation_globals(function: FunctionType) -> dict[str, Any]:
    """Return the modules and types that its string annotations name, which `get_type_hints` looks up."""
    names = re.findall(r"\w+", " ".join(function.__annotations__.values()))
    values = {name: function.__globals__[name] for name in names if name in function.__globals__}
    return {
        name: value
        for name, value in values.items()
        if isinstance(value, ModuleType | type) or type(value).__module__ in ("typing", "types")
    }


def _create_failing_function(python_version: str) -> Any:
    def raise_version_error(*args: Any, **kwargs: Any) -> None:
        raise InputError(
            f"The function {raise_version_error.__name__} was saved by Python {python_version}, and cannot "
            f"run on {platform.python_version()}. Use that version, or fit the explainer again."
        )

    return raise_version_error


def _copy_with_string_annotations(function: FunctionType) -> FunctionType:
    """Evaluating an annotation fails if it uses a name that is imported only under `TYPE_CHECKING`."""
    copy = FunctionType(
        function.__code__,
        function.__globals__,
        argdefs=function.__defaults__,
        closure=function.__closure__,
        kwdefaults=function.__kwdefaults__,
    )
    update_wrapper(copy, function)
    # A function that wraps a class, as patsy's transforms do, has its descriptors, which do not unpickle.
    copy.__dict__ = {
        name: value for name, value in vars(function).items() if not inspect.isgetsetdescriptor(value)
    }
    copy.__annotations__ = get_annotations(function, format=Format.STRING)
    return copy


def _resolve_lazy_imports(namespace: dict[str, Any], names: Iterable[str]) -> None:
    """Bind each lazy import among `names` in `namespace`, as its first use would."""
    for name in names:
        with suppress(ImportError):
            if isinstance(namespace.get(name), _LAZY_IMPORT):
                namespace[name] = namespace[name].resolve()
        if inspect.ismodule(module := namespace.get(name)):
            # `lazy import a.b` defers `a.b` separately from `a`.
            for pending_name in list(getattr(sys, "lazy_modules", ())):
                if pending_name.startswith(f"{module.__name__}."):
                    with suppress(ImportError):
                        import_module(pending_name)


def _find_formula_globals(function: FunctionType, used_globals: Iterable[Any]) -> dict[str, Any]:
    """Return the modules and functions that its strings call, such as `np` in "y ~ np.log(x)"."""
    strings = set(_iterate_strings([function.__code__, function.__defaults__, *used_globals]))
    names = sorted(
        {name for text in strings - {function.__doc__} for name in _CALLED_NAME.findall(str(text))}
    )
    _resolve_lazy_imports(function.__globals__, names)
    return {
        name: value
        for name in names
        if inspect.ismodule(value := function.__globals__.get(name))
        or inspect.isroutine(value)
        or type(value).__name__ == "ufunc"  # by name, so that `--help` does not import NumPy
    }


def _iterate_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code(constant)


def _iterate_strings(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, CodeType):
            yield from _iterate_strings(value.co_consts)
        elif isinstance(value, list | tuple):
            yield from (item for item in value if isinstance(item, str))
