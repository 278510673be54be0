import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.neural_network import MLPRegressor

from stability_audit.data.schema import Schema
from stability_audit.data.task import Classification, Rate, Regression
from stability_audit.errors import InputError
from stability_audit.models.encoder import TableEncoder
from stability_audit.models.presets import PRESETS, _binned, preset

pytestmark = pytest.mark.filterwarnings("error")


def raw_table(rows=900):
    rng = np.random.default_rng(0)
    late = np.arange(rows) >= rows - 50
    X = pd.DataFrame(
        {
            "tiny": rng.normal(size=rows) * 1e-9,
            7: pd.array(np.where(rng.random(rows) < 0.2, None, rng.integers(0, 5, rows)), dtype="Int64"),
            "text": np.where(late, "unseen", rng.choice(["a", "b", "c"], rows)),
            "many": pd.Categorical(rng.integers(0, 400, rows)),
            "flag": pd.array(rng.choice([True, False, None], rows), dtype="boolean"),
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 600, rows), unit="s"),
            "absent": np.where(late, 1e6, np.nan),
            "absent text": pd.Series(np.where(late, "x", None)),
            "constant": np.where(late, 1e6, 0.1),
        }
    )
    signal = X["tiny"] * 1e9 + 2 * (X["text"] == "b")
    return X, (signal + rng.normal(size=rows) * 0.3).to_numpy()


def fitted(name, X, y, *, rows=700, classification=False, power=None, weights=None, seed=0):
    task = (
        Classification(pd.Index(np.unique(y))) if classification else Rate(power) if power else Regression()
    )
    model = clone(preset(name, Schema.of(X), task))
    return model.set_params(random_state=seed).fit(X[:rows], y[:rows], sample_weight=weights)


@pytest.mark.parametrize("name", PRESETS)
def test_learns_from_a_raw_table_whatever_the_targets_unit(name):
    X, y = raw_table()
    y = 5e6 + 1e4 * y
    assert r2_score(y[700:], fitted(name, X, y).predict(X[700:])) > 0.7


@pytest.mark.parametrize("name", PRESETS)
def test_classifies_text_labels_when_training_lacks_a_class(name):
    X, y = raw_table()
    labels = np.where(y > 0.7, "ill", "well").astype(object)
    labels[-1] = "rare"
    model = fitted(name, X, labels, classification=True)
    assert list(model.classes_) == ["ill", "well"]
    assert roc_auc_score(y[700:] > 0.7, model.predict_proba(X[700:])[:, 0]) > 0.9


@pytest.mark.parametrize("power", [1, 1.5, 2])
@pytest.mark.parametrize("name", PRESETS)
def test_finds_a_planted_rate(name, power):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(1500, 3))
    rate, exposure = 0.5 * np.exp(0.7 * X[:, 0]), rng.uniform(0.5, 1.5, 1500)
    y = rng.gamma(2, rate / 2) if power == 2 else rng.poisson(rate * exposure) / exposure
    predicted = fitted(name, X, 1000 * y, rows=1500, power=power, weights=exposure).predict(X) / 1000
    assert predicted.min() > 0
    assert predicted.mean() == pytest.approx(rate.mean(), rel=0.15)
    assert np.corrcoef(np.log(predicted), X[:, 0])[0, 1] > 0.6


@pytest.mark.parametrize("name", PRESETS)
def test_weights_count_but_their_unit_does_not(name):
    X = np.random.default_rng(2).normal(size=(200, 3))
    heavy = np.arange(200) % 2 == 0
    y, weights = np.where(heavy, X[:, 0], -X[:, 0]), np.where(heavy, 64.0, 1.0)
    small, large = (fitted(name, X, y, weights=weights * unit).predict(X) for unit in (2**-20, 2**20))
    np.testing.assert_array_equal(small, large)
    assert np.corrcoef(small, X[:, 0])[0, 1] > 0.8


def test_linear_copes_with_more_features_than_rows():
    rng = np.random.default_rng(3)
    factor = rng.normal(size=300)
    X, y = 0.3 * factor[:, None] + rng.normal(size=(300, 703)), factor + rng.normal(size=300) * 0.5
    assert r2_score(y[170:], fitted("linear", X, y, rows=170).predict(X[170:])) > 0.6


def test_the_network_is_a_plain_one_and_does_not_swallow_an_interrupt(monkeypatch):
    X, y = raw_table(200)
    assert type(fitted("mlp", X, y).pipeline_[-1]) is MLPRegressor

    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(MLPRegressor, "_backprop", interrupt)
    with pytest.warns(UserWarning, match="interrupted"), pytest.raises(KeyboardInterrupt):
        fitted("mlp", X, y)


@pytest.mark.parametrize("options", [{}, {"impute": False}, {"impute": False, "one_hot": False}])
def test_each_encoded_column_depends_on_its_owner_alone(options):
    X, _ = raw_table()
    encoder = TableEncoder(Schema.of(X), **options).fit(X[:700])
    before = np.nan_to_num(encoder.transform(X), nan=99)
    assert len(encoder.get_feature_names_out()) == len(encoder.owners_) == before.shape[1]
    for position, name in enumerate(X):
        changed = X.copy()
        changed[name] = X[name].array[::-1]
        moved = (np.nan_to_num(encoder.transform(changed), nan=99) != before).any(axis=0)
        assert set(encoder.owners_[moved]) <= {position}
        assert moved.any() or name in ("absent", "constant")


def test_an_unknown_preset_gets_a_hint():
    with pytest.raises(InputError, match="Did you mean 'forest'"):
        preset("forrest", Schema.of(np.eye(3)), Regression())


def test_weighted_boosting_on_many_columns_treats_raw_values_as_those_it_learnt():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(600, 12)), rng.uniform(0.5, 2, 600)
    y = 3 * X[:, 0] + X[:, 1] ** 2
    X[::7, 2] = np.nan
    before = X.copy()
    model = preset("boosting", Schema.of(X), Regression()).fit(X, y, sample_weight=weights)
    np.testing.assert_array_equal(X, before)
    np.testing.assert_array_equal(model.predict(X), model.predict(_binned(X)))
    assert len(np.unique(_binned(X)[:, 0])) == 255 and r2_score(y, model.predict(X)) > 0.95
