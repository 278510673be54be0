"""One pass over an explainer's attributions, which leaves each subject's reasons and how they fare."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from stability_audit.data.schema import Bools, Floats, Ints
from stability_audit.stats.correlation import ratio, subject_blocks
from stability_audit.stats.evidence import Evidence
from stability_audit.stats.reasons.codes import Coder, Reasons
from stability_audit.stats.reasons.confidence import Calibration, differences_of, support, whole_support

MOST_PAIRS = 15
_MOST_CALIBRATED = 500


@dataclass(frozen=True, eq=False)
class Survival:
    """How the reasons in lists of one length fare. Arrays are (subject, place, ...)."""

    calibration: Calibration
    confidence: Floats
    # Whether two halves list each other's reason: within each pair, and against the halves of other pairs.
    apart: Floats
    overlap: Floats


@dataclass(frozen=True, eq=False)
class Lists:
    """The reasons of the model of all training rows, or else of the first half."""

    coder: Coder
    reasons: Reasons
    growth: float
    by_length: dict[int, Survival]
    # For two codes, the share of lists in which a half gives one and the other half the other.
    swaps: dict[tuple[int, int], float]

    @classmethod
    def of(cls, evidence: Evidence, coder: Coder, lengths: set[int], shown: Bools, growth: float) -> Lists:
        assert evidence.pairs is not None
        depth, fits = max(lengths), evidence.pairs[:MOST_PAIRS].ravel()
        paired = evidence.refits if evidence.halves is None else evidence.halves
        growth = 1 if evidence.whole is None else growth
        calibrating = shown & (np.cumsum(shown) % -(-max(int(shown.sum()), 1) // _MOST_CALIBRATED) == 0)
        parts, examples, swaps = [], [], Counter[tuple[int, int]]()
        for block in subject_blocks(paired, evidence.whole):
            halves = coder.summed(paired[block][:, fits])
            whole = halves[:, 0] if evidence.whole is None else coder.summed(evidence.whole[block][:, 0])
            reasons, firm = whole_support(coder, whole, halves, depth, growth)
            listed = coder.leading(halves, depth)
            places = _places(listed)
            by_other_half = places[:, np.arange(len(fits)), np.arange(len(fits)) ^ 1]
            agreements = [each for length in lengths for each in _agreement(listed.given, places, length)]
            parts.append((reasons.codes, reasons.attributions, firm, *agreements))
            swaps.update(_swapped(listed[shown[block]], by_other_half[shown[block]], coder.rule.count))
            some = calibrating[block]
            theirs = support(coder, halves[some], listed[some], differences_of(halves[some]), skip_own=True)
            examples.append((theirs, by_other_half[some], listed.given[some]))
        codes, attributions, firm, *agreements = map(np.concatenate, zip(*parts, strict=True))
        theirs, by_other_half, given = map(np.concatenate, zip(*examples, strict=True))

        reasons, by_length = Reasons(codes, attributions), {}
        for length, apart, overlap in zip(lengths, agreements[::2], agreements[1::2], strict=True):
            seen = given & (np.arange(depth) < length)
            curve = Calibration.of(theirs[:, :, length - 1][seen], by_other_half[seen] < length)
            confidence = (curve(firm[:, length - 1]) * reasons.given)[:, :length]
            by_length[length] = Survival(curve, confidence, apart, overlap)
        lists = max(int(shown.sum()), 1) * len(fits) / 2
        return cls(coder, reasons, growth, by_length, {two: n / lists for two, n in swaps.most_common()})


def _places(listed: Reasons) -> Ints:
    """(subject, half, other half, place): where the other half lists this reason. Beyond the end if not."""
    keys, depth = listed.keys, listed.codes.shape[-1]
    places = np.full((*keys.shape[:2], *keys.shape[1:]), depth, dtype=np.int8)
    for place in range(depth):
        places[keys[:, :, None] == keys[:, None, :, place, None]] = place
    return np.where(listed.given[:, :, None], places, np.int8(depth))


def _agreement(given: Bools, places: Ints, length: int) -> tuple[Floats, Floats]:
    """`apart` and `overlap`. A half without a reason at some place counts as the subject's average there."""
    given, halves = given[..., :length], np.arange(given.shape[1])
    kept = (places[..., :length] < length).astype(np.float32)
    usual = np.nan_to_num(ratio(kept[:, halves, halves ^ 1].sum(axis=1), given.sum(axis=1)))
    kept = np.where(given[:, :, None], kept, usual[:, None, None].astype(np.float32))
    both = np.moveaxis(kept + kept.swapaxes(1, 2), -1, 1) / 2
    others = halves[:, None] // 2 != halves // 2
    overlap = np.einsum("sphg,hg->sph", both, others.astype(np.float32)) / max(len(halves) - 2, 1)
    return both[..., halves[::2], halves[1::2]], overlap[..., np.r_[halves[::2], halves[1::2]]]


def _swapped(listed: Reasons, by_other_half: Ints, count: int) -> dict[tuple[int, int], int]:
    codes, lost = listed.codes[..., :count], (listed.given & (by_other_half >= count))[..., :count]
    first, second = np.broadcast_arrays(codes[:, ::2, :, None], codes[:, 1::2, None, :])
    swapped = lost[:, ::2, :, None] & lost[:, 1::2, None, :] & (first != second)
    twos = np.sort([first[swapped], second[swapped]], axis=0)
    width = int(codes.max(initial=0)) + 1
    keys, counts = np.unique(twos[0] * width + twos[1], return_counts=True)
    return {divmod(key, width): count for key, count in zip(keys.tolist(), counts.tolist(), strict=True)}
