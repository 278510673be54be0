"""What each background row brings to any subject's values, so that a subject need not meet them all.

The *anchor* is a central row that has met them all. Only a subject's difference from it is estimated. That
difference is the same for every background row unless features interact, and its sum always is.
"""

from dataclasses import dataclass

import numpy as np

from stability_audit.data.schema import Floats
from stability_audit.explainers.sampler.walks import Ends, calls, walk
from stability_audit.models.predictor import Predictor

_ALWAYS_WALKED = 128  # background rows
_SKETCH_WALKS = 32
_LEVELS = 33


@dataclass(frozen=True)
class Anchor:
    """How each background row moves the anchor's values off their mean, as (row, feature, output).

    `interaction` (feature, output) is a mean square that the offsets leave unexplained. It has seen every
    background row, so it warns of a rare one that a subject has not met yet.
    """

    offsets: Floats
    interaction: Floats
    known: bool = True

    @classmethod
    def of(cls, model: Predictor, background: Ends, walks: int, rng: np.random.Generator) -> Anchor:
        """By a walk from each background row, if that is no more than the subjects' own `walks`."""
        count, ordered = len(background.rows), np.sort(background.rows, axis=0)
        # A middle value of each column, never a mean of two: the model may know no other values.
        anchor = Ends.of(model, ordered[None, (count - 1) // 2])
        whole = count <= max(walks, _ALWAYS_WALKED)
        met = np.arange(count) if whole else rng.choice(count, _SKETCH_WALKS, replace=False)
        there, back = walk(model, background[met], anchor[np.zeros_like(met)], rng)
        values = (there + back) / 2
        interaction = np.mean((there - values) ** 2, axis=0)
        if whole:
            return cls(values - values.mean(axis=0), interaction)

        levels = ordered[np.linspace(0, count - 1, _LEVELS).round().astype(int)]
        offsets, rest = _sketch(model, background, anchor.rows[0], levels)
        # The rest must go somewhere for the values to add up, and never to a feature that is ignored.
        shares = interaction + 1e-6 * (offsets.var(axis=0) + np.mean(values**2, axis=0))
        shares[:, ~shares.any(axis=0)] = 1
        shares /= shares.sum(axis=0)
        return cls(offsets + rest[:, None] * shares, np.maximum(interaction, rest.var(axis=0) * shares**2))

    @classmethod
    def absent(cls, background: Ends) -> Anchor:
        offsets = np.zeros((*background.rows.shape, background.outputs.shape[1]))
        return cls(offsets, offsets[0], known=False)


def _sketch(model: Predictor, background: Ends, anchor: Floats, levels: Floats) -> tuple[Floats, Floats]:
    """Offsets from each feature's own curve through the anchor, and the (row, output) that they leave over.

    Any offsets with a mean of zero leave the estimate unbiased. These are exact for a linear model.
    """
    features, outputs = len(anchor), background.outputs.shape[1]
    offsets = np.empty((*background.rows.shape, outputs))
    for call in calls(features, len(levels), features):
        varied = np.arange(features)[call]
        rows = np.where((varied[:, None] == np.arange(features))[:, None], levels, anchor)
        curves = model(rows.reshape(-1, features)).reshape(len(varied), len(levels), outputs)
        for j, curve in zip(varied, curves, strict=True):
            places, known = _finite(background.rows[:, j]), _finite(levels[:, j])
            offsets[:, j] = np.column_stack([np.interp(places, known, each[0] - each) for each in curve.T])
    offsets -= offsets.mean(axis=0)
    # The model may be steeper or flatter at the anchor than it is on the whole.
    sums, totals = offsets.sum(axis=1), background.outputs.mean(axis=0) - background.outputs
    slopes = np.sum(sums * totals, axis=0) / np.maximum(np.sum(sums**2, axis=0), 1e-300)
    offsets *= slopes.clip(0, 2)
    return offsets, totals - offsets.sum(axis=1)


def _finite(values: Floats) -> Floats:
    """In the order in which they sort."""
    return np.nan_to_num(values, nan=1e300, posinf=1e299, neginf=-1e299)
