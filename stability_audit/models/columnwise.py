"""Traces each column that an estimator receives back to the one feature that it is made from.

The answer comes from what each fitted step is, not from trying it on data: a step that mixes two features
only in rare rows would pass a trial. Steps are therefore known by their exact class, and others are refused.
"""

import copy
import re
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from stability_audit.data.schema import Floats, Ints, Schema
from stability_audit.models.blanking import Blank
from stability_audit.models.category_encoders import sources_of
from stability_audit.models.encoder import TableEncoder
from stability_audit.models.libraries.calling import dense
from stability_audit.models.libraries.sklearn import own_name
from stability_audit.models.libraries.sksurv import encoded_sources
from stability_audit.models.pipeline import Picked, PipelineParts, acting, is_pipeline
from stability_audit.models.unreadable import Unreadable

# A step's input is worked out only if the step cannot be traced without it.
type _Input = Callable[[], Any]

_ONE_TO_ONE = {
    "Binarizer",
    "MaxAbsScaler",
    "MinMaxScaler",
    "OrdinalEncoder",
    "PowerTransformer",
    "QuantileTransformer",
    "RobustScaler",
    "StandardScaler",
}
_NAMED_AFTER_INPUT = {
    "KBinsDiscretizer",
    "MissingIndicator",
    "OneHotEncoder",
    "SimpleImputer",
    "SplineTransformer",
    "TargetEncoder",
}
_TAG = re.compile("\x02(\\d+)\x03")
_MOST_PIECES = 16


def owners(parts: PipelineParts, schema: Schema, rows: Floats) -> Ints:
    """For each column of `parts.transform(schema.decode(rows))`, the position of its feature.

    A constant column goes to any one feature. Raises `Unreadable` if a column may depend on several.
    """
    return _through_all(parts.steps, np.arange(len(schema)), cache(lambda: schema.decode(rows)))


def _through_all(steps: Iterable[Any], features: Ints, table: _Input) -> Ints:
    for step in steps:
        features, table = _through(step, features, table), cache(partial(_transformed, step, table))
    return features


def _transformed(step: Any, table: _Input) -> Any:
    # A step with copy=False writes into its input.
    return step.transform(copy.deepcopy(table()))


def _through(step: Any, features: Ints, table: _Input) -> Ints:
    """The features behind a step's output columns, given those behind its input columns."""
    kind = own_name(step)
    if isinstance(step, str | Blank) or kind in _ONE_TO_ONE:
        return features
    if type(step) is TableEncoder:
        return features[step.owners_]
    if isinstance(step, Picked):
        return features[step.columns]
    if is_pipeline(step):
        return _through_all(acting(step.steps), features, table)
    if kind == "FrozenEstimator":
        return _through(step.estimator, features, table)
    if kind == "ColumnTransformer":
        return _through_branches(step, features, table)
    if kind == "FeatureUnion":
        branches = [branch for _, branch in step.transformer_list if branch != "drop"]
        return np.concatenate([_through(branch, features, table) for branch in branches])
    if kind and hasattr(step, "get_support"):
        return features[step.get_support()]
    if np.all(features == features[0]):
        return np.full(_width(_transformed(step, table)), features[0])
    if type(step).__module__.startswith("category_encoders."):
        return features[sources_of(step, table)]
    if (type(step).__module__, type(step).__name__) == ("sksurv.preprocessing", "OneHotEncoder"):
        return features[encoded_sources(step)]
    if kind in _NAMED_AFTER_INPUT:
        return features[_named_inputs(step, len(features))]
    if kind == "PolynomialFeatures":
        return _through_powers(step.powers_, features)
    if kind == "FunctionTransformer" and _treats_columns_alone(step, table):
        return features
    raise Unreadable(f"the step {type(step).__name__} may mix several features into one column")


def _through_branches(step: Any, features: Ints, table: _Input) -> Ints:
    by_name = hasattr(step, "feature_names_in_") and hasattr(table(), "columns")
    traced = []
    for name, branch, selection in step.transformers_:
        if step.output_indices_[name].stop == step.output_indices_[name].start:
            continue
        columns = np.array(step._transformer_to_input_indices[name])
        if by_name:
            columns = pd.Index(table().columns).get_indexer(step.feature_names_in_[columns])
        selected = int(columns[0]) if np.isscalar(selection) else columns
        traced.append(_through(branch, features[columns], cache(partial(_selected, table, selected))))
    return np.concatenate(traced)


def _selected(table: _Input, columns: Any) -> Any:
    return _safe_indexing(table(), columns, axis=1)


def _named_inputs(step: Any, width: int) -> Ints:
    """Each output's input, found by having the step name its outputs after numbered inputs."""
    step = copy.copy(step)
    vars(step).pop("feature_names_in_", None)
    if hasattr(step, "feature_name_combiner"):
        step.feature_name_combiner = "concat"
    names = step.get_feature_names_out([f"\x02{column}\x03" for column in range(width)])
    return np.array([_TAG.findall(name)[0] for name in names], dtype=np.int64)


def _through_powers(powers: Ints, features: Ints) -> Ints:
    first = features[(powers > 0).argmax(axis=1)]
    if np.any((powers > 0) & (features != first[:, None])):
        raise Unreadable("the step PolynomialFeatures multiplies several features into one column")
    return first


def _treats_columns_alone(step: Any, table: _Input) -> bool:
    """Whether a function gives the same answer when it sees only pieces of its input.

    One that looks up a second column fails on a lone one, whatever the rows hold. One that works along rows
    or along columns gives another answer.
    """
    if step.func is None or (isinstance(step.func, np.ufunc) and step.func.signature is None):
        return True
    answer, width = _transformed(step, table), _width(table())
    if _width(answer) != width:
        return False
    some = slice(max(1, table().shape[0] // 2))
    rows, expected = _safe_indexing(table(), some), _safe_indexing(answer, some)
    for columns in [np.arange(1), *np.array_split(np.arange(1, width), min(width - 1, _MOST_PIECES))]:
        try:
            alone = step.func(_safe_indexing(rows, columns, axis=1), **(step.kw_args or {}))
            if not _cells(alone).equals(_cells(_safe_indexing(expected, columns, axis=1))):
                return False
        except Exception:  # The user's function may object to a piece in any way.
            return False
    return True


def _cells(table: Any) -> pd.DataFrame:
    return pd.DataFrame(np.asarray(dense(table), dtype=object))


def _width(table: Any) -> int:
    shape = np.shape(table)
    return shape[1] if len(shape) > 1 else 1
