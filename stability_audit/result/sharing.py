"""Makes the forms of an audit that may leave the machine. `tables.py` says what each table keeps."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from stability_audit.errors import InputError
from stability_audit.privacy import FEWEST_PEOPLE, TOO_SMALL, Form
from stability_audit.result.people import People
from stability_audit.result.record import Record
from stability_audit.result.tables import shared
from stability_audit.stats.evidence import Cohort, Tables
from stability_audit.verdict import Verdict
from stability_audit.verdict.checks import checks_of, overall
from stability_audit.verdict.judgement import judge
from stability_audit.verdict.verdict import Reason

if TYPE_CHECKING:
    from stability_audit.result.audit_result import AuditResult


_WITHHELD = "(withheld)"
# A digest confirms a guess. With subjects, the inputs, groups and sites are no secret.
_HARMLESS_DIGESTS = {"subjects": ("X", "groups", "sites"), "shareable": ()}
# In a setting: an array, a table or a list of categories, which are taken from the data more often than not.
_DATA = re.compile(r"array\(|Index\(|dtype: |rows x \d+ columns|(categories|vocabulary)=[\[{]")
_IN_MLFLOW = re.compile("(models|runs):/")
_TABLE_DIGEST = re.compile(r"^a table \(\w+\)")
_LEVEL = r"(?s)^((?:.*? = )?).*"
_QUOTED = re.compile(r"""(?<!\w)(['"])(.*?)\1(?!\w)""")


def in_form[Result: AuditResult](result: Result, form: Form) -> Result:
    """A copy with no more than the form holds."""
    if result.form == "shareable" or (result.form == form and result.record.fewest_people >= FEWEST_PEOPLE):
        return result
    # The copy may lack the attributions from which an older audit gets today's intervals.
    given, result = result.verdict, result.up_to_date()
    targets = result.local["target"]["target"] if "target" in result.local else None
    held_out = int(result.accuracy["rows"].iloc[0]) if "accuracy" in result.tables else 0
    people = People(
        result.cohort,
        result.record,
        result.form,
        targets,
        held_out,
        result.tables["subjects"],
        result.tables.get("reason_codes"),
    )
    if form == "shareable" and people.count() < FEWEST_PEOPLE:
        raise InputError(
            f"The shareable form has figures on at least {FEWEST_PEOPLE} people, and this audit's subjects "
            f"are {people.count()}. Audit more, or pass include_subjects=True (--include-subjects)."
        )
    result.cluster_all()
    # The user's own model may have trained on the subjects, and then its output gives their targets.
    evidence = {name: replace(own, shipped=None) for name, own in result.evidence.items()}
    copy = replace(
        result,
        form=form,
        record=_record(result, form),
        cohort=_cohort(result.cohort, form),
        evidence=evidence if form == "subjects" else {},
        tables=shared(result.tables, form, people),
        effect_tables=shared(result.effect_tables, form, people),
        cluster_tables={
            name: _clusters(own, form, replace(people, shipping=name == result.explainer()))
            for name, own in result.cluster_tables.items()
        },
        local={},
        folder=None,
    )
    return replace(copy, verdict=_verdict(given, copy))


def _cohort(cohort: Cohort, form: Form) -> Cohort:
    cohort = replace(cohort, by=None, target=None, sample=None)
    if form == "subjects":
        return cohort
    nobody = pd.Index([], dtype="int64", name="subject")
    return replace(cohort, subjects=nobody, design=pd.DataFrame({"fold": nobody}, nobody))


def _clusters(tables: Tables, form: Form, people: People) -> Tables:
    return shared(tables, form, replace(people, clusters=tables["cluster_labels"]["cluster"].to_numpy()))


def _record(result: AuditResult, form: Form) -> Record:
    record = result.record
    names = {*map(str, result.features), *result.explainers, *record.settings.get("by", ()), record.target}

    def unless_a_name(quoted: re.Match[str]) -> str:
        """A note may quote an id, or a library's error with a value in it."""
        return quoted[0] if quoted[2] in names else _WITHHELD

    return replace(
        record,
        settings=_without_data("settings", record.settings),
        model_settings=_without_data("model", record.model_settings),
        digests={name: digest for name, digest in record.digests.items() if name in _HARMLESS_DIGESTS[form]},
        # Two audits' counts would tell what became of the rows that only one of them has.
        design={name: count for name, count in record.design.items() if name != "events"},
        notes=[_QUOTED.sub(unless_a_name, note) for note in record.notes],
        # A table of new subjects may have a column of targets.
        subjects_digest=record.subjects_digest if form == "subjects" and not record.new_subjects else None,
        # Any other address of a model is a path, which may name a person.
        model_uri=record.model_uri
        if form == "subjects" or _IN_MLFLOW.match(record.model_uri or "")
        else None,
        data_file=record.data_file if form == "subjects" else None,
        fewest_people=FEWEST_PEOPLE,
    )


def _without_data(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_data(key, part) for key, part in value.items()}
    if not isinstance(value, str):
        return value
    return _WITHHELD if _DATA.search(f"{name}={value}") else _TABLE_DIGEST.sub("a table", value)


def _verdict(given: Verdict, copy: AuditResult) -> Verdict:
    """The statuses that were given, in sentences made from what the copy holds, and so from nothing else."""
    named = {check.site for name in given.statuses for check in checks_of(copy.tables, name, given.policy)}
    sites = given.checks["site"]
    sites = sites.where(sites.isin(["", *named]), sites.str.replace(_LEVEL, rf"\1{TOO_SMALL}", regex=True))
    by_check = given.checks.groupby(["explainer", "check", sites])
    statuses = by_check["status"].agg(overall)
    again = judge(copy.tables, given.policy, statuses[by_check["value"].count() > 0].to_dict())
    checks = again.checks.copy()
    keys = zip(checks["explainer"], checks["check"], checks["site"], strict=True)
    checks["status"] = [statuses.get(key, own) for key, own in zip(keys, checks["status"], strict=True)]
    same = {"checks": checks, "status": given.status, "statuses": given.statuses}
    verdict = replace(again, **same, recommended=given.recommended)
    if again.status == given.status:
        return verdict
    deciding = verdict.own_checks[verdict.own_checks["status"] == given.status]
    titles = deciding["title"][: 2 if given.status == "pass" else None]
    grounds = [
        Reason("remark", "The verdict was given on figures that this copy does not hold exactly."),
        *(Reason("check", f"{title}: {given.status}.") for title in titles),
        *(reason for reason in again.grounds if reason.kind in ("survival", "remark")),
    ]
    return replace(verdict, grounds=grounds, advice=["See the local form of this audit for those figures."])
