"""Interactions, importances and surrogates of one fitted model."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from stability_audit.data.schema import Table
from stability_audit.effects.fitted.arguments import Arguments
from stability_audit.effects.glm.surrogates import GlobalSurrogates
from stability_audit.effects.importance.friedman import Interactions, most_interacting
from stability_audit.effects.importance.permutation import PermutationImportance
from stability_audit.effects.importance.slopes import Coefficients
from stability_audit.effects.importance.splits import TreeImportance
from stability_audit.effects.options import pair_of, positions
from stability_audit.effects.tables import EffectTables
from stability_audit.errors import InputError, require_count
from stability_audit.limits import require_within_limits
from stability_audit.models.offsets import at_rate

_FEWEST_SURROGATE_ROWS = 30


def h_statistic(
    fitted: Any,
    X: Table,
    pair: tuple[Hashable, Hashable],
    *,
    output: str = "auto",
    sample_weight: Any = None,
    max_rows: int | None = 1000,
    seed: int = 0,
) -> float:
    """Return Friedman's H²: the share of a pair's joint effect that its main effects do not explain.

    It is `var(PD_ab - PD_a - PD_b) / var(PD_ab)`, with each partial dependence taken at the rows' own values.
    With several classes, the variances are summed. H² can exceed 1, and it can be large for a pair that
    hardly matters, so read the `strength` from `interactions` too. Except for trees, the cost grows with the
    square of `max_rows`.

    Examples:
        >>> def product(table):
        ...     return table["bmi"] * table["bp"]
        >>> round(sa.effects.h_statistic(product, X - X.mean(), ("bmi", "bp")), 1)
        1.0
    """
    given = Arguments.of(fitted, X, output, sample_weight, max_rows, seed)
    effect = Interactions(given.schema, given.sample, [pair_of(given.schema, pair)])
    return float(effect.measure(given.examined())["pair_interactions.h_squared"][0])


def interactions(
    fitted: Any,
    X: Table,
    features: Sequence[Hashable] | None = None,
    *,
    pairs: Sequence[tuple[Hashable, Hashable]] | None = None,
    leading: int = 6,
    output: str = "auto",
    sample_weight: Any = None,
    max_rows: int | None = 300,
    seed: int = 0,
) -> EffectTables:
    """Measure how strongly features interact.

    Args:
        features: The features to measure. By default, a quick screen picks those that interact most.
        pairs: The pairs to measure. The default is all pairs of `features`.
        leading: How many features the screen picks.

    Returns:
        Three tables, by name or as attributes. `.plot.<name>()` draws each.

        - `pair_interactions`: each pair's `h_squared`, as in `h_statistic`. `strength` is the square root of
          its numerator, in the units of the output, and sets the `rank`.
        - `feature_interactions`: the same for each feature against all others. For the model `f`, H² is
          `var(f - PD_a - PD_others) / var(f)`.
        - `decomposition`: shares of the output's variance. "main effects" is the R² of the summed one-feature
          partial dependences, "pairs" is what the measured pairs add, and "rest" remains.

    Examples:
        >>> def score(table):
        ...     return table["bmi"] * table["bp"] + table["age"]
        >>> sa.effects.interactions(score, X, leading=3).pair_interactions.head(1).round(2)
          feature feature_2  strength  h_squared  rank
        0     bmi        bp     63.74       0.01     1
    """
    require_count("leading", leading, 2)
    given = Arguments.of(fitted, X, output, sample_weight, max_rows, seed)
    examined, named = given.examined(), [pair_of(given.schema, pair) for pair in pairs or ()]
    if features is None:
        chosen = most_interacting(examined.surface(2 * given.sample.rows.size), given.sample, leading, seed)
    else:
        chosen = positions(given.schema, features)
    effect = Interactions(given.schema, given.sample, named or list(combinations(chosen, 2)), chosen, True)
    return EffectTables(given.tables(effect, examined))


def permutation_importance(
    fitted: Any,
    X: Table,
    y: Any,
    features: Sequence[Hashable] | None = None,
    *,
    feature_sets: Mapping[Hashable, Sequence[Hashable]] | None = None,
    repeats: int = 5,
    sample_weight: Any = None,
    exposure: Any = None,
    deviance_power: float | None = None,
    output: str = "auto",
    max_rows: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Return how much the loss rises when each feature is shuffled.

    The loss is log loss for a classifier, Tweedie deviance with exposure or a log link, and otherwise squared
    error. The table gives the rise as a `difference` and as a `ratio`.

    Args:
        X, y: Rows that the model was not trained on, and their target.
        features: The features to shuffle. The default is all.
        feature_sets: Named sets of features to shuffle together. Use them for correlated features.
        repeats: The number of shuffles to average over.
        exposure: Each row's exposure. y then holds totals, and the model predicts rates.
        deviance_power: The Tweedie power. The default is 1 for whole-number targets, and otherwise 1.5.
        output: Pass "probability" to mark a plain function as a classifier.

    Examples:
        >>> fitted = Ridge().fit(X[:300], y[:300])
        >>> table = sa.effects.permutation_importance(fitted, X[300:], y[300:], ["age", "bmi", "bp"])
        >>> table[["feature", "ratio", "rank"]].round(2)
          feature  ratio  rank
        0     bmi   1.49     1
        1      bp   1.12     2
        2     age   1.00     3
    """
    require_count("repeats", repeats, 1)
    require_within_limits(repeats=repeats)
    given = Arguments.of(fitted, X, output, sample_weight, max_rows, seed)
    sets = {name: positions(given.schema, members) for name, members in (feature_sets or {}).items()}
    effect = PermutationImportance(given.schema, positions(given.schema, features), sets, repeats)
    observed = given.observed(y, sample_weight, exposure, deviance_power)
    if exposure is not None:
        given = replace(given, model=at_rate(given.model, given.sample.rows, observed))
    return given.tables(effect, given.examined(observed, seed))["permutation_importance"]


def tree_importance(fitted: Any, X: Table) -> pd.DataFrame:
    """Return each feature's split `gain` and `minimal_depth` in a tree model.

    The gain is summed over all splits, and the largest is scaled to 100. The minimal depth is the depth of a
    feature's first split, from 0 at the root, averaged over trees. A tree that never tests the feature counts
    with its own depth. Both figures come from training, and favour features with many distinct values. X only
    names the features.

    Examples:
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> tree = DecisionTreeRegressor(max_depth=2, random_state=0).fit(X, y)
        >>> sa.effects.tree_importance(tree, X).head(2).round()
          feature   gain  minimal_depth  rank
        0      s5  100.0            0.0     1
        1     bmi   49.0            1.0     2
    """
    given = Arguments.of(fitted, X, max_rows=1000)
    tables = given.tables(TreeImportance(given.schema))
    if not tables:
        raise InputError("The model has no trees that can be read. Use permutation_importance instead.")
    return tables["tree_importance"]


def coefficients(fitted: Any, X: Table) -> pd.DataFrame:
    """Return a linear model's slopes in the units of X's own columns, whatever scaler comes first.

    `coefficient` is the slope per unit, and `per_deviation` the slope per standard deviation. For a date,
    read the second, since its unit is the tick of its dtype. A category's coefficient is its difference from
    the commonest category. A feature behind a spline or in a product gets NaN.

    Examples:
        >>> sa.effects.coefficients(model, X).head(3).round(2)
          feature level  coefficient  per_deviation
        0     age   NaN        -0.03          -0.43
        1     sex   NaN       -22.61         -11.28
        2     bmi   NaN         5.64          24.89
    """
    given = Arguments.of(fitted, X)
    tables = given.tables(Coefficients(given.sample, given.varying(positions(given.schema, None), 10)))
    if not tables:
        raise InputError("The model is not linear. Use surrogate for the linear model that is nearest to it.")
    return tables["coefficients"]


def surrogate(
    fitted: Any,
    X: Table,
    features: Sequence[Hashable] | None = None,
    *,
    depth: int = 3,
    output: str = "auto",
    sample_weight: Any = None,
    max_rows: int | None = 10_000,
    seed: int = 0,
) -> EffectTables:
    """Fit a small tree and a linear model that imitate the model's output.

    Args:
        features: The features that they may use. The default is all.
        depth: The depth of the tree.

    Returns:
        Four tables, by name or as attributes. `.plot.<name>()` draws each.

        - `surrogate`: each one's `fidelity`, the R² against the model's output on a held-out third of X. A
          surrogate with a low fidelity says little about the model.
        - `surrogate_rules`, `surrogate_features`: the tree's leaves, and each feature's part in it.
        - `surrogate_terms`: the linear model's coefficients.

    Examples:
        >>> sa.effects.surrogate(model, X, depth=2).surrogate.round(1)
             kind  fidelity
        0    tree       0.7
        1  linear       1.0
    """
    require_count("depth", depth, 1)
    given = Arguments.of(fitted, X, output, sample_weight, max_rows, seed)
    if len(given.sample) < _FEWEST_SURROGATE_ROWS:
        raise InputError(f"A surrogate needs {_FEWEST_SURROGATE_ROWS} rows, but X has {len(given.sample)}.")
    shuffled = given.sample[np.random.default_rng(seed).permutation(len(given.sample))]
    grids = given.varying(positions(given.schema, features), 19)
    return EffectTables(given.tables(GlobalSurrogates(shuffled, grids, depth)))
