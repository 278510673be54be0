"""The attributions of some subjects, in the forms that their scores share."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stability_audit.data.schema import Floats, Ints
from stability_audit.errors import InputError
from stability_audit.stats import consistency
from stability_audit.stats.correlation import is_flat, subject_blocks, unit_vectors
from stability_audit.stats.evidence import Attributions, Drops, Evidence
from stability_audit.stats.reasons.codes import Coder
from stability_audit.stats.replicability import control_correlations


@dataclass(eq=False)
class Block:
    """`fits` and `units` have a (subject, fit, feature) array for each part of the evidence that is there."""

    fits: dict[str, Attributions]
    pairs: Ints | None
    drops: Drops | None
    # Where `fits` are sums of features: the same feature by feature, as the model's drops are.
    unsummed: Block | None = None

    @classmethod
    def each(cls, evidence: Evidence, drops: Drops | None, summing: Coder | None = None) -> Iterator[Block]:
        parts = evidence.parts
        pairs = evidence.pairs if evidence.pairs is not None and len(evidence.pairs) else None
        for subjects in subject_blocks(*parts.values()):
            fits = {name: array[subjects] for name, array in parts.items()}
            if not all(np.isfinite(array).all() for array in fits.values()):
                raise InputError("The attributions hold NaN or infinity. Give 0 to a feature without credit.")
            block = cls(fits, pairs, drops)
            if summing is not None:
                block = cls(
                    {name: summing.summed(array) for name, array in fits.items()}, pairs, drops, block
                )
            yield block

    def has(self, need: str) -> bool:
        return need in self.fits or getattr(self, need, None) is not None

    @cached_property
    def units(self) -> dict[str, Floats]:
        return {name: unit_vectors(array) for name, array in self.fits.items()}

    def values(self, part: str) -> Floats:
        """The attributions, with flat vectors set to zero."""
        varies = ~is_flat(self.units[part])[..., None]
        return np.multiply(np.asarray(self.fits[part]), varies, dtype=float, order="C")

    @cached_property
    def refits(self) -> Floats:
        return self.values("refits")

    @cached_property
    def reasons(self) -> Ints:
        return consistency.top_reasons(self.refits)

    @cached_property
    def support(self) -> Floats:
        return consistency.top_reason_support(self.reasons)

    @cached_property
    def correlations(self) -> dict[str, Floats]:
        assert self.pairs is not None
        return control_correlations(self.pairs, self.units)

    def top_reason_apart(self) -> Floats:
        assert self.pairs is not None
        reasons = consistency.top_reasons(self.values("halves")) if self.has("halves") else self.reasons
        first, second = reasons[:, self.pairs[:, 0]], reasons[:, self.pairs[:, 1]]
        return ((first == second) & (first != consistency.NO_REASON)).mean(axis=1)

    @cached_property
    def subset_sums(self) -> Floats:
        """(subject, subset): what the whole-part fit's attributions claim for each dropped subset."""
        assert self.drops is not None
        return (self.unsummed or self).values("whole")[:, 0] @ self.drops.subsets.T.astype(float)
