"""Every measure. The summary, policy, verdict, report, MLflow and terminal go by this list."""

from functools import partial
from math import inf
from operator import attrgetter
from typing import Any

from stability_audit.data.dependence import FEWEST_STRETCHES
from stability_audit.formats import percent, significant
from stability_audit.stats import consistency, faithfulness
from stability_audit.stats.correlation import dot, is_flat, with_the_others
from stability_audit.stats.measure import Gate, Measure
from stability_audit.stats.replicability import CAUSES, Agreement
from stability_audit.stats.shaking.measures import SHAKING

_SHARE: dict[str, Any] = {"range": (0, 1), "format": percent}
# What a check can rest on leaves out the quiet subjects, and counts those without an r as 0.
_judged = partial(Measure, over="judged", interval="estimated")
_replicability = attrgetter("replicability")

REPLICABILITY = Measure(
    "replicability",
    "Replicability",
    "correlation with a model from a fresh sample",
    derived=_replicability,
    interval="estimated",
)
INTRA_CONSISTENCY = Measure(
    "intra_consistency",
    "Intra-consistency",
    "correlation between refits",
    score=lambda block: consistency.pseudo_values(with_the_others(block.units["refits"])),
    interval="estimated",
    leading=True,
    gates=(
        Gate(
            "intra_consistency",
            ">=",
            None,
            "Intra-consistency",
            "Do the refits agree with one another?",
            detail="Refits share rows, so this figure is too high. Use it only for attributions without "
            "`pairs`.",
        ),
    ),
)
# Skill is the model's, and stands in the table of accuracy.
SKILL = Measure(
    "skill",
    "Skill over a constant",
    interval="estimated",
    gates=(
        Gate(
            "skill",
            ">",
            0.0,
            "The model's held-out skill over a constant prediction",
            "Does the model predict at all?",
            advice="The model does not predict held-out rows well enough for its explanations to mean much. "
            "Improve the model or its features first.",
        ),
    ),
)
LEAKS = Measure(
    "leaks",
    "Columns that give the target away",
    range=(0, inf),
    interval="exact",
    format=significant,
    gates=(
        Gate(
            "leaks",
            "<=",
            0,
            "The number of columns that give the target away",
            "Is every feature known before the target is?",
            topic="data",
        ),
    ),
)
STRETCHES = Measure(
    "stretches",
    "Independent stretches",
    range=(0, inf),
    interval="exact",
    format=significant,
    gates=(
        Gate(
            "stretches",
            ">=",
            FEWEST_STRETCHES,
            "The number of independent stretches of rows",
            "Rows that follow each other are alike. Is the table long enough for that?",
            detail="With fewer, the check is inconclusive.",
            advice="Rows that follow each other are so alike that the table amounts to a few cases. "
            "Chance can then pass for a pattern. Say what links them: groups= (--groups) for a patient's "
            "rows, or time= (--time) for a series, whose changes may be easier to judge than its levels. If "
            "they are separate cases, pass independent=True (--independent).",
            topic="data",
            if_measured=True,
            only_doubts=True,
        ),
    ),
)
HIDDEN_SHARE = Measure(
    "hidden_share",
    "Detail that summing hides",
    interval="exact",
    gates=(
        Gate(
            "hidden_share",
            "<=",
            0.35,
            "The share of an explanation's detail that summing hides",
            "Do the summed sets and reason codes still tell the features apart?",
            detail="It applies with `summed=`, and with the `codes` of `reason_codes=`.",
            advice="The summed sets or reason codes hold so many features that an explanation says little "
            "more than the prediction does, and that is stable for any model. Split the largest one.",
            if_measured=True,
        ),
    ),
    **_SHARE,
)
SHIPPED_MEMBERS = Measure(
    "shipped_members",
    "Members of the audited ensemble that the fitted model has",
    interval="exact",
    gates=(
        Gate(
            "shipped_members",
            ">=",
            1,
            "The size of the fitted model, as a share of the audited ensemble's,",
            "Is the model that will ship an ensemble like the audited one?",
            detail="It applies with `fitted=`. Turn it off for an ensemble of your own, whose members "
            "cannot be counted.",
            advice="The audit is of an ensemble, and says nothing for a smaller one or a single model. Train "
            "sa.Averaged(model, members=...) with as many members and pass that as fitted=, or audit the "
            "single model.",
            if_measured=True,
        ),
    ),
    **_SHARE,
)

MEASURES = (
    REPLICABILITY,
    _judged(
        "replicability_median",
        "Median replicability",
        derived=_replicability,
        quantile=0.5,
        leading=True,
        gates=(
            Gate(
                "replicability",
                ">=",
                0.7,
                "The median subject's replicability",
                "Would a typical subject be told the same by a model trained on a fresh sample?",
                topic="stability",
            ),
            Gate(
                "site_replicability",
                ">=",
                0.4,
                "The median subject's replicability",
                "Are explanations stable at each site that is large enough to check?",
                topic="stability",
                where="sites",
            ),
        ),
    ),
    _judged(
        "replicability_p10",
        "Replicability at the 10th percentile",
        derived=_replicability,
        quantile=0.1,
        gates=(
            Gate(
                "tail_replicability",
                ">=",
                0.4,
                "Replicability at the 10th percentile of subjects",
                "Would nine subjects in ten be told roughly the same?",
                topic="stability",
            ),
        ),
    ),
    INTRA_CONSISTENCY,
    Measure(
        "rank_correlation",
        "Rank correlation",
        "the same, on the order of the features",
        score=lambda block: consistency.rank_correlation(block.refits),
    ),
    Measure(
        "top_k_overlap",
        "Overlap of the top features",
        "up to five; 0 is what chance gives",
        score=lambda block: consistency.top_k_overlap(block.refits),
    ),
    Measure(
        "sign_agreement",
        "Sign agreement",
        "a feature pushes the same way",
        score=lambda block: consistency.sign_agreement(block.refits),
        **_SHARE,
    ),
    # `ReasonFigures` gives this one, and the three on reason codes.
    _judged(
        "top_reason_survival",
        "Top reason kept",
        "a model from a fresh sample has the same largest feature, pushing the same way",
        leading=True,
        gates=(
            Gate(
                "top_reason_survival",
                ">=",
                None,
                "The rate at which a top reason survives retraining",
                "Does a subject's largest feature stay the largest?",
                advice="The largest feature often changes. Show subjects several reasons or sets of related "
                "features, not a single top reason.",
            ),
        ),
        **_SHARE,
    ),
    Measure(
        "top_reason_refits",
        "Top reason kept between refits",
        score=lambda block: block.support.mean(axis=1),
        over="judged",
        **_SHARE,
    ),
    _judged(
        "reason_survival",
        "Reason codes kept",
        "at the weakest rank, a model from a fresh sample gives the code too",
        gates=(
            Gate(
                "reason_survival",
                ">=",
                0.7,
                "The survival of the reason code at the weakest rank",
                "Would a model trained on a fresh sample give a person the same codes?",
                detail="It applies with `reason_codes=`, overall and at each site and `by` level. It also "
                "sets `Verdict.safe_reasons`.",
                topic="reasons",
                where="everywhere",
                if_measured=True,
            ),
        ),
        **_SHARE,
    ),
    _judged(
        "reason_coverage",
        "People who get a reason code",
        "of those who are owed one",
        gates=(
            Gate(
                "reason_coverage",
                ">=",
                0.9,
                "The share of people who get a reason code",
                "Does everyone who is owed a reason get at least one?",
                detail="It applies with `reason_codes=`, to the people beyond the cutoff.",
                advice="Too many people get no reason at all. Always show the strongest one (min_count=1), "
                "lower min_confidence, sum related features into one code, or steady the model.",
                topic="reasons",
                where="everywhere",
                if_measured=True,
            ),
        ),
        **_SHARE,
    ),
    Measure(
        "decision_survival",
        "Decision kept",
        "a model from a fresh sample puts the person beyond the cutoff too",
        **_SHARE,
    ),
    Measure(
        "top_reason_apart",
        "Top reason kept between disjoint halves",
        score=lambda block: block.top_reason_apart(),
        needs=("pairs",),
        over="judged",
        **_SHARE,
    ),
    Measure(
        "relative_spread",
        "Relative spread",
        "scatter against size; lower is better",
        score=lambda block: consistency.relative_spread(block.refits),
        range=(0, 2),
    ),
    Measure("apart", "Between disjoint halves", score=lambda b: b.correlations["apart"], needs=("pairs",)),
    Measure(
        "overlap", "Between halves of two pairs", score=lambda b: b.correlations["overlap"], needs=("pairs",)
    ),
    Measure(
        "quarter",
        "Between disjoint quarters",
        score=lambda block: block.correlations["quarter"],
        needs=("pairs", "quarters"),
    ),
    # `Scores` finds it, from all subjects at once.
    Measure("growth", "Growth of signal over noise with twice the rows", over="all", range=(0, 2)),
    Measure("twin", "Between seeds", score=lambda b: b.correlations["twin"], needs=("pairs", "twins")),
    Measure(
        "same",
        "Between explanations of one model",
        score=lambda block: block.correlations["same"],
        needs=("pairs", "twins", "repeats"),
    ),
    *(
        Measure(f"{name}_{kind}", cause.label, derived=partial(of, cause=name), interval="estimated", **scale)
        for kind, of, scale in [
            ("share", Agreement.share, _SHARE),
            ("part", Agreement.part, {"range": (0, 2)}),
        ]
        for name, cause in CAUSES.items()
    ),
    Measure(
        "flat_share",
        "Flat explanations",
        score=lambda block: is_flat(block.units["refits"]).mean(axis=1),
        over="all",
        **_SHARE,
    ),
    # `Scores` finds the quiet subjects.
    Measure(
        "quiet_share",
        "Subjects with next to nothing to explain",
        over="all",
        interval="exact",
        gates=(
            Gate(
                "quiet_share",
                "<=",
                0.5,
                "The share of subjects with next to nothing to explain",
                "Is there something to explain for most subjects?",
                advice="Too many subjects have next to no attributions. "
                "Check that the model uses its features.",
            ),
        ),
        **_SHARE,
    ),
    _judged(
        "faithfulness",
        "Faithfulness",
        "a floor, not a ranking: it favours SHAP",
        score=attrgetter("subset_sums"),
        needs=("whole", "drops"),
        pooled=faithfulness.own,
    ),
    Measure(
        "faithfulness_other",
        "Faithfulness of another subject's explanation",
        score=attrgetter("subset_sums"),
        needs=("whole", "drops"),
        pooled=faithfulness.of_others,
        over="judged",
    ),
    _judged(
        "faithfulness_gain",
        "Gain in faithfulness",
        score=attrgetter("subset_sums"),
        needs=("whole", "drops"),
        pooled=faithfulness.beyond_others,
        gates=(
            Gate(
                "faithfulness_gain",
                ">=",
                0.05,
                "Faithfulness to the individual subject",
                "Does the explanation describe what the model does for this very subject?",
                advice="These explanations describe what the model does for a subject no better than another "
                "subject's would. Use an explainer that asks the model about each subject.",
                topic="faithfulness",
            ),
        ),
    ),
    Measure(
        "shuffled_mean",
        "Mean similarity under shuffled labels",
        score=lambda block: faithfulness.with_shuffled(block).mean(axis=1),
        needs=("shuffled",),
        over="judged",
    ),
    _judged(
        "shuffled_similarity",
        "Least similarity under shuffled labels",
        score=faithfulness.with_shuffled,
        needs=("shuffled",),
        pooled=faithfulness.least_alike,
        gates=(
            Gate(
                "shuffled_similarity",
                "<=",
                0.5,
                "Similarity to explanations from shuffled labels",
                "Does the explanation change when the model has learned nothing?",
                advice="The explanations stay alike when the labels are shuffled, so they do not show what "
                "the model learned. Use an explainer that depends on the model.",
                topic="faithfulness",
            ),
        ),
    ),
    _judged(
        "whole_agreement",
        "Agreement with a model on all training rows",
        "",
        score=lambda block: dot(block.units["whole"], block.units["refits"]),
        needs=("whole",),
    ),
    _judged(
        "shipped_agreement",
        "Agreement with the model that will ship",
        "",
        score=lambda block: dot(block.units["shipped"], block.units["refits"]),
        needs=("shipped",),
        gates=(
            Gate(
                "shipped_agreement",
                ">=",
                0.4,
                "Agreement of the fitted model with its refits",
                "Is the model that will ship explained like its refits?",
                detail="It applies with `fitted=`.",
                advice="The fitted model is explained differently from its refits, so this audit does not "
                "speak for it. Check that it was trained with the same settings and the same kind of data.",
                if_measured=True,
            ),
        ),
    ),
)

# Each gate with its measure: those over all subjects, those at each site, the model's and the data's.
GATES = [
    *sorted(
        ((gate, each) for each in MEASURES for gate in each.gates), key=lambda pair: pair[0].where == "sites"
    ),
    *(
        (gate, each)
        for each in (*SHAKING, HIDDEN_SHARE, SHIPPED_MEMBERS, SKILL, STRETCHES, LEAKS)
        for gate in each.gates
    ),
]
# What subjects, explainers and audits can be ranked by.
RANKINGS = {measure.name: measure for measure in (INTRA_CONSISTENCY, REPLICABILITY)}


def main_measure(*, with_pairs: bool) -> Measure:
    return REPLICABILITY if with_pairs else INTRA_CONSISTENCY
