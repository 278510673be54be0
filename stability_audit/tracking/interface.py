"""The interface of a registered explainer: its MLflow signature, and the handling of a request."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.schema import Schema

_OUTPUT_TYPES = {"f": "double", "i": "long", "u": "long", "b": "boolean", "M": "datetime"}


def build_signature(explainer: Any) -> Any:
    """Return the `mlflow.models.ModelSignature` of a fitted `StableExplainer`.

    Every input has the type "any", for which MLflow passes values on unchanged. For other types it casts
    them before the explainer can apply the conventions of training: "03/12/2024" becomes 12 March, and the
    text "false" becomes True. It also rejects missing integers and categorical dtypes.
    """
    from mlflow import types
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType

    schema: Schema = explainer.schema_
    names: list[Any] = [str(name) for name in schema.names]
    # MLflow drops the columns that the signature does not list. It labels those of an array 0, 1, and so on,
    # and one more than the features is listed, so that an array that is too wide is rejected, not truncated.
    is_array = schema.array_dtype is not None
    integer_labels = (
        range(len(schema) + 1)
        if is_array
        else [int(name) for name in schema.names if isinstance(name, Integral)]
    )
    names = [*integer_labels, *names]
    inputs = [types.ColSpec(AnyType(), name, required=not integer_labels) for name in names]
    if explainer.id_column_ is not None:
        inputs.append(types.ColSpec(AnyType(), explainer.id_column_, required=False))

    notices = explainer.notices(schema.frame(np.empty((0, len(schema)))))
    outputs = [
        types.ColSpec(AnyType(), notices.index.name),
        *(
            types.ColSpec(_OUTPUT_TYPES.get(dtype.kind, "string"), name, required=False)
            for name, dtype in notices.dtypes.items()
        ),
    ]
    return ModelSignature(types.Schema(inputs), types.Schema(outputs))


def answer_request(explainer: Any, data: Any) -> pd.DataFrame:
    """Return the notices for a request's `data`, with None for missing values, since JSON has no NaN."""
    from mlflow import MlflowException

    try:
        rows = _to_table(data)
        if isinstance(rows, pd.DataFrame) and explainer.id_column_ in rows.columns:
            rows = rows.set_index(explainer.id_column_)
        notices = explainer.notices(rows).reset_index()
    except ValueError as error:  # an InputError, or the model's own encoder rejecting a value
        raise MlflowException.invalid_parameter_value(str(error)) from error
    return notices.astype(object).where(notices.notna(), None)


def _to_table(data: Any) -> Any:
    """Undo the wrapping that MLflow applies to the formats `inputs` and `instances`."""
    if isinstance(data, dict):
        data = [data]
    if isinstance(data, list):
        data = pd.DataFrame(data)
    if not isinstance(data, pd.DataFrame):
        return data
    # A mapping of columns arrives as one row whose cells are the columns.
    if len(data) == 1 and data.size and all(np.ndim(cell) == 1 for cell in data.iloc[0]):
        data = pd.DataFrame({name: list(cell) for name, cell in data.iloc[0].items()})
    # Without a signature, each value of a record arrives as a zero-dimensional array.
    data = data.copy(deep=False)
    for position in np.flatnonzero(data.dtypes == "object"):
        cells = (cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in data.iloc[:, position])
        data.isetitem(position, pd.Series(cells, data.index, object))
    return data
