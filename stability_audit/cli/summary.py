"""What the commands say about a table, an audit and a comparison."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from math import isnan, nan

import pandas as pd

from stability_audit.cli.terminal import STATUS_STYLES, say, show_list, show_table
from stability_audit.data.io.table import Table
from stability_audit.formats import NONE, at_least_zero, fixed, percent
from stability_audit.report.conditions import on_calibration
from stability_audit.result.audit_result import AuditResult
from stability_audit.stats.measure import Measure
from stability_audit.stats.measures import MEASURES, RANKINGS, REPLICABILITY, SKILL
from stability_audit.stats.shaking.measures import FIGURES
from stability_audit.stats.shaking.sources import SOURCES, sources_of
from stability_audit.verdict import Comparison, Verdict
from stability_audit.verdict.candidates import Standings

_MOST_NAMES = 12
_LEADING = [measure for measure in MEASURES if measure.leading]


def show_columns(name: str, table: Table) -> None:
    """How each column was read, so that a misreading is seen before any training."""
    say(f"{name}: {len(table.X):,} rows, {table.X.shape[1]:,} features", "bold")
    kinds = defaultdict(list)
    for feature, column in table.X.items():
        kind = _kind(column)
        kinds[kind].append(f"{feature} ({column.nunique():,})" if kind == "categories" else feature)
    missing = table.X.isna().sum().sort_values(ascending=False, kind="stable")
    lists = {
        **kinds,
        "missing": [f"{feature} ({count:,})" for feature, count in missing[missing > 0].items()],
        "dropped": table.dropped,
    }
    show_list(
        [
            *((role.replace("_", " "), _described(column, role)) for role, column in table.roles.items()),
            *((label, _some(names)) for label, names in lists.items() if names),
            *(("note", note) for note in table.notes),
        ]
    )


def show_result(result: AuditResult) -> None:
    summary, verdict = result.summary, result.verdict
    say()
    show_table(
        ["explainer", *map(_heading, _LEADING), "main cause", "status"],
        (
            [name, *(_shown(row, measure) for measure in _LEADING), row["cause"] or NONE, row["status"]]
            for name, row in summary.iterrows()
        ),
    )
    say()
    _show_sources(sources_of(result.tables, verdict.explainer), verdict.explainer)
    show_list([*_facts(result), *_labelled("note", [*result.record.notes, *on_calibration(result)])])
    show_verdict(verdict)


def show_checks(verdict: Verdict) -> None:
    show_table(
        ["check", "value (95% interval)", "required", "status"],
        (
            [
                check.title,
                _interval(check.value, nan if check.low == check.high else check.low, check.high),
                f"{check.rule} {check.threshold:g}",
                check.status,
            ]
            for check in verdict.own_checks.itertuples()
        ),
    )


def show_verdict(verdict: Verdict) -> None:
    say()
    say(f"Verdict for {verdict.explainer}: {verdict.status}", f"bold {STATUS_STYLES[verdict.status]}")
    show_list([*_labelled("why", verdict.reasons), *_labelled("advice", verdict.advice)])


def show_comparison(comparison: Comparison) -> None:
    if comparison.standings:
        _show_standings(comparison.standings)
    if len(comparison.steps) > 1:
        show_table(
            ["version", "change (95% interval)", "new top reason", "moved most", "status"],
            (
                [
                    row.new,
                    _interval(row.change, row.change_low, row.change_high, at_least_zero),
                    percent(row.new_top_reason),
                    row.feature if isinstance(row.feature, str) else NONE,
                    row.status,
                ]
                for row in comparison.history.itertuples()
            ),
        )
        say()
    title = f"The last version against the one before it, on {comparison.explainer}: {comparison.status}"
    say(title, f"bold {STATUS_STYLES[comparison.status]}")
    show_list(_labelled("why", comparison.reasons))


def _show_standings(standings: Standings) -> None:
    show_table(
        ["rank", "audit", _heading(RANKINGS[standings.measure]), "skill", "top reason kept", "status"],
        (
            [
                row["rank"],
                name,
                _shown(row, RANKINGS[standings.measure]),
                _shown(row, SKILL),
                percent(row["top_reason_survival"]),
                row["status"],
            ]
            for name, row in standings.table.iterrows()
        ),
    )
    say()


def _show_sources(sources: pd.DataFrame, explainer: str) -> None:
    if len(sources) < 2:
        return
    show_table(
        [f"{explainer} after", *(figure.label.lower() for figure in FIGURES.values())],
        (
            [SOURCES[source].lower(), *(_shown(row, figure) for figure in FIGURES.values())]
            for source, row in sources.iterrows()
        ),
    )
    say()


def _facts(result: AuditResult) -> Iterator[tuple[str, str]]:
    record, shipping = result.record, result.verdict.explainer
    yield (
        "explained",
        f"the {record.output}{record.direction}, "
        f"for {record.subjects:,} subjects, with {record.refits} refits each",
    )
    accuracy = result.accuracy["value"].drop("skill").dropna()
    scores = ", ".join(f"{name.replace('_', ' ')} {value:.3g}" for name, value in accuracy.items())
    yield "accuracy", f"{scores} on held-out rows"
    strata = result.table("strata").reset_index()
    for column, levels in strata[strata["explainer"] == shipping].groupby("by", sort=False):
        weakest_first = levels.sort_values("replicability").itertuples()
        figures = _some((f"{row.level} {fixed(row.replicability)}" for row in weakest_first), limit=6)
        yield f"by {column}", f"mean replicability of {shipping}, lowest first: {figures}"


def _heading(measure: Measure) -> str:
    """The verdict below the table quotes the median."""
    return "mean " * (measure is REPLICABILITY) + measure.label.lower()


def _kind(column: pd.Series) -> str:
    if column.isna().all():
        return "empty"
    kinds = dict.fromkeys("iuf", "numbers") | {"b": "true/false", "M": "dates", "m": "durations"}
    return kinds.get(column.dtype.kind, "categories")


def _described(column: pd.Series, role: str) -> str:
    distinct = column.nunique()
    if role in ("id", "groups", "sites") or _kind(column) != "numbers" or distinct <= 2:
        return f"{column.name}: {distinct:,} values ({_some(column.drop_duplicates()[:5], distinct, 4)})"
    return f"{column.name}: {distinct:,} values from {column.min():g} to {column.max():g}"


def _some(names: Iterable[object], count: int | None = None, limit: int = _MOST_NAMES) -> str:
    words = [str(name) for name in names]
    rest = (count or len(words)) - limit
    return ", ".join(words[:limit]) + (f" and {rest:,} more" if rest > 0 else "")


def _labelled(label: str, sentences: Iterable[str]) -> Iterator[tuple[str, str]]:
    return ((label if number == 0 else "", sentence) for number, sentence in enumerate(sentences))


def _shown(row: pd.Series, measure: Measure) -> str:
    value, low, high = row.reindex(measure.columns)
    return _interval(value, low, high, measure.format)


def _interval(value: float, low: float, high: float, form: Callable[[float], str] = fixed) -> str:
    return form(value) + ("" if isnan(low) else f" ({form(low)} to {form(high)})")
