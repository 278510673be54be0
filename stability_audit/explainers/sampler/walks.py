"""Walks from a background row to a subject, one feature at a time, in a random order and in its reverse.

The mean of a feature's two steps is an unbiased estimate of its Shapley value against that background row. It
is exact unless three or more features interact, and a walk's values always add up to the change in output.
A *weave* has the same three virtues, and takes a pattern of coalitions in place of the nested ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stability_audit.compiling import kernel
from stability_audit.data.schema import Bools, Floats, Ints
from stability_audit.explainers.probing import differs
from stability_audit.explainers.sampler.patterns import pattern
from stability_audit.models.batching import batches
from stability_audit.models.predictor import Predictor

_LEAST_WIDTH = 64  # A model's working memory grows with the rows of a call, however narrow they are.


@dataclass(frozen=True)
class Ends:
    """Rows at which walks start or end, with the model's (row, output) for them."""

    rows: Floats
    outputs: Floats

    @classmethod
    def of(cls, model: Predictor, rows: Floats) -> Ends:
        return cls(np.ascontiguousarray(rows, np.float64), model(rows))

    def __getitem__(self, positions: Ints | slice) -> Ends:
        return Ends(self.rows[positions], self.outputs[positions])


def calls(count: int, rows_each: int, features: int) -> Iterator[slice]:
    """Slices of `count` items, each few enough for one call of the model."""
    return batches(count, rows_each * max(features, _LEAST_WIDTH))


def walk(model: Predictor, starts: Ends, goals: Ends, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Each feature's step in the order and in its reverse, both as (walk, feature, output)."""
    count, features = starts.rows.shape
    moves = differs(starts.rows, goals.rows)
    ranks = _ranks(moves, rng)

    # After t steps, `there` has the first t features from the goal, and `back` has all the others from it.
    there = np.repeat(goals.outputs[:, None], features + 1, axis=1)
    back = np.repeat(starts.outputs[:, None], features + 1, axis=1)
    moved = moves.any(axis=1)
    there[moved, 0], back[moved, 0] = starts.outputs[moved], goals.outputs[moved]
    walks, steps = np.nonzero(np.arange(1, features) < moves.sum(axis=1, keepdims=True))
    steps = steps + 1
    there[walks, steps], back[walks, steps] = _ask(model, starts, goals, ranks, walks, steps, None)

    by_feature = np.arange(count)[:, None], ranks
    return np.diff(there, axis=1)[by_feature], -np.diff(back, axis=1)[by_feature]


def weave(
    model: Predictor, starts: Ends, goals: Ends, acting: Bools, depth: int, rng: np.random.Generator
) -> Floats:
    """The (walk, feature, output) values by a pattern, for the cost of `depth` walks.

    The model must ignore the features that are not `acting`.
    """
    moves = differs(starts.rows, goals.rows) & acting
    ranks, (widths, kinds) = _ranks(moves, rng), np.unique(moves.sum(axis=1), return_inverse=True)
    patterns = [pattern(max(width, 1), depth) for width in widths.tolist()]
    lengths = np.array([len(each.members) for each in patterns])
    members = np.zeros((len(patterns), lengths.max(), moves.shape[1]), bool)
    for table, each in zip(members, patterns, strict=True):
        table[: len(each.members), : len(each.rule)] = each.members

    walks, steps = np.nonzero(np.arange(lengths.max()) < lengths[kinds, None])
    lines = kinds[walks] * lengths.max() + steps
    there, back = _ask(model, starts, goals, ranks, walks, lines, members.reshape(-1, moves.shape[1]))
    gaps = np.repeat((goals.outputs - starts.outputs)[:, None], lengths.max() + 1, axis=1)
    gaps[walks, steps] = there - back
    values = np.zeros((*moves.shape, gaps.shape[2]))
    for kind in np.flatnonzero(widths):
        rule, alike = patterns[kind].rule, kinds == kind
        by_column = np.tensordot(gaps[alike, : rule.shape[1]], rule, (1, 1))
        values[alike, : len(rule)] = by_column.swapaxes(1, 2)
    return values[np.arange(len(moves))[:, None], ranks]


def _ranks(moves: Bools, rng: np.random.Generator) -> Ints:
    """Each feature's place in a random order. Those that do not move go last, and cost nothing."""
    order = np.argsort(rng.random(moves.shape) - moves, axis=1)
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, np.arange(moves.shape[1]), axis=1)
    return ranks


def _ask(
    model: Predictor, starts: Ends, goals: Ends, ranks: Ints, walks: Ints, steps: Ints, members: Bools | None
) -> Floats:
    """The outputs at each step of a walk, and at its complement, as (2, step, output)."""
    features, rows = ranks.shape[1], None
    outputs = np.empty((2, len(walks), starts.outputs.shape[1]))
    for call in calls(len(walks), 2, features):
        size = 2 * (call.stop - call.start)
        # Fresh memory for each call would cost more than filling it.
        rows = np.empty((size, features)) if rows is None else rows[:size]
        _mix(starts.rows, goals.rows, ranks, walks[call], steps[call], members, rows)
        outputs[:, call] = np.split(model(rows), 2)
    return outputs


@kernel()
def _mix(
    starts: Floats, goals: Floats, ranks: Ints, walks: Ints, steps: Ints, members: Bools | None, rows: Floats
) -> None:
    """Fill in the rows on the way there, then those on the way back.

    A step takes the ranks below it from the goal, or those that its line of `members` holds.
    """
    count, features = len(walks), starts.shape[1]
    for i in range(count):
        start, goal, rank, step = starts[walks[i]], goals[walks[i]], ranks[walks[i]], steps[i]
        there, back = rows[i], rows[count + i]
        for j in range(features):
            old, new = start[j], goal[j]
            taken = rank[j] < step if members is None else members[step, rank[j]]
            there[j] = new if taken else old
            back[j] = old if taken else new
