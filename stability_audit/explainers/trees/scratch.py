"""The arrays that the kernel works in. It allocates nothing itself."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from scipy import special

from stability_audit.data.schema import Floats, Ints
from stability_audit.explainers.lanes import LANES
from stability_audit.models.batching import aligned_zeros

MOST_BACKGROUND_ROWS = 128
MOST_SUBJECTS = 1024
# Equal patterns are found by direct address, on paths with up to this many slots.
MERGED_SLOTS = 14
FEW_TESTS = 10

# A part of the kernel, compiled into it.
step = register_jitable(forceinline=True, _nrt=False, error_model="numpy")


class Scratch(NamedTuple):
    """The state of a walk. The root has depth 1, and depth 0 holds the subjects, for the root to take over.

    Patterns are numbered from 1, and 0 stands for a dropped one. A *turn* is twice a pattern's number, plus
    1 for those of its subjects that go right. A *word* is 64 background rows, and a *chunk* is 8 slots.
    """

    # The rows. The last column is spare: it takes the answers of a categorical test.
    subjects: Floats  # (column, subject)
    background: Floats  # (column, row)
    routes: Any  # (node, word): the background rows that go right. If empty, `background` is tested instead.
    outputs: Any  # (subject,)
    beta: Floats  # (c, a): Beta(a, c + 1)
    sums: Floats  # (feature, subject): the result

    # The delegates, in a tree with few tests
    tests: Ints  # (k,): a node for each
    answers: Any  # (subject,): its output, and then a bit for each test
    delegate_for: Any  # (answers,)
    delegate: Any  # (subject,)
    earned: Floats  # (feature, subject): by a delegate, in this tree

    # The current path, by depth
    node: Ints
    sides_done: Ints
    slot: Ints
    slots: Ints
    in_play: Ints
    turn_count: Ints
    slot_of: Ints  # (feature,), -1 off the path

    # The background, as bits
    goes_right: Any  # (depth, word)
    failing: Any  # (word, slot)
    failing_before: Any  # (depth, word): those of the node's slot, before the node's own test
    by_failures: Any  # (depth, a, word): the rows that fail exactly a slots

    # The patterns
    failed: Any  # (depth, 64 slots, pattern): a bit for each slot
    failures: Any  # (depth, pattern): how many are set
    partners: Any  # (depth, pattern, word)
    turns: Any  # (depth, k < turn_count): the turns that some subject takes
    taken: Any  # (turn,)
    successor: Any  # (turn,): its pattern at the child
    pattern_of: Any  # (failed,)
    shares: Floats  # (chunk, pattern, lane): of a leaf's value
    worth: Floats  # (output,): a leaf's value

    # The subjects
    subject: Any  # (depth, k < in_play)
    turn: Any  # (depth, k < in_play)
    credit: Floats  # (chunk, subject, lane): earned by each slot, and not yet paid to its feature

    @classmethod
    def of(
        cls, subjects: Floats, outputs: Ints, background: Floats, routes: Any, features: int, height: int
    ) -> Scratch:
        """For (row, column) subjects and background, and trees with up to `height` tests on a path."""
        count, depths, slots = len(subjects), height + 2, min(height, features)
        chunks, patterns = slots // LANES + 1, count + 2
        scratch = cls(
            subjects=_by_column(subjects, count),
            background=_by_column(background, MOST_BACKGROUND_ROWS),
            routes=routes,
            outputs=outputs.astype(np.uint32),
            beta=special.beta(np.arange(slots + 1).clip(1), np.arange(slots + 1)[:, None] + 1),
            sums=np.zeros((features, count)),
            tests=np.zeros(FEW_TESTS, np.int64),
            answers=np.zeros(count, np.uint32),
            delegate_for=np.zeros((outputs.max() + 1) << FEW_TESTS, np.uint16),
            delegate=np.zeros(count, np.uint16),
            earned=np.zeros((features, count)),
            node=np.zeros(depths, np.int64),
            sides_done=np.zeros(depths, np.int64),
            slot=np.zeros(depths, np.int64),
            slots=np.zeros(depths, np.int64),
            in_play=np.zeros(depths, np.int64),
            turn_count=np.zeros(depths, np.int64),
            slot_of=np.full(features, -1),
            goes_right=np.zeros((depths, 2), np.uint64),
            failing=np.zeros((2, chunks * LANES), np.uint64),
            failing_before=np.zeros((depths, 2), np.uint64),
            by_failures=np.zeros((depths, slots + 2, 2), np.uint64),
            failed=np.zeros((depths, slots // 64 + 1, patterns), np.uint64),
            failures=np.zeros((depths, patterns), np.uint32),
            partners=np.zeros((depths, patterns, 2), np.uint64),
            turns=np.zeros((depths, patterns), np.uint16),
            taken=np.zeros(2 * patterns, np.uint8),
            successor=np.zeros(2 * patterns, np.uint16),
            pattern_of=np.zeros(2 ** min(slots, MERGED_SLOTS), np.uint16),
            shares=aligned_zeros(chunks, patterns, LANES),
            worth=np.zeros(outputs.max() + 1),
            subject=np.zeros((depths, count + 1), np.uint16),
            turn=np.zeros((depths, count + 1), np.uint16),
            credit=aligned_zeros(chunks, count, LANES),
        )
        everyone = np.packbits(np.arange(MOST_BACKGROUND_ROWS) < len(background), bitorder="little").view(
            "<u8"
        )
        scratch.by_failures[1, 0] = scratch.partners[1, 1] = everyone
        return scratch


def _by_column(rows: Floats, length: int) -> Floats:
    columns = aligned_zeros(rows.shape[1] + 1, length)
    columns[:-1, : len(rows)] = rows.T
    return columns
