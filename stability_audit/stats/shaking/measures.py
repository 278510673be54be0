"""The measures on the background and on noise in the inputs. They are columns of the summary alone."""

from functools import partial
from math import inf

from stability_audit.formats import percent, significant
from stability_audit.stats.measure import Gate, Measure

_correlation = partial(Measure, interval="estimated")
_share = partial(Measure, interval="estimated", range=(0, 1), format=percent)
_size = partial(Measure, range=(0, inf), format=significant)
_STEADY_IT = (
    "Measurement error alone changes what people are told. Measure the noisy features better, sum related "
    "features into one code, or use a smoother model."
)

# What each source is measured by, as retraining is. A column of the summary is "{source}_{figure}".
FIGURES = {
    "correlation": _correlation("correlation", "Correlation"),
    "top_reason_survival": _share("top_reason_survival", "Top reason kept"),
    "reason_survival": _share("reason_survival", "Weakest reason kept"),
}
PUBLISHED = (
    _size("max_sensitivity", "Max-sensitivity"),
    _size("local_lipschitz", "Local Lipschitz estimate"),
    _size("relative_input_stability", "Relative input stability"),
    _size("relative_output_stability", "Relative output stability"),
)
ON_INPUTS = (
    _correlation(
        "input_correlation",
        "Correlation under noise in the inputs",
        gates=(
            Gate(
                "input_correlation",
                ">=",
                None,
                "The correlation under noise in the inputs",
                "Would a subject be told the same if measured again?",
                detail="It needs `input_noise=`.",
                advice=_STEADY_IT,
            ),
        ),
    ),
    _share("input_top_reason_survival", "Top reason kept under noise in the inputs"),
    _share(
        "input_reason_survival",
        "Reasons kept under noise in the inputs",
        gates=(
            Gate(
                "input_reason_survival",
                ">=",
                None,
                "The survival of the weakest reason under noise in the inputs",
                "Would a subject be given the same reasons if measured again?",
                detail="It needs `input_noise=`.",
                advice=_STEADY_IT,
            ),
        ),
    ),
    _share(
        "prediction_moved",
        "Predictions that noise in the inputs moves",
        gates=(
            Gate(
                "prediction_moved",
                "<=",
                None,
                "The share of predictions that noise in the inputs moves",
                "Would a subject get the same prediction if measured again?",
                detail="Set it with the two keys above, which count only the predictions that do not move.",
                advice="Measurement error alone moves many predictions. Measure the noisy features better, "
                "or use a model that leans on them less.",
            ),
        ),
    ),
    *PUBLISHED,
)
SHAKING = (
    _correlation("background_correlation", "Correlation with another background"),
    _share("background_top_reason_survival", "Top reason kept with another background"),
    _share("background_reason_survival", "Reasons kept with another background"),
    _size("background_rows", "Rows in the background"),
    _size("background_advised", "Rows advised for the background"),
    Measure("background_from_data", "Whether other backgrounds were drawn from the data", range=(0, 1)),
    *ON_INPUTS,
)
INPUT_GATES = [gate for measure in ON_INPUTS for gate in measure.gates]
