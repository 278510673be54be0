"""One pass over an explainer's attributions, which leaves a few numbers for each subject and fit."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stability_audit.data.schema import Bools, Floats, Ints
from stability_audit.stats import consistency
from stability_audit.stats.accidents import accidents
from stability_audit.stats.block import Block
from stability_audit.stats.bootstrap import Error
from stability_audit.stats.correlation import dot
from stability_audit.stats.evidence import Drops, Evidence
from stability_audit.stats.growth import Growth
from stability_audit.stats.measures import MEASURES
from stability_audit.stats.reasons.codes import Coder

# A subject has next to nothing to explain at up to this share of the median subject's size.
QUIET = 0.5


@dataclass(frozen=True, eq=False)
class Scores:
    """What the attributions say about each subject. `values` has the scores that can be had, by measure."""

    values: dict[str, Floats]
    size: Floats
    top_feature: Ints
    # (subject, refits - 1): intra-consistency as refits are added.
    by_refits: Floats
    # By measure: what another data set would change, and the errors of what all subjects share.
    accidents: dict[str, Floats] = field(default_factory=dict)
    errors: dict[str, Error] = field(default_factory=dict)

    @property
    def explained(self) -> Bools:
        """The subjects with any refit that is not flat. The others have no r."""
        return self.values["flat_share"] < 1

    @property
    def quiet(self) -> Bools:
        return self.values["quiet_share"] > 0

    def counted(self, over: str) -> Bools:
        if over == "all":
            return np.ones(len(self.size), dtype=bool)
        return self.explained if over == "explained" else ~self.quiet

    def __getitem__(self, rows: Ints) -> Scores:
        values = {name: score[rows] for name, score in self.values.items()}
        shifts = {name: own[rows] for name, own in self.accidents.items()}
        return Scores(
            values, self.size[rows], self.top_feature[rows], self.by_refits[rows], shifts, self.errors
        )

    @classmethod
    def of(cls, evidence: Evidence, folds: Ints, drops: Drops | None, summing: Coder | None = None) -> Scores:
        scored, described = defaultdict(list), []
        for block in Block.each(evidence, drops, summing):
            for measure in MEASURES:
                if measure.score and all(map(block.has, measure.needs)):
                    scored[measure].append(measure.score(block))
            described.append(_described(block))
        values = {}
        for measure, parts in scored.items():
            score = np.concatenate(parts)
            values[measure.name] = measure.pooled(score, folds, drops) if measure.pooled else score
        size, top_feature, by_refits = map(np.concatenate, zip(*described, strict=True))

        quiet = _small(size)
        if drops is not None:
            # The model must agree, or an explainer could excuse itself by saying nothing.
            # Drops draw on few background rows, which adds the same noise to every subject's.
            energy = dot(drops.falls, drops.falls)
            quiet &= _small(np.sqrt(energy - energy.min()))
        scores = cls(values | {"quiet_share": quiet.astype(float)}, size, top_feature, by_refits)
        return scores._for_a_fresh_sample() if "apart" in values else scores

    def _for_a_fresh_sample(self) -> Scores:
        values, growth = self.values, Growth.of(self.values)
        return replace(
            self,
            values=values | {"growth": np.full(len(self.size), growth.value)},
            accidents={"apart": accidents(values["apart"], values["overlap"])},
            errors={"growth": growth.error},
        )


def per_subject(score: Floats) -> Floats:
    return score if score.ndim == 1 else score.mean(axis=1)


def _small(sizes: Floats) -> Bools:
    return sizes <= QUIET * np.median(sizes)


def _described(block: Block) -> tuple[Any, ...]:
    return (
        consistency.size(block.refits),
        consistency.commonest_feature(block.reasons, block.support),
        consistency.consistency_by_refits(block.units["refits"]),
    )
