"""Makes a fresh copy of the user's estimator for one refit, and refuses one that a copy would not match."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import PredefinedSplit
from sklearn.pipeline import Pipeline

from stability_audit.data.forms import find_polars_columns, is_foreign, plain
from stability_audit.errors import InputError
from stability_audit.models.libraries import is_library_code, library_of, loaded
from stability_audit.models.libraries.sklearn import own_name, selects_a_model
from stability_audit.models.unreadable import Unreadable
from stability_audit.models.wrapper import Wrapper

_THREADS = ("n_jobs", "nthread", "num_threads")
_LOGGING = {"verbose", "verbosity", "silent", "logging_level"}


def nested(estimator: Any) -> Iterator[Any]:
    """The estimator and all that are nested in its parameters.

    A frozen one counts without its contents, and so does a wrapper, which sees to its own.
    """
    for part in _items(estimator):
        if hasattr(part, "get_params") and not isinstance(part, type):
            yield part
            closed = isinstance(part, FrozenEstimator | Wrapper)
            yield from nested({} if closed else part.get_params(deep=False))


def fresh(estimator: Any, seed: int, *, hold_seed: bool) -> Any:
    """An unfitted, quiet, single-threaded copy with new seeds. `hold_seed` keeps those the user set."""
    copy, rng = _unfitted(estimator), np.random.default_rng(seed)
    for part, fitted in zip(nested(copy), fitted_parts(estimator), strict=False):
        _detach_callbacks(part)
        library, params = library_of(part), part.get_params(deep=False)
        changes = {name: 1 for name in _THREADS if params.get(name) is not None} | {**library.side_by_side}
        if fitted is not None:
            changes |= library.lost_params(fitted)
        if _LOGGING.isdisjoint(params):
            changes |= library.quiet
        for name in library.seed_names(params):
            if not hold_seed or params.get(name) is None:
                changes[name] = int(rng.integers(2**31 - 1))
        if changes:
            part.set_params(**changes)
        splitter = params.get("cv")
        if hasattr(splitter, "random_state") and (not hold_seed or splitter.random_state is None):
            splitter.random_state = int(rng.integers(2**31 - 1))
    return copy


def fitted_parts(estimator: Any) -> list[Any]:
    """For each nested part, a fitted one that knows more of its training than its parameters say, or None.

    That is the part itself, or the copy of it that a search or another estimator around it has fitted.
    """
    parts = list(nested(estimator))
    if not any(library_of(part).was_trained for part in parts):
        return [None] * len(parts)
    # Parts of one class are fitted in the order in which they are listed.
    fitted = [each for each in _contents(estimator) if (asks := library_of(each).was_trained) and asks(each)]
    in_turn = {kind: iter([each for each in fitted if type(each) is kind]) for kind in set(map(type, parts))}
    return [next(in_turn[type(part)], None) for part in parts]


def libraries_in(fitted: Any) -> list[str]:
    """The optional libraries that a model is made of. A user's own class or function may call any."""
    if isinstance(fitted, Wrapper):
        return libraries_in(fitted.members_[0])
    used = [library_of(part) for part in _contents(fitted)]
    return [name for name, library in loaded().items() if library in used or not is_library_code(fitted)]


def convert_unsupported_polars(estimator: Any, table: Any) -> Any:
    """Return `table` as a pandas DataFrame if it would crash `estimator`, or a model in it, as polars.

    A Pipeline gets it unchanged, since its steps may need polars.
    """
    if not is_foreign(table):
        return table
    parts = list(_contents(estimator))
    crashes = any(find_polars_columns(table, library_of(part).crashing_polars_dtypes) for part in parts)
    return plain(table) if crashes and not any(isinstance(part, Pipeline) for part in parts) else table


def require_retrainable(estimator: Any) -> None:
    """Refuse a model with a part that would keep what it has learnt, or with settings that are lost."""
    for part in nested(estimator):
        if kept := _kept_part(part):
            raise InputError(
                f"{kept} would not be retrained, so the refits would know the held-out rows. Pass the "
                "estimator without that, such as CalibratedClassifierCV(model, cv=5) in place of a frozen or "
                "prefit model, and the trained one as fitted=. If the part learnt from other data than X and "
                "must stay as it is, use it in a training function."
            )
        cv = part.get_params(deep=False).get("cv")
        if isinstance(cv, PredefinedSplit) or (isinstance(cv, Iterable) and not isinstance(cv, str)):
            raise InputError(
                f"The cv of {type(part).__name__} lists rows by position, and each refit has other rows. "
                "Give it a number or a splitter, such as GroupKFold(), which then gets the audit's groups."
            )
    if not hasattr(estimator, "get_params"):
        for part in nested(getattr(estimator, "__dict__", {})):
            if getattr(part, "warm_start", False) and _has_learnt(part):
                raise InputError(
                    f"{type(estimator).__name__} holds a fitted {type(part).__name__} with warm_start, which "
                    "would build on what it learnt from the held-out rows. Pass the model unfitted."
                )
    for fitted in fitted_parts(estimator):
        if fitted is None:
            continue
        try:
            library_of(fitted).lost_params(fitted)
        except Unreadable as reason:
            raise InputError(
                f"This {type(fitted).__name__} cannot be retrained as it was trained: {reason}. Pass an "
                "unfitted estimator with its settings, or a training function, and this model as fitted=."
            ) from None


def last_estimator(estimator: Any) -> Any:
    """The estimator at the end of unfitted Pipelines, searches and wrappers."""
    if isinstance(estimator, Pipeline):
        return last_estimator(estimator.steps[-1][1])
    holds_one = is_search(estimator) or isinstance(estimator, Wrapper)
    return last_estimator(estimator.estimator) if holds_one else estimator


def last_in_pipeline(model: Any) -> Any:
    """As `last_estimator`, but a search counts as one: it would overrule its estimator's settings."""
    if isinstance(model, Pipeline):
        return last_in_pipeline(model.steps[-1][1])
    return last_in_pipeline(model.estimator) if isinstance(model, Wrapper) else model


def with_last(model: Any, change: Callable[[Any], Any]) -> Any:
    """An unfitted copy, whose `last_in_pipeline` is what `change` makes of a copy of it."""
    if isinstance(model, Wrapper):
        return type(model)(**model.get_params(deep=False) | {"estimator": with_last(model.estimator, change)})
    copy = _unfitted(model)
    if isinstance(model, Pipeline):
        copy.steps[-1] = model.steps[-1][0], with_last(model.steps[-1][1], change)
        return copy
    if (fitted := fitted_parts(model)[0]) is not None:
        copy.set_params(**library_of(fitted).lost_params(fitted))
    return change(copy)


def is_search(estimator: Any) -> bool:
    return selects_a_model(estimator) and hasattr(estimator, "error_score")


def _items(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _items(item)
    else:
        yield value


def _kept_part(part: Any) -> str | None:
    """What in this one estimator has been trained already, and stays so in a copy."""
    name = type(part).__name__
    if isinstance(part, FrozenEstimator):
        return f"FrozenEstimator({type(part.estimator).__name__})"
    for key, value in part.get_params(deep=False).items():
        if isinstance(value, bool | str) and (key, value) in (("prefit", True), ("cv", "prefit")):
            return f"What {name} holds under {key}={value!r}"
        for item in _items(value):
            owner = item.__self__ if inspect.ismethod(item) else item
            if library_of(owner).has_weights(owner):
                return f"The network that {name} holds as `{key}`"
            if owner is not item and hasattr(owner, "fit") and _has_learnt(owner):
                return f"The fitted {type(owner).__name__} whose method {name} holds as `{key}`"
    return None


def _has_learnt(estimator: Any) -> bool:
    if hasattr(estimator, "__sklearn_is_fitted__"):
        return bool(estimator.__sklearn_is_fitted__())
    return any(name.endswith("_") for name in getattr(estimator, "__dict__", ()))


def _contents(estimator: Any, visited_ids: set[int] | None = None) -> Iterator[Any]:
    """Yield the estimator, and all that scikit-learn's classes hold in it.

    Their attributes contain cycles: a metadata request refers to its estimator, for example.
    """
    visited_ids = set() if visited_ids is None else visited_ids
    for part in _items(estimator):
        yield part
        if type(part).__module__.startswith(("sklearn.", "imblearn.")) and id(part) not in visited_ids:
            visited_ids.add(id(part))
            yield from _contents(getattr(part, "__dict__", {}), visited_ids)


def _unfitted(estimator: Any) -> Any:
    if type(estimator) is not Pipeline:
        return library_of(estimator).unfitted(estimator)
    steps = [(name, _unfitted(step)) for name, step in estimator.steps]
    pipeline = Pipeline(**{**estimator.get_params(deep=False), "steps": steps})
    return pipeline.set_callbacks(*callbacks) if (callbacks := _get_callbacks(estimator)) else pipeline


def _get_callbacks(estimator: Any) -> list[Any]:
    return list(getattr(estimator, "_skl_callbacks", ()))


def _detach_callbacks(estimator: Any) -> None:
    """Replace the callbacks that `clone` shares with the original estimator.

    A user's callback may stop training, so it is copied. scikit-learn's only report, so they are removed.
    """
    if callbacks := _get_callbacks(estimator):
        estimator.set_callbacks(*(_copy_callback(item) for item in callbacks if not own_name(item)))


def _copy_callback(callback: Any) -> Any:
    """A copy of a `ScoringMonitor` subclass would still send to the original, so it gets a new channel."""
    copy = deepcopy(callback)
    if hasattr(copy, "_channel") and hasattr(copy, "_log"):
        copy._channel = type(copy._channel)(message_consumer=copy._log.append)
    return copy
