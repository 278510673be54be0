"""Decides which walks to take, and turns them into attributions with standard errors.

A subject meets the background rows in its own random order, each with its own order of features, until its
standard errors are small enough. Some rows are met twice, which shows the noise that the feature order adds.
Where that noise would take several passes to average out, the subject starts again with weaves.

A subject may stop before it has met every row. The anchor then says what the others would have brought.

Standard errors add the noise of the order to the spread between background rows. They are dependable for a
subject's whole vector, and less so for one feature whose interactions are rare.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from stability_audit.data.schema import Bools, Floats, Ints
from stability_audit.errors import InputError
from stability_audit.explainers.base import Attributed, Request
from stability_audit.explainers.probing import differs
from stability_audit.explainers.sampler.anchor import Anchor
from stability_audit.explainers.sampler.walks import Ends, calls, walk, weave
from stability_audit.models.batching import batches
from stability_audit.models.predictor import Predictor

SMALL_JOB = 2**18  # Up to this many model rows in all, accuracy is not traded for time.

_CELLS_PER_BLOCK = 2**20  # Draws are made block by block, so another size gives other estimates.
_FEWEST_WALKS = 4  # Two background rows, twice each: the least that shows both kinds of noise.
_FIRST_WALKS = 20
_GROWTH = 1.5
_EARLY_REPEATS = 4
_REPEAT_EVERY = 12
_MOST_DEPTH = 4
_MOST_WOVEN = 100  # features; a pattern's making grows with their cube
_TRIAL_ROWS = 3  # for each background row, to see that features are ignored
_ROUNDING = 1e-5


def sampled_values(request: Request, *, tolerance: float, max_rows: int) -> Attributed:
    model, (count, features), size = request.model, request.rows.shape, len(request.background)
    most = max_rows // _rows_per_walk(features)
    if most < _FEWEST_WALKS:
        raise InputError(
            f"max_rows={max_rows} is too few for {features} features. "
            f"Pass Shap(max_rows={_FEWEST_WALKS * _rows_per_walk(features)}) or more."
        )
    rng = np.random.default_rng(request.seed)
    both = Ends.of(model, np.vstack([request.rows, request.background]))
    subjects, background = both[:count], both[count:]
    whole_pass = len(_first_pass(size))
    passes = SMALL_JOB // (count * _rows_per_walk(features) * max(whole_pass, _FIRST_WALKS))
    if most < whole_pass or (whole_pass > _FIRST_WALKS and not passes):
        anchor, stages = (
            Anchor.of(model, background, count * _FIRST_WALKS, rng),
            _stages(_FIRST_WALKS, size, most),
        )
    else:
        anchor, stages = Anchor.absent(background), _stages(max(whole_pass, _FIRST_WALKS), size, most)
        if whole_pass > _FIRST_WALKS:
            stages = [2 * _EARLY_REPEATS, *stages]  # only to see whether weaves are better
    sampling = _Sampling(model, background, anchor, stages, tolerance, max_rows, passes >= 2, rng)

    values, errors = np.empty((2, count, features))
    walk_cells = features * background.outputs.shape[1]
    for block in batches(count, max(most * walk_cells, size), _CELLS_PER_BLOCK):
        values[block], errors[block] = sampling.run(subjects[block], request.outputs[block])
    base_values = background.outputs.mean(axis=0)[request.outputs]
    return Attributed(values, base_values, "sampler", standard_errors=errors)


@dataclass(frozen=True)
class _Sampling:
    """`stages` are the numbers of walks after which each subject's standard errors are looked at.

    A `thorough` job can afford weaves for all. With `acting` features, the walks are weaves of this `depth`.
    """

    model: Predictor
    background: Ends
    anchor: Anchor
    stages: list[int]
    tolerance: float
    max_rows: int
    thorough: bool
    rng: np.random.Generator
    acting: Bools | None = None
    depth: int = 1

    def run(self, subjects: Ends, outputs: Ints) -> tuple[Floats, Floats]:
        """The subjects' attributions and standard errors."""
        (count, features), size = subjects.rows.shape, len(self.background.rows)
        shuffles = self.rng.permuted(np.tile(np.arange(size), (count, 1)), axis=1)
        values, errors = np.empty((2, count, features))
        active, taken = np.arange(count), np.empty((count, 0, features))
        largest, may_weave = np.zeros(features), np.full(count, self.acting is None)
        for stage in self.stages:
            turns = _turns(size, stage)
            met = shuffles[active][:, turns[taken.shape[1] :]]
            walkers = np.repeat(active, met.shape[1])
            walked = self._walked(subjects[walkers], outputs[walkers], met.ravel())
            taken = np.concatenate([taken, walked.reshape(*met.shape, features)], axis=1)
            interaction = self.anchor.interaction.T[outputs[active]]
            values[active], errors[active], noise = _estimate(taken, turns, size, interaction)
            length, error = np.linalg.norm([values[active], errors[active]], axis=2)
            unsettled = (error > self.tolerance * length) | (turns.max() < size - 1 and not self.anchor.known)

            largest = np.maximum(largest, np.abs(walked).max(axis=0))
            acting = largest > _ROUNDING * largest.max()
            depths = self._depths(noise, length, stage, acting)
            weaving = unsettled & may_weave[active] & (depths > 1)
            may_weave[active[weaving]] = False
            weaving[weaving] = self._ignores(subjects[active[weaving]], ~acting)
            for depth in np.unique(depths[weaving]).tolist():
                some = active[weaving & (depths == depth)]
                stages = _stages(self._least_weaves, size, self._room(stage, acting) // depth)
                again = replace(self, stages=stages, acting=acting, depth=depth)
                values[some], errors[some] = again.run(subjects[some], outputs[some])

            unsettled &= ~weaving
            if not unsettled.any():
                break
            active, taken = active[unsettled], taken[unsettled]
        return values, errors if self.acting is None else self._pooled(errors, subjects, self.acting)

    def _pooled(self, errors: Floats, subjects: Ends, acting: Bools) -> Floats:
        """Standard errors of the same length, half of whose variance goes by how often a feature moves.

        A weave spreads its noise over all that move, and the few rows that are met twice may not move some.
        """
        moves = differs(subjects.rows[:, None], self.background.rows).sum(axis=1) * acting
        shares = moves / moves.sum(axis=1, keepdims=True)
        return np.sqrt((errors**2 + shares * np.sum(errors**2, axis=1, keepdims=True)) / 2)

    def _walked(self, subjects: Ends, outputs: Ints, met: Ints) -> Floats:
        ends = self.model, self.background[met], subjects
        if self.acting is None:
            values = np.add(*walk(*ends, self.rng)) / 2
        else:
            values = weave(*ends, self.acting, self.depth, self.rng)
        return values[np.arange(len(met)), :, outputs] - self.anchor.offsets[met, :, outputs]

    @cached_property
    def _least_weaves(self) -> int:
        return max(len(_first_pass(len(self.background.rows))), _FIRST_WALKS)

    def _room(self, walks: int, acting: Bools) -> int:
        """How many walks over the acting features a subject can still afford."""
        spent = walks * _rows_per_walk(len(acting)) + _TRIAL_ROWS * len(self.background.rows)
        return (self.max_rows - spent) // _rows_per_walk(int(acting.sum()))

    def _depths(self, noise: Floats, length: Floats, walks: int, acting: Bools) -> Ints:
        """The depth for each subject, or 1 to walk on. A weave is worth about its depth squared in walks."""
        least = self._least_weaves
        most = min(self._room(walks, acting) // least, _MOST_DEPTH if acting.sum() <= _MOST_WOVEN else 1)
        needed = noise / np.maximum((self.tolerance * length) ** 2, 1e-12 * noise + 1e-300)
        wanted = (needed > walks + least) | self.thorough
        depths = np.ceil(np.sqrt(needed / least)).clip(2, most).astype(np.int64)
        return np.where(wanted & (noise > (_ROUNDING * length) ** 2), depths, 1)

    def _ignores(self, subjects: Ends, idle: Bools) -> Bools:
        """Whether the idle features leave the output alone between each subject and every background row.

        They are tried together, at one end and at a mixture, which is as often as a pass would try each.
        """
        rows, features = self.background.rows, len(idle)
        ignores: Any = ~differs(subjects.rows[:, None, idle], rows[:, idle]).any(axis=(1, 2))
        doubtful = np.flatnonzero(~ignores)
        for call in calls(len(doubtful), _TRIAL_ROWS * len(rows), features):
            some = subjects[doubtful[call]]
            own = some.rows[:, None]
            mixed = np.where(self.rng.random((len(own), *rows.shape)) < 0.5, own, rows)
            trials = np.array(
                [np.where(idle, rows, own), np.where(idle, rows, mixed), np.where(idle, own, mixed)]
            )
            end, without, within = self.model(trials.reshape(-1, features)).reshape(*trials.shape[:3], -1)
            changes = np.abs([end - some.outputs[:, None], within - without]).max(axis=(0, 2, 3))
            ignores[doubtful[call]] = changes <= _ROUNDING * np.ptp(within, axis=1).max(axis=1)
        return np.asarray(ignores)


def _rows_per_walk(features: int) -> int:
    return max(1, 2 * (features - 1))


def _estimate(taken: Floats, turns: Ints, size: int, interaction: Floats) -> tuple[Floats, Floats, Floats]:
    """From (subject, walk, feature): the mean over rows, its standard error, and the noise of the order.

    This is two-stage sampling: rows are drawn without replacement, and orders within each row with it.
    """
    visits = np.bincount(turns)
    met = len(visits)
    by_row = np.add.reduceat(taken[:, np.argsort(turns, kind="stable")], visits.cumsum() - visits, axis=1)
    by_row /= visits[:, None]
    of_order = np.sum((taken - by_row[:, turns]) ** 2, axis=1) / (len(turns) - met)
    variance = of_order * np.mean(1 / visits) / size
    if met < size:
        variance += (1 / met - 1 / size) * np.maximum(by_row.var(axis=1, ddof=1), interaction)
    return by_row.mean(axis=1), np.sqrt(variance), of_order.sum(axis=1)


def _first_pass(size: int) -> Ints:
    rows = np.arange(size)
    return np.repeat(rows, 1 + ((rows < _EARLY_REPEATS) | (rows % _REPEAT_EVERY == _EARLY_REPEATS - 1)))


def _turns(size: int, walks: int) -> Ints:
    """Which of a subject's shuffled background rows each walk starts from. The least met go first."""
    first = _first_pass(size)
    second = np.flatnonzero(np.bincount(first) == 1)
    return np.concatenate([first, second, np.arange(walks) % size])[:walks]


def _stages(first: int, size: int, most: int) -> list[int]:
    """Growing numbers of walks. From the first pass on they end with a pass, where the error is lowest."""
    stages, stage, whole_pass = [], first, len(_first_pass(size))
    while stage < most:
        stages.append(stage)
        grown = round(stage * _GROWTH)
        stage = min(grown, whole_pass) if stage < whole_pass else math.ceil(grown / size) * size
    return [*stages, most]
