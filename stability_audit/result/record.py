"""How an audit was made: what it takes to understand it and to repeat it."""

import platform
import sys
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from stability_audit import __version__
from stability_audit.privacy import FEWEST_PEOPLE

ALWAYS_USED = ("numpy", "scipy", "pandas", "scikit-learn", "numba")


def versions() -> dict[str, str]:
    from stability_audit.models.libraries import loaded_versions

    loaded = loaded_versions() | ({"shap": sys.modules["shap"].__version__} if "shap" in sys.modules else {})
    installed = {name: version(name) for name in ALWAYS_USED}
    return {"python": platform.python_version(), "stability-audit": __version__, **installed, **loaded}


@dataclass
class Record:
    """Plain JSON values only. An audit of attributions made elsewhere has no model, task or output."""

    subjects: int
    features: int
    refits: int
    seed: int
    # Each option of the audit, as a number or text.
    settings: dict[str, Any]
    # A fingerprint of X, y, groups, sites, weights and exposure.
    digests: dict[str, str]
    # The subjects were a table of their own, and no rows of X.
    new_subjects: bool = False
    # Such a table came from a baseline whose subjects were rows of its X, so a later X may have them too.
    follows_ids: bool = False
    # Equal for audits of the same subjects. One that takes them from a baseline takes this too.
    subjects_digest: str | None = None
    model: str | None = None
    model_settings: dict[str, str] = field(default_factory=dict)
    # Those of `versions` beyond scikit-learn that the model is made of. None where that is not known.
    libraries: list[str] | None = None
    model_uri: str | None = None
    # Tells the registered version that was audited from its namesakes.
    model_stamp: str | None = None
    # Without its folder. The shareable form has none, as a file may be named after a person.
    data_file: str | None = None
    task: str | None = None
    target: str | None = None
    # The name of the column that the groups came from.
    grouped_by: str | None = None
    classes: list[str] | None = None
    output: str | None = None
    # What a margin is: "log-odds", "logarithm", "log hazard ratio", "minus log time", or the model's "score".
    units: str | None = None
    rows: int | None = None
    folds: int = 1
    fits: int = 0
    # Counts of what the fits were planned on: "background" rows and "tested_folds"; and where the data has
    # them, "groups" or "found_groups", "sites", and the rows with a "time", "weights", "exposure"
    # or "events".
    # Where a cutoff chose the subjects, those "beyond_cutoff".
    design: dict[str, int] = field(default_factory=dict)
    # "total" and "statistics" by the clock; "training", "explaining" and "effects" summed over the fits.
    seconds: dict[str, float] = field(default_factory=dict)
    # Sentences that a reviewer should read: suspicious columns, engines that were given up.
    notes: list[str] = field(default_factory=list)
    # How many people share each value that the effects name.
    fewest_people: int = FEWEST_PEOPLE
    created: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    versions: dict[str, str] = field(default_factory=versions)

    @property
    def explained_class(self) -> str | None:
        """None without classes, and where each subject has its predicted one."""
        classes, positive = self.classes or [], self.settings.get("positive")
        if len(classes) == 2:
            return classes[-1]
        return next((label for label in classes if positive is not None and label == str(positive)), None)

    @property
    def direction(self) -> str:
        return ", where higher means more risk" if self.task == "survival" else ""

    @property
    def title(self) -> str:
        if "preset" in self.model_settings:
            return f"Stability audit of the {self.model} model"
        return f"Stability audit of {self.model or 'given attributions'}"

    @property
    def shape(self) -> str:
        scale = f", explaining the {self.output}{self.direction}" if self.output else ""
        return f"{self.subjects:,} subjects, {self.refits} refits, {self.features:,} features{scale}"
