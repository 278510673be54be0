"""How a tariff does on the test rows: against other models, and against what happened."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from stability_audit.data.observations import Observations
from stability_audit.data.schema import Floats, Ints
from stability_audit.effects.glm.bands import Bands
from stability_audit.effects.glm.model import Family
from stability_audit.effects.sample import totals

_TENTHS = 10


def mean_with_error(values: Floats, amounts: Floats, units: Ints) -> tuple[float, float]:
    """The sum of the values for each unit of amount, and its standard error over groups or rows."""
    mean, count = values.sum() / amounts.sum(), int(np.count_nonzero(np.bincount(units)))
    squares = (np.bincount(units, values - mean * amounts) ** 2).sum()
    return float(mean), float(np.sqrt(squares * count / max(count - 1, 1)) / amounts.sum())


@dataclass(frozen=True, eq=False)
class Judge:
    """The test rows. `learnt` is the exposure of the rows that the models learnt from."""

    observed: Observations
    units: Ints
    learnt: float

    def compared(self, responses: Mapping[str, Floats], against: str) -> pd.DataFrame:
        """Each model's loss, and its gain over one of them with a 95% interval."""
        observed, rows = self.observed, []
        reach = special.stdtrit(len(np.unique(self.units)) - 1, 0.975)
        reference = observed.losses(responses[against])
        for name, response in responses.items():
            gain, error = mean_with_error(reference - observed.losses(response), observed.amounts, self.units)
            rows.append((name, observed.loss(response), gain, gain - reach * error, gain + reach * error))
        return pd.DataFrame(rows, columns=["model", "loss", "gain", "low", "high"])

    def by_level(self, expected: Floats, frame: pd.DataFrame, features: Iterable[Bands]) -> pd.DataFrame:
        parts = []
        for bands in features:
            lines, name = bands.lines(np.eye(len(bands))), bands.feature.name
            own = self._balance(expected, bands.places(frame[name], lines))
            parts.append(
                lines[["level"]].assign(feature=str(name))[["feature", "level"]].join(own, how="inner")
            )
        return pd.concat(parts, ignore_index=True)

    def lift(self, expected: Floats) -> pd.DataFrame:
        """Tenths of the exposure, by rising prediction. Equal predictions stay together."""
        own = np.unique(expected, return_inverse=True)[1]
        shares = np.bincount(own, self.observed.amounts) / self.observed.amounts.sum()
        tenths = (_TENTHS * (shares.cumsum() - shares / 2)).astype(np.int64).clip(max=_TENTHS - 1)
        return self._balance(expected, tenths[own] + 1).rename_axis("decile").reset_index()

    def _balance(self, expected: Floats, places: Ints) -> pd.DataFrame:
        """Actual and expected for each unit of exposure, and the standard error of their difference."""
        amounts, family = self.observed.amounts, Family(self.observed.task)
        misses = amounts * (self.observed.per_unit - expected)
        exposure, missed, summed, variance = (
            totals(places, each, 0)
            for each in (amounts, misses, amounts * expected, amounts * family.variance(expected))
        )
        by_unit = pd.Series(misses).groupby([places, self.units]).sum() ** 2
        measured = totals(by_unit.index.get_level_values(0).to_numpy(), by_unit.to_numpy(), 0)
        # A level without claims shows no noise of its own, so it has at least what the model expects.
        noise = np.maximum(measured, variance * (misses @ misses) / variance.sum())
        # The tariff's own error is that of as much more exposure as it learnt from.
        error = np.sqrt(noise * (1 + amounts.sum() / self.learnt))
        table = pd.DataFrame({"actual": summed + missed, "expected": summed, "std_error": error})[
            exposure > 0
        ]
        table = table.div(exposure[exposure > 0], axis=0)
        table.insert(0, "exposure", exposure[exposure > 0])
        if family.link != "identity":
            table["ratio"] = table["actual"] / table["expected"]
        return table.assign(within=(table["actual"] - table["expected"]).abs() <= 1.96 * table["std_error"])
