"""Exact Shapley values from every coalition of features."""

import numpy as np
from scipy.special import comb

from stability_audit.explainers.base import Attributed, Request
from stability_audit.explainers.sampler.walks import calls


def enumerated_values(request: Request) -> Attributed:
    model, rows, background = request.model, request.rows, request.background
    count, features = rows.shape
    base_values = model(background).mean(axis=0)[request.outputs]
    # The whole set and the empty one give each feature an equal share. The others move credit between them.
    values = np.repeat((request.own(model(rows)) - base_values)[:, None] / features, features, axis=1)

    coalitions = 2**features - 2
    for call in calls(count * coalitions, len(background), features):
        subjects, codes = np.divmod(np.arange(call.start, call.stop), coalitions)
        members = ((codes[:, None] + 1) >> np.arange(features)) & 1 == 1
        mixed = np.where(members[:, None], rows[subjects, None], background)
        outputs = model(mixed.reshape(-1, features)).reshape(len(subjects), len(background), -1).mean(axis=1)
        worth = outputs[np.arange(len(subjects)), request.outputs[subjects]] - base_values[subjects]
        size = members.sum(axis=1, keepdims=True)
        weights = np.where(members, 1 / size, -1 / (features - size)) / comb(features, size)
        np.add.at(values, subjects, worth[:, None] * weights)
    return Attributed(values, base_values, "enumeration", deterministic=True)
