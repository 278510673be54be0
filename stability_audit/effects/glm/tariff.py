"""What `to_glm` returns."""

import warnings
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from stability_audit.data.forms import plain
from stability_audit.data.schema import Floats, Table, aligned
from stability_audit.effects.glm.bands import Levels
from stability_audit.effects.glm.rating import Rating, term_name
from stability_audit.effects.tables import EffectTables
from stability_audit.errors import AuditWarning, InputError, listed
from stability_audit.files import new_file, require_unused
from stability_audit.formats import alike, with_range
from stability_audit.options import Location

if TYPE_CHECKING:
    from stability_audit.plots.tariff import TariffPlots

PLAIN, CHOSEN = "plain GLM", "chosen features and pairs"
_FORMULAS = {
    "log": "Multiply the factors. That is the prediction, for each unit of exposure if there is one.",
    "logit": "Multiply the factors. That is the odds, and the probability is odds / (1 + odds).",
    "identity": "Add the coefficients. That is the prediction.",
}
_LOOKING_UP = (
    "In rating_table, take the base and one line of each other term. A pair's line must match both features.",
    "A number lies in the band where from <= value < to. A band without from or to is open at that end.",
    "A category that is not listed takes the line (other), and an empty value the line (missing).",
)
_READING = (
    "Levels with the same band number share their factor. std_error is that of the coefficient.",
    "low and high hold the middle 90% of refits on halves of the rows, with the same bands.",
    "actual_expected, lift and glm_comparison are measured on test rows that had no part in the tariff.",
)


class Tariff(EffectTables):
    """A GLM to price with, as `sa.effects.to_glm` returns it.

    To price a row, multiply the base by one factor from each term. A pair's factor comes on top of both
    features' own. A number beyond the training range gets the outer band. An unseen category gets the line
    "(other)" and an empty value the line "(missing)". Both have the average effect, unless the training data
    had enough such rows.

    Attributes:
        features: The features in the tariff.
        pairs: Its pairs of features.
        rating_table: A line for each level of a feature or pair, with these columns:

            - `from`, `to`: a number lies in the band where `from` <= value < `to`.
            - `band`: levels with the same number share their factor.
            - `exposure`, `factor`, `coefficient`: the level's size and its effect.
            - `std_error`: that of the coefficient, by the sandwich formula over rows or groups.
            - `low`, `high`: the middle 90% of the factors from 30 refits on halves of the rows.
        glm_terms: The same in short, with merged levels on one line.
        glm_choice: Each term that was tried, with its `outcome` and its `gain` on held-out folds.
        glm_comparison: Each model's `loss` on the test rows, and its `gain` over the plain GLM with a 95%
            interval. The plain GLM has every feature, with a straight line for each number. The tariff is the
            line "chosen features and pairs".
        actual_expected: Actual and expected outcomes on the test rows by level, also for features that were
            left out. By chance, about 1 level in 20 is not `within` 1.96 standard errors.
        lift: The same by tenths of the exposure, from the lowest prediction to the highest.

    Examples:
        >>> test = np.arange(len(X)) % 5 == 0
        >>> effects = ["permutation_importance", "interactions"]
        >>> quick = {"explainers": "shap", "subjects": 30, "refits": 4, "track": False, "n_jobs": 1}
        >>> audited = sa.audit("linear", X[~test], y[~test], effects=effects, **quick)
        >>> tariff = sa.effects.to_glm(audited, "linear", X, y, test=test, max_pairs=0)
        >>> tariff.predict(X[test]).shape
        (89,)
        >>> ax = tariff.plot.rating_table("bmi")
        >>> tariff.to_excel("tariff.xlsx").name
        'tariff.xlsx'
    """

    def __init__(self, tables: Mapping[str, pd.DataFrame], rating: Rating, columns: pd.Index) -> None:
        super().__init__(tables)
        names = [rating.names(key) for key in rating.effects]
        self.features: list[Hashable] = [term[0] for term in names if len(term) == 1]
        self.pairs = [term for term in names if len(term) == 2]
        self._rating, self._columns = rating, columns

    def predict(self, X: Table) -> Floats:
        """Return the tariff's prediction for each row.

        With exposure it is a rate, and with two classes the probability of the class that the audit
        explained. A DataFrame needs only the tariff's features. An unseen category gives a warning.
        """
        X, needed = plain(X), pd.Index(self.features, tupleize_cols=False)
        frame = aligned(X, needed if isinstance(X, pd.DataFrame) else self._columns)
        for bands in self._rating.bands.values():
            if isinstance(bands, Levels) and (unseen := bands.unseen(frame[bands.feature.name])):
                message = (
                    f"The tariff never saw {listed(unseen)} in {bands.feature.name!r}: rated as (other)."
                )
                warnings.warn(message, AuditWarning, stacklevel=2)
        return self._rating.family.mean(self._rating.margin(frame))

    def to_excel(self, path: Location, *, overwrite: bool = False) -> Path:
        """Write a workbook with a sheet for each table, and one that explains how to price a row."""
        from stability_audit.effects.glm.workbook import write_workbook

        require_workbook(path := Path(path), overwrite=overwrite)
        steps = pd.DataFrame(
            {"How to read this": [*_LOOKING_UP, _FORMULAS[self._rating.family.link], *_READING]}
        )
        with new_file(path, overwrite=overwrite) as file:
            write_workbook({"read_me": steps, **self}, file)
        return path

    @property
    def plot(self) -> TariffPlots:
        """The plots of the tables. Each has its table's name, takes `ax=` and returns the Axes."""
        from stability_audit.plots.tariff import TariffPlots

        return TariffPlots(self)

    def __repr__(self) -> str:
        table, within = self["glm_comparison"], self["actual_expected"]["within"]
        form = alike(table[["low", "high"]].abs().max(axis=None))
        shown = {
            "coefficients": table["coefficients"].astype("string").fillna(""),
            table.attrs["loss"]: table["loss"].map(form),
            "gain over the plain GLM (95% interval)": [
                "" if row.model == PLAIN else with_range(row.gain, row.low, row.high, form)
                for row in table.itertuples()
            ],
        }
        models = table["model"].replace({CHOSEN: f"{CHOSEN} (the tariff)"}).tolist()
        return "\n".join(
            [
                f"Features in the tariff: {listed(self.features, 20) or 'none'}",
                f"Pairs that interact: {listed(map(term_name, self.pairs), 10) or 'none'}",
                f"\nOn the test rows, where a lower {table.attrs['loss']} is better:",
                *map(str.rstrip, pd.DataFrame(shown).set_axis(models).to_string().splitlines()),
                "\nThe plain GLM has every feature, with a straight line for each number.",
                f"The tariff matches the actual outcomes, within sampling error, in {within.sum()} of "
                f"{len(within)} bands and categories.",
            ]
        )


def require_workbook(path: Path, *, overwrite: bool) -> None:
    if path.suffix.lower() != ".xlsx":
        raise InputError(
            f"A tariff is saved as an Excel workbook. Name it {path.stem}.xlsx, not {path.name}."
        )
    require_unused(path, overwrite=overwrite)
