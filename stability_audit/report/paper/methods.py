"""What an audit did and found, as a paragraph for a paper. Each sentence rests on what the audit recorded."""

import re
from collections.abc import Iterable, Iterator

import pandas as pd

from stability_audit.formats import alike, counted, p_value, percent, with_range
from stability_audit.report import wording
from stability_audit.report.gallery import curves
from stability_audit.report.paper import references
from stability_audit.report.paper.references import APLEY, LOMBARDI, LUNDBERG, RIBEIRO, SHAH, STANIAK
from stability_audit.report.paper.tables import ROUNDED, as_known
from stability_audit.report.wording import describe_min_count
from stability_audit.resampling.folds import DEFAULT_FOLDS
from stability_audit.result.audit_result import AuditResult
from stability_audit.result.claiming import like_chance, obstacle
from stability_audit.result.record import ALWAYS_USED, Record
from stability_audit.stats.accuracy import PERMUTATIONS
from stability_audit.stats.measures import SKILL
from stability_audit.stats.metrics import MISCALIBRATION
from stability_audit.stats.selection import SHARE_OF_HALVES
from stability_audit.verdict import Policy

_MOST_NAMED = 10
_SHAPLEY = f"interventional Shapley values ({LUNDBERG.cited})"
# By the class of the explainer. Shap's words depend on its engine.
_EXPLAINERS = {
    "ShapLibrary": f"SHAP values from the shap package ({LUNDBERG.cited})",
    "Lime": f"LIME ({RIBEIRO.cited})",
    "ContinuousLime": f"LIME without bins ({RIBEIRO.cited})",
    "LimeLibrary": f"LIME from the lime package ({RIBEIRO.cited})",
    "Live": f"LIVE ({STANIAK.cited})",
    "BreakDown": f"Break Down ({STANIAK.cited})",
}
_WITHOUT_SHAP = {"Shap", *_EXPLAINERS} - {"ShapLibrary"}
_WITHOUT_BACKGROUND = {"Lime", "ContinuousLime", "LimeLibrary"}
_INEXACT = {"deep": f"DeepSHAP, which approximates {_SHAPLEY}", "sampler": f"sampled estimates of {_SHAPLEY}"}
_CAUSES = {
    "explainer": "the explainer's own sampling",
    "seed": "the training seed",
    "data": "the training rows",
}
_VERDICTS = {"pass": "passed", "fail": "failed", "inconclusive": "neither passed nor failed"}
_PACKAGES = {"numpy": "NumPy", "scipy": "SciPy", "numba": "Numba", "python": "Python"}


def methods(result: AuditResult, explainer: str | None, expected_false: float) -> str:
    text = paragraph(result, explainer, expected_false)
    return "\n".join([text, "", "References", *map(str, references.cited_in(text))])


def paragraph(result: AuditResult, explainer: str | None, expected_false: float) -> str:
    result, name = result.up_to_date(), result.explainer(explainer)
    record = result.record
    design = _given(result) if record.model is None else [*_data(record), *_folds(record), *_refits(result)]
    sentences = [
        f"We measured the stability of explanations by extending a published protocol ({LOMBARDI.cited}).",
        *design,
        *_explainers(result),
        *_accuracy(result),
        *_stability(result, name),
        *_reasons(result, name),
        *_claims(result, name, expected_false),
        *_rest(result, name),
    ]
    return " ".join(sentences)


def _given(result: AuditResult) -> list[str]:
    record, pairs = result.record, result.record.settings.get("pairs")
    disjoint = f", among them {counted(pairs, 'pair')} with disjoint training rows" if pairs else ""
    return [
        f"The attributions of {counted(record.features, 'feature')} for "
        f"{counted(record.subjects, 'subject')} came from {record.refits:,} refits of the model{disjoint}."
    ]


def _data(record: Record) -> Iterator[str]:
    design, preset = record.design, record.model_settings.get("preset")
    model = f"stability-audit's {preset} preset" if preset else record.model
    if level := record.model_settings.get("regularisation"):
        model = f"{model} at regularisation level {level}"
    if (members := record.settings.get("ensemble", 1)) > 1:
        model = f"{model}, as the mean over {members} training seeds"
    task = f"{record.task}" + (f" of {len(record.classes)} classes" if record.classes else "")
    role = "right-censored duration" if record.task == "survival" else "target"
    target = f", with {record.target} as the {role}" if record.target else ""
    events = f" with {counted(design['events'], 'event')}" if "events" in design else ""
    groups = f" in {counted(design['groups'], 'group')}" if "groups" in design else ""
    sites = f" from {counted(design['sites'], 'site')}" if "sites" in design else ""
    yield (
        f"The model was {model}, and its task {task}{target}. The data had "
        f"{record.rows:,} rows{groups}{sites}{events}, and {counted(record.features, 'feature')}."
    )
    if weights := [
        words for key, words in (("weights", "given weights"), ("exposure", "exposure")) if key in design
    ]:
        yield f"Training and accuracy allowed for the rows' {_series(weights)}."
    if "found_groups" in design:
        why = "Rows close in time" if "time" in design else "Rows that were equal, or alike and adjacent,"
        yield f"{why} were joined into {counted(design['found_groups'], 'group')}."
    if design.keys() & {"groups", "found_groups"}:
        yield "No group was ever split, between training and testing or between draws."


def _folds(record: Record) -> Iterator[str]:
    design, cv = record.design, record.settings.get("cv")
    tested = design.get("tested_folds", record.folds)
    if not design:
        yield f"Rows were held out in {counted(record.folds, 'fold')}."
    elif not isinstance(cv, int | None):
        splitter = "given splits" if cv == "given" else f"splits by {str(cv).partition('(')[0]}"
        yield f"Rows were held out in {tested} {splitter}."
    elif "time" in design:
        yield (
            f"The later half of the {'groups' if 'groups' in design else 'rows'} was held out in "
            f"{counted(tested, 'period')}, each from models that were trained only on earlier rows."
        )
    elif cv is None and "sites" in design:
        yield "Each site was held out in turn."
    else:
        count = cv or DEFAULT_FOLDS
        some = f", using {tested} of the folds" if tested < count else ""
        yield f"Rows were held out by {count}-fold cross-validation{some}."
    if record.new_subjects:
        yield f"We explained {record.subjects:,} separate rows (the subjects), unseen by their models."
    else:
        yield f"We explained {record.subjects:,} of the held-out rows (the subjects)."
    if "beyond_cutoff" in design:
        yield "Only rows whose prediction reached the cutoff for reasons could be subjects."


def _refits(result: AuditResult) -> Iterator[str]:
    record = result.record
    scheme = str(record.settings["resampling"])
    share = re.search(r"\d*\.\d+", scheme)
    units = "groups" if record.design.keys() & {"groups", "found_groups"} else "rows"
    part = {"halves": "a random half", "bootstrap": "a bootstrap sample", "folds": "four fifths"}.get(
        scheme, f"a random {float(share[0] if share else 'nan') * 100:g}%"
    )
    paired = ", in pairs of disjoint halves" * (scheme == "halves")
    seed = "with a new training seed" if result.cohort.seed_varied else "without varying the training seed"
    yield (
        f"In each fold with subjects, we made {record.refits:,} refits of the model, each on {part} of the "
        f"training {units}{paired}, {seed}."
    )
    if "sites" in record.design:
        yield "These draws were stratified by site."
    if record.settings.get("refits") == "auto":
        yield "Refits were added until the verdict was settled or their limit was reached."
    if scheme != "halves":
        yield "Further fits on disjoint halves gave replicability."
    yield f"With controls, such as fits to shuffled targets, {record.fits:,} models were trained."


def _explainers(result: AuditResult) -> Iterator[str]:
    record = result.record
    if record.model is None:
        return
    each, kinds = [], set()
    for name, engine in result.tables["cost"]["engine"].items():
        kind, _, settings = record.settings["explainers"][name].partition("(")
        kinds.add(kind)
        words = _INEXACT.get(engine, f"exact {_SHAPLEY}") if kind == "Shap" else _EXPLAINERS.get(kind)
        if samples := re.search(r"\bsamples=(\d+)", settings):
            words = f"{words} with {int(samples[1]):,} samples"
        called = f', here "{name}"' if len(result.explainers) > 1 else ""
        each.append(f"{words}{called}" if words else f'our own function "{name}"')
    yield f"We attributed {wording.output(record)} to the features by {'; and by '.join(each)}."
    if "background" in record.design and kinds - _WITHOUT_BACKGROUND:
        yield f"One background of {counted(record.design['background'], 'row')} was every fit's reference."
    if summed := record.settings.get("summed"):
        yield f"Stability was judged with the attributions summed within {_series(summed)}."


def _accuracy(result: AuditResult) -> Iterator[str]:
    if "accuracy" not in result.tables or (table := result.accuracy.dropna(subset="value")).empty:
        return
    each = [
        f"{_lower(wording.metric(row.Index))} was "
        + with_range(row.value, row.low, row.high, as_known(result, alike(row.value)))
        for row in table.drop(MISCALIBRATION, errors="ignore").itertuples()
    ]
    yield (
        f"On {int(table['rows'].iloc[0]):,} held-out rows, predicted by fits on whole training sets, "
        f"{_series(each)}; all ranges are 95% intervals."
    )
    if SKILL.name in table.index:
        recalibrated = ", after its probabilities were recalibrated" * (MISCALIBRATION in table.index)
        yield f"Skill is the share of a constant prediction's loss that the model avoided{recalibrated}."
    if pd.notna(p := table["p_value"].get(SKILL.name)):
        shown = as_known(result, p_value)(p)
        within = " within sites" * ("sites" in result.record.design)
        yield f"A test of skill by {PERMUTATIONS:,} permutations{within} gave p = {shown}."
    if result.form != "local":
        yield ROUNDED


def _stability(result: AuditResult, shown: str) -> Iterator[str]:
    summary = result.tables["summary"]

    def figures(measure: str) -> str:
        columns = summary.filter(items=[measure, f"{measure}_low", f"{measure}_high"])
        return _series(
            with_range(*row) + f" for {name}" * (len(summary) > 1) for name, *row in columns.itertuples()
        )

    ranges = "" if "accuracy" in result.tables else "; all ranges are 95% intervals"
    yield (
        "Intra-consistency, the mean Pearson correlation between two refits' attributions for one "
        f"subject, was {figures('intra_consistency')}{ranges}."
    )
    if summary["replicability"].notna().any():
        yield (
            "Replicability, that correlation between models of two fresh samples of the same size, was "
            f"extrapolated from disjoint halves, and was {figures('replicability')}."
        )
    shares = {words: summary.loc[shown, f"{cause}_share"] for cause, words in _CAUSES.items()}
    if parts := [f"{percent(share)} from {words}" for words, share in shares.items() if share >= 0.005]:
        yield (
            f"Of the disagreement between disjoint halves' attributions{_of(result, shown)}, "
            f"{_series(parts).replace(' from ', ' came from ', 1)}."
        )


def _reasons(result: AuditResult, name: str) -> Iterator[str]:
    if (rule := result.record.settings.get("reason_codes")) is None:
        return
    down = rule["direction"] == "down"
    who = "Each subject" + (
        ""
        if rule["cutoff"] is None
        else f" at or {'below' if down else 'above'} a cutoff of {rule['cutoff']:g}"
    )
    what = {"up": "raised the output", "down": "lowered the output", "either": "weighed"}[rule["direction"]]
    entries = "features or summed sets" if rule["codes"] else "features"
    against = ", against rows just on the other side of the cutoff" * (rule["reference"] == "cutoff")
    yield f"{who} got up to {counted(rule['count'], 'reason')}: the {entries} that {what} most{against}."
    if rule["min_confidence"]:
        exemption = describe_min_count(rule)
        yield f"Reasons with a confidence under {rule['min_confidence']:g} were withheld{exemption}."
    survival = result.tables["summary"].loc[name].filter(regex="^reason_survival(_low|_high)?$")
    if pd.notna(survival.get("reason_survival")):
        yield (
            f"At the weakest rank, the chance that a reason{_of(result, name)} would be given again after "
            f"training on a fresh sample was {with_range(*survival)}."
        )


def _claims(result: AuditResult, name: str, expected_false: float) -> Iterator[str]:
    if obstacle(result):
        return
    chosen = result.stable_features(name, expected_false).query("selected").index
    if like_chance(result):
        yield "As the model was not shown to predict better than chance, no features were selected."
        return
    named = [str(feature) for feature in chosen[:_MOST_NAMED]]
    named += [f"{len(chosen) - len(named):,} more"] * (len(chosen) > len(named))
    yield (
        f"Features were selected from the attributions{_of(result, name)} by a variant of "
        f"complementary-pairs stability selection ({SHAH.cited}). The model of each half picked a feature if "
        "no correlated feature could account for its attributions, and these were among the largest or stood "
        "out from the differences between disjoint halves. We kept the features that "
        f"{SHARE_OF_HALVES:.0%} of the halves picked, if their mean attributions over the halves stood out "
        "from those differences too. The thresholds approximately bound the expected number of false "
        f"selections by {expected_false:g}. "
        + (f"That gave {counted(len(chosen), 'feature')}: {_series(named)}." if named else "That gave none.")
    )
    sets = result.stable_features(name, expected_false, sets=True).query("selected")["features"]
    if summed := sum(len(members) > 1 for members in sets):
        single = [counted(len(sets) - summed, "single feature")] * (len(sets) > summed)
        yield (
            "With the attributions summed within sets of correlated or related features, the same selection "
            f"gave {_series([counted(summed, 'set'), *single])}."
        )


def _rest(result: AuditResult, name: str) -> Iterator[str]:
    if curves(result)[0] == "ale":
        yield f"Effect curves are accumulated local effects ({APLEY.cited}), with their spread over refits."
    default = result.policy.to_dict() | {"explainer": None} == Policy().to_dict()
    least = result.policy.min_replicability
    example = "" if least is None else f", such as a median replicability of at least {least:g}"
    yield (
        f"The explanations{_of(result, name)} {_VERDICTS[result.verdict.statuses[name]]} the audit's "
        f"checks, at {'the default thresholds' if default else 'thresholds that we set'}"
        f"{example * bool(result.tables['summary']['replicability'].notna().any())}."
    )
    versions = {_PACKAGES.get(package, package): number for package, number in _used(result.record).items()}
    ours = versions.pop("stability-audit")
    yield (
        f"We used stability-audit {ours} with seed {result.record.seed}, under "
        f"{_series(f'{package} {number}' for package, number in versions.items())}."
    )


def _used(record: Record) -> dict[str, str]:
    """The record has every library that was imported, and a paper names those that did the work."""
    if record.model is not None and record.libraries is None:
        return record.versions
    explainers = record.settings["explainers"].values() if record.model else ()
    # A user's own function may call shap too.
    may_use_shap = any(each.partition("(")[0] not in _WITHOUT_SHAP for each in explainers)
    used = {"python", "stability-audit", *ALWAYS_USED, *(record.libraries or ()), *["shap"] * may_use_shap}
    return {package: number for package, number in record.versions.items() if package in used}


def _of(result: AuditResult, name: str) -> str:
    return f" of {name}" if len(result.explainers) > 1 else ""


def _series(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def _lower(name: str) -> str:
    """For the middle of a sentence. An abbreviation stays as it is."""
    return name[0].lower() + name[1:] if name[1:2].islower() and "'" not in name else name
