"""From black box to tariff: the audit proposes terms, held-out folds choose, and test rows judge."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.dataset import Dataset
from stability_audit.data.observations import Observations
from stability_audit.data.schema import Floats, Ints, Schema, Table, as_frame
from stability_audit.data.task import SCORES, Quantile
from stability_audit.effects.glm import shapes
from stability_audit.effects.glm.bands import COARSE, FEWEST_CLAIMS, FINE, Bands, bands_of
from stability_audit.effects.glm.checking import Wishes, audited_data, omitted, require_served, unseen_rows
from stability_audit.effects.glm.choosing import Chooser
from stability_audit.effects.glm.judging import Judge
from stability_audit.effects.glm.model import Glm, Key, Portfolio, Term
from stability_audit.effects.glm.rating import Rating, merged, term_name
from stability_audit.effects.glm.tariff import CHOSEN, PLAIN, Tariff
from stability_audit.errors import InputError, require_count
from stability_audit.models.predictor import Predictor
from stability_audit.privacy import FEWEST_PEOPLE
from stability_audit.resampling import folds
from stability_audit.resampling.draws import Pool, derived_seed

_MOST_FEATURES = 40
_TRIED_FOR_EACH_PAIR = 4
_MOST_FOLDS = 10
_PAIRS_OF_HALVES = 15


def to_glm(
    result: Any,
    model: Any,
    X: Table,
    y: Any,
    *,
    test: Any,
    groups: Any = None,
    sites: Any = None,
    time: Any = None,
    sample_weight: Any = None,
    exposure: Any = None,
    include: Iterable[Hashable] = (),
    exclude: Iterable[Hashable] = (),
    bands: Mapping[Hashable, Any] | None = None,
    max_pairs: int = 3,
    seed: int = 0,
) -> Tariff:
    """Build a tariff from an audit: a GLM with banded features and a rating table.

    Counts get a Poisson GLM and costs a Tweedie GLM of power 1.5, both with a log link. Two classes get
    factors on the odds, and other regressions get coefficients to add. Other tasks and quantile models are
    refused. The whole job is shown in docs/guides/build-a-tariff.md.

    **How terms are chosen**

    - Numbers are cut at round values by exposure, more finely in the tails. A band or category needs 10
      expected claims, or as much evidence. Rarer categories are pooled as "(other)".
    - The audit's 40 most important features are tried, and then its `4 * max_pairs` strongest pairs. A number
      gets steps and slopes over its bands, and categories are split into groups. Both features of a pair keep
      their main effects.
    - A term gets in if it lowers the loss on held-out folds: by half a standard error for a feature, and by
      one for a pair. The folds respect sites, groups and time, and each picks its own steps and slopes.
    - The outer 5% at each end of a number may get one more coefficient, if that lowers Akaike's criterion and
      does not clearly raise the held-out loss.

    **Limits**

    - Standard errors and ranges take the bands as given, so they leave out the uncertainty of choosing them.
    - A useless feature gets in up to one time in ten, and about one tail in six bends by chance. A weak
      feature can stay out, so `include` those that you know to matter.
    - Factors need not rise or fall steadily. Where they must, give wider `bands`.
    - On a few hundred rows, or with smooth effects and little noise, a plain GLM can do better.

    Args:
        result: An audit of `model` on the rows outside `test`, with the effects "permutation_importance" and
            "interactions".
        model: The model that was audited. It is trained again here, as the black box to compare with.
        X, y: All rows, the test rows included.
        test: True for each test row. These rows only score the tariff.
        groups, sites, time, sample_weight, exposure: As in the audit, but for all rows. Leaving out the
            audit's exposure is an error. Leaving out another gives a warning, and then only features that
            mattered in nearly all refits are tried.
        include: Features to keep, whether or not they lower the loss.
        exclude: Features to keep out of the GLM and its pairs. The black box still has them.
        bands: Features to keep with exactly these bands. For a number, list the values at which a new band
            starts. For a category, list the groups that share a factor: `{"zone": [["A", "B"], ["C"]]}`.
            Categories that you do not name become "(other)".
        max_pairs: The most pairs of features.
        seed: The seed of the folds, the refits and the black box.

    Returns:
        A `sa.effects.Tariff`.

    Examples:
        >>> test = np.arange(len(X)) % 5 == 0
        >>> effects = ["permutation_importance", "interactions"]
        >>> quick = {"explainers": "shap", "subjects": 30, "refits": 4, "track": False, "n_jobs": 1}
        >>> audited = sa.audit("linear", X[~test], y[~test], effects=effects, **quick)
        >>> bands = {"bmi": [25, 30]}
        >>> tariff = sa.effects.to_glm(audited, "linear", X, y, test=test, bands=bands, max_pairs=0)
        >>> tariff.rating_table.query("term == 'bmi'")[["level", "coefficient"]].round()
                    level  coefficient
        1        under 25        -32.0
        2  25 to under 30          0.0
        3     30 and over         29.0
        4       (missing)         -8.0
    """
    from stability_audit.data.dependence import grouped
    from stability_audit.models.autologging import autolog_paused
    from stability_audit.models.training import Recipe

    require_count("max_pairs", max_pairs, 0)
    require_count("seed", seed, 0)
    companions = {"groups": groups, "sites": sites, "time": time, "sample_weight": sample_weight}
    data = audited_data(result, X, y, companions | {"exposure": exposure})
    unseen, frame, schema = unseen_rows(result, data, test), as_frame(data.X), data.schema()
    wishes = Wishes.of(frame, schema, include, exclude, bands)
    blind = bool(omitted(result.record, companions))
    learn, judged, rows = np.flatnonzero(~unseen), np.flatnonzero(unseen), schema.encode(data.X)

    with autolog_paused():
        black_box = Recipe(model, data, schema).train(learn, learn, seed, "auto")
    observed = _as_modelled(data.observed, black_box)
    independent = bool(result.record.settings.get("independent"))
    training = grouped(_part(data, learn), schema, rows[learn], independent=independent).data
    portfolio, learnt, tested = Portfolio(observed[learn]), frame.iloc[learn], frame.iloc[judged]

    def banded(position: int, shares: Floats = FINE) -> Bands:
        least = portfolio.amounts.sum() * max(FEWEST_CLAIMS / portfolio.claims, FEWEST_PEOPLE / len(learn))
        return bands_of(
            learnt.iloc[:, position], portfolio.amounts, least, wishes.bands.get(position), shares
        )

    features, pairs = _proposed(result.effects, schema, wishes, blind=blind)
    fine = {position: banded(position) for position in features}
    for position in wishes.forced:
        if np.count_nonzero(fine[position].weights) < 2 or not shapes.saturated(fine[position]).size:
            raise InputError(
                f"{schema.names[position]!r} has no two bands with enough exposure. Give it bands, or "
                "leave it out."
            )
    chooser = Chooser.of(portfolio, learnt, fine, *_folds(training, seed))
    constant, mains = chooser.glms[-1], chooser.choose_features(wishes.forced)
    glm = chooser.choose_pairs(pairs[: _TRIED_FOR_EACH_PAIR * max_pairs], max_pairs)
    rating = Rating.of(glm, fine)

    categories = {j: fine.get(j) or banded(j) for j in np.flatnonzero(schema.categorical).tolist()}
    plain, plain_margin = _plain(constant, frame, rows, learn, categories)
    margin = rating.margin(tested)
    models = {
        "constant": (constant, np.full(len(judged), portfolio.level)),
        PLAIN: (plain, plain_margin[judged]),
        "chosen features": (mains, Rating.of(mains, fine).margin(tested)),
        CHOSEN: (glm, margin),
    }
    judge = Judge(observed[judged], data.units[judged], portfolio.amounts.sum())
    responses = {name: portfolio.family.response(own) for name, (_, own) in models.items()}
    comparison = judge.compared(responses | {"black box": black_box.response(rows[judged])}, PLAIN)
    comparison.insert(1, "coefficients", pd.array([*(one.size for one, _ in models.values()), None], "Int64"))
    table = rating.table(glm, learnt, training.units, map(glm.on, _halves(training, seed)))
    expected, checked = portfolio.family.mean(margin), [*features, *sorted(wishes.excluded)]
    tables = {
        "rating_table": table,
        "glm_terms": merged(table),
        "glm_choice": _choice(chooser, schema, wishes),
        "glm_comparison": comparison,
        "actual_expected": judge.by_level(expected, tested, (banded(j, COARSE) for j in checked)),
        "lift": judge.lift(expected),
    }
    for one in tables.values():
        one.attrs |= {"loss": observed.task.loss_name, "link": portfolio.family.link}
    return Tariff(tables, rating, frame.columns)


def _as_modelled(observed: Observations, model: Predictor) -> Observations:
    """With the task that the model turns out to have: a training function declares none."""
    if model.score:
        require_served(SCORES[model.score])
    if model.quantile:
        require_served(Quantile(model.quantile))
    return observed.with_link() if model.linked else observed


def _part(data: Dataset, rows: Ints) -> Dataset:
    names = ("y", "groups", "sites", "weights", "exposure", "time", "moments")
    parts = {name: part.take(rows) for name in names if (part := getattr(data, name)) is not None}
    return replace(data, X=data.rows(rows), **parts)


def _proposed(
    tables: Mapping[str, pd.DataFrame], schema: Schema, wishes: Wishes, *, blind: bool
) -> tuple[list[int], list[Key]]:
    """The features to try, the forced ones and then by importance, and their pairs by strength.

    Folds that are `blind` to the audit's groups would reward a feature that only names the group, so then
    a feature must have mattered on the audit's own folds.
    """
    position = {str(name): index for index, name in enumerate(schema.names)}
    importance, strengths = tables["permutation_importance"], tables["pair_interactions"]
    importance = importance[~importance["is_set"]]
    # A shared audit may rank only the first few.
    ranked = list(dict.fromkeys([*(position[name] for name in importance["feature"]), *position.values()]))
    proven = {position[name] for name in importance.loc[importance["low"] > 0, "feature"]}
    free = [j for j in ranked if j not in wishes.forced | wishes.excluded and (j in proven or not blind)]
    features = [j for j in ranked if j in wishes.forced] + free[:_MOST_FEATURES]
    strengths = strengths.sort_values("strength", ascending=False, kind="stable")
    pairs: list[Key] = [(position[a], position[b]) for a, b in strengths[["feature", "feature_2"]].to_numpy()]
    return features, [pair for pair in pairs if set(pair) <= set(features)]


def _folds(data: Dataset, seed: int) -> tuple[Ints, list[folds.Split]]:
    """What is held out whole, as a code for each row, and the folds. Many sites share a few."""
    units, sites = data.units, None
    if data.sites is not None and data.sites.nunique() > 1:
        units = pd.factorize(data.sites)[0]
        sites = pd.Series(units % _MOST_FOLDS, data.ids)
    return units, folds.split(replace(data, sites=sites), None, derived_seed(seed, "tariff"))


def _halves(data: Dataset, seed: int) -> Iterator[Ints]:
    pool = Pool.of(data, np.arange(len(data)))
    for number in range(_PAIRS_OF_HALVES):
        sides = pool.deal(2, derived_seed(seed, "halves", number))
        yield from (np.flatnonzero(sides == side) for side in (0, 1))


def _plain(
    constant: Glm, frame: pd.DataFrame, rows: Floats, learn: Ints, categories: Mapping[int, Bands]
) -> tuple[Glm, Floats]:
    """A straight line for each number and a factor for each level, with the margin of every row."""
    terms = {}
    for position, values in enumerate(rows.T):
        known = np.isfinite(values)
        if bands := categories.get(position):
            terms[position,] = Term(bands.cells(frame.iloc[:, position]), shapes.saturated(bands))
        elif len(seen := values[learn][known[learn]]):
            line = np.where(known, values - seen.mean(), 0) / (seen.std() or 1)
            columns = np.column_stack([line, ~known])
            terms[position,] = Term(np.arange(len(rows)), columns[:, columns[learn].any(axis=0)])
    glm = constant.changed({key: replace(term, cells=term.cells[learn]) for key, term in terms.items()})
    effects = (glm.effects(key)[term.cells] for key, term in terms.items() if term.size)
    return glm, sum(effects, np.full(len(rows), glm.effects(())[0]))


def _choice(chooser: Chooser, schema: Schema, wishes: Wishes) -> pd.DataFrame:
    terms, lines = chooser.glms[-1].terms, []
    for key, payoff in chooser.payoffs.items():
        if key not in terms and payoff.pays:
            outcome = "beyond max_pairs"
        elif key not in terms:
            outcome = "too little data" if np.isnan(payoff.gain) else "no clear gain"
        elif len(key) == 1 and key[0] in wishes.forced:
            outcome = "forced in"
        else:
            outcome = "chosen" if payoff.pays else "kept for a pair"
        size = terms[key].size if key in terms else 0
        lines.append((term_name(schema.names[list(key)]), outcome, size, payoff.gain, payoff.std_error))
    lines += [(str(schema.names[j]), "forced out", 0, np.nan, np.nan) for j in sorted(wishes.excluded)]
    return pd.DataFrame(lines, columns=["term", "outcome", "coefficients", "gain", "std_error"])
