"""Replicability: the r to expect from a model trained on a fresh sample, and why it is not 1."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stability_audit.data.feature_sets import Membership, sum_by_set
from stability_audit.data.schema import Floats, Ints
from stability_audit.stats.correlation import (
    dot,
    is_flat,
    mean_pairwise,
    ratio,
    subject_blocks,
    unit_vectors,
)
from stability_audit.stats.evidence import Evidence
from stability_audit.stats.growth import Growth, replicability

PAIRED = ("apart", "twin", "same")
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Cause:
    """A source of instability. Its remedy divides the noise by `factor`."""

    label: str
    source: str
    remedy: str


CAUSES = {
    "explainer": Cause(
        "Explainer noise",
        "the explainer's own sampling noise: one model, explained twice, gives two answers",
        "give it {factor} times as many samples: sample_factor={factor} (--sample-factor {factor})",
    ),
    "seed": Cause(
        "Training seed",
        "the training seed: the same rows with a new seed give different reasons",
        "average {factor} times as many models with different seeds: ship the ensemble "
        "sa.Averaged(model, members={factor}), and audit it with ensemble={factor} (--ensemble {factor})",
    ),
    "data": Cause(
        "Training data",
        "the training data: a model trained on other rows gives different reasons",
        "train on more data, or use a simpler or more regularised model or fewer features",
    ),
}


@dataclass(eq=False)
class Agreement:
    """What follows from the correlations `apart`, `twin` and `same`, and the growth. It is None without them.

    1 - apart has a part for each cause. One that chance makes negative counts as 0, unless `signed`: an
    interval needs the whole spread.
    """

    r: Mapping[str, Floats]
    seed_varied: bool = True
    signed: bool = False

    @property
    def replicability(self) -> Floats | None:
        return replicability(self.r["apart"], self.r["growth"]) if "apart" in self.r else None

    def part(self, cause: str) -> Floats | None:
        if not self._parts:
            return None
        return self._parts[cause] * (1 if self.seed_varied or cause != "seed" else np.nan)

    def share(self, cause: str) -> Floats | None:
        return ratio(self.part(cause), sum(self._parts.values())) if self._parts else None

    @cached_property
    def _parts(self) -> dict[str, Floats]:
        if not all(name in self.r for name in PAIRED):
            return {}
        apart, twin, same = (self.r[name] for name in PAIRED)
        parts = np.stack([1 - same, (same - twin) * self.seed_varied, twin - apart])
        parts[(np.abs(parts) if self.signed else parts) < _ROUNDING] = 0
        return dict(zip(CAUSES, parts, strict=True))


def control_correlations(pairs: Ints, units: Mapping[str, Floats]) -> dict[str, Floats]:
    """From the evidence's unit vectors, those (subject, fit) correlations that there are fits for."""
    paired, twins = units.get("halves", units["refits"]), units.get("twins")
    first, second = paired[:, pairs[:, 0]], paired[:, pairs[:, 1]]
    apart = dot(first, second)
    found = {"apart": apart, "overlap": np.tile(apart, 2)}
    if len(pairs) > 1:
        # A half's r with every half, less that with itself and with its own other half.
        everyone = first.sum(axis=1, keepdims=True) + second.sum(axis=1, keepdims=True)
        with_others = [dot(side, everyone) - dot(side, side) - apart for side in (first, second)]
        found["overlap"] = np.hstack(with_others) / (2 * len(pairs) - 2)
    if (quarters := units.get("quarters")) is not None:
        found["quarter"] = mean_pairwise(quarters.reshape(-1, 4, quarters.shape[2])).reshape(len(apart), -1)
    for name, earlier, again in (("twin", first, twins), ("same", twins, units.get("repeats"))):
        if earlier is not None and again is not None:
            original = earlier[:, : again.shape[1]]
            # A model that is flat both times is the fault of its rows, not of a seed or the explainer.
            found[name] = dot(original, again) + (is_flat(original) & is_flat(again))
    return found


def summed_stability(evidence: Evidence, membership: Membership) -> dict[str, float]:
    """Intra-consistency and replicability with the features of each set summed.

    Both are NaN for fewer than three sets, where r is always 1 or -1.
    """
    found = {"intra_consistency": np.nan, "replicability": np.nan}
    if membership.shape[1] < 3:
        return found
    parts = {name: part for name, part in evidence.parts.items() if name in ("refits", "halves", "quarters")}
    scored = defaultdict(list)
    for block in subject_blocks(*parts.values()):
        units = {name: unit_vectors(sum_by_set(part[block], membership)) for name, part in parts.items()}
        scores = {"intra_consistency": mean_pairwise(units["refits"])}
        if evidence.pairs is not None and len(evidence.pairs):
            scores |= control_correlations(evidence.pairs, units)
        for name, values in scores.items():
            scored[name].append(values[~is_flat(units["refits"]).all(axis=1)])
    r = {name: np.concatenate(blocks) for name, blocks in scored.items()}
    if len(r["intra_consistency"]):
        found["intra_consistency"] = float(r["intra_consistency"].mean())
        if "apart" in r:
            found["replicability"] = float(replicability(r["apart"].mean(), Growth.of(r).value))
    return found
