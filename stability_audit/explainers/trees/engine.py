"""Reads a tree model, confirms the reading against the model, and runs the kernel on it."""

import numpy as np

from stability_audit.data.schema import Floats, Ints
from stability_audit.explainers.base import Attributed, Request
from stability_audit.explainers.trees.background_routes import BackgroundRoutes
from stability_audit.explainers.trees.kernel import walk
from stability_audit.explainers.trees.scratch import MOST_BACKGROUND_ROWS, MOST_SUBJECTS, Scratch
from stability_audit.explainers.trust import Mixtures, confirm, confirmed_offset
from stability_audit.models.batching import batches
from stability_audit.models.trees.forest import Forest
from stability_audit.models.trees.reading import read_forest


def explain(request: Request) -> Attributed:
    model, count = request.model, len(request.rows)
    rows = np.vstack([request.rows, request.background])
    mixtures = Mixtures.of(count, *request.background.shape)
    truth = model(np.vstack([rows, mixtures.mix(request.rows, request.background)]))
    forest = read_forest(model, rows)
    subjects, background = np.split(forest.columns(rows), [count])
    reading = forest.at(np.vstack([background, mixtures.mix(subjects, background, forest.owners)]))
    confirmed_offset(reading, truth[count:])

    values = shapley(forest, subjects, request.outputs, background, len(model.schema))
    base_values = truth[count : len(rows)].mean(axis=0)[request.outputs]
    # The subjects are confirmed by their values adding up to the model's output, which checks the kernel too.
    reading = truth.copy()
    reading[np.arange(count), request.outputs] = base_values + values.sum(axis=1)
    confirm(reading, truth)
    return Attributed(values, base_values, engine="tree", deterministic=True)


def shapley(
    forest: Forest, subjects: Floats, outputs: Ints, background: Floats | BackgroundRoutes, features: int
) -> Floats:
    """The (subject, feature) values, from the subjects' columns and the background's columns or routes."""
    if isinstance(background, BackgroundRoutes):
        routes, background = background.goes_right, np.empty((background.row_count, 0))
    else:
        routes = np.empty((len(background), 0, 2), np.uint64)
    values = np.zeros((len(subjects), features))
    trees = forest.nodes, forest.owners, forest.value, forest.first_output, forest.mixing
    height = sum(1 for _ in forest.nodes.levels())
    for some in batches(len(subjects), room=MOST_SUBJECTS):
        for block, rows in enumerate(batches(len(background), room=MOST_BACKGROUND_ROWS)):
            scratch = Scratch.of(
                subjects[some], outputs[some], background[rows], routes[block], features, height
            )
            walk(*trees, scratch)
            values[some] += scratch.sums.T
    return values / len(background)
