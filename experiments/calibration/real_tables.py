"""Verdicts on real tables, for each preset."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import stability_audit as sa
from benchmarks.timing import print_table
from experiments.calibration.common import audit

PRESETS = {name: name for name in ("linear", "forest", "boosting", "mlp")}


def _cases(data: Path | None) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    """Each table's name, its models, and the arguments of their audits."""
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    yield "diabetes", PRESETS, {"X": X, "y": y}
    if data is None:
        return
    heart = pd.read_csv(data / "heart_disease_4sites.csv")
    X = heart.drop(columns=["disease", "site"])
    models = PRESETS | {"plain logistic": _plain_logistic(X)}
    yield "heart, by site", models, {"X": X, "y": heart["disease"], "sites": heart["site"]}
    visits = pd.read_csv(data / "parkinsons_telemonitoring.csv")
    X = visits.drop(columns=["subject", "motor_UPDRS", "total_UPDRS"])
    arguments = {"X": X, "y": visits["total_UPDRS"], "groups": visits["subject"], "refits": 10}
    yield "Parkinsons, by patient", PRESETS, arguments


def _plain_logistic(X: pd.DataFrame) -> Pipeline:
    """What one writes by hand: scikit-learn's defaults, with far less penalty than the preset."""
    text = (OneHotEncoder(handle_unknown="ignore"), list(X.select_dtypes(exclude="number")))
    columns = make_column_transformer(text, remainder=make_pipeline(SimpleImputer(), StandardScaler()))
    return make_pipeline(columns, LogisticRegression(max_iter=500))


def _figures(verdict: sa.Verdict) -> list[str]:
    own = verdict.checks.query("site == ''").set_index("check")
    sites = verdict.checks.query("site != ''").nsmallest(2, "value")
    return [
        verdict.status,
        "{value:z.2f} ({low:z.2f} to {high:z.2f})".format(**own.loc["replicability"]),
        *(f"{own.loc[check, 'value']:z.2f}" for check in ("tail_replicability", "skill")),
        f"{verdict.top_reason_survival:.0%}",
        ", ".join(f"{row.site} {row.value:z.2f}" for row in sites.itertuples()),
    ]


def report(data: Path | None) -> None:
    figures = ["Median replicability", "10th percentile", "Skill", "Top reason kept", "Weakest sites"]
    rows = (
        [table, name, *_figures(audit(model, **arguments).verdict)]
        for table, models, arguments in _cases(data)
        for name, model in models.items()
    )
    print_table(["Table", "Model", "Verdict", *figures], rows)
