"""Several effects' tables, with their plots."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import pandas as pd

from stability_audit.errors import InputError, listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from stability_audit.plots.effects import EffectPlots


class EffectTables(Mapping[str, pd.DataFrame]):
    """Tidy tables by name or as attributes. `.plot.<name>()` draws one."""

    def __init__(self, tables: Mapping[str, pd.DataFrame]) -> None:
        self._tables = dict(tables)

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self._tables:
            raise KeyError(self._absent(name))
        return self._tables[name]

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name.startswith("_") or name not in self._tables:
            raise AttributeError(name if name.startswith("_") else self._absent(name))
        return self._tables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._tables]

    def __repr__(self) -> str:
        shown = (table.head().to_string(index=False, float_format="{:.3g}".format) for table in self.values())
        return "\n\n".join(
            f"{name} ({len(self[name])} rows)\n{text}" for name, text in zip(self, shown, strict=True)
        )

    @property
    def plot(self) -> EffectPlots:
        """The plots of the tables. Each has its table's name, takes `ax=` and returns the Axes."""
        from stability_audit.plots.effects import EffectPlots

        return EffectPlots(self)

    def _absent(self, name: str) -> str:
        return f"There is no table {name!r}. There are: {listed(self, 20) or 'none'}."


def plot(table: pd.DataFrame, *, ax: "Axes | None" = None, **options: object) -> "Axes":
    """Draw a table that a function of `sa.effects` returned, and return the Axes.

    Args:
        table: The table, as it was returned.
        ax: The Axes to draw on. None makes a new figure.
        **options: Those of the plot with the same name in `result.effects.plot`, such as `top`.

    Examples:
        >>> ax = sa.effects.plot(sa.effects.ale(model, X, "bmi"))
    """
    name = getattr(table, "attrs", {}).get("effect")
    if name is None:
        raise InputError(
            "Pass a table as a function of sa.effects returned it. Results have their own .plot."
        )
    name += "_2d" * ("value_2" in table)
    return getattr(EffectTables({name: table}).plot, name)(ax=ax, **options)
