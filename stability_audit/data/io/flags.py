"""What the user says about a file."""

from collections.abc import Sequence
from dataclasses import dataclass

from stability_audit.errors import InputError


@dataclass(frozen=True)
class FileFormat:
    """How a table was saved. Each field is a flag of the same name."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header: bool | None = None
    skip_row: Sequence[int] = ()
    keep_row: Sequence[int] = ()
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    case: str | None = None
    date_format: str | None = None
    categorical: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal is '.' or ',', not {self.decimal!r}.")
        if self.case not in (None, "keep", "ignore"):
            raise InputError(f"--case is 'keep' or 'ignore', not {self.case!r}.")


@dataclass(frozen=True)
class Roles:
    """The columns that the user named. Each field is a flag of the same name."""

    target: str
    id: str | None = None
    groups: str | None = None
    sites: str | None = None
    sample_weight: str | None = None
    exposure: str | None = None
    event: str | None = None
    time: str | None = None
    drop: Sequence[str] = ()
    by: Sequence[str] = ()
    drop_missing_target: bool = False


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")
