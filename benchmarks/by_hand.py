"""One refit of the loop that a careful user writes with shap and lime, with the time of each step."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
import shap
from lime.lime_tabular import LimeTabularExplainer
from sklearn.pipeline import Pipeline

from benchmarks.shap_trees import compute_tree_values
from stability_audit.signatures import get_signature


@dataclass(frozen=True)
class Seconds:
    training: float
    shap: float
    lime: float


def refit(
    make: Callable[..., Any],
    X: pd.DataFrame,
    y: pd.Series,
    subjects: pd.DataFrame,
    background: pd.DataFrame,
    timed_subjects: int,
    seed: int,
) -> Seconds:
    """Steps that loop over subjects run on `timed_subjects` of them, and are scaled to all."""
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    start = perf_counter()
    model = make(X, y, seed) if get_signature(make).parameters else make().fit(X, y)
    training = perf_counter() - start
    some = subjects[:timed_subjects]
    scale = len(subjects) / len(some)
    if is_function := inspect.isfunction(model):
        shap_seconds = _seconds(_permutation_shap(model, background), some) * scale
    else:
        kernels = [False] if _is_network(model) else [False, True]
        shap_seconds = min(
            _seconds(partial(_reading_shap, model, background=background, experimental=flag), subjects)
            for flag in kernels
        )
    predict = model if is_function else _predict_function(model)
    start = perf_counter()
    explain = _lime(predict, X, seed)
    return Seconds(training, shap_seconds, perf_counter() - start + _seconds(explain, some) * scale)


def _seconds(explain: Callable[[pd.DataFrame], Any], rows: pd.DataFrame) -> float:
    start = perf_counter()
    values = explain(rows)
    seconds = perf_counter() - start
    assert np.shape(values) == rows.shape
    return seconds


def _permutation_shap(predict: Callable[[Any], Any], background: pd.DataFrame) -> Callable[[Any], Any]:
    explainer = shap.PermutationExplainer(predict, background.to_numpy())
    explainer(background.to_numpy()[:1], silent=True)  # Compiles, once for each worker.
    return lambda rows: explainer(rows.to_numpy(), silent=True).values


def _reading_shap(model: Any, rows: pd.DataFrame, background: pd.DataFrame, experimental: bool) -> np.ndarray:
    if not isinstance(model, Pipeline):
        return compute_tree_values(model, rows, background, experimental=experimental)
    encoder, last = model[0], model[-1]
    encoded, reference = encoder.transform(rows), encoder.transform(background)
    if _is_network(model):
        import torch

        encoded, reference = (torch.tensor(table, dtype=torch.float32) for table in (encoded, reference))
        return shap.DeepExplainer(last, reference).shap_values(encoded, check_additivity=False)[..., 0]
    # Summing one-hot columns is not exact, but it is the fastest that shap offers.
    values = compute_tree_values(last, encoded, reference, experimental=experimental)
    owners = [name.split("__")[1].split("_")[0] for name in encoder.get_feature_names_out()]
    return values @ np.equal.outer(owners, rows.columns.to_list())


def _is_network(model: Any) -> bool:
    return isinstance(model, Pipeline) and hasattr(model[-1], "forward")


def _predict_function(model: Any) -> Callable[[Any], Any]:
    if not _is_network(model):
        return model.predict
    from experiments.brain_age.network import predict

    return lambda rows: predict(model, rows)


def _lime(predict: Callable[[Any], Any], X: pd.DataFrame, seed: int) -> Callable[[pd.DataFrame], Any]:
    """lime takes neither text nor NaN, so text becomes codes and a gap the median."""
    levels = {name: pd.Index(X[name].unique()) for name in X.select_dtypes(exclude="number")}
    medians = X.median(numeric_only=True)

    def coded(rows: pd.DataFrame) -> np.ndarray:
        codes = {name: known.get_indexer(rows[name]) for name, known in levels.items()}
        return rows.fillna(medians).assign(**codes).to_numpy(float)

    def predict_coded(matrix: np.ndarray) -> Any:
        if not levels:
            return predict(matrix)
        rows = pd.DataFrame(matrix, columns=X.columns)
        return predict(
            rows.assign(**{name: known.take(rows[name].astype(int)) for name, known in levels.items()})
        )

    explainer = LimeTabularExplainer(
        coded(X),
        "regression",
        categorical_features=[X.columns.get_loc(name) for name in levels],
        feature_selection="none",
        random_state=seed,
    )

    def explain(row: np.ndarray) -> list[float]:
        weights = explainer.explain_instance(row, predict_coded, num_features=len(row)).local_exp[1]
        return [weight for _, weight in sorted(weights)]

    return lambda rows: [explain(row) for row in coded(rows)]
