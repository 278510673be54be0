"""Brings the rows and the background of `explain` into the form that the model was trained on."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.forms import PLAIN, Form, form_of
from stability_audit.data.schema import Floats, Schema, Table, aligned, as_frame
from stability_audit.errors import InputError, listed
from stability_audit.explainers.trust import rounding
from stability_audit.models.indexes import require_no_index
from stability_audit.models.libraries import library_of
from stability_audit.models.libraries.calling import positions_of, unspaced
from stability_audit.models.libraries.sklearn import own_name
from stability_audit.models.pipeline import PipelineParts
from stability_audit.models.predictor import Predictor


def matched(
    model: Any, rows: Table, background: Table, form: Form | None = None
) -> tuple[Schema, Table, Table]:
    """A schema in the model's order of columns, and both as DataFrames or arrays that it can encode."""
    if np.isscalar(background) or background is None:
        raise InputError("background must be a table of reference rows, such as X_train.sample(100).")
    parts = PipelineParts.of(model)
    # A method such as `model.predict` needs its model's order. What else it takes is its own business.
    owner = PipelineParts.of(getattr(model, "__self__", model))
    trained = _trained_names((*owner.steps, owner.estimator)[0])
    binding = not parts.steps and parts.estimator is owner.estimator
    if form is None:
        form = form_of(rows, background)
        rows, background = form.held(rows), form.held(background)
    rows, background = _as_table(rows), _as_table(background)
    for role, table in ("rows", rows), ("background", background):
        if as_frame(table).empty:
            raise InputError(f"{role} is empty. Pass at least one row.")
    frames = [table for table in (rows, background) if isinstance(table, pd.DataFrame)]
    width = (frames[0] if frames else as_frame(rows)).shape[1]
    if binding and trained and len(trained) != width and (not frames or _made_up(trained)):
        raise InputError(f"The model was trained on {len(trained)} columns, but rows has {width}.")
    if not frames and (_made_up(trained) or len(trained) != width):
        return Schema.of(background, rows, form=form), rows, background

    given = frames[0].columns.tolist() if frames else trained
    order = _trained_order(trained, given)
    # A pipeline may pick its columns by name, and says so itself if it lacks one.
    if order is None and binding and not _made_up(trained):
        raise _other_columns(trained, given)
    if len(frames) == 1 and order not in (None, given):
        raise InputError(
            "One table is an array, and the other has its columns in another order than in training, so the "
            "array's order is unclear. Pass both as DataFrames."
        )
    columns = frames[0].columns if frames and order in (None, given) else _index(order or given)
    rows, background = _named(rows, columns), _named(background, columns)
    reference = aligned(background, columns)
    stricter = _stricter_dtypes(aligned(rows, columns), reference)
    schema = Schema.of(*([reference[:0].astype(stricter)] if stricter else []), reference, rows, form=form)
    if not trained and _takes_arrays(parts, schema):
        schema = replace(schema, array_dtype=np.result_type(*{f.dtype for f in schema.features}))
    if schema.array_dtype is None and form.name is None:
        for table in aligned(rows, columns), reference:
            require_no_index(model, table)
    if order is None:
        _require_either_order(model, schema, background)
    if stricter:
        _require_either_dtype(model, schema, reference, list(stricter))
    if parts.steps:
        _require_trained_order_behind_steps(parts, schema.decode(schema.encode(background[:2])))
    return schema, rows, background


def matched_alone(model: Any, table: Table, form: Form = PLAIN) -> tuple[Schema, Table]:
    """`matched` for one frame or array. Two rows settle its form, so a large one is read only once."""
    if form.name is None:
        require_no_index(model, table)
    if list(getattr(model, "feature_names_in_", ())) == list(getattr(table, "columns", [None])):
        return Schema.of(table, form=form), table
    few = matched(model, table[:2], table[:2], form)[0]
    if few.array_dtype is None:
        names = few.names.rename(None)
        table = _named(table, names)[names]
    return replace(Schema.of(table, form=form), array_dtype=few.array_dtype), table


def _index(names: list[Any]) -> pd.Index:
    return pd.Index(names, tupleize_cols=False)


def _as_table(rows: Table) -> Table:
    """A single row as a table of one row."""
    if isinstance(rows, pd.Series):
        return rows.to_frame().T.infer_objects()
    if (isinstance(rows, list | tuple) or hasattr(rows, "ndim")) and np.ndim(rows) == 1:
        return [rows] if isinstance(rows, list | tuple) else np.asarray(rows)[None]
    return rows


def _named(table: Table, columns: pd.Index) -> pd.DataFrame:
    """An array's columns are taken to stand in the model's order."""
    return table if isinstance(table, pd.DataFrame) else aligned(table, columns).infer_objects()


def _takes_arrays(parts: PipelineParts, schema: Schema) -> bool:
    """Whether scikit-learn, which keeps all names that are text, was given none, and an array will do."""
    first = (*parts.steps, parts.estimator)[0]
    if not (own_name(first) and hasattr(first, "n_features_in_")):
        return False
    # Around another library's estimator, it may not know of names that matter.
    inner = [part for part in first.get_params().values() if hasattr(part, "fit")]
    return (
        all(map(own_name, inner))
        and all(isinstance(feature.name, str) for feature in schema.features)
        and all(isinstance(f.dtype, np.dtype) and f.dtype.kind in "iuf" for f in schema.features)
    )


def _trained_names(estimator: Any) -> list[str]:
    return library_of(estimator).trained_names(estimator)


def _made_up(trained: list[str]) -> bool:
    """Whether these are no names, or those that LightGBM and CatBoost give to the columns of an array."""
    return all(name.removeprefix("Column_") == str(position) for position, name in enumerate(trained))


def _trained_order(trained: list[str], columns: list[Any]) -> list[Any] | None:
    """The columns in the order of training, or None if they are not the ones that the model names."""
    positions = positions_of(trained, columns) if len(trained) == len(columns) else None
    return None if positions is None else [columns[position] for position in positions]


def _other_columns(trained: list[str], columns: list[Any]) -> InputError:
    given, known = set(map(unspaced, columns)), set(map(unspaced, trained))
    absent = [name for name in trained if unspaced(name) not in given]
    extra = [name for name in columns if unspaced(name) not in known]
    faults = [f"{verb} {listed(names)}" for verb, names in (("lacks", absent), ("adds", extra)) if names]
    return InputError(f"rows {' and '.join(faults)}. Pass the columns that the model was trained on.")


def _require_either_order(model: Any, schema: Schema, background: pd.DataFrame) -> None:
    """Where the model remembers no order and the two tables disagree, it must answer alike in both."""
    if background.columns.equals(schema.names):
        return
    positions = schema.names.get_indexer(background.columns.intersection(schema.names, sort=False))
    if (np.diff(positions) > 0).all():
        return
    other = replace(schema, features=tuple(schema.features[position] for position in positions))
    first, second = (_answers(model, each, background) for each in (schema, other))
    if np.abs(first - second).max() > 1e-6 * np.ptp(first, axis=0).max():
        raise InputError(
            "rows and background have their columns in different orders, and the model goes by position. "
            "Give both the order that it was trained on."
        )


def _require_either_dtype(model: Any, schema: Schema, background: pd.DataFrame, names: list[Any]) -> None:
    """Where the background takes the dtypes of `rows`, that must not change what the model makes of it."""
    answers = _answers(model, schema, background)
    try:
        as_given = _answers(model, replace(schema, features=Schema.of(background).features), background)
    except Exception:  # However the model objects to the background's own dtypes, that settles it.
        return
    if np.abs(answers - as_given).max() > rounding(answers):
        raise InputError(
            f"rows and background hold {listed(names)} in different dtypes, and the model tells them apart. "
            "Give both the dtypes that it was trained on."
        )


def _answers(model: Any, schema: Schema, table: pd.DataFrame) -> Floats:
    encoded = schema.encode(table)
    return Predictor.inferred(model, schema, encoded)(encoded)


def _require_trained_order_behind_steps(parts: PipelineParts, table: pd.DataFrame) -> None:
    """Steps that keep no names may hand a wrong order on to an estimator that does not check."""
    arriving = parts.transform(table)
    if hasattr(arriving, "columns"):
        order = _trained_order(_trained_names(parts.estimator), columns := list(arriving.columns))
        if order is not None and order != columns:
            raise InputError(f"The model was trained on columns in another order: {listed(order)}. Use that.")


def _stricter_dtypes(rows: pd.DataFrame, background: pd.DataFrame) -> dict[Hashable, Any]:
    """The dtypes of `rows` that say more than the background's.

    On the way through a file or a Series, categories and dates decay to text, and integers to floats.
    """

    def is_rich(dtype: Any) -> bool:
        return isinstance(dtype, pd.CategoricalDtype) or dtype.kind in "mM"

    own, theirs = rows.dtypes.to_numpy(), background.dtypes.to_numpy()
    return {
        rows.columns[i]: own[i]
        for i in np.flatnonzero(own != theirs)
        if (is_rich(own[i]) and not is_rich(theirs[i]) and theirs[i].kind not in "biu")
        or (own[i].kind in "biu" and theirs[i].kind == "f")
    }
