"""`sa.remedies` on tables whose cure is known."""

import tomllib
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.tree import DecisionTreeRegressor

import stability_audit as sa
from stability_audit.api.audit import Planned
from stability_audit.remedy import candidates
from stability_audit.remedy.standing import Standing
from stability_audit.stats.measures import GATES
from stability_audit.verdict.checks import Check
from tests.samples import QUICK

rng = np.random.default_rng(0)
FACTORS = rng.normal(size=(400, 5))
# Each of five things is measured three times. Least squares may credit any of the three, and a ridge all.
X = pd.DataFrame(
    FACTORS.repeat(3, axis=1) + 0.05 * rng.normal(size=(400, 15)),
    columns=[f"{thing}{copy}" for thing in "abcde" for copy in range(3)],
)
Y = pd.Series(FACTORS @ [1, -1, 1, 1, -1] + rng.normal(size=400), name="y")
APART = pd.DataFrame(FACTORS, columns=list("abcde"))
OPTIONS = QUICK | {"refits": 12, "subjects": 60}


def search(model, X=X, y=Y, **options):
    return sa.remedies(model, X, y, **OPTIONS | options)


def least_squares(X, y):
    return LinearRegression().fit(X, y)


@pytest.fixture(scope="module")
def found():
    return search(LinearRegression(), feature_sets={"all": list(X)[2:]})


@pytest.fixture(scope="module")
def summed():
    return search(least_squares)


def test_the_simplest_passing_recipe_is_confirmed_on_fresh_splits(found):
    assert (found.original.verdict.status, found.status) == ("fail", "pass")
    assert found.table.loc[found.best, "cost"] == 1
    assert "+" not in found.best
    assert not found.audit.subjects.equals(found.original.subjects)
    assert found.audit.record.refits == 12
    again = sa.audit(found.recipe, X, Y, **OPTIONS | found.options, seed=found.audit.record.seed)
    np.testing.assert_array_equal(again.attributions["shap"], found.audit.attributions["shap"])


def test_a_giant_set_is_no_remedy(found):
    assert found.table.loc["your sets", "outcome"] == "sums lose too much detail"


def test_the_change_in_skill_is_that_of_the_same_rows():
    found = search(Ridge(1e4), APART, candidates={"plain": Ridge()}, policy={"min_skill": 0.5})
    plain = sa.audit(Ridge(), APART, Y, **OPTIONS, seed=found.audit.record.seed)
    shrunk = sa.audit(Ridge(1e4), APART, Y, **OPTIONS, seed=found.audit.record.seed)
    expected = plain.accuracy.loc["skill", "value"] - shrunk.accuracy.loc["skill", "value"]
    assert found.best == "plain"
    assert found.table.loc["plain", "skill_change"] == pytest.approx(expected)


def test_a_training_function_gets_the_remedies_that_need_no_look_inside(summed):
    assert (summed.status, summed.best, summed.recipe) == ("pass", "summed", least_squares)
    assert sorted(summed.options["summed"].values()) == [list(X.filter(like=thing)) for thing in "abcde"]


@pytest.mark.filterwarnings("ignore:This explainer has not passed")  # the search knew of no reason codes
def test_the_recipe_is_ready_to_ship(summed):
    explainer = sa.StableExplainer(summed.recipe, sa.ReasonCodes(count=2), **OPTIONS | summed.options).fit(
        X, Y
    )
    assert explainer.audit_.summary.loc["shap", "replicability_median"] > 0.9
    assert set(explainer.reasons(X[:40])["code"]) - {"No stable reason"} == set(summed.options["summed"])


def test_the_saved_recipe_holds_the_options_and_names_those_that_it_cannot(tmp_path):
    found = search(
        Ridge(),
        APART,
        groups=[f"person {row}" for row in range(400)],
        reason_codes=sa.ReasonCodes(count=np.int64(2), codes={'The "first". two': APART.columns[:2]}),
        policy=sa.Policy(min_reason_survival=None),
        input_noise={"a": np.float32(0.5), "b": "5%"},
        resampling=sa.Subsample(0.8),
        subjects=None,
        budget=3,
    )
    text = (found.save(tmp_path) / "recipe.toml").read_text()
    saved = tomllib.loads(text)
    assert sa.ReasonCodes(**saved["reason_codes"]) == sa.ReasonCodes(
        2, codes={'The "first". two': ["a", "b"]}
    )
    assert saved["policy"] == {"min_reason_survival": False}
    assert saved["input_noise"] == {"a": 0.5, "b": "5%"}
    assert (saved["resampling"], saved["subjects"], saved["effects"]) == ("subsample:0.8", "all", "none")
    assert not saved.keys() & {"n_jobs", "track", "groups"}
    assert "as flags: groups." in text
    assert "person" not in text


def test_seeds_are_averaged_where_they_are_the_cause():
    def shaky(X, y, seed):
        model = Ridge().fit(X, y)
        model.coef_ += np.random.default_rng(seed).normal(size=5)
        return model

    found = search(shaky, APART, budget=20)
    assert (found.original.verdict.cause, found.best, found.status) == ("seed", "averaged", "pass")
    assert (found.recipe.estimator, found.recipe.members) == (shaky, 10)
    assert "bagged" not in found.table.index


def test_a_noisy_explainer_gets_more_samples():
    found = search(Ridge(), APART, explainers=sa.Lime(samples=20), budget=40)
    assert (found.original.verdict.cause, found.best) == ("explainer", "more samples")
    assert found.options == {"sample_factor": 20}


def test_a_model_that_passes_is_left_alone():
    found = search(Ridge(), APART)
    assert (found.best, found.status, found.spent, found.options) == ("original", "pass", 1, {})
    assert found.audit is found.original


def test_stable_but_worse_models_are_no_remedy():
    own = {"constant": DummyRegressor(), "shrunk": Ridge(1e4), "broken": Ridge(solver="no such")}
    with pytest.warns(sa.AuditWarning, match="'broken' is left out"):
        found = search(LinearRegression(), candidates=own)
    outcomes = found.table.loc[list(own), "outcome"].tolist()
    assert outcomes == ["explains nothing", "less accurate", "could not be trained"]
    assert found.table.loc["shrunk", "replicability"] > 0.9
    assert found.table.loc["shrunk", "fits"] == 5
    assert found.status == "pass"


def test_a_candidate_keeps_the_task_of_the_model():
    grades = pd.qcut(Y, 5, labels=False)  # with a function alone, these would count as classes
    found = search(Ridge(1e4), APART, grades, candidates={"mine": least_squares}, policy={"min_skill": 0.3})
    assert found.audit.record.task == found.original.record.task == "regression"
    assert (found.best, found.status, found.options) == ("mine", "pass", {"task": "regression"})


def test_a_candidate_with_the_name_of_a_remedy_has_its_own_row():
    found = search(LinearRegression(), candidates={"regularised 1": Ridge(1e5), "summed": Ridge(1e5)})
    own = found.table[found.table["change"] == "your own candidate, Ridge"]
    assert own["outcome"].tolist() == ["less accurate"] * 2
    assert found.table.loc["summed", "skill_change"] == 0


def test_the_recipe_of_an_ensemble_is_not_averaged_again():
    options = OPTIONS | {"ensemble": 2}
    found = search(Ridge(), APART, **options)
    again = sa.audit(found.recipe, APART, Y, **options | found.options)
    assert again.record.model == found.audit.record.model == "Averaged(Ridge)"


@pytest.mark.parametrize("own", [{}, {"monotone_constraints": [1, 0, 0, 0, 0]}])
def test_a_models_own_constraints_are_never_replaced(own):
    setup = Planned.of(LGBMRegressor(**own), APART, Y, OPTIONS).setup
    diagnosis = pd.Series({"explainer_share": 0, "seed_share": 0, "data_share": 1})
    names = [each.name for each in candidates.costlier(candidates.original(setup), setup, diagnosis, 10)]
    assert ("monotone" in names) == (not own)


@pytest.mark.filterwarnings("ignore::stability_audit.AuditWarning")
def test_a_candidate_that_puts_nobody_beyond_the_cutoff_does_not_end_the_search():
    def capped(X, y):
        model = Ridge(30).fit(X, y)
        return lambda rows: np.minimum(model.predict(rows), 3.9)

    rule = sa.ReasonCodes(count=1, cutoff=4.0, direction="up")
    policy = {"min_reason_survival": False, "min_replicability": 0.5}
    found = search(LinearRegression(), candidates=[capped], reason_codes=rule, policy=policy, background=10)
    assert found.table.loc["capped", "outcome"] == "changes too many decisions"


def test_on_noise_nothing_passes():
    found = search(Ridge(), y=np.random.default_rng(1).normal(size=400))
    assert found.status == "fail"
    assert "pass" not in set(found.table["status"])
    assert found.rows_needed is None


def test_reason_codes_must_pass_too():
    found = search(
        LinearRegression(), reason_codes=sa.ReasonCodes(count=1), policy={"min_reason_survival": 0.97}
    )
    # A ridge steadies the pattern, but of five equal things, which comes first stays partly chance.
    assert found.table.loc["regularised 2", "replicability"] > 0.9
    assert found.table.loc["regularised 2", "outcome"].startswith("reason survival")
    assert found.status != "pass"
    assert "other reason codes: the shaky reasons withheld" in " ".join(found.sentences)


def test_a_dead_end_names_the_next_steps():
    def fickle(X, y):
        """Good on the search's few fits, and poor in its full audit."""
        calls.append(None)
        return Ridge(30 if len(calls) <= 5 else 1e5).fit(X, y)

    calls, policy = [], {"min_reason_survival": 0.99, "min_replicability": 0.5}
    own = {"fickle": fickle, "mild": Ridge(3)}
    options = {"reason_codes": sa.ReasonCodes(count=2), "policy": policy, "summed": {"a": ["a0", "a1"]}}
    found = search(least_squares, candidates=own, budget=3, **options)
    said = " ".join(found.sentences)
    assert (found.headline, found.best) == ("No candidate passes.", "original")
    assert "A full audit of 'fickle' showed no clear gain" in said
    assert "most promising candidate without a full audit is 'mild'" in said
    assert "fewer reasons (count=1), or the shaky reasons withheld (min_confidence=0.99)" in said


def test_dominating_candidate_is_audited_when_nothing_passes():
    X, y = (part[:200] for part in load_diabetes(return_X_y=True, as_frame=True))
    found = search(DecisionTreeRegressor(), X, y, budget=6, refits=10, background=100)
    assert found.status != "pass"
    assert found.best == found.table["replicability"].idxmax()


def test_a_candidate_after_the_remedy_was_not_needed(found):
    outcomes = found.table["outcome"]
    assert "not needed: a simpler one passed" in set(outcomes[found.best :])
    assert not outcomes[: found.best].str.startswith("not needed").any()


def test_a_warning_of_every_fit_is_shown_once_and_obeys_the_callers_filters():
    def train(X, y):
        warnings.warn("a column is empty", stacklevel=1)
        warnings.warn("unwanted", stacklevel=1)
        return least_squares(X, y)

    with warnings.catch_warnings(record=True, action="default") as shown:
        warnings.filterwarnings("ignore", "unwanted")
        before = list(warnings.filters), warnings.showwarning
        search(train)
        assert (warnings.filters[-len(before[0]) :], warnings.showwarning) == before
    assert [str(each.message) for each in shown] == ["a column is empty"]


@pytest.mark.parametrize("budget", [3, 10])
def test_it_keeps_to_its_budget_and_says_when_nothing_passes(budget):
    calls = []

    def tree(X, y, seed):
        calls.append(seed)
        return DecisionTreeRegressor(max_depth=4, random_state=seed).fit(X, y)

    found = search(tree, APART, budget=budget, policy={"min_replicability": 0.9})
    assert found.status != "pass"
    assert found.headline.startswith("No ")
    assert len(calls) <= budget * found.original.record.fits
    assert found.spent <= budget


def test_the_rows_that_it_asks_for_are_enough():
    def table(rows):
        rng = np.random.default_rng(2)
        X = rng.normal(size=(rows, 20))
        return X, X.sum(axis=1) + 7 * rng.normal(size=rows)

    options = {"policy": {"min_replicability": 0.9, "min_skill": False}, "refits": 20, "budget": 3}
    found = search(least_squares, *table(400), **options)
    assert 400 < found.rows_needed <= 12_000
    assert f"{found.rows_needed:,} rows" in str(found)
    assert search(least_squares, *table(found.rows_needed), **options).status == "pass"


def test_a_leak_is_not_for_a_recipe_to_mend():
    with pytest.warns(sa.AuditWarning):
        found = search(Ridge(), X.assign(answer=Y * 2))
    assert (found.status, len(found.table)) == ("fail", 1)
    assert "leaks" in str(found)


def test_it_resumes_to_the_same_answer(tmp_path, summed):
    calls = []

    def train(X, y):
        calls.append(len(X))
        if len(calls) == stop:
            raise KeyboardInterrupt
        return least_squares(X, y)

    stop = 40
    with pytest.raises(KeyboardInterrupt):
        search(train, out=tmp_path)
    resumed = search(train, out=tmp_path, resume=True)
    pd.testing.assert_frame_equal(resumed.table.drop(columns="seconds"), summed.table.drop(columns="seconds"))
    # One fit of each of the two audits is repeated, to see that the function is still the same.
    assert len(calls) <= 2 * summed.original.record.fits + 5
    assert joblib.load(tmp_path / "remedies" / "recipe.joblib").__name__ == "train"
    with pytest.raises(sa.InputError, match="overwrite"):
        search(train, out=tmp_path)


@pytest.mark.parametrize("name", ["recipe.toml", "candidates.csv"])
def test_resuming_never_undoes_an_edit(tmp_path, name):
    search(Ridge(), APART, out=tmp_path)
    search(Ridge(), APART, out=tmp_path, resume=True)  # its own files are replaced
    path = tmp_path / "remedies" / name
    path.write_text(edited := path.read_text() + "# mine\n")
    with pytest.raises(sa.InputError, match=f"undo your changes to '{name}'"):
        search(Ridge(), APART, out=tmp_path, resume=True)
    assert path.read_text() == edited

    mine = path.rename(path.with_stem("mine"))
    search(Ridge(), APART, out=tmp_path, resume=True)
    assert (path.exists(), mine.read_text()) == (True, edited)


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize("name", ["checksums.json", "remedies.html", "recipe.joblib"])
def test_a_crash_while_it_saves_is_not_taken_for_an_edit(tmp_path, monkeypatch, name, earlier):
    if earlier:
        search(Ridge(), APART, out=tmp_path)
    replace = Path.replace

    def crash_at_the_file(partial, path):
        if path.name == name:
            raise KeyboardInterrupt
        return replace(partial, path)

    options = {"out": tmp_path, "resume": True, "policy": {"min_replicability": 0.5}}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", crash_at_the_file)
        search(Ridge(), APART, **options)
    assert search(Ridge(), APART, **options).status == "pass"


@pytest.mark.parametrize(
    "options, message",
    [
        ({"budget": 1}, "at least 3"),
        ({"candidates": Ridge()}, "list of models"),
        ({"candidates": {"mine": "lineal"}}, "'mine'.*Did you mean 'linear'"),
        ({"refit": 3}, "Did you mean 'refits'"),
    ],
)
def test_bad_input_is_refused_before_any_training(options, message):
    with pytest.raises(sa.InputError, match=message):
        search(lambda X, y: pytest.fail("trained"), **options)


def test_the_page_keeps_users_text_as_text():
    found = search(LinearRegression(), candidates={"<b>$x^$</b>": Ridge(30)})
    page = found.to_html()
    assert "<b>$x" not in page
    assert "&lt;b&gt;$x^$" in page


def test_the_plot_has_every_candidate(found):
    ax = found.plot(ax=Figure().add_subplot())
    drawn = {
        tuple(point)
        for each in ax.collections
        if isinstance(each, PathCollection)
        for point in each.get_offsets()
    }
    assert drawn == set(zip(found.table["skill_change"], found.table["replicability"], strict=True))
    numbers = [int(number) for text in ax.texts for number in text.get_text().split(", ")]
    assert sorted(numbers) == list(range(1, len(found.table) + 1))


def test_a_failed_audit_names_the_command(found):
    assert any("stability-audit remedies" in advice for advice in found.original.verdict.advice)
    assert not any("remedies" in advice for advice in found.audit.verdict.advice)


@pytest.mark.parametrize("check, dropped", [("reason_coverage", False), ("reason_survival", True)])
def test_coverage_after_a_few_fits_drops_no_candidate(check, dropped):
    gate, measure = next(pair for pair in GATES if pair[0].check == check)
    short = Check(gate=gate, measure=measure, value=0.8, low=0.7, high=0.9, threshold=0.9)
    assert Standing(None, pd.Series(), [short], (0, 0, 0), fits=5, seconds=1).hopeless == dropped
