"""An audit as MLflow will hold it, in plain values that another process can take."""

from dataclasses import dataclass, field
from pathlib import Path
from secrets import token_hex

from stability_audit.tracking.settings import Tracking

DESCRIPTION_TAG = "mlflow.note.content"
PARENT_TAG = "mlflow.parentRunId"
# "audit" on a parent run and "explainer" on its children, or what else the run is.
ROLE_TAG = "stability_audit.role"
# What a run is known by when it is logged again.
KEY_TAG = "stability_audit.key"
# Among a parent run's artifacts, the folder with the saved audit.
SAVED_AUDIT = "audit"
# In a registered model's data directory, the saved explainer.
EXPLAINER_FILE = "explainer.joblib"
# The lengths that every MLflow store accepts: of keys and run names, and of tags, params and descriptions.
MAX_KEY_LENGTH, MAX_VALUE_LENGTH = 250, 5_000


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


@dataclass(frozen=True)
class Run:
    name: str
    params: dict[str, str]
    tags: dict[str, str]
    # Key, value and step.
    metrics: list[tuple[str, float, int]]
    children: list[Run] = field(default_factory=list)
    # It goes in front of the dataset's name.
    dataset_prefix: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", truncate_text(self.name, MAX_KEY_LENGTH))


@dataclass(frozen=True)
class RunPayload:
    tracking: Tracking
    run: Run
    artifacts: Path
    # The name and digest of the data.
    dataset: tuple[str, str]
    # When the work began and ended, in seconds since 1970.
    span: tuple[float, float]
    model_uri: str | None = None
    model_stamp: str | None = None
    # An experiment has one run for each.
    key: str = field(default_factory=lambda: token_hex(8))
    # It is not to be written unless both the store and its artifacts are on this machine.
    local_only: bool = False


@dataclass(frozen=True)
class Logged:
    run_id: str
    # An address, or a command.
    way_to_browse: str
    # What the user should be warned of.
    remarks: list[str]
