"""Prepares a fitted explainer for upload, by default without any row."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from stability_audit.data.schema import Schema
from stability_audit.errors import InputError
from stability_audit.explainers.shap import Shap
from stability_audit.models.unreadable import Unreadable
from stability_audit.pickling import include_modules_by_value
from stability_audit.privacy import FEWEST_PEOPLE
from stability_audit.result.record import Record
from stability_audit.shipping.codec import Encoder
from stability_audit.shipping.forgetting import NotSaved
from stability_audit.shipping.member import Member
from stability_audit.shipping.panel import Panel
from stability_audit.shipping.retained_data import describe_retained_data
from stability_audit.stats.reasons.codes import ReasonCodes
from stability_audit.tracking.requirements import list_local_packages, list_requirements


def remove_rows(explainer: Any, panel: Panel) -> Any:
    """Return a copy of `explainer`, whose state is `panel`, with summaries in place of the background.

    Raises:
        InputError: The model holds training data, or its engine needs rows.
    """
    try:
        _require_no_training_data(panel, explainer.audit_.record)
        schema = panel.schema_without_rows or panel.schema
        with panel.restore_training_config():
            whole, *halves = (_summarise_member(member, schema) for member in (panel.whole, *panel.halves))
        copy = object.__new__(type(explainer))
        vars(copy).update(vars(explainer), _panel=replace(panel, whole=whole, halves=tuple(halves)))
        for name, value in explainer.get_params(deep=False).items():
            # Only refitting needs the parameters, and a function or an estimator among them may hold data.
            if not isinstance(value, str | int | float | ReasonCodes | None):
                setattr(copy, name, NotSaved())
        # A server reads the models from the summaries' synthetic rows, which must work with this schema too.
        return copy.prepare()
    except Unreadable as reason:
        raise InputError(
            f"This explainer cannot be registered without personal data, because {reason}. To upload it with "
            f"its {len(panel.whole.background):,} background rows, pass sa.Tracking(include_inputs=True) "
            "(--include-inputs)."
        ) from None


@contextmanager
def bundle_local_code(explainer: Any) -> Iterator[list[str]]:
    """Yield the explainer's pip requirements. In this context, its pickle holds all other code by value."""
    attributes = {
        name: value for name, value in explainer._get_saved_attributes().items() if name != "audit_"
    }
    bundled_packages: set[str] = set()
    with ExitStack() as cleanup:
        while True:  # Code that is pickled by value may refer to further packages.
            (encoder := Encoder()).encode_document(attributes)
            if not (packages := list_local_packages(encoder.module_names) - bundled_packages):
                break
            cleanup.enter_context(include_modules_by_value(sys.modules[name] for name in packages))
            bundled_packages |= packages
        yield list_requirements(encoder.module_names)


def _require_no_training_data(panel: Panel, record: Record) -> None:
    """Raise `Unreadable` with the reason for which the explainer cannot do without personal data."""
    whole = panel.whole
    if whole.summary is not None:
        return
    with panel.restore_training_config():
        # Since `fit`, bundled code may have added the globals of its modules.
        content = panel.retained_data or describe_retained_data(
            whole.model, whole.background, record.rows or 0
        )
    if content:
        raise Unreadable(f"the model holds {content}")
    if not isinstance(whole.explainer, Shap):
        raise Unreadable(f"the explainer {whole.explainer.name!r} needs rows or values of the training data")
    if whole.explainer.engine != "auto":
        raise Unreadable("SHAP's sampler needs the background rows")
    if len(whole.background) < FEWEST_PEOPLE:
        raise Unreadable(f"a summary of fewer than {FEWEST_PEOPLE} background rows would disclose them")


def _summarise_member(member: Member, schema: Schema) -> Member:
    """Return the member with `schema`, which may have fewer levels, and without its background rows."""
    if member.engine is None:
        raise Unreadable("only tree and linear models are explained from a summary of the background")
    summary = member.engine.summary
    example_rows = summary.example_rows.copy()
    for index, (old, new) in enumerate(zip(member.model.schema.features, schema.features, strict=True)):
        if old.levels is not None and new.levels is not None and not np.isnan(code := example_rows[0, index]):
            new_code = new.levels.get_indexer([old.levels[int(code)]])[0]
            example_rows[:, index] = max(new_code, 0) if len(new.levels) else np.nan
    return replace(
        member,
        model=replace(member.model, schema=schema),
        background=np.empty((0, len(schema))),
        summary=replace(summary, example_rows=example_rows),
    )
