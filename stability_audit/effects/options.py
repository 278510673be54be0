"""The `effects=` option of an audit."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from stability_audit.data.schema import Schema
from stability_audit.errors import InputError, listed, require_count, unknown_name

CORE = ("partial_dependence", "ale", "permutation_importance")
_OF_PAIRS = ("partial_dependence_2d", "ale_2d", "interactions")
NAMES = (
    *CORE,
    "ice",
    "m_plot",
    *_OF_PAIRS,
    "tree_importance",
    "coefficients",
    "surrogate",
)


@dataclass(frozen=True)
class Effects:
    """Chooses the effects that an audit measures on its refits. Pass it as the option `effects`.

    That option also takes just the `names`, or None for no effects. The tables are in `result.effects`.

    Args:
        names: "auto", "all", or a list of effects. The effects are "partial_dependence", "ale",
            "permutation_importance", "ice", "m_plot", "partial_dependence_2d", "ale_2d", "interactions",
            "tree_importance", "coefficients" and "surrogate". "auto" is a quick version of the first three,
            with importances only for the 10 leading features and your `feature_sets`. Any other choice uses
            finer grids and more rows.
        features: The features that get curves. None means the `leading` ones.
        pairs: The pairs of features for interactions and for two-feature effects. By default, interactions
            cover all pairs of `features`, and two-feature effects the pairs of the first three.
        leading: How many features get curves, by largest mean absolute attribution. The default is 6 for
            "auto", and otherwise 8.
        rows: How many rows an effect averages over, up to 5,000. On tables under 20,000 rows, "auto" uses 40
            representative rows for partial dependence and 200 for ALE.
        refits: How many refits of each fold to use. By default "auto" uses about 12 over all folds, and any
            other choice uses all of them.

    Examples:
        >>> effects = sa.effects.Effects(["ale", "coefficients"], features=["bmi", "bp"])
        >>> audited = sa.audit("linear", X, y, effects=effects, subjects=30, refits=4, track=False, n_jobs=1)
        >>> audited.effects.features
        ['bmi', 'bp']
    """

    names: str | Sequence[str] = "auto"
    features: Sequence[Hashable] | None = None
    pairs: Sequence[tuple[Hashable, Hashable]] | None = None
    leading: int | None = None
    rows: int | None = None
    refits: int | None = None


def requested(option: Any, schema: Schema) -> Effects | None:
    """The option, checked and with its names spelled out, or None if no effect is wanted."""
    if option is None or option is False:
        return None
    request = option if isinstance(option, Effects) else Effects("auto" if option is True else option)
    names = _spelled_out(request.names)
    if request.pairs and not set(names) & set(_OF_PAIRS):
        raise InputError(f"pairs are given, but no effect that uses them. Name one of {listed(_OF_PAIRS)}.")
    for name, least in (("leading", 1), ("rows", 20), ("refits", 2)):
        if getattr(request, name) is not None:
            require_count(name, getattr(request, name), least)
    features = None if request.features is None else tuple(schema.names[positions(schema, request.features)])
    pairs = request.pairs and tuple(
        tuple(schema.names[list(pair_of(schema, pair))]) for pair in request.pairs
    )
    return replace(request, names=names, features=features, pairs=pairs or None) if names else None


def positions(schema: Schema, features: Any) -> list[int]:
    """Where the features stand, each once. None means all."""
    if features is None:
        return list(range(len(schema)))
    names = [features] if isinstance(features, str) or not isinstance(features, Iterable) else list(features)
    if not names:
        raise InputError("The list of features is empty. Name at least one, or leave the option out.")
    return list(dict.fromkeys(schema.position(name) for name in names))


def pair_of(schema: Schema, pair: Any) -> tuple[int, int]:
    found = positions(schema, pair)
    if pair is None or len(found) != 2:
        raise InputError(
            f"Expected a pair of two different features, such as ('age', 'sex'), but got {pair!r}."
        )
    return found[0], found[1]


def _spelled_out(names: Any) -> tuple[str, ...]:
    if not isinstance(names, Iterable):
        raise InputError(
            f"effects must be 'auto', 'all', None, a list of names or Effects(...), not {names!r}."
        )
    shorthands = {"auto": CORE, "all": NAMES, "none": ()} | {name: (name,) for name in NAMES}
    chosen: set[str] = set()
    for text in [names] if isinstance(names, str) else names:
        for word in str(text).split(","):
            name = word.strip().lower().replace("-", "_")
            if name not in shorthands:
                raise unknown_name("effect", word.strip(), shorthands)
            chosen.update(shorthands[name])
    return tuple(name for name in NAMES if name in chosen)
