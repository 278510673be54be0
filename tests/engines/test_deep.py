"""DeepSHAP against a plain pair-by-pair rescale rule, shap's DeepExplainer and brute force."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch.nn import functional as F

from stability_audit.data.schema import Schema
from stability_audit.data.task import Classification, Regression
from stability_audit.errors import InputError
from stability_audit.explainers.shap import Shap
from stability_audit.models.presets import preset
from tests.engines.support import centred, mixed_table, numeric_table, request_for
from tests.oracles import assert_close, brute_force_shapley

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = numeric_table()
ROWS, BACKGROUND = X.to_numpy()[:4], X.to_numpy()[4:16]


@pytest.fixture(autouse=True)
def seeded_weights():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


class Forward(nn.Module):
    """A hand-written module: `function(self, x)` is its forward pass."""

    def __init__(self, function, outputs=1):
        super().__init__()
        self.function = function
        self.first, self.second, self.last = nn.Linear(5, 8), nn.Linear(8, 8), nn.Linear(8, outputs)

    def forward(self, x):
        return self.function(self, x)


def rescale_rule(layers, rows, background):
    """A layer is a (matrix, bias) pair or a function of each unit. Returns (row, input, output)."""
    values = []
    for row in rows:
        for reference in background:
            x, r, jacobian = row, reference, np.diag(row - reference)
            for layer in layers:
                if callable(layer):
                    run = np.where(x == r, 1e-7, x - r)
                    x, r, jacobian = layer(x), layer(r), jacobian * (layer(r + run) - layer(r)) / run
                else:
                    x, r, jacobian = x @ layer[0] + layer[1], r @ layer[0] + layer[1], jacobian @ layer[0]
            values.append(jacobian)
    return np.reshape(values, (len(rows), len(background), *values[0].shape)).mean(axis=1)


def plain_layers(modules):
    return [
        (module.weight.detach().numpy().T, module.bias.detach().numpy())
        if isinstance(module, nn.Linear)
        else (lambda x, module=module: module(torch.tensor(x[None])).detach().numpy()[0])
        for module in copy.deepcopy(modules).double().eval()
    ]


def mlp_layers(mlp):
    functions = {"relu": lambda x: x.clip(0), "tanh": np.tanh, "identity": lambda x: x, "exp": np.exp}
    functions["logistic"] = lambda x: 1 / (1 + np.exp(-x))
    names = [mlp.activation] * (len(mlp.coefs_) - 1) + [mlp.out_activation_]
    dense = zip(mlp.coefs_, mlp.intercepts_, strict=True)
    return [part for pair in zip(dense, map(functions.get, names), strict=True) for part in pair if part]


def explained(model, rows=ROWS, background=BACKGROUND, engine="deep", **options):
    request = request_for(model, rows, background, **options)
    answer = Shap().explain(request)
    assert answer.engine == engine, answer.fallback
    assert_close(answer.values.sum(axis=1) + answer.base_values, request.own(request.model(request.rows)))
    return request, answer


def called(module):
    return lambda rows: module(torch.tensor(rows, dtype=torch.float32)).detach().numpy().squeeze()


@pytest.mark.parametrize("activation", ["relu", "tanh", "logistic", "identity"])
@pytest.mark.parametrize("task", ["regression", "counts", "binary"])
def test_scikit_learn(activation, task):
    settings = {"hidden_layer_sizes": (8, 6), "activation": activation, "max_iter": 20, "random_state": 0}
    model, y = {
        "regression": (MLPRegressor(**settings), Y),
        "counts": (MLPRegressor(loss="poisson", **settings), Y.abs()),
        "binary": (MLPClassifier(**settings), Y > 0),
    }[task]
    _, answer = explained(model.fit(X.to_numpy(), y))
    assert_close(answer.values, rescale_rule(mlp_layers(model), ROWS, BACKGROUND)[..., 0], 1e-6)


def test_several_classes_on_the_margin():
    model = MLPClassifier((8,), max_iter=20, random_state=0).fit(X.to_numpy(), pd.qcut(Y, 3, labels=False))
    request, answer = explained(model, output="margin")
    values = rescale_rule(mlp_layers(model), ROWS, BACKGROUND)
    assert_close(answer.values, request.own(values - values.mean(axis=2, keepdims=True)))


def test_a_softmax_of_two_logits_is_the_sigmoid_of_their_difference():
    module = nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 2))
    layers = [*plain_layers(module), (np.array([[-1.0], [1.0]]), 0), lambda x: 1 / (1 + np.exp(-x))]
    assert_close(explained(module)[1].values, rescale_rule(layers, ROWS, BACKGROUND)[..., 0], 1e-4)
    assert_close(
        explained(module, output="margin")[1].values, rescale_rule(layers[:-1], ROWS, BACKGROUND)[..., 0]
    )


@pytest.mark.parametrize("head", [nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1)])
def test_probabilities_stay_near_shapley_values_and_ignore_a_shift_of_all_logits(head):
    linear = nn.Linear(5, 3)
    request, answer = explained(nn.Sequential(linear, head))
    exact = request.own(brute_force_shapley(called(nn.Sequential(linear, nn.Softmax(1))), ROWS, BACKGROUND))
    assert_close(answer.values, exact, 0.05)
    linear.weight.data += torch.randn(5)
    assert_close(explained(nn.Sequential(linear, head))[1].values, answer.values, 1e-4)


@pytest.mark.parametrize(
    "activation",
    [nn.ReLU(inplace=True), nn.LeakyReLU(0.2, True), nn.PReLU(8), nn.ELU(), nn.GELU(), nn.SiLU(), nn.Tanh()],
    ids=lambda activation: type(activation).__name__,
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_pytorch_with_batch_norm_and_dropout(activation, dtype):
    parts = nn.Linear(5, 8), nn.BatchNorm1d(8), activation, nn.Dropout(), nn.Linear(8, 8), activation
    module = copy.deepcopy(nn.Sequential(*parts, nn.Linear(8, 1))).to(dtype)
    module(torch.randn(50, 5, dtype=dtype) * 5 + 3)
    module[3].eval()
    state = copy.deepcopy(module.state_dict())
    modes = [part.training for part in module.modules()]

    _, answer = explained(module)

    assert_close(answer.values, rescale_rule(plain_layers(module), ROWS, BACKGROUND)[..., 0], 1e-4)
    assert [part.training for part in module.modules()] == modes
    assert all(torch.equal(value, state[name]) for name, value in module.state_dict().items())
    assert all(parameter.grad is None for parameter in module.parameters())


def test_equal_to_the_shap_package():
    import shap

    module = nn.Sequential(nn.Linear(5, 16), nn.ReLU(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
    _, answer = explained(module)
    theirs = shap.DeepExplainer(module, torch.tensor(BACKGROUND).float()).shap_values(
        torch.tensor(ROWS).float()
    )
    assert_close(answer.values, theirs[..., 0], 1e-4)


def test_a_hand_written_forward_pass_with_its_own_scaling():
    def forward(self, x):
        x = (x.view(x.size(0), -1) - torch.arange(5)) / 2
        x = F.dropout(F.relu(self.first(x)), training=self.training)
        return (1 - 30 * self.last(self.second(x).tanh()))[:, 0]

    module = Forward(forward)
    first, second, last = plain_layers(nn.Sequential(module.first, module.second, module.last))
    layers = [lambda x: (x - np.arange(5)) / 2, first, lambda x: x.clip(0), second, np.tanh, last]
    assert_close(explained(module)[1].values, -30 * rescale_rule(layers, ROWS, BACKGROUND)[..., 0], 1e-4)


@pytest.mark.parametrize("activation", [nn.ReLU(), nn.Tanh()])
def test_changes_that_cancel_inside_a_unit_keep_their_credit(activation):
    module = nn.Sequential(nn.Linear(3, 1), activation).double()
    module[0].weight.data, module[0].bias.data = torch.tensor([[1.0, -1, 0]]).double(), torch.ones(1).double()
    slope = 1 if isinstance(activation, nn.ReLU) else 1 - np.tanh(1) ** 2
    assert_close(explained(module, np.ones((1, 3)), np.zeros((1, 3)))[1].values, [[slope, -slope, 0]])


@pytest.mark.parametrize("steps", [[StandardScaler()], [StandardScaler(), PCA(4)]])
def test_behind_steps_a_linear_network_is_exact(steps):
    table = X * [1e-9, 1, 1, 1e3, 1] + [0, 0, 0, 1.7e9, 0]
    model = make_pipeline(
        *steps, MLPRegressor(hidden_layer_sizes=(4,), activation="identity", max_iter=20, random_state=0)
    )
    _, answer = explained(model.fit(table, Y), table[:4], table[4:16])
    assert_close(answer.values, brute_force_shapley(model.predict, table[:4], table[4:16]))


@pytest.mark.parametrize("classes", [0, 3])
def test_the_mlp_preset_on_text_and_missing_values(classes):
    table, y = mixed_table()
    task = Classification(pd.RangeIndex(classes)) if classes else Regression()
    model = preset("mlp", Schema.of(table), task).set_params(random_state=0)
    model.fit(table, pd.qcut(y, classes, labels=False) if classes else y)
    request, answer = explained(model, table[:6], table[6:40])
    exact = brute_force_shapley(model.predict_proba if classes else model.predict, table[:6], table[6:40])
    assert_close(answer.values, request.own(exact) if classes else exact, 0.2)


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: self.last((hidden := self.first(x).relu()) + self.second(hidden).relu()),
        lambda self, x: self.last(F.layer_norm(self.first(x), [8])),
        lambda self, x: self.last(self.first(x) * x[:, :1]),
        lambda self, x: self.last(self.first(x[:, [4, 3, 2, 1, 0]]).relu()),
    ],
    ids=["residual", "layer norm", "gate", "reordered"],
)
def test_other_modules_go_to_the_sampler(forward):
    module = Forward(forward)
    _, answer = explained(module, engine="enumeration")
    assert_close(answer.values, brute_force_shapley(called(module), ROWS, BACKGROUND))


def test_dropout_that_stays_on_is_named():
    module = Forward(lambda self, x: self.last(F.dropout(self.first(x))))
    assert "dropout stays in training mode" in Shap().explain(request_for(module, ROWS, BACKGROUND)).fallback


def test_a_network_that_predicts_in_its_own_way_is_caught():
    class Squared(MLPRegressor):
        def predict(self, X):
            return super().predict(X) ** 2

    model = Squared(hidden_layer_sizes=(4,), max_iter=5, random_state=0).fit(X.to_numpy(), Y)
    assert "differs from its own output" in explained(model, engine="enumeration")[1].fallback


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "scripted",
    [
        False,
        pytest.param(
            True, marks=pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="no TorchScript build")
        ),
    ],
)
def test_logits_are_told_from_probabilities_by_how_they_are_made(scripted):
    logits = nn.Sequential(nn.Linear(5, 1), nn.Tanh(), nn.Linear(1, 1))
    logits[2].weight.data.fill_(0.3), logits[2].bias.data.fill_(0.5)  # every logit lies in 0 to 1
    squashed = nn.Sequential(logits, nn.Sigmoid(), nn.Flatten(0))
    expected = called(squashed)(ROWS)
    for module in logits, squashed:
        model = request_for(
            torch.jit.script(module) if scripted else module, ROWS, BACKGROUND, output="probability"
        ).model
        for _ in range(4):
            with torch.inference_mode():
                assert_close(model(ROWS)[:, 0], expected)


def test_margins_of_several_classes_are_centred():
    module = nn.Linear(5, 3)
    request, answer = explained(module, output="margin")
    exact = brute_force_shapley(lambda rows: centred(called(module)(rows)), ROWS, BACKGROUND)
    assert_close(answer.values, request.own(exact))


def test_a_module_cannot_take_text():
    table, _ = mixed_table()
    with pytest.raises(InputError, match="Put an encoder before it"):
        request_for(nn.Linear(4, 1), table[:2], table[2:9])


@pytest.mark.parametrize("dead", [5, 8])
def test_dead_units_change_nothing(dead):
    module = nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 1))
    module[0].bias.data[:2], module[2].bias.data[:dead], module[2].bias.data[dead:] = -50, -50, 0.1
    answer = Shap().explain(request_for(module, ROWS, BACKGROUND))
    expected = rescale_rule(plain_layers(module), ROWS, BACKGROUND)[..., 0]
    assert (answer.engine, expected.any()) == ("deep", dead < 8)
    np.testing.assert_allclose(answer.values, expected, atol=1e-7)
