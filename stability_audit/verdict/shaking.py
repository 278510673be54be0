"""What the verdict says about the background and about noise in the inputs."""

from collections.abc import Iterator, Mapping, Sequence
from math import isnan, nan
from typing import Any

from stability_audit.formats import percent
from stability_audit.privacy import FEWEST_PEOPLE
from stability_audit.stats.evidence import Tables
from stability_audit.stats.shaking.measures import FIGURES, INPUT_GATES
from stability_audit.stats.shaking.sources import SOURCES, sources_of, strongest
from stability_audit.verdict.checks import Check


def on_sources(tables: Tables, explainer: str) -> Iterator[str]:
    """The other checks are on retraining, so a reader must know if something else matters more."""
    sources = sources_of(tables, explainer)
    source, name = strongest(sources) or ("retraining", "")
    if source != "retraining" and "retraining" in sources.index:
        own, retraining = map(FIGURES[name].format, sources.loc[[source, "retraining"], name])
        yield (
            f"{SOURCES[source]} changes explanations more than retraining does "
            f"({FIGURES[name].label.lower()}: {own} against {retraining})."
        )
    if (moved := tables["summary"].loc[explainer].get("prediction_moved", nan)) > 0:
        yield (
            f"Noise in the inputs moves the prediction itself {percent(moved)} of the time. Those cases are "
            "left out of the figures on how that noise changes explanations."
        )


def advice_on_sources(tables: Tables, explainer: str, checks: Sequence[Check]) -> Iterator[str]:
    row = tables["summary"].loc[explainer]
    if any(check.gate in INPUT_GATES and isnan(check.value) for check in checks):
        yield (
            f"The policy checks noise in the inputs. That takes input_noise= (--input-noise), and subjects "
            f"from at least {FEWEST_PEOPLE} people or groups."
            if isnan(row.get("prediction_moved", nan))
            else "Too few people keep their prediction under input_noise to judge their explanations. "
            "Check the size of the errors, or audit more subjects."
        )
    if row.get("background_advised", nan) > row.get("background_rows", nan):
        yield _on_the_background(row, tables["background_sizes"].loc[explainer, "reason_survival"])


def _on_the_background(row: Mapping[str, Any], survival: Mapping[int, float]) -> str:
    now, advised = int(row["background_rows"]), int(row["background_advised"])
    how = f"Use background={advised} (--background {advised}), here and in production."
    if not row["background_from_data"]:
        how = "If you have that many such rows, use them here and in production."
    return (
        f"With another draw of the {now:,} background rows, the least stable reason changes "
        f"{percent(1 - row['background_reason_survival'])} of the time. With {advised:,} rows that should be "
        f"{percent(1 - survival[advised])}, but explaining can take {round(advised / now, 1):g} times as "
        f"long. {how}"
    )
