"""Replaces the background rows of a forest by counts, which give the same Shapley values.

A leaf's contribution depends only on how many background rows have each *pattern*: the set of features on
the leaf's path for which a row takes the other branch. So each split needs only how many rows of each
pattern go right. These counts are stored as the routes of as many synthetic rows: within a pattern, the
synthetic rows with the lowest indices go right. A route therefore links nothing across splits or trees
beyond what the counts imply, and has no feature value.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from stability_audit.compiling import kernel
from stability_audit.data.schema import Floats, Ints
from stability_audit.explainers.trees.scratch import MOST_BACKGROUND_ROWS
from stability_audit.models.trees.forest import Forest, Nodes, goes_left


class BackgroundRoutes(NamedTuple):
    row_count: int
    # (block of 128 rows, node, word): a bit for each synthetic row that goes right.
    goes_right: Any

    @classmethod
    def from_split_bits(cls, forest: Forest, split_bits: Any, row_count: int) -> BackgroundRoutes:
        """Index the result of `compute_split_bits` by node, as the kernel reads it."""
        goes_right = np.zeros((len(split_bits), len(forest.value), 2), np.uint64)
        goes_right[:, _list_splits(forest)] = split_bits
        return cls(row_count, goes_right)


def compute_split_bits(forest: Forest, background: Floats) -> Any:
    """Return the routes for the (row, column) `background`, with the splits in breadth-first order.

    That order does not depend on how a reader numbers the nodes, so the result can be saved.
    """
    feature_count = int(forest.owners.max(initial=0)) + 1
    # A pattern is identified by the XOR of its features' random 63-bit keys.
    feature_keys = np.random.default_rng(0).integers(2**63 - 1, size=feature_count)
    height = sum(1 for _ in forest.nodes.levels())
    background = np.require(background, np.float64, ["C", "W"])
    return _route_rows(forest.nodes, forest.owners, feature_keys, background, height)[:, _list_splits(forest)]


def _list_splits(forest: Forest) -> Ints:
    return np.concatenate([np.empty(0, np.int64), *forest.nodes.levels()])


@kernel()
def _route_rows(nodes: Nodes, owners: Ints, feature_keys: Ints, background: Floats, height: int) -> Any:
    """Traverse each tree with the real rows, at indices below `row_count`, and the synthetic rows above."""
    row_count = len(background)
    block_count = (row_count + MOST_BACKGROUND_ROWS - 1) // MOST_BACKGROUND_ROWS
    bits = np.zeros((block_count, len(nodes.children), 2), np.uint64)
    patterns = np.zeros(2 * row_count, np.int64)
    miss_counts = np.zeros((len(feature_keys), 2 * row_count), np.int32)
    goes_right = np.zeros((height + 1, 2 * row_count), np.bool_)
    path, visit_counts = np.zeros(height + 1, np.int64), np.zeros(height + 1, np.int64)
    # A hash table. Each entry has the node that wrote it, a pattern, and its count of rows that go right.
    table = np.full((4 << int(np.log2(row_count)), 3), -1)
    for root in nodes.roots:
        depth, path[0], visit_counts[0] = 0, root, 0
        while depth >= 0:
            node, side = path[depth], visit_counts[depth]
            if nodes.children[node, 0] < 0:
                depth -= 1
                continue
            feature, decisions = owners[nodes.column[node]], goes_right[depth]
            if side == 0:
                for row in range(row_count):
                    decisions[row] = not goes_left(nodes, node, background[row, nodes.column[node]])
                    table[_find_entry(table, node, patterns[row]), 2] += decisions[row]
                for row in range(row_count):
                    entry = _find_entry(table, node, patterns[row_count + row])
                    decisions[row_count + row] = is_right = table[entry, 2] > 0
                    table[entry, 2] -= 1
                    word = bits[row // MOST_BACKGROUND_ROWS, node]
                    word[row // 64 % 2] |= np.uint64(is_right) << np.uint64(row % 64)
            else:
                _update_patterns(
                    patterns, miss_counts[feature], feature_keys[feature], decisions, side - 1, -1
                )
            if side == 2:
                depth -= 1
                continue
            _update_patterns(patterns, miss_counts[feature], feature_keys[feature], decisions, side, 1)
            visit_counts[depth] += 1
            depth += 1
            path[depth], visit_counts[depth] = nodes.children[node, side], 0
    return bits


@register_jitable
def _find_entry(table: Ints, node: int, pattern: int) -> int:
    """Return the index of this node's entry for `pattern`, which is created with a count of 0 if absent."""
    index = pattern & (len(table) - 1)
    while table[index, 0] == node and table[index, 1] != pattern:
        index = (index + 1) & (len(table) - 1)
    if table[index, 0] != node:
        table[index, 0], table[index, 1], table[index, 2] = node, pattern, 0
    return index


@register_jitable
def _update_patterns(
    patterns: Ints, miss_counts: Any, key: int, goes_right: Any, side: int, step: int
) -> None:
    """Enter the child on `side` with a `step` of 1, or leave it with -1. The other side's rows miss it."""
    for row in range(len(patterns)):
        had_missed = miss_counts[row] > 0
        miss_counts[row] += step * (goes_right[row] != side)
        patterns[row] ^= key * (had_missed != (miss_counts[row] > 0))
