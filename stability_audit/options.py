"""Every option of an audit, declared once for Python, the flags, the TOML file and the check on resuming.

`--help` reads this module, so it imports nothing heavy.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from textwrap import fill
from typing import Annotated, Any, Literal, TypedDict, cast, get_args

from stability_audit.errors import InputError, require_count, require_positive, unknown_name
from stability_audit.limits import require_within_limits

type Location = str | PathLike[str]

# Of a search for remedies, in audits of the user's model.
DEFAULT_BUDGET = 10
# Of a paper's figures: one column of a journal that has two.
COLUMN_MM = 89
# The default, and the most that refits="auto" makes.
REFITS = 30


@dataclass(frozen=True)
class Option:
    default: Any
    # How the flag's value is written, which `cli/arguments.py` converts. A switch has none.
    metavar: str
    help: str
    check: Callable[[str, Any], None] | None = None
    _: KW_ONLY
    panel: str
    # What the docstring adds to `help`, and what `--help` adds.
    python: str = ""
    flag: str = ""
    # The fits depend on it, so an audit records it, and does not resume once it has changed.
    shapes_fits: bool = False
    # What the flag holds, where that is not the type of the default. With a default of None it is text.
    holds: Any = None
    flag_name: str | None = None
    # A TOML file may also give it as a table.
    as_table: bool = False


def _at_least(least: int) -> Callable[[str, Any], None]:
    return partial(require_count, least=least)


def is_table(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str)


def _check_rows(name: str, value: Any) -> None:
    if is_table(value):
        if not len(value):
            raise InputError(f"The table given as {name} has no rows.")
    elif value is not None or name == "background":
        require_count(name, value, 1)


def _check_refits(name: str, value: Any) -> None:
    if not isinstance(value, str):
        require_count(name, value, 2)
        require_within_limits(refits=value)
    elif value != "auto":
        raise InputError(f"refits (--refits) must be a whole number or 'auto', but is {value!r}.")


def _check_jobs(name: str, value: Any) -> None:
    if value == 0 or not isinstance(value, Integral | None):
        raise InputError(f"n_jobs (--n-jobs) must be a number of processes, or -1 for all, but is {value!r}.")


def _check_memory(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and float(value) >= 0):
        raise InputError(f"in_memory_mb (--in-memory-mb) must be 0 or more, but is {value!r}.")


_column = partial(Option, None, "COL", panel="Columns")
_plan = partial(Option, panel="Plan", shapes_fits=True)
_ask = partial(Option, panel="Explanations and verdict")
_explain = partial(_ask, shapes_fits=True)
_work = partial(Option, panel="Running")
_MANY = list[str]


class Options(TypedDict, total=False):
    groups: Annotated[
        Any,
        _column(
            "Marks rows that belong together, such as one patient's visits. They are never split between "
            "training and held-out rows."
        ),
    ]
    sites: Annotated[
        Any,
        _column(
            "The hospital or region of each row. Each site is held out in turn, and gets its own results."
        ),
    ]
    sample_weight: Annotated[Any, _column("Row weights for training and for accuracy.")]
    exposure: Annotated[
        Any, _column("The time or volume behind a count or a cost. The model then predicts a rate.")
    ]
    event: Annotated[
        Any,
        _column(
            "For survival, where the target is a duration: 1 if it ended in the event, and 0 if it is "
            "censored."
        ),
    ]
    time: Annotated[
        Any, _column("When each row arose. Models are then trained on earlier rows, and explain later ones.")
    ]
    independent: Annotated[
        bool,
        _plan(
            False,
            "",
            "Treat equal or similar rows as separate cases. By default the audit keeps them together.",
        ),
    ]
    by: Annotated[
        Any,
        _column(
            "Columns to give results by, such as sex or age.",
            holds=_MANY,
            python="Give names of columns of X, which stay features, or a table of other columns.",
            flag="They stay features unless you drop them.",
        ),
    ]
    # Resuming checks what these two come to: the task, and the rows.
    task: Annotated[
        str,
        _plan(
            "auto",
            "NAME",
            "`regression`, `classification`, `survival`, `ranking` or `anomaly`.",
            shapes_fits=False,
            python='With "auto", an estimator says which it is. For any other model, a target of text, '
            "booleans or up to ten distinct whole numbers counts as classes, unless there is "
            "`exposure`.",
        ),
    ]
    baseline: Annotated[
        Any,
        _plan(
            None,
            "DIR",
            "An earlier audit. Its subjects and background are used again, so that the two can be compared "
            "subject by subject. So are its explained class, reason codes and summed sets, unless you give "
            "others.",
            shapes_fits=False,
            python="Give a result or its folder.",
        ),
    ]
    cv: Annotated[
        Any,
        _plan(
            None,
            "N|file.py:name",
            "How rows are held out: a number of folds, or a scikit-learn splitter. The default is one fold "
            "for each site, or else 5 folds.",
            python="A list of (train, test) positions works too.",
        ),
    ]
    subjects: Annotated[
        Any,
        _plan(
            500,
            "N|all|FILE",
            "The most held-out rows to explain.",
            _check_rows,
            holds=str,
            python="None explains all of them. A table of new rows is explained in their place.",
            flag="A file of new rows is explained in their place, with its id, group and site columns if it "
            "has them.",
        ),
    ]
    resampling: Annotated[
        Any,
        _plan(
            "halves",
            "NAME",
            "Which rows a refit is trained on: `halves`, `bootstrap`, `folds` or a subsample.",
            python="Write the last as `sa.Subsample(0.8)`.",
            flag="Write the last as `subsample:0.8`.",
        ),
    ]
    refits: Annotated[
        int | Literal["auto"],
        _plan(
            REFITS,
            "N|auto",
            "How many retrained models explain each subject. `auto` stops as soon as the verdict is clear.",
            _check_refits,
            holds=str,
        ),
    ]
    ensemble: Annotated[
        int,
        _plan(
            1,
            "N",
            "Audit the mean of this many models with different training seeds.",
            _at_least(1),
            python="That is the model `sa.Averaged(model, members=ensemble)`.",
        ),
    ]
    hold_seed: Annotated[
        bool, _plan(False, "", "Keep the training seed fixed. By default each refit gets a new one.")
    ]
    seed: Annotated[
        int, _plan(0, "N", "The seed that all of the audit's randomness comes from.", _at_least(0))
    ]
    explainers: Annotated[
        Any,
        _explain(
            ("shap", "lime"),
            "A,B",
            "Any of `shap`, `lime`, `lime-continuous`, `live`, `break-down`, `shap-library` and "
            "`lime-library`. The verdict is about the first.",
            holds=_MANY,
            python="You can also give configured explainers, or a dict from names to explainers or functions "
            "of your own. See docs/reference/explainers.md.",
            flag="Name a function or a configured explainer as `file.py:name`.",
        ),
    ]
    sample_factor: Annotated[
        float,
        _explain(
            1,
            "X",
            "Multiplies the number of samples that each explainer draws.",
            require_positive,
            holds=float,
        ),
    ]
    output: Annotated[
        str,
        _explain(
            "auto",
            "NAME",
            "The scale to explain: `probability`, `margin` or `prediction`. The default is the scale on "
            "which the model adds up.",
        ),
    ]
    background: Annotated[
        Any,
        _explain(
            100,
            "N|FILE",
            "The reference rows whose values stand in for a feature that is left out.",
            _check_rows,
            holds=str,
            python="Give a number of rows to draw from X, or a table.",
        ),
    ]
    effects: Annotated[
        Any,
        _explain(
            "auto",
            "A,B",
            "The effect curves and importances to measure: `auto`, `all`, `none` or their names.",
            holds=_MANY,
            python="An `sa.effects.Effects` gives more control.",
            flag="Name an `sa.effects.Effects` as `file.py:name`.",
        ),
    ]
    positive: Annotated[
        Any,
        _explain(
            None,
            "CLASS",
            "The class to explain. Of two classes, the default is the one that sorts last. Of more, it is "
            "each subject's predicted class. For survival, this is the value that marks an event.",
        ),
    ]
    reason_codes: Annotated[
        Any,
        _explain(
            None,
            "KEY=VALUE",
            "Audit the short list of reasons that people are shown.",
            holds=_MANY,
            as_table=True,
            python="Give an `sa.ReasonCodes`.",
            flag="The keys are the arguments of `sa.ReasonCodes`, as in `count=3`, `cutoff=0.3`, "
            "`min_count=1`, `codes.History=late,defaults` or "
            "`'descriptions.History=Too many late payments.'`.",
        ),
    ]
    input_noise: Annotated[
        Any,
        _explain(
            None,
            "auto|NAME=ERROR",
            "Also measure how errors in the inputs change explanations. A feature's error is a standard "
            "deviation in its own units (days for dates), or a percentage of its value. For a category or a "
            "feature with two values, it is the chance that another value is recorded. With `auto`, each "
            "number takes the value of a row that ranks about 2% away, and the other features stay.",
            holds=_MANY,
            as_table=True,
            python='An example is `{"weight": 0.5, "glucose": "5%", "ward": 0.02}`.',
            flag="Examples are `weight=0.5` and `glucose=5%`.",
        ),
    ]
    fitted: Annotated[
        Any,
        _ask(
            None,
            "MODEL",
            "The trained model that will ship, or its MLflow URI. The audit checks that it is explained like "
            "its refits.",
        ),
    ]
    feature_sets: Annotated[
        Any,
        _ask(
            None,
            "NAME=A,B",
            "Sets of features whose attributions are also described as a sum. The verdict does not change.",
            holds=_MANY,
            as_table=True,
            python='An example is `{"size": ["height", "weight"]}`.',
        ),
    ]
    summed: Annotated[
        Any,
        _explain(
            None,
            "NAME=A,B",
            "Sets of features that people are shown as one. The summary, the verdict and the reasons are "
            "then about the sums.",
            holds=_MANY,
            as_table=True,
            python="It has the form of `feature_sets`.",
        ),
    ]
    policy: Annotated[
        Any,
        _ask(
            None,
            "FILE",
            "The verdict's thresholds. See docs/reference/verdict.md.",
            holds=Path,
            as_table=True,
            python="Give an `sa.Policy`, a dict or a TOML file.",
        ),
    ]
    out: Annotated[
        Location | None,
        _work(
            None,
            "DIR",
            "The folder to save the audit and its report in. Each fit is saved as it finishes.",
            holds=Path,
            flag="The default is a new folder in `./audits`.",
        ),
    ]
    resume: Annotated[
        bool,
        _work(False, "", "Do only the fits that the folder lacks. You may also raise the number of refits."),
    ]
    trust_resume: Annotated[
        bool, _work(False, "", "Resume even if training the same model again gives a different result.")
    ]
    overwrite: Annotated[
        bool, _work(False, "", "Replace the audit that is in the folder.", flag="`--resume` wins over it.")
    ]
    n_jobs: Annotated[
        int | None,
        _work(
            -1,
            "N",
            "How many fits run at a time. -1 uses every core where that is faster. See "
            "docs/reference/running.md.",
            _check_jobs,
        ),
    ]
    client: Annotated[
        Any,
        _work(
            None,
            "ADDRESS",
            "The address of a Dask cluster to run the fits on.",
            flag_name="scheduler",
            python="A Dask client works too.",
        ),
    ]
    in_memory_mb: Annotated[
        float,
        _work(
            1_000,
            "MB",
            "Attributions that take more megabytes than this are kept on disk.",
            _check_memory,
            holds=float,
        ),
    ]
    progress: Annotated[bool, _work(True, "", "Show a progress bar on a terminal or in a notebook.")]
    track: Annotated[
        Any,
        Option(
            True,
            "",
            "Log the audit to MLflow.",
            panel="MLflow",
            python="An `sa.Tracking` says where and what to log.",
        ),
    ]


OPTIONS: dict[str, Option] = {name: get_args(hint)[1] for name, hint in Options.__annotations__.items()}


def checked(given: Options) -> Options:
    """All the options, with defaults for those that are not given."""
    for name in given.keys() - OPTIONS.keys():
        raise unknown_name("option", name, OPTIONS)
    options = {name: option.default for name, option in OPTIONS.items()} | given
    for name, option in OPTIONS.items():
        if option.check:
            option.check(name, options[name])
    require_within_limits(**{name: options[name] for name in ("ensemble", "sample_factor")})
    if options["resume"] and options["out"] is None:
        raise InputError("resume needs out: the folder of the audit to continue.")
    if options["resume"] and options["overwrite"]:
        raise InputError("resume continues an audit and overwrite starts afresh. Pass one of them.")
    return cast(Options, options)


def spell_out(function: Any) -> None:
    """Put each option into the signature and the help of a function that takes `**options`."""
    signature = inspect.signature(function)
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option.default)
        for name, option in OPTIONS.items()
        if name not in signature.parameters
    ]
    function.__signature__ = signature.replace(parameters=[*[*signature.parameters.values()][:-1], *keywords])
    panels: dict[str, dict[str, str]] = {}
    for name, option in OPTIONS.items():
        panels.setdefault(option.panel, {})[name] = f"{option.help} {option.python}".strip()
    describe_keywords(function, panels)


def describe_keywords(owner: Any, sections: Mapping[str, Mapping[str, str]]) -> None:
    """Add titled lists of keyword arguments to a docstring, after its other arguments."""
    added = ""
    for title, keywords in sections.items():
        lines = (
            fill(
                f"{name}: {text}",
                100,
                initial_indent=" " * 4,
                subsequent_indent=" " * 8,
                break_on_hyphens=False,
            )
            for name, text in keywords.items()
        )
        added += "\n".join([f"\n\nKeyword Args: {title}", *lines])
    opening, *rest = re.split(
        r"(?=\n\n(?:Returns|Raises|Examples):)", inspect.getdoc(owner) or "", maxsplit=1
    )
    owner.__doc__ = "".join([opening, added, *rest])
