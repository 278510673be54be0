"""The categorical splits of scikit-learn's decision trees, which exist from version 1.10, as bitsets.

A tree with `splitter="best"` stores the bitset of the category codes that go left. One with random splits
stores a seed, and a code goes left if the lowest bit of its seeded hash is set.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stability_audit.compiling import kernel
from stability_audit.data.schema import Ints
from stability_audit.models.trees.forest import starts
from stability_audit.models.unreadable import Unreadable

# Values of a node's `split_kind`.
_BITSET_SPLIT, _HASH_SPLIT = 1, 2
_MAX_WORD_COUNT = 2**26


def has_categorical_features(estimator: Any) -> bool:
    return getattr(estimator, "is_categorical_", None) is not None


def read_category_bitsets(trees: Sequence[Any], nodes: Any, node_counts: list[int]) -> tuple[Any, Any]:
    """Return `category_span` and `category_bits` of `Nodes`, for the concatenated `nodes` of `trees`."""
    if not any(map(has_categorical_features, trees)):
        return None, ()
    is_hashed = nodes["split_kind"] == _HASH_SPLIT
    split_indices = np.flatnonzero(is_hashed | (nodes["split_kind"] == _BITSET_SPLIT))
    tree_indices = np.repeat(np.arange(len(trees)), node_counts)[split_indices]
    category_counts = np.array([tree._categorical_counts for tree in trees])
    word_counts = np.zeros(len(nodes), np.int64)
    word_counts[split_indices] = category_counts[tree_indices, nodes["feature"][split_indices]] // 32 + 1
    if (total := word_counts.sum()) > _MAX_WORD_COUNT:
        raise Unreadable(f"its categorical splits need {total:,} bitset words, over {_MAX_WORD_COUNT:,}")
    spans = np.column_stack([starts(word_counts), word_counts])
    stored_words = np.ascontiguousarray(nodes["left_cat_bitset"])
    return spans, _expand_bitsets(stored_words, is_hashed, spans, total)


@kernel()
def _expand_bitsets(stored_words: Any, is_hashed: Any, spans: Ints, word_count: int) -> NDArray[np.uint32]:
    words = np.zeros(word_count, np.uint32)
    for node in range(len(spans)):
        start, length = spans[node]
        if not is_hashed[node]:
            length = min(length, stored_words.shape[1])
            words[start : start + length] = stored_words[node, :length]
            continue
        for code in range(32 * length):
            # The 32-bit hash "lowbias32", computed in 64 bits.
            mixed = np.int64(stored_words[node, 0]) ^ code
            mixed = ((mixed ^ (mixed >> 16)) * 0x7FEB352D) & 0xFFFFFFFF
            mixed = ((mixed ^ (mixed >> 15)) * 0x846CA68B) & 0xFFFFFFFF
            words[start + (code >> 5)] |= ((mixed ^ (mixed >> 16)) & 1) << (code & 31)
    return words
