"""The one form into which every library's trees are read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numba.extending import register_jitable
from numpy.typing import NDArray

from stability_audit.compiling import kernel
from stability_audit.data.schema import Bools, Floats, Ints
from stability_audit.models.libraries.calling import dense

_SMALL_TREE_NODES, _ROWS_PER_SWEEP, _FEWEST_SWEPT_ROWS = 256, 256, 1_000


class Nodes(NamedTuple):
    """The nodes of all trees, side by side, in a form that Numba takes.

    A number goes left if it is at most the threshold, and NaN if `missing_left` says so. A node with a
    `category_span` of words in `category_bits` sends left the codes whose bits are set, and all others right.
    """

    roots: Ints
    children: Ints  # (node, left and right), -1 at a leaf
    column: Ints
    threshold: Floats
    missing_left: Bools
    category_span: Ints  # (node, start and length)
    category_bits: NDArray[np.uint32]

    @classmethod
    def of(
        cls,
        roots: Any,
        children: Any,
        column: Any,
        threshold: Any,
        missing_left: Any,
        category_span: Any = None,
        category_bits: Any = (),
    ) -> Nodes:
        """Nodes with the one set of array types that the kernels are compiled for."""
        spans = np.zeros((len(children), 2), np.int64) if category_span is None else category_span
        column = np.where(children[:, 0] < 0, 0, column)
        arrays = roots, children, column, threshold, missing_left, spans, category_bits
        kinds = np.int64, np.int64, np.int64, np.float64, np.bool_, np.int64, np.uint32
        return cls(
            *(np.require(array, kind, ["C", "A", "W"]) for array, kind in zip(arrays, kinds, strict=True))
        )

    def levels(self) -> Iterator[Ints]:
        """The splitting nodes at depth 0, 1 and so on."""
        level = self.roots
        while len(level := level[self.children[level, 0] >= 0]):
            yield level
            level = self.children[level].ravel()


@dataclass(frozen=True, eq=False)
class Forest:
    """A model whose output is a sum of one leaf from each tree, up to a constant.

    `columns` turns rows into the (row, column) matrix that the nodes test, and `owners` names the feature
    behind each column. A leaf of tree t adds `value[leaf] @ mixing[first_output[t]:][:value.shape[1]]`.
    """

    nodes: Nodes
    value: Floats
    first_output: Ints
    mixing: Floats
    columns: Callable[[Any], Any]
    owners: Ints
    find_gain: Callable[[], Floats]

    def __call__(self, rows: Any) -> Floats:
        """The (row, output) predictions."""
        return self.at(self.columns(rows))

    def at(self, columns: Floats) -> Floats:
        columns = np.require(columns, np.float64, ["C", "W"])
        trees = self.nodes, self.value, self.first_output, columns, len(self.mixing)
        if self.is_small and len(columns) >= _FEWEST_SWEPT_ROWS:
            return _sweep_leaves(*trees, *self._splits_by_tree) @ self.mixing
        return _sum_leaves(*trees) @ self.mixing

    @cached_property
    def is_small(self) -> bool:
        """Whether it is quicker to try every split on every row than to follow each row's path."""
        nodes = self.nodes
        return len(nodes.children) <= _SMALL_TREE_NODES * len(nodes.roots) and not nodes.category_span.any()

    @cached_property
    def _splits_by_tree(self) -> tuple[Ints, Ints]:
        """The splitting nodes, each after its parent, and where each tree's end."""
        splits = np.concatenate([np.empty(0, np.int64), *self.nodes.levels()])
        trees = self.tree[splits]
        ends = np.cumsum(np.bincount(trees, minlength=len(self.nodes.roots)))
        return splits[np.argsort(trees, kind="stable")], ends

    @cached_property
    def depth(self) -> Ints:
        """Each splitting node's distance from its root, and -1 for every other node."""
        depth = np.full(len(self.value), -1)
        for distance, level in enumerate(self.nodes.levels()):
            depth[level] = distance
        return depth

    @cached_property
    def tree(self) -> Ints:
        """The tree that each node belongs to."""
        tree = np.zeros(len(self.value), np.int64)
        tree[self.nodes.roots] = np.arange(len(self.nodes.roots))
        for level in self.nodes.levels():
            tree[self.nodes.children[level]] = tree[level, None]
        return tree

    @cached_property
    def feature(self) -> Ints:
        """The feature that each splitting node tests, and -1 for every other node."""
        return np.where(self.depth < 0, -1, self.owners[self.nodes.column])

    @cached_property
    def gain(self) -> Floats:
        """How much each splitting node lowered the training loss, and 0 for every other node."""
        return np.where(self.depth < 0, 0.0, self.find_gain())


def starts(sizes: Any) -> Ints:
    """Where each of several runs of these sizes begins when they are laid end to end."""
    sizes = np.asarray(sizes, np.int64)
    return np.cumsum(sizes) - sizes


def joined_children(left: Any, right: Any, sizes: Any, leaf: Bools) -> Ints:
    """Children that are numbered within their own tree, renumbered across all trees."""
    shift = np.repeat(starts(sizes), sizes)
    return np.column_stack([np.where(leaf, -1, side + shift) for side in (left, right)])


def as_matrix(table: Any, precision: type) -> NDArray[np.floating]:
    """A copy of a table of numbers, in the precision at which a library compares them."""
    if hasattr(table, "iloc"):
        return table.to_numpy(precision, copy=True, na_value=np.nan)
    return np.array(dense(table), precision)


def category_codes(table: pd.DataFrame, trained: Sequence[Any] | None) -> pd.DataFrame:
    """A table whose categorical columns hold their codes among the categories of training, or else NaN."""
    coded = table.copy(deep=False)
    categorical = [
        i for i, kind in enumerate(map(type, table.dtypes.tolist())) if kind is pd.CategoricalDtype
    ]
    for number, position in enumerate(categorical):
        column = table.iloc[:, position].array
        codes = (column.set_categories(trained[number]) if trained else column).codes
        coded.isetitem(position, np.where(codes < 0, np.nan, codes))
    return coded


@register_jitable(forceinline=True, _nrt=False)
def goes_left(nodes: Nodes, node: int, value: float) -> bool:
    if np.isnan(value):
        return nodes.missing_left[node]
    words = nodes.category_span[node, 1]
    if words == 0:
        return value <= nodes.threshold[node]
    if not 0 <= value < 32 * words:
        return False
    code = int(value)
    return (nodes.category_bits[nodes.category_span[node, 0] + (code >> 5)] >> (code & 31)) & 1 == 1


@kernel()
def _sum_leaves(nodes: Nodes, value: Floats, first_output: Ints, columns: Floats, outputs: int) -> Floats:
    """All rows step down a tree together: one by one, the processor would guess wrong at every leaf."""
    sums = np.zeros((len(columns), outputs))
    at, moving = np.empty(len(columns), np.uint64), np.empty(len(columns), np.uint64)
    for tree, root in enumerate(nodes.roots):
        for row in range(len(columns)):
            at[row], moving[row] = root, row
        count = len(columns) if nodes.children[root, 0] >= 0 else 0
        while count:
            still = 0
            for k in range(count):
                row = moving[k]
                right = not goes_left(nodes, at[row], columns[row, np.uint64(nodes.column[at[row]])])
                at[row], moving[np.uint64(still)] = nodes.children[at[row], np.uint64(right)], row
                still += nodes.children[at[row], 0] >= 0
            count = still
        for own in range(value.shape[1]):
            for row in range(len(columns)):
                sums[row, first_output[tree] + own] += value[at[row], own]
    return sums


@kernel()
def _sweep_leaves(
    nodes: Nodes, value: Floats, first_output: Ints, columns: Floats, outputs: int, splits: Ints, ends: Ints
) -> Floats:
    """The same sums. Each split moves the rows that have reached it, in a loop without branches."""
    sums = np.zeros((len(columns), outputs))
    block, at = np.zeros((columns.shape[1], _ROWS_PER_SWEEP)), np.empty(_ROWS_PER_SWEEP, np.int64)
    for start in range(0, len(columns), _ROWS_PER_SWEEP):
        count = min(_ROWS_PER_SWEEP, len(columns) - start)
        for row in range(count):
            for column in range(len(block)):
                block[column, row] = columns[start + row, column]
        for tree, root in enumerate(nodes.roots):
            for row in range(len(at)):
                at[row] = root
            for place in range(ends[tree - 1] if tree else 0, ends[tree]):
                node = splits[place]
                left, right = nodes.children[node, 0], nodes.children[node, 1]
                tested, threshold = np.uint64(nodes.column[node]), nodes.threshold[node]
                missing = left if nodes.missing_left[node] else right
                for row in range(len(at)):
                    number, here = block[tested, row], at[row]
                    child = missing if np.isnan(number) else left if number <= threshold else right
                    at[row] = child if here == node else here
            for own in range(value.shape[1]):
                total = sums[start : start + count, first_output[tree] + own]
                for row in range(count):
                    total[row] += value[np.uint64(at[row]), own]
    return sums
