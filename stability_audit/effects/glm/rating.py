"""A fitted GLM as tables to look factors up in. It keeps no row of the data."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stability_audit.data.schema import Floats, Ints
from stability_audit.effects.base import BAND
from stability_audit.effects.glm.bands import Bands
from stability_audit.effects.glm.model import Family, Glm, Key
from stability_audit.effects.sample import totals

_PLACE = ["feature", "level", "from", "to", "band"]


@dataclass(frozen=True, eq=False)
class Rating:
    """What each cell of each term adds to the margin."""

    family: Family
    bands: Mapping[int, Bands]
    effects: Mapping[Key, Floats]

    @classmethod
    def of(cls, glm: Glm, bands: Mapping[int, Bands]) -> Rating:
        used = {position: own for position, own in bands.items() if (position,) in glm.terms}
        keys = [(), *((position,) for position in used), *(key for key in glm.terms if len(key) == 2)]
        return cls(glm.portfolio.family, used, {key: glm.effects(key) for key in keys})

    def names(self, key: Key) -> tuple[Hashable, ...]:
        return tuple(self.bands[position].feature.name for position in key)

    def margin(self, frame: pd.DataFrame) -> Floats:
        cells = {position: bands.cells(frame[bands.feature.name]) for position, bands in self.bands.items()}
        margin = np.zeros(len(frame))
        for key, effects in self.effects.items():
            margin += effects.reshape(self._shape(key))[tuple(cells[position] for position in key)]
        return margin

    def table(self, glm: Glm, frame: pd.DataFrame, units: Ints, refits: Iterator[Glm]) -> pd.DataFrame:
        """A line for each level, or pair of levels. `glm` is this rating's, and `frame` holds its rows."""
        errors = glm.errors(units)
        again = [{key: refit.effects(key) for key in self.effects} for refit in refits]
        parts = []
        for key, effects in self.effects.items():
            lines, cells, places = self._lines(key, glm.terms[key].columns, frame)
            low, high = np.quantile([refit[key][cells] for refit in again], BAND, axis=0)
            figures = {
                "coefficient": effects[cells],
                "std_error": errors[key][cells],
                "low": low,
                "high": high,
            }
            if self.family.link != "identity":
                figures = {
                    "factor": np.exp(effects[cells]),
                    **figures,
                    "low": np.exp(low),
                    "high": np.exp(high),
                }
            exposure = totals(places, glm.portfolio.amounts, len(lines))
            parts.append(lines.assign(exposure=exposure, **figures))
        table = pd.concat(parts, ignore_index=True)
        place = [name for name in (*_PLACE, *(f"{name}_2" for name in _PLACE)) if name in table]
        table = table.reindex(columns=["term", *(place or _PLACE), "exposure", *figures])
        return table.astype({name: "Int64" for name in table if name.startswith("band")})

    def _shape(self, key: Key) -> list[int]:
        return [len(self.bands[position]) for position in key]

    def _lines(self, key: Key, columns: Floats, frame: pd.DataFrame) -> tuple[pd.DataFrame, Ints, Ints]:
        """A term's lines, a cell of each, and each row's line."""
        lines = pd.DataFrame({"term": [term_name(self.names(key)) or "base"]})
        cells, places = np.zeros(1, np.int64), np.zeros(len(frame), np.int64)
        for axis, position in enumerate(key):
            bands = self.bands[position]
            own = bands.lines(
                columns.reshape(*self._shape(key), -1).swapaxes(0, axis).reshape(len(bands), -1)
            )
            cells = np.add.outer(cells * len(bands), own["cell"].to_numpy()).ravel()
            places = places * len(own) + bands.places(frame[bands.feature.name], own)
            own = own.assign(feature=str(bands.feature.name), band=own["band"] + 1)[_PLACE]
            lines = lines.merge(own.add_suffix("_2" * axis), how="cross")
        return lines, cells, places


def term_name(features: Sequence[Hashable]) -> str:
    return " & ".join(map(str, features))


def merged(table: pd.DataFrame) -> pd.DataFrame:
    """A rating table in short: a line for each band that has exposure and differs from the base."""
    sides = [side for side in ("", "_2") if f"band{side}" in table]
    figures = [name for name in ("coefficient", "factor", "std_error") if name in table]
    lines = [{"term": "intercept", **table.iloc[0][[*figures, "exposure"]]}]
    rated = table[1:][(table["coefficient"][1:] != 0) & (table["exposure"][1:] > 0)]
    for _, band in rated.groupby(["term", *(f"band{side}" for side in sides)], sort=False, dropna=False):
        first = band.iloc[0]
        name = term_name(
            [
                f"{first[f'feature{side}']} = {', '.join(band[f'level{side}'].unique())}"
                for side in sides
                if pd.notna(first[f"band{side}"])
            ]
        )
        lines.append({"term": name, **first[figures], "exposure": band["exposure"].sum()})
    return pd.DataFrame(lines)
