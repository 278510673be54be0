"""The effects of an audit: planned once, measured on each refit, and summarised with bands."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice
from math import ceil

import numpy as np
import pandas as pd

from stability_audit.data.observations import Observations
from stability_audit.data.schema import Floats, Ints, Schema
from stability_audit.data.task import Rate, Task
from stability_audit.effects.base import BAND, Effect, Examined, Measured
from stability_audit.effects.curves.accumulated import AccumulatedEffects, covers, in_order_of_likeness
from stability_audit.effects.curves.dependence import Curves, Individual, MPlot, PartialDependence
from stability_audit.effects.curves.realism import Support, Unrealistic, binned
from stability_audit.effects.glm.surrogates import GlobalSurrogates
from stability_audit.effects.grids import Grid
from stability_audit.effects.importance.friedman import Interactions
from stability_audit.effects.importance.permutation import PermutationImportance
from stability_audit.effects.importance.slopes import Coefficients
from stability_audit.effects.importance.splits import TreeImportance
from stability_audit.effects.options import CORE, Effects, pair_of, positions
from stability_audit.effects.sample import Sample
from stability_audit.models.predictor import Predictor
from stability_audit.stats.evidence import Tables

_CORE_REFITS = 12
_FEWEST_HELD_OUT_ROWS = 10
_BALANCED_FEATURES = 10
_ICE_ROWS = 30
_SURROGATE_FEATURES = 30
_NAME_COLUMNS = ("feature", "feature_2", "partner", "class")


@dataclass(frozen=True, eq=False)
class EffectPlan:
    """Fixes the rows and grids, so that refits differ in nothing but the model."""

    effects: tuple[Effect, ...]
    refits: int | None
    held_out_rows: int
    unrealistic: tuple[Unrealistic, ...]
    left_out: tuple[Hashable, ...]
    task: Task
    seed: int
    size: int

    @classmethod
    def of(
        cls,
        request: Effects,
        schema: Schema,
        sample: Floats,
        importance: Floats,
        *,
        observed: Observations,
        groups: Ints | None = None,
        feature_sets: Mapping[Hashable, Sequence[int]] | None = None,
        seed: int = 0,
        size: int | None = None,
        folds: int = 1,
    ) -> EffectPlan:
        """`sample` holds encoded rows of a table of `size` rows; `observed` and `groups` are its own."""
        amounts, order = observed.amounts, np.random.default_rng(seed).permutation(len(sample))
        order = order[amounts[order] > 0]
        planner = _Planner(
            request,
            schema,
            Sample.of(sample[order], amounts[order]),
            people=order if groups is None else np.asarray(groups)[order],
            ranking=np.argsort(-np.nan_to_num(importance), kind="stable").tolist(),
            feature_sets=feature_sets or {},
            size=size or len(sample),
        )
        # An even number keeps both halves of each pair.
        few = 2 * ceil(_CORE_REFITS / folds / 2)
        return cls(
            tuple(planner.effects()),
            request.refits or (few if planner.core else None),
            planner.held_out_rows,
            planner.unrealistic(),
            tuple(schema.names[j] for j in planner.leading if len(planner.grid(j)) < 2),
            observed.task,
            seed,
            planner.size,
        )

    def wants(self, refit: int) -> bool:
        return self.refits is None or refit < self.refits

    def measure(
        self, model: Predictor, *, fold: int, refit: int, rows: Floats, observed: Observations
    ) -> dict[str, np.ndarray]:
        """One refit's numbers. `rows` are a random sample of its fold's held-out rows."""
        if not self.wants(refit):
            return {}
        rows, observed = rows[: self.held_out_rows], observed[: self.held_out_rows]
        examined = Examined(model, rows, observed, (self.seed, fold, refit))
        measured: Measured = {
            "about.margin": np.array(model.scale == "margin"),
            "about.deviance": np.array(isinstance(observed.task, Rate)),
        }
        judges = np.count_nonzero(observed.amounts)
        for effect in self.effects:
            if judges >= _FEWEST_HELD_OUT_ROWS or not isinstance(effect, PermutationImportance):
                measured |= effect.measure(examined)
        return measured

    def summarise(self, measurements: Iterable[Mapping[str, np.ndarray]]) -> Tables:
        refits = [dict(measured) for measured in measurements if measured]
        if not refits:
            return {}
        tables = {"about": self._about(refits)}
        for effect in self.effects:
            tables |= effect.summary(refits, self.task)
        if self.unrealistic:
            curves = tables["partial_dependence"]
            shares = np.concatenate([one.shares for one in self.unrealistic])
            curves.insert(3, "unrealistic", shares.repeat(len(curves) // len(shares)))
        if notes := [(one.feature, one.share, one.partner, one.note) for one in self.unrealistic if one.note]:
            tables["unrealistic"] = pd.DataFrame(notes, columns=["feature", "share", "partner", "note"])
        return {name: _with_text_names(table) for name, table in tables.items()}

    def _about(self, refits: list[Measured]) -> pd.DataFrame:
        band = (
            f"A band holds the middle {BAND[1] - BAND[0]:.0%} of {len(refits)} refits under the audit's "
            "resampling scheme. It shows how far retraining moves a result, and is no confidence interval."
        )
        about = {
            "output": "margin" if refits[0]["about.margin"] else self.task.response_scale,
            "loss": (Rate if refits[0]["about.deviance"] else self.task).loss_name,
            "band": band,
            "refits": len(refits),
            "rows": self.size,
            "left_out": ", ".join(map(str, self.left_out)),
        }
        return pd.DataFrame([about])


@dataclass(eq=False)
class _Planner:
    request: Effects
    schema: Schema
    sample: Sample
    people: Ints
    ranking: list[int]
    feature_sets: Mapping[Hashable, Sequence[int]]
    size: int

    def effects(self) -> Iterator[Effect]:
        names, schema = self.request.names, self.schema
        lines, planes = [[grid] for grid in self.grids], self._planes()
        few = self._balanced(len(self._some(40, 200)))
        curves: list[Curves] = [
            PartialDependence("partial_dependence", few, lines),
            PartialDependence("partial_dependence_2d", few, planes),
            MPlot("m_plot", self.sample, lines),
        ]
        for name, spans in (("ale", lines), ("ale_2d", planes)):
            if name in names:
                sample = self._some(200, 2000)
                ordered = [
                    [in_order_of_likeness(grid, schema, self.sample.rows) for grid in s] for s in spans
                ]
                curves.append(AccumulatedEffects(name, sample, [s for s in ordered if covers(sample, s)]))
        yield from (effect for effect in curves if effect.name in names and effect.spans)
        if "permutation_importance" in names:
            features = list(dict.fromkeys(self.ranking[:10] + self.leading)) if self.core else self.ranking
            yield PermutationImportance(schema, features, self.feature_sets, repeats=1 if self.core else 3)
        if "ice" in names and self.grids:
            rows = self.sample.rows[:_ICE_ROWS]
            yield Individual(rows, pd.RangeIndex(len(rows)), self.grids)
        if "interactions" in names:
            pairs = self._named_pairs() or list(combinations(self.leading, 2))
            yield Interactions(schema, self.sample[: self.request.rows or 100], pairs, self.leading, True)
        if "tree_importance" in names:
            yield TreeImportance(schema)
        if "coefficients" in names and (grids := list(self._usable(self.ranking))):
            yield Coefficients(self.sample, grids)
        if "surrogate" in names and (grids := list(islice(self._usable(self.ranking), _SURROGATE_FEATURES))):
            yield GlobalSurrogates(self._some(1500, 1500), grids)

    @property
    def core(self) -> bool:
        return tuple(self.request.names) == CORE

    @cached_property
    def leading(self) -> list[int]:
        if self.request.features is not None:
            return positions(self.schema, self.request.features)
        return self.ranking[: self.request.leading or (6 if self.core else 8)]

    @cached_property
    def grids(self) -> list[Grid]:
        return list(self._usable(self.leading))

    @property
    def held_out_rows(self) -> int:
        return max(self.request.rows or 0, int(np.clip(self.size // 50, 200 if self.core else 1000, 20_000)))

    def grid(self, position: int, size: int | None = None) -> Grid:
        size = size or (10 if self.core else 20)
        return Grid.shareable(self.schema, self.sample.rows, self.people, position, size)

    def unrealistic(self) -> tuple[Unrealistic, ...]:
        if "partial_dependence" not in self.request.names:
            return ()
        return tuple(map(Support(self.schema, self.sample.rows).along, self.grids))

    def _some(self, for_core: int, otherwise: int) -> Sample:
        """The core takes more rows from a larger table, because training then costs more as well."""
        grown = for_core * int(np.clip(self.size // 10_000, 1, 10))
        return self.sample[: self.request.rows or (grown if self.core else max(grown, otherwise))]

    def _balanced(self, count: int) -> Sample:
        if count > len(self.sample) // 4:
            return self.sample[:count]
        leading = self.ranking[:_BALANCED_FEATURES]
        rows = self.sample.rows[:, leading]
        return self.sample.balanced(count, binned(rows, rows, self.schema.categorical[leading], 10))

    def _usable(self, features: Iterable[int]) -> Iterator[Grid]:
        return (grid for grid in map(self.grid, features) if len(grid) > 1)

    def _named_pairs(self) -> list[tuple[int, int]]:
        return [pair_of(self.schema, pair) for pair in self.request.pairs or ()]

    def _planes(self) -> list[list[Grid]]:
        if not {"partial_dependence_2d", "ale_2d"} & set(self.request.names):
            return []
        pairs = self._named_pairs() or combinations([grid.position for grid in self.grids[:3]], 2)
        planes = [[self.grid(position, 10) for position in pair] for pair in pairs]
        return [grids for grids in planes if min(map(len, grids)) > 1]


def _with_text_names(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(**{name: table[name].map(str) for name in _NAME_COLUMNS if name in table})
