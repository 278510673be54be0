"""Logs a comparison of versions as one run. It holds nothing about any one subject."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory
from typing import Any, Self

from stability_audit import report
from stability_audit.errors import StorageError
from stability_audit.files import stage_files
from stability_audit.formats import short_digest
from stability_audit.result.audit_result import AuditResult
from stability_audit.tracking import descriptions
from stability_audit.tracking.log_process import write
from stability_audit.tracking.payload import DESCRIPTION_TAG, ROLE_TAG, Run, RunPayload
from stability_audit.tracking.runs import as_text, finite
from stability_audit.tracking.settings import Tracking
from stability_audit.verdict import Comparison

_FIGURES = ("change", "change_low", "change_high", "new_top_reason")
_PAGE_FILE, _RUN_FILE = "comparison.html", "comparison-run.json"
_FORMAT = 1


@dataclass(frozen=True)
class ComparisonRun:
    """A comparison's MLflow run. It can be saved and logged later, without its audits or models."""

    run: Run
    html: str
    dataset_digest: str
    # Start and end, in seconds since 1970.
    span: tuple[float, float]
    # Logging again with the same key completes the same run.
    key: str = field(default_factory=lambda: token_hex(8))

    @classmethod
    def from_comparison(
        cls, comparison: Comparison, audits: Mapping[str, AuditResult], span: tuple[float, float]
    ) -> Self:
        shareable_audits = {name: audit.shareable() for name, audit in audits.items()}
        with TemporaryDirectory(prefix="stability-audit-") as directory:
            page_path = report.write_comparison(comparison, shareable_audits, Path(directory, _PAGE_FILE))
            html = page_path.read_text(encoding="utf-8")
        return cls(_build_run(comparison, audits), html, short_digest(repr(comparison.names)), span)

    @staticmethod
    def is_saved_in(directory: Path) -> bool:
        return (directory / _RUN_FILE).is_file()

    @classmethod
    def load(cls, directory: Path) -> Self:
        try:
            fields = json.loads((directory / _RUN_FILE).read_bytes())
            if (file_format := fields.pop("format")) != _FORMAT:
                raise ValueError(f"it has format {file_format}, and this version reads format {_FORMAT}")
            html = (directory / _PAGE_FILE).read_text(encoding="utf-8")
            return cls(Run(**fields.pop("run")), html, span=tuple(fields.pop("span")), **fields)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise StorageError(f"Cannot read the saved comparison in {directory}: {error}") from error

    def save(self, directory: Path) -> Path:
        fields: dict[str, Any] = asdict(self) | {"format": _FORMAT}
        contents = {_PAGE_FILE: fields.pop("html"), _RUN_FILE: json.dumps(fields, indent=1)}
        with stage_files(directory, contents, overwrite=False) as staging:
            for name, text in contents.items():
                (staging / name).write_text(text, encoding="utf-8")
        return directory

    def log(self, tracking: Tracking) -> str:
        """Log the run, and return its id."""
        status = self.run.tags["comparison"].capitalize()
        run = replace(self.run, name=f"{status}: {tracking.run_name or self.run.name}")
        with TemporaryDirectory(prefix="stability-audit-") as directory:
            Path(directory, _PAGE_FILE).write_text(self.html, encoding="utf-8")
            dataset = "versions", self.dataset_digest
            return write(RunPayload(tracking, run, Path(directory), dataset, self.span, key=self.key))


def _build_run(comparison: Comparison, audits: Mapping[str, AuditResult]) -> Run:
    old, new = comparison.names[-2:]
    params = {"old": old, "new": new, "explainer": comparison.explainer}
    params |= {f"run.{name}": audit.run_id or "" for name, audit in audits.items()}
    tags = {ROLE_TAG: "comparison", "comparison": comparison.status, "why": " ".join(comparison.reasons)}
    tags[DESCRIPTION_TAG] = descriptions.of_comparison(comparison)
    metrics = [
        metric
        for step in comparison.steps
        for metric in finite(
            {name: step.figures[name] for name in _FIGURES}, comparison.names.index(step.new)
        )
    ]
    if comparison.standings:
        metrics += finite({"stability_difference": comparison.differences["difference"].iloc[-1]})
    return Run(f"{new[-100:]} against {old[-100:]}", as_text(params), as_text(tags), metrics)
