"""A measure is declared once, and every place that shows measures follows."""

from pathlib import Path

import pytest
from sklearn.linear_model import Ridge

from stability_audit.report import render_report
from stability_audit.stats.measure import Gate, Measure
from stability_audit.stats.measures import GATES, MEASURES
from stability_audit.stats.shaking.measures import SHAKING
from stability_audit.tracking.runs import audit_run
from stability_audit.verdict import Policy, judge
from tests.planted import planted, tables_of
from tests.samples import linear_table, quick_audit

DOCS = Path(__file__).parents[2] / "docs"


def test_each_measure_reaches_the_summary_the_checks_the_report_and_mlflow():
    X, y = linear_table()
    every_check = {gate.key: 0.5 for gate, _ in GATES}
    options = {"sites": X["d"] > 0, "fitted": Ridge().fit(X, y), "subjects": 60, "policy": every_check}
    options["reason_codes"] = {"cutoff": 0}
    result = quick_audit(Ridge(), X, y, input_noise="auto", **options)
    row, page = result.summary.loc["shap"], render_report(result)
    logged = {key: value for key, value, _ in audit_run(result, None).metrics}
    for measure in (*MEASURES, *SHAKING):
        value, low, high = row[measure.columns]
        assert measure.range[0] <= low <= value <= high <= measure.range[1], measure.name
        assert logged[measure.name] == value
        assert measure.meaning is None or measure.label in page
    unasked = {"stretches", "shipped_members", "hidden_share"}
    assert set(result.verdict.checks["check"]) == {gate.check for gate, _ in GATES} - unasked


def test_the_manual_has_each_key_of_the_policy():
    manual = (DOCS / "reference/verdict.md").read_text()
    assert [key for key in Policy().to_dict() if f"`{key}=" not in manual] == []


def test_a_gate_needs_an_interval():
    with pytest.raises(TypeError, match="needs an interval"):
        Measure("overlap", "Overlap", gates=(Gate("overlap", ">=", 0.5, "Overlap", "Is there any?"),))


def test_a_measure_that_an_older_audit_lacks_is_inconclusive():
    tables = tables_of(*planted())
    assert judge(tables).status == "pass"
    older = tables["summary"].filter(regex="^(?!replicability_p10)")
    verdict = judge(tables | {"summary": older})
    assert verdict.status == "inconclusive" and "could not be measured" in verdict.reasons[0]
