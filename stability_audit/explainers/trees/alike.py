"""Lets one subject walk a small tree for all that answer each of its tests alike.

A symmetric tree of depth 6 has 6 different tests and any tree of depth 3 has at most 7, so a few dozen
*delegates* stand for any number of subjects.
"""

import numpy as np

from stability_audit.data.schema import Ints
from stability_audit.explainers.trees.scratch import FEW_TESTS, Scratch, step
from stability_audit.models.trees.forest import Nodes

_u = np.uint64


@step
def few_tests(s: Scratch, nodes: Nodes, root: int) -> int:
    """List a node for each different test of a tree, and count them. 0 if many, or not all numeric."""
    tests, waiting, s.node[0] = 0, 1, root
    while waiting:
        waiting -= 1
        node = s.node[waiting]
        if nodes.children[node, 0] < 0:
            continue
        s.node[waiting], s.node[waiting + 1] = nodes.children[node, 0], nodes.children[node, 1]
        waiting += 2
        known = False
        for k in range(tests):
            other = s.tests[k]
            known |= (
                (nodes.column[node] == nodes.column[other])
                & (nodes.threshold[node] == nodes.threshold[other])
                & (nodes.missing_left[node] == nodes.missing_left[other])
            )
        if nodes.category_span[node, 1] or (tests == FEW_TESTS and not known):
            return 0
        if not known:
            s.tests[tests] = node
            tests += 1
    return tests


@step
def choose_walkers(s: Scratch, nodes: Nodes, tests: int) -> None:
    """Put the delegates above the root, or all subjects if there are no tests to go by."""
    count = len(s.outputs)
    for subject in range(count):
        s.subject[0, subject], s.answers[subject] = subject, s.outputs[subject]
    s.in_play[0] = count
    if not tests:
        return
    for k in range(tests):
        node = s.tests[k]
        column, threshold, missing_left = (
            _u(nodes.column[node]),
            nodes.threshold[node],
            nodes.missing_left[node],
        )
        for subject in range(count):
            number = s.subjects[column, subject]
            s.answers[subject] = 2 * s.answers[subject] + (
                (number <= threshold) | (np.isnan(number) & missing_left)
            )
    for subject in range(count):
        s.delegate_for[s.answers[subject]] = subject
    delegates = _u(0)
    for subject in range(count):
        s.subject[0, delegates], s.delegate[subject] = subject, s.delegate_for[s.answers[subject]]
        delegates += _u(s.delegate[subject] == subject)
    s.in_play[0] = delegates


@step
def hand_out(s: Scratch, nodes: Nodes, owners: Ints, tests: int) -> None:
    """Give each subject what its delegate earned."""
    for k in range(tests):
        feature = _u(owners[nodes.column[s.tests[k]]])
        for subject in range(len(s.outputs)):
            s.sums[feature, subject] += s.earned[feature, s.delegate[subject]]
        for walker in range(s.in_play[0]):
            s.earned[feature, s.subject[0, walker]] = 0
