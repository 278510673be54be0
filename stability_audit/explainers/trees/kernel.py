"""Exact interventional Shapley values of a forest, in one walk of each tree.

Take a leaf, a subject and a background row. Each feature on the leaf's path has a *slot*, and a row *fails* a
slot if any of the path's tests of that feature turns it away. No mixture of the two rows reaches the leaf if
both fail the same slot. Otherwise, with the background row failing a slots and the subject c others, each of
the a features gains the leaf's value times Beta(a, c + 1), and each of the c loses it times Beta(a + 1, c).

The walk never forms pairs. Background rows are bits of two words. Subjects that fail the same slots are one
*pattern*, which keeps the bits of its *partners*: the background rows that fail none of those slots. A
pattern without partners is dropped with its subjects, so deep branches are walked by few.
"""

import numpy as np

from stability_audit.compiling import kernel
from stability_audit.data.schema import Floats, Ints
from stability_audit.explainers import lanes
from stability_audit.explainers.lanes import LANES
from stability_audit.explainers.trees import alike
from stability_audit.explainers.trees.scratch import MERGED_SLOTS, Scratch, step
from stability_audit.models.trees.forest import Nodes, goes_left

# Bits need it, and an unsigned index spares the test for a negative one.
_u = np.uint64


@kernel(_nrt=False, error_model="numpy")
def walk(nodes: Nodes, owners: Ints, value: Floats, first_output: Ints, mixing: Floats, s: Scratch) -> None:
    """Add each subject's Shapley values against each background row to `s.sums`."""
    for tree in range(len(nodes.roots)):
        tests = alike.few_tests(s, nodes, nodes.roots[tree])
        alike.choose_walkers(s, nodes, tests)
        depth, node, slots, patterns = 0, nodes.roots[tree], 0, 1
        s.successor[0] = 1
        while True:
            if patterns and nodes.children[node, 0] >= 0:
                depth += 1
                s.node[depth], s.sides_done[depth] = node, 0
                _take_slot(s, depth, owners[nodes.column[node]], patterns)
                _test(s, depth, nodes, node, patterns)
            elif patterns:
                _value_leaf(s, value, node, mixing, first_output[tree])
                _share_out(s, depth + 1, slots, patterns)
                _credit(s, depth, slots)
            while depth and s.sides_done[depth] == 2:
                _leave(s, depth, owners[nodes.column[s.node[depth]]], s.earned if tests else s.sums)
                depth -= 1
            if not depth:
                break
            side, slots = s.sides_done[depth], s.slots[depth]
            s.sides_done[depth] += 1
            _send_background(s, depth, side)
            node, patterns = nodes.children[s.node[depth], side], _send_patterns(s, depth, side)
        alike.hand_out(s, nodes, owners, tests)


@step
def _take_slot(s: Scratch, depth: int, feature: int, patterns: int) -> None:
    slots = s.slots[depth - 1]
    if s.slot_of[feature] < 0:
        s.slot_of[feature] = slots
        if slots % 64 == 0:
            for pattern in range(patterns + 1):
                s.failed[depth, slots // 64, pattern] = 0
        slots += 1
    s.slots[depth], s.slot[depth] = slots, s.slot_of[feature]
    for word in range(2):
        s.failing_before[depth, word] = s.failing[word, s.slot[depth]]


@step
def _test(s: Scratch, depth: int, nodes: Nodes, node: int, patterns: int) -> None:
    """Put the background, and the parent's subjects that are still in play, to the node's test."""
    column, threshold, missing_left = _u(nodes.column[node]), nodes.threshold[node], nodes.missing_left[node]
    here, above = _u(depth), _u(depth - 1)
    if nodes.category_span[node, 1]:
        spare = _u(len(s.subjects) - 1)
        for k in range(s.in_play[above]):
            subject = s.subject[above, k]
            s.subjects[spare, subject] = not goes_left(nodes, node, s.subjects[column, subject])
        for row in range(0 if len(s.routes) else s.background.shape[1]):
            s.background[spare, row] = not goes_left(nodes, node, s.background[column, row])
        column, threshold = spare, 0.5

    for word in range(2):
        if len(s.routes):
            s.goes_right[depth, word] = s.routes[node, word]
            continue
        bits = _u(0)
        for row in range(0, 64, LANES):
            numbers = lanes.load(s.background, (column, 64 * word + row))
            bits |= lanes.above(numbers, threshold, not missing_left) << _u(row)
        s.goes_right[depth, word] = bits

    count = _u(0)
    for k in range(s.in_play[above]):
        subject, pattern = s.subject[above, k], s.successor[s.turn[above, k]]
        number = s.subjects[column, subject]
        turn = _u(2 * pattern + (number > threshold if missing_left else not number <= threshold))
        s.subject[here, count], s.turn[here, count], s.taken[turn] = subject, turn, 1
        count += _u(pattern > 0)
    s.in_play[depth] = count

    count = _u(0)
    for candidate in range(2, 2 * patterns + 2):
        s.turns[here, count] = candidate
        count += _u(s.taken[_u(candidate)])
        s.taken[_u(candidate)] = 0
    s.turn_count[depth] = count


@step
def _send_background(s: Scratch, depth: int, side: int) -> None:
    for word in range(2):
        turned_away = ~s.goes_right[depth, word] if side else s.goes_right[depth, word]
        s.failing[word, s.slot[depth]] = s.failing_before[depth, word] | turned_away
        newly, moved_up = turned_away & ~s.failing_before[depth, word], _u(0)
        for failures in range(s.slots[depth] + 1):
            rows = s.by_failures[depth, failures, word]
            s.by_failures[depth + 1, failures, word] = (rows & ~newly) | moved_up
            moved_up = rows & newly
        s.by_failures[depth + 1, s.slots[depth] + 1, word] = 0


@step
def _send_patterns(s: Scratch, depth: int, side: int) -> int:
    """Work out the patterns at one child from the turns taken at the node, and count them."""
    here, below, slot, slots = _u(depth), _u(depth + 1), s.slot[depth], s.slots[depth]
    word, bit, low, high = _u(slot // 64), _u(slot % 64), s.failing[0, slot], s.failing[1, slot]
    # Only a second test of a feature can make two patterns equal.
    merging = slots == s.slots[depth - 1] and slots <= MERGED_SLOTS
    new = _u(1)
    for k in range(s.turn_count[depth]):
        turn = _u(s.turns[here, k])
        old = turn >> _u(1)
        before = s.failed[here, word, old]
        failed = before | (((turn ^ _u(side)) & _u(1)) << bit)
        fails = _u(0) - ((failed >> bit) & _u(1))
        partners = s.partners[here, old, 0] & ~(low & fails), s.partners[here, old, 1] & ~(high & fails)
        s.partners[below, new, 0], s.partners[below, new, 1] = partners
        s.failures[below, new] = s.failures[here, old] + (failed != before)
        if slots > 64:
            for other in range((slots + 63) // 64):
                s.failed[below, other, new] = s.failed[here, other, old]
        s.failed[below, word, new] = failed
        pattern = new * _u(partners[0] | partners[1] != 0)
        if merging:
            # An entry left by an earlier node cannot pass both of these tests.
            known = _u(s.pattern_of[failed])
            pattern = (
                known
                if (known - _u(1) < new) & (s.failed[below, 0, known] == failed) & (pattern > 0)
                else pattern
            )
            s.pattern_of[failed] = pattern
        s.successor[turn] = pattern
        new += _u(pattern == new)
    return int(np.int64(new)) - 1


@step
def _value_leaf(s: Scratch, value: Floats, leaf: int, mixing: Floats, first_output: int) -> None:
    for output in range(len(s.worth)):
        s.worth[output] = 0
        for own in range(value.shape[1]):
            s.worth[output] += value[leaf, own] * mixing[first_output + own, output]


@step
def _share_out(s: Scratch, depth: int, slots: int, patterns: int) -> None:
    """Each pattern's Shapley values for a leaf of value 1, summed over its partners."""
    here, chunks, most = _u(depth), (slots + LANES - 1) // LANES, slots
    while most and not s.by_failures[here, most, 0] | s.by_failures[here, most, 1]:
        most -= 1
    in_leaf = lanes.bit_count(s.by_failures[here, 0, 0]) + lanes.bit_count(s.by_failures[here, 0, 1])
    for pattern in range(_u(1), _u(patterns + 1)):
        failures, gained = s.failures[here, pattern], lanes.spread(0.0)
        for chunk in range(chunks):
            low = lanes.both(lanes.load(s.failing, (0, LANES * chunk)), s.partners[here, pattern, 0])
            high = lanes.both(lanes.load(s.failing, (1, LANES * chunk)), s.partners[here, pattern, 1])
            gains = lanes.spread(0.0)
            for a in range(_u(1), _u(most + 1)):
                rows = lanes.both(low, s.by_failures[here, a, 0]), lanes.both(high, s.by_failures[here, a, 1])
                gains = lanes.add_scaled(gains, lanes.count_bits(*rows), s.beta[failures, a])
            lanes.store(s.shares, (chunk, pattern, 0), gains)
            gained = lanes.add_scaled(gained, gains, 1.0)
        # The failed slots lose, in equal parts, what the others gain and what the background has by itself.
        loss = -(lanes.total(gained) + in_leaf) / max(failures, 1)
        for chunk in range(chunks):
            failed = s.failed[here, LANES * chunk // 64, pattern] >> _u(LANES * chunk % 64)
            gains = lanes.load(s.shares, (chunk, pattern, 0))
            lanes.store(s.shares, (chunk, pattern, 0), lanes.put(gains, failed, loss))


@step
def _credit(s: Scratch, depth: int, slots: int) -> None:
    here = _u(depth)
    for chunk in range((slots + LANES - 1) // LANES):
        for k in range(s.in_play[here]):
            subject = s.subject[here, k]
            shares = lanes.load(s.shares, (chunk, s.successor[s.turn[here, k]], 0))
            credit = lanes.load(s.credit, (chunk, subject, 0))
            lanes.store(
                s.credit, (chunk, subject, 0), lanes.add_scaled(credit, shares, s.worth[s.outputs[subject]])
            )


@step
def _leave(s: Scratch, depth: int, feature: int, sums: Floats) -> None:
    """Undo the node's test. If the node took a slot, pay the slot's credit to its feature and free it."""
    slot = s.slot[depth]
    for word in range(2):
        s.failing[word, slot] = s.failing_before[depth, word]
    if s.slots[depth] > s.slots[depth - 1]:
        s.slot_of[feature] = -1
        here, row, chunk, lane = _u(depth), _u(feature), _u(slot // LANES), _u(slot % LANES)
        for k in range(s.in_play[here]):
            subject = s.subject[here, k]
            sums[row, subject] += s.credit[chunk, subject, lane]
            s.credit[chunk, subject, lane] = 0
