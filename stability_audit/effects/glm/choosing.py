"""Lets a term in, and lets it grow, only as far as it pays on held-out rows.

Each fold picks its own knots and groups from its training rows, so the held-out rows judge the picking too.
The GLM of all rows goes along, and takes as many columns as paid in the folds.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import pandas as pd

from stability_audit.data.schema import Floats, Ints
from stability_audit.effects.glm import shapes
from stability_audit.effects.glm.bands import Bands, Intervals
from stability_audit.effects.glm.judging import mean_with_error
from stability_audit.effects.glm.model import PRIOR_PRECISION, Glm, Key, Portfolio, Term, dispersion
from stability_audit.effects.glm.shapes import Quadratic
from stability_audit.effects.sample import totals
from stability_audit.resampling.folds import Split

_PASSES = 2
_MOST_COLUMNS, _MOST_PRODUCTS = 12, 6
# The standard errors by which a term's held-out gain must exceed 0. A pair is the best of many, so more.
_MARGIN, _PAIR_MARGIN = 0.5, 1.0
# The standard errors by which the tails of a number must lose on held-out rows to stay out.
_VETO = 2.0
# The held-out deviance, in units of the dispersion, that each further column must save.
_PRICE = 3.0


@dataclass(frozen=True)
class Payoff:
    """How much a term lowers the mean held-out loss: NaN if no column has the evidence to be tried."""

    gain: float
    std_error: float
    pays: bool


@dataclass(eq=False)
class Chooser:
    """`glms` has a GLM for each of the `held_out` folds, and last the one of all rows."""

    portfolio: Portfolio
    bands: Mapping[int, Bands]
    cells: Mapping[int, Ints]
    units: Ints
    held_out: Sequence[Ints]
    glms: list[Glm]
    payoffs: dict[Key, Payoff] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        portfolio: Portfolio,
        frame: pd.DataFrame,
        bands: Mapping[int, Bands],
        units: Ints,
        splits: list[Split],
    ) -> Chooser:
        cells = {position: own.cells(frame.iloc[:, position]) for position, own in bands.items()}
        constant = Glm.constant(portfolio)
        glms = [*(constant.on(part.rows) for part, _ in splits), constant]
        return cls(portfolio, bands, cells, units, [held_out for _, held_out in splits], glms)

    def choose_features(self, forced: Collection[int]) -> Glm:
        """Each in turn, beside the others. The second pass drops what later features have made needless."""
        for _ in range(_PASSES):
            for position, bands in self.bands.items():
                key: Key = (position,)
                cells, without = self.cells[position], self.glms
                if key in self.glms[-1].terms:
                    without = [glm.changed({key: Term(cells, np.zeros((len(bands), 0)))}) for glm in without]
                if bands.given:
                    terms = [{key: Term(cells, shapes.saturated(bands))}] * len(self.glms)
                else:
                    terms = self._main_effects(position)
                tried = self._tried(key, without, terms)
                self.glms = tried if self.payoffs[key].pays or position in forced else without
            self.glms = [glm.refitted() for glm in self.glms]
        for position, bands in self.bands.items():
            if isinstance(bands, Intervals) and not bands.given and (position,) in self.glms[-1].terms:
                self._follow_tails(position, bands)
        self.glms = [glm.refitted() for glm in self.glms]
        return self.glms[-1]

    def choose_pairs(self, pairs: Sequence[Key], most: int) -> Glm:
        """The best first. Those that paid too are then tried again beside it."""
        for _ in range(most):
            best: tuple[Key, list[Glm]] | None = None
            for pair in pairs:
                tried = self._tried(pair, self.glms, self._pair_effects(pair))
                if self.payoffs[pair].pays and (
                    not best or self.payoffs[pair].gain > self.payoffs[best[0]].gain
                ):
                    best = pair, tried
            if best is None:
                break
            self.glms = [glm.refitted() for glm in best[1]]
            pairs = [pair for pair in pairs if self.payoffs[pair].pays and pair != best[0]]
        return self.glms[-1]

    def _main_effects(self, position: int) -> list[dict[Key, Term]]:
        bands, cells = self.bands[position], self.cells[position]
        evidence, claim = self._evidence((position,), cells, len(bands))
        paths = [list(islice(shapes.main_effects(bands, e, claim), _MOST_COLUMNS + 1)) for e, _ in evidence]
        size = _paying_size(paths, evidence, claim)
        return [{(position,): Term(cells, _at(path, size))} for path in paths]

    def _follow_tails(self, position: int, bands: Intervals) -> None:
        """Among many knots a thin tail is lost, and priced as its neighbours. So the tails are tried apart.

        They have too few held-out rows to prove a gain, and those rows have a veto instead.
        """
        key, cells = (position,), self.cells[position]
        evidence, claim = self._evidence(key, cells, len(bands))
        after = [
            glm.changed({key: Term(cells, shapes.with_tails(bands, self._columns(glm, position), e, claim))})
            for glm, (e, _) in zip(self.glms, evidence, strict=True)
        ]
        gain, error = self._gain(self.glms, after)
        if gain > -error * _VETO:
            self.glms = after

    def _columns(self, glm: Glm, position: int) -> Floats:
        term = glm.terms.get((position,))
        return term.columns if term else np.zeros((len(self.bands[position]), 0))

    def _pair_effects(self, pair: Key) -> list[dict[Key, Term]]:
        first, second = bands = [self.bands[position] for position in pair]
        cells = self.cells[pair[0]] * len(second) + self.cells[pair[1]]
        evidence, claim = self._evidence(pair, cells, len(first) * len(second))
        paths = []
        for glm, (learnt, _) in zip(self.glms, evidence, strict=True):
            grown = shapes.pair_effects(bands, [self._columns(glm, j) for j in pair], learnt, claim)
            paths.append(list(islice(grown, _MOST_PRODUCTS + 1)))
        designs = [[np.column_stack([shapes.side_by_side(a, b), ab]) for a, b, ab in path] for path in paths]
        size = _paying_size(designs, evidence, claim)
        owners = {pair[:1]: self.cells[pair[0]], pair[1:]: self.cells[pair[1]], pair: cells}
        return [
            {
                key: Term(own, columns)
                for (key, own), columns in zip(owners.items(), _at(path, size), strict=True)
            }
            for path in paths
        ]

    def _evidence(self, key: Key, cells: Ints, count: int) -> tuple[list[tuple[Quadratic, Quadratic]], float]:
        """What each GLM's training and held-out rows say about a term, and the weight of one claim."""
        # A perfect fit leaves no noise to measure by.
        noise = max(
            dispersion(*self.glms[-1].derivatives), 1e-9 * self.portfolio.claim * self.portfolio.spread**2
        )
        evidence = []
        for glm, held_out in zip(self.glms, [*self.held_out, np.zeros(0, np.int64)], strict=True):
            present, both = glm.effects(key) if key in glm.terms else 0, []
            for rows in (glm.weights > 0, held_out):
                slopes, weights = (totals(cells[rows], each[rows], count) / noise for each in glm.derivatives)
                both.append(Quadratic(weights, slopes + weights * present))
            evidence.append((both[0], both[1]))
        return evidence, self.portfolio.claim / noise

    def _tried(self, key: Key, before: list[Glm], terms: list[dict[Key, Term]]) -> list[Glm]:
        """The GLMs with a term. Its gain on the true loss goes into `payoffs`."""
        after = [glm.changed(own) for glm, own in zip(before, terms, strict=True)]
        gain, error = self._gain(before, after)
        # Without a floor, a term that changes next to nothing would pass on the luck of its sign.
        floor = (
            dispersion(*after[-1].derivatives) / self.portfolio.amounts[np.concatenate(self.held_out)].sum()
        )
        pays = gain > max(floor, error * (_MARGIN if len(key) == 1 else _PAIR_MARGIN))
        self.payoffs[key] = (
            Payoff(gain, error, pays) if key in after[-1].terms else Payoff(np.nan, np.nan, False)
        )
        return after

    def _gain(self, before: list[Glm], after: list[Glm]) -> tuple[float, float]:
        """The fall in the mean held-out loss, and its standard error."""
        observed, response, gains = self.portfolio.observed, self.portfolio.family.response, []
        for rows, old, new in zip(self.held_out, before, after, strict=False):
            judged = observed[rows]
            gains.append(
                judged.losses(response(old.margin[rows])) - judged.losses(response(new.margin[rows]))
            )
        rows = np.concatenate(self.held_out)
        return mean_with_error(np.concatenate(gains), self.portfolio.amounts[rows], self.units[rows])


def _paying_size(paths: list[list[Floats]], evidence: list[tuple[Quadratic, Quadratic]], claim: float) -> int:
    """How many steps along their paths serve the folds' held-out rows best: at least one."""
    gains = np.zeros(len(paths[-1]) + 1)
    for path, (learnt, judged) in zip(paths[:-1], evidence, strict=False):
        own = [judged.gain(learnt.best(design, PRIOR_PRECISION * claim)) for design in path]
        gains += [_at(own, size) for size in range(len(gains))]
    return 1 + int((gains - _PRICE * np.arange(len(gains)))[1:].argmax())


def _at[Step](path: Sequence[Step], size: int) -> Step:
    return path[min(size, len(path) - 1)]
