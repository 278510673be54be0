"""The tariff against the GLMs written by hand, on samples and on the whole table."""

from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import stability_audit as sa
from experiments.insurance.by_hand import AGE_BANDS, BASELINES, fitted_rates
from stability_audit.data.observations import Observations
from stability_audit.data.task import Rate
from stability_audit.effects.glm.bands import bands_of
from stability_audit.effects.glm.judging import Judge
from stability_audit.plots.style import style

SAMPLE_ROWS, TEST_SHARE = 50_000, 0.2
# None of these samples had a part in choosing the method's constants.
SEEDS = range(201, 207)
AMOUNTS = {"exposure": "Exposure", "groups": "profile"}
# An audit finds the profiles itself, as copies. Then one fold can stand for all five.
AUDIT = {"y": "ClaimNb", "exposure": "Exposure", "explainers": ["shap"], "track": False}


def samples(table: pd.DataFrame, n_jobs: int) -> None:
    """Each is judged on its own test rows, and more exactly on all policies that it did not learn from."""
    for seed in SEEDS:
        places = _places(table, seed)
        drawn, learn = places < SAMPLE_ROWS, places < SAMPLE_ROWS * (1 - TEST_SHARE)
        effects = ["permutation_importance", "interactions"]
        result = sa.audit(
            "boosting",
            table[learn].drop(columns="profile"),
            refits=6,
            effects=effects,
            n_jobs=n_jobs,
            **AUDIT,
        )
        print(f"\nSample {seed}")
        tariff = _tariff(result, table[drawn], ~learn[drawn])
        unpaired = _tariff(result, table[drawn], ~learn[drawn], max_pairs=0)
        tests = {"its test rows": drawn & ~learn, "all other rows": ~learn}
        _against_baselines({"tariff": tariff, "without pairs": unpaired}, table, learn, tests)


def whole(table: pd.DataFrame, n_jobs: int, out: Path | None, figures: Path) -> None:
    learn = _places(table, 0) < len(table) * (1 - TEST_SHARE)
    if out and out.exists():
        result = sa.load(out)
    else:
        effects = sa.effects.Effects(["auto", "interactions"], leading=9, rows=5_000)
        options = {"refits": 10, "effects": effects, "n_jobs": n_jobs, "out": out}
        result = sa.audit("boosting", table[learn].drop(columns="profile"), **options, **AUDIT)
    print(f"\nThe whole table: {learn.sum()} rows audited, {(~learn).sum()} set aside\n{result}")
    _print(result.effects.decomposition)
    tariff = _tariff(result, table, ~learn)
    _print(tariff.glm_choice)
    _print(tariff.lift)
    _against_baselines({"tariff": tariff}, table, learn, {"its test rows": ~learn})
    _draw(tariff, figures)


def _places(table: pd.DataFrame, seed: int) -> np.ndarray:
    """For each row, how many rows come before its profile in a random order of profiles."""
    sizes = np.bincount(table["profile"])
    order, before = np.random.default_rng(seed).permutation(len(sizes)), np.empty_like(sizes)
    before[order] = sizes[order].cumsum() - sizes[order]
    return before[table["profile"]]


def _tariff(
    result: sa.AuditResult, table: pd.DataFrame, test: np.ndarray, **options: int
) -> sa.effects.Tariff:
    start = process_time()
    tariff = sa.effects.to_glm(result, "boosting", table, "ClaimNb", test=test, **AMOUNTS, **options)
    print(f"{tariff}\nto_glm took {process_time() - start:.1f} CPU seconds")
    return tariff


def _against_baselines(
    tariffs: dict[str, sa.effects.Tariff],
    table: pd.DataFrame,
    learn: np.ndarray,
    tests: dict[str, np.ndarray],
) -> None:
    rates = {name: tariff.predict(table) for name, tariff in tariffs.items()}
    for name, terms in BASELINES.items():
        rates[name], count = fitted_rates(terms, table, learn)
        print(f"{name}: {count} coefficients")
    print("Rates of all policies")
    _print(pd.DataFrame(rates).quantile([0, 0.001, 0.999, 1]).T.reset_index())
    years = table["Exposure"].to_numpy()
    observed = Observations(Rate(1), table["ClaimNb"].to_numpy(float), exposure=years)
    ages = bands_of(table["DrivAge"], years, 0, AGE_BANDS)
    for title, test in tests.items():
        rows = np.flatnonzero(test)
        judge = Judge(observed[rows], table["profile"].to_numpy()[rows], years[learn].sum())
        own = {name: each[rows] for name, each in rates.items()}
        better = min(BASELINES, key=lambda name: judge.observed.loss(own[name]))
        print(f"On {title}, against the {better}")
        _print(judge.compared(own, better))
        for name in ("tariff", better):
            _print(judge.by_level(own[name], table[test], [ages]).assign(feature=name))


def _print(table: pd.DataFrame) -> None:
    print(table.to_string(index=False, float_format="{:.4g}".format), flush=True)


def _draw(tariff: sa.effects.Tariff, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with style():
        factors = Figure(figsize=(13, 7.5), layout="constrained")
        terms = [*tariff.features[:5], tariff.pairs[0]]
        for term, part in zip(terms, factors.subfigures(2, 3).flat, strict=True):
            tariff.plot.rating_table(term, ax=part.add_subplot())
        checks = Figure(figsize=(13, 4.4), layout="constrained")
        first, second, third = (part.add_subplot() for part in checks.subfigures(1, 3).flat)
        tariff.plot.glm_choice(ax=first)
        tariff.plot.actual_expected("DrivAge", ax=second)
        tariff.plot.lift(ax=third)
    factors.savefig(folder / "factors.png", dpi=90)
    checks.savefig(folder / "checks.png", dpi=90)
