"""The steps by which a model is regularised. Each adapter says what they are called in its library."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

# The depth that counts for a tree without a limit, which has some 30 to 60 leaves.
_USUAL_DEPTH = 6
# Maximum depth, multiple of the rounds, and share of the columns for a split.
_BOOSTING = ((5, 1, 0.5), (3, 2, 0.3), (2, 3, 0.3))
ROWS_PER_TREE = 0.7


@dataclass(frozen=True)
class Steadier:
    """New settings for an estimator or, with a `kind`, for one of that class in its place."""

    words: str
    settings: dict[str, Any]
    kind: type | None = None
    # How many times as long it takes to train, about.
    cost: float = 1
    # Parameters that conflict with `settings`, and return to their defaults.
    reset_params: tuple[str, ...] = ()

    def applied(self, estimator: Any) -> Any:
        """It may change the estimator, so that must be a copy."""
        if self.kind is not None:
            known = self.kind().get_params()
            own = estimator.get_params(deep=False)
            estimator = self.kind(**{name: own[name] for name in own if name in known})
        defaults = {name: type(estimator)().get_params()[name] for name in self.reset_params}
        estimator.set_params(**defaults | self.settings)
        return estimator


class Boosting(NamedTuple):
    depth: int
    rate: float | None
    rounds: int
    columns: float


def slower_boosting(
    depth: int | None,
    rate: float | None,
    rounds: int,
    settings: Callable[[Boosting], dict[str, Any]],
    *,
    samples_columns: bool = True,
) -> Iterator[Steadier]:
    """Yield ever shallower trees with more rounds, at the same total shrinkage `rate * rounds`.

    A lower total would pull every prediction towards the mean. `rate` is None where the library derives it
    from `rounds`, and both then stay as they are.
    """
    depth = depth if depth and depth > 0 else _USUAL_DEPTH
    for max_depth, round_factor, column_share in _BOOSTING:
        factor = round_factor if rate else 1
        step = Boosting(
            min(depth, max_depth), rate and float(f"{rate / factor:.3g}"), rounds * factor, column_share
        )
        words = f"trees of depth {max_depth} at most"
        words += f", {factor} times as many at 1/{factor} of the learning rate" * (factor > 1)
        words += f", each split from {column_share:.0%} of columns" * samples_columns
        yield Steadier(words, settings(step), cost=max(1, factor * step.depth / depth))
