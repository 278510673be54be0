"""From checked data and options to the job: who is explained, against what background, by which fits."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from stability_audit.data.dataset import Dataset, check_ids
from stability_audit.data.dependence import Dependence, grouped
from stability_audit.data.feature_sets import set_positions
from stability_audit.data.noise import InputNoise
from stability_audit.data.schema import Floats, Ints, Schema, Table, as_frame
from stability_audit.data.screening import screen
from stability_audit.data.task import Survival, Task
from stability_audit.effects.audited import requested
from stability_audit.errors import InputError, unknown_name
from stability_audit.explainers.registry import resolve
from stability_audit.limits import require_within_limits
from stability_audit.models.averaged import Averaged
from stability_audit.models.training import Recipe, task_of
from stability_audit.options import REFITS, Options, is_table
from stability_audit.refits import baseline
from stability_audit.refits.job import Job
from stability_audit.refits.rows import Rows, chosen_background, chosen_subjects, subjects_by
from stability_audit.refits.setup import SAMPLE_ROWS, Setup
from stability_audit.refits.table_folds import folds_for_table
from stability_audit.resampling import folds
from stability_audit.resampling.draws import derived_seed
from stability_audit.resampling.plan import Fit, Plan
from stability_audit.stats.reasons.codes import Coder, ReasonCodes
from stability_audit.stats.reasons.figures import LARGEST
from stability_audit.stats.shaking.measures import INPUT_GATES
from stability_audit.verdict import Policy


def plan(model: Any, X: Table, y: Any, options: Options, chosen: tuple[Rows, Rows] | None = None) -> Setup:
    """Whatever is wrong with the data or an option shows here, before any training.

    `chosen` are the subjects and the background, where a cutoff has settled them.
    """
    policy, earlier = Policy.of(options["policy"]), options["baseline"]
    data = Dataset.of(
        X,
        y,
        task=task_of(model, options["task"]),
        groups=options["groups"],
        sites=options["sites"],
        sample_weight=options["sample_weight"],
        exposure=options["exposure"],
        time=options["time"],
        event=options["event"],
        positive=options["positive"],
    )
    data.task.check_output(options["output"])
    if earlier is not None:
        own_choice = {name: value for name, value in options.items() if value is not None}
        options.update(cast(Options, baseline.carried_over(earlier, data) | own_choice))
    if options["positive"] is not None:
        data = replace(data, task=data.task.explaining(options["positive"]))
    rule = _reason_codes(options, data.task)
    own = data.schema()
    table = own.encode(data.X)
    dependence = grouped(data, own, table, independent=options["independent"])
    data, screening = (
        dependence.data,
        screen(as_frame(data.X), data.y, survival=isinstance(data.task, Survival)),
    )
    with dependence.named_in_errors():
        splits = folds.split(data, options["cv"], options["seed"])
    lent = chosen_subjects(data, splits, options), chosen_background(data, options)
    given = Rows.of(data, lent[0].rows)
    subjects, background = chosen or (given, Rows.of(data, lent[1].rows))
    require_within_limits(subjects=len(subjects.ids), background=len(background.ids))
    job = _job(model, dependence, (own, table), splits, subjects, lent[0].places, background, options)
    job = replace(job, input_noise=_input_noise(job, options, policy))
    policy.shipping(job.explainers)
    by = subjects_by(X, given, options)
    if by is not None and given.positions is None:
        by = by.take(given.ids.get_indexer(subjects.ids))
    outputs = None if earlier is None else baseline.outputs(earlier, data, subjects.ids)
    if data.task.positive is not None:
        outputs = np.full(len(subjects.ids), data.task.positive)
    return Setup(
        job,
        options,
        policy,
        subjects,
        background,
        outputs,
        by,
        set_positions(options["feature_sets"] or options["summed"], job.schema.names),
        requested(options["effects"], job.schema),
        *coders(rule, options["summed"], job.schema.names),
        [*data.notes, *dependence.notes, *screening.remarks, *lent[0].notes, *lent[1].notes],
        {"leaks": screening.leaks, "dependence": pd.DataFrame({"stretches": [dependence.stretches]})},
    )


def coders(rule: ReasonCodes | None, summed: Any, features: pd.Index) -> tuple[Coder | None, Coder | None]:
    """How features become the reasons that people are shown, and the sums that the verdict is about."""
    summing = Coder.of(replace(LARGEST, codes=summed), features, "summed set")
    if len(summing.names) < 3:
        raise InputError(
            f"Summed, an explanation has {len(summing.names)} entries, and an audit needs at least three: "
            "the correlation between two explanations of two is always +1 or -1. Split a set."
        )
    coder = None if rule is None else _build_reason_coder(rule, summed, features)
    return coder, None if summing.membership is None else summing


def _build_reason_coder(rule: ReasonCodes, summed: Any, features: pd.Index) -> Coder:
    """Validate `rule` against the features, and make each `summed` set a code."""
    # Errors in `rule.codes` are reported before any clash with `summed`.
    declared_names = Coder.of(rule, features).names
    coder = Coder.of(rule.with_sets(summed), features)
    # A feature that `summed` absorbs may have a description, so that one rule serves every remedy.
    known_codes = dict.fromkeys(map(str, [*coder.names, *declared_names]))
    for code in rule.descriptions or ():
        if str(code) not in known_codes:
            raise unknown_name("reason code in descriptions:", code, known_codes)
    return replace(coder, rule=coder.rule.restrict_descriptions(coder.names))


def _job(
    model: Any,
    dependence: Dependence,
    encoded: tuple[Schema, Floats],
    splits: list[folds.Split],
    subjects: Rows,
    places: Ints | None,
    background: Rows,
    options: Options,
) -> Job:
    explainers, seed = resolve(options["explainers"]), options["seed"]
    check_ids(subjects.ids, "the subjects")
    data, (schema, table) = dependence.data, encoded
    if others := [rows.table for rows in (subjects, background) if rows.positions is None]:
        schema = data.schema(*others)
        table = schema.encode(data.X)
    encoded_subjects = schema.encode(subjects.table)
    if subjects.positions is None:
        running = folds_for_table(dependence, (table, encoded_subjects), splits, subjects, places, options)
    else:
        # With a cutoff, every fold is asked who lies beyond it.
        has_cutoff = getattr(ReasonCodes.of(options["reason_codes"]), "cutoff", None) is not None
        running = folds.folds_for_rows(
            splits, subjects.positions, every_fold=has_cutoff or folds.folds_differ(data, options["cv"])
        )
    if options["ensemble"] > 1:
        if options["hold_seed"]:
            raise InputError("An ensemble averages over seeds, so it cannot go with hold_seed (--hold-seed).")
        model = Averaged(model, members=options["ensemble"])
    shipped = () if options["fitted"] is None else (options["fitted"],)
    refits = REFITS if isinstance(options["refits"], str) else options["refits"]
    held_seed = derived_seed(seed, "held") if options["hold_seed"] else None
    with dependence.named_in_errors():
        fits = Plan(data, running, options["resampling"], refits, seed, len(shipped))
    require_within_limits(models=fits.size * options["ensemble"])
    job = Job(
        fits,
        Recipe(model, data, schema, held_seed),
        encoded_subjects,
        schema.encode(background.table),
        {
            name: explainer.with_more_samples(options["sample_factor"]).prepared(schema, table)
            for name, explainer in explainers.items()
        },
        shipped,
    )
    for number in range(len(shipped)):
        try:
            job.model(Fit(0, "shipped", number), options["output"])(job.background)
        except Exception as error:
            raise InputError(f"The model given as `fitted` cannot predict rows of X: {error}") from error
    return job


def _input_noise(job: Job, options: Options, policy: Policy) -> InputNoise | None:
    if options["input_noise"] is not None:
        rows = job.some_of(np.arange(len(job.data)), SAMPLE_ROWS, "sample")
        return InputNoise.of(options["input_noise"], job.schema, job.encoded(rows))
    for key in (gate.key for gate in INPUT_GATES if getattr(policy, gate.key) is not None):
        raise InputError(f"The policy's {key} checks noise in the inputs. Give input_noise= (--input-noise).")
    return None


def _reason_codes(options: Options, task: Task) -> ReasonCodes | None:
    rule = ReasonCodes.of(options["reason_codes"])
    if rule is None or rule.cutoff is None:
        return rule
    if task.multiclass and task.positive is None:
        raise InputError(
            "A cutoff is on one class's probability. Name that class with positive= (--positive)."
        )
    if task.response_scale == "probability" and not 0 < rule.cutoff < 1:
        raise InputError(
            f"The cutoff is a probability, so it must lie between 0 and 1, but is {rule.cutoff}."
        )
    if rule.reference == "cutoff" and is_table(options["background"]):
        raise InputError("reference='cutoff' chooses the background. Give background as a number of rows.")
    return rule
