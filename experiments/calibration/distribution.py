"""False alarms and detection rates of an explainer's out-of-distribution checks, on real tables."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.model_selection import GroupShuffleSplit

from benchmarks.timing import print_table
from stability_audit.data.schema import Schema
from stability_audit.errors import InputError
from stability_audit.shipping.profile import MIN_BATCH_SIZE, TrainingProfile

_SPLIT_COUNT, _MAX_TEST_ROW_COUNT, _BATCH_COUNT, _MAX_RESCALED_COLUMN_COUNT = 10, 20_000, 20, 10
_FACTORS = (100, 0.01, 10, 0.1)


def _load_tables(data_directory: Path | None) -> Iterator[tuple[str, pd.DataFrame, pd.Series | None, float]]:
    """Yield each table's name, its features, its groups and the share of it to train on."""
    yield "diabetes", load_diabetes(as_frame=True, scaled=False).data, None, 0.5
    yield "breast cancer", load_breast_cancer(as_frame=True).data, None, 0.5
    if data_directory is None:
        return
    heart = pd.read_csv(data_directory / "heart_disease_4sites.csv")
    yield "heart", heart.drop(columns=["disease", "site"]), None, 0.5
    visits = pd.read_csv(data_directory / "parkinsons_telemonitoring.csv")
    X = visits.drop(columns=["subject", "motor_UPDRS", "total_UPDRS"])
    yield "Parkinsons, by patient", X, visits["subject"], 0.5
    brains = pd.read_csv(data_directory / "abide1_male_controls_378.csv.gz")
    yield "ABIDE", brains.drop(columns=["subject", "site", "age"]), None, 0.5
    policies = pd.read_csv(data_directory / "freMTPL2freq.csv.gz").drop(columns=["IDpol", "ClaimNb"])
    for share in 0.0015, 0.03:
        yield "insurance", policies, None, share


def _is_rejected(profile: TrainingProfile, schema: Schema, rows: pd.DataFrame) -> bool:
    try:
        profile.check_rows(schema, rows)
    except InputError:
        return True
    return False


def _measure_table(name: str, X: pd.DataFrame, groups: pd.Series | None, share: float) -> list[str]:
    rng, schema = np.random.default_rng(0), Schema.of(X)
    people = np.arange(len(X)) if groups is None else groups.to_numpy()
    splitter = GroupShuffleSplit(_SPLIT_COUNT, train_size=share, random_state=0)
    results = []
    for train_indices, test_indices in splitter.split(X, groups=people):
        profile = TrainingProfile.from_training(schema, X.iloc[train_indices], people[train_indices])
        rows = X.iloc[rng.permutation(test_indices)[:_MAX_TEST_ROW_COUNT]]
        is_flagged = profile.check_rows(schema, rows)
        batches = (rows.sample(MIN_BATCH_SIZE, random_state=rng) for _ in range(_BATCH_COUNT))
        rejected_share = np.mean([_is_rejected(profile, schema, batch) for batch in batches])
        batch = rows[:100]
        columns = rng.permutation(schema.names[~schema.categorical])[:_MAX_RESCALED_COLUMN_COUNT]
        detected_shares = [
            np.mean([_is_rejected(profile, schema, batch.assign(**{c: batch[c] * factor})) for c in columns])
            for factor in _FACTORS
        ]
        flagged_shares = is_flagged.any(axis=1).mean(), is_flagged.mean()
        results.append([len(train_indices), *flagged_shares, rejected_share, *detected_shares])
    row_count, flagged_rows, flagged_cells, rejected, *detected = np.mean(results, axis=0)
    return [
        name,
        f"{row_count:,.0f} x {X.shape[1]}",
        f"{flagged_rows:.2%}",
        f"{flagged_cells:.3%}",
        f"{rejected:.1%}",
        *(f"{share:.0%}" for share in detected),
    ]


def report(data_directory: Path | None) -> None:
    header = ["Table", "Training", "Rows flagged", "Cells flagged", "Batches rejected"]
    print_table(
        [*header, *(f"Detected x{factor}" for factor in _FACTORS)],
        (_measure_table(*table) for table in _load_tables(data_directory)),
    )
