"""A model's output on rows in which some features are replaced. Every effect is a summary of these."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stability_audit.data.schema import Floats, Ints
from stability_audit.effects.sample import Sample
from stability_audit.models.batching import batches
from stability_audit.models.predictor import Predictor

# Large enough to hide a Pipeline's cost per call, and small enough to stay in the processor's cache.
_CELLS_PER_CALL = 2**19


@dataclass(frozen=True, eq=False)
class Sweep:
    """Every row takes each of the (point, feature) `points` in turn."""

    features: tuple[int, ...]
    points: Floats


@dataclass(frozen=True, eq=False)
class Edit:
    """Row `rows[i]` takes the values `points[picks[i]]` for the features."""

    features: tuple[int, ...]
    points: Floats
    rows: Ints
    picks: Ints

    def applied(self, table: Floats) -> Floats:
        edited = table.take(self.rows, axis=0)
        edited[:, self.features] = self.points.take(self.picks, axis=0)
        return edited


class Surface:
    """Answers by calling the model, in few and large batches. All answers end in an axis of outputs."""

    def __init__(self, model: Predictor) -> None:
        self.model = model

    def edited(self, rows: Floats, edits: Iterable[Edit]) -> Iterator[Floats]:
        return _in_batches(self.model, (edit.applied(rows) for edit in edits))

    def responses(self, rows: Floats, edits: Iterable[Edit]) -> Iterator[Floats]:
        """Like `edited`, but the predictions or class probabilities that a loss judges."""
        return _in_batches(self.model.response, (edit.applied(rows) for edit in edits))

    def individual(self, rows: Floats, sweeps: Sequence[Sweep]) -> Iterator[Floats]:
        """For each sweep, (point, row, output)."""
        return (np.concatenate(list(parts)) for parts in self._swept(rows, sweeps))

    def dependence(self, sample: Sample, sweeps: Sequence[Sweep]) -> list[Floats]:
        """For each sweep, the mean over rows: (point, output)."""
        swept = self._swept(sample.rows, sweeps)
        return [np.concatenate([sample.weights @ part for part in parts]) for parts in swept]

    def dependence_at_rows(self, sample: Sample, feature_sets: Sequence[tuple[int, ...]]) -> list[Floats]:
        """For each set of features, the partial dependence at each row's own values: (row, output)."""
        distinct = [distinct_points(sample.rows, features) for features in feature_sets]
        curves = self.dependence(sample, [sweep for sweep, _ in distinct])
        return [curve[own] for curve, (_, own) in zip(curves, distinct, strict=True)]

    def alone_and_without(self, sample: Sample, features: Sequence[int]) -> list[tuple[Floats, Floats]]:
        """For each feature, the partial dependence on it and that on all others, at each row's values."""
        distinct = [distinct_points(sample.rows, (feature,)) for feature in features]
        crossed = self.individual(sample.rows, [sweep for sweep, _ in distinct])
        return [
            ((sample.weights @ outputs)[own], np.tensordot(np.bincount(own, sample.weights), outputs, 1))
            for outputs, (_, own) in zip(crossed, distinct, strict=True)
        ]

    def _swept(self, rows: Floats, sweeps: Sequence[Sweep]) -> Iterator[Iterator[Floats]]:
        """For each sweep, (point, row, output) in parts. Use up each sweep's parts before the next's."""
        slices = [list(batches(len(sweep.points), rows.size, room=_CELLS_PER_CALL)) for sweep in sweeps]
        blocks = (
            _crossed(rows, sweep.features, sweep.points[some])
            for sweep, own in zip(sweeps, slices, strict=True)
            for some in own
        )
        answers = _in_batches(self.model, blocks)
        parts = (answer.reshape(-1, len(rows), answer.shape[1]) for answer in answers)
        return ((next(parts) for _ in own) for own in slices)


def distinct_points(rows: Floats, features: tuple[int, ...]) -> tuple[Sweep, Ints]:
    """The distinct values that the rows hold for the features, and each row's position among them."""
    own = np.zeros(len(rows), dtype=np.int64)
    for feature in features:
        codes = np.unique(rows[:, feature], return_inverse=True)[1]
        _, first, own = np.unique(own * len(rows) + codes, return_index=True, return_inverse=True)
    return Sweep(features, rows[first[:, None], features]), own


def _crossed(rows: Floats, features: tuple[int, ...], points: Floats) -> Floats:
    crossed = np.empty((len(points), *rows.shape))
    crossed[:] = rows
    crossed[:, :, features] = points[:, None]
    return crossed.reshape(-1, rows.shape[1])


def grouped[Item](items: Iterable[Item], size: Callable[[Item], int], limit: int) -> Iterator[list[Item]]:
    """Runs of items whose sizes add up to at most the limit. A larger item stands alone."""
    run: list[Item] = []
    total = 0
    for item in items:
        if run and total + size(item) > limit:
            yield run
            run, total = [], 0
        run.append(item)
        total += size(item)
    if run:
        yield run


def split_by(values: Floats, sizes: Sequence[int] | Ints) -> list[Floats]:
    return np.split(values, np.cumsum(sizes)[:-1])


def _in_batches(ask: Callable[[Floats], Floats], blocks: Iterable[Floats]) -> Iterator[Floats]:
    """The answer for each block of rows, with small blocks sharing one call."""
    for batch in grouped(blocks, np.size, _CELLS_PER_CALL):
        answers = ask(batch[0] if len(batch) == 1 else np.concatenate(batch))
        yield from split_by(answers, [len(block) for block in batch])
