"""A `torch.export` module is explained as the module that it was exported from."""

import numpy as np
import pytest
import torch
from torch import nn

import stability_audit as sa
from tests.oracles import assert_close

X = np.random.default_rng(0).normal(size=(30, 3))


def create_network(*head):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.ReLU(), nn.Dropout(0.3), *head).eval()


def export_program(network, *, dynamic=True):
    shapes = ({0: torch.export.Dim("rows")},) if dynamic else None
    return torch.export.export(network, (torch.zeros(4, 3),), dynamic_shapes=shapes)


@pytest.mark.parametrize(
    "head",
    [[nn.Linear(5, 1)], [nn.Linear(5, 1), nn.Sigmoid()], [nn.Linear(5, 3), nn.Softmax(1)]],
    ids=["regression", "binary", "multiclass"],
)
def test_exported_module_has_the_attributions_of_its_source(head):
    network = create_network(*head)
    actual, expected = (sa.explain(model, X[:3], X) for model in (export_program(network).module(), network))
    assert (actual.engine, actual.output) == ("deep", expected.output)
    assert_close(actual.values, expected.values, 1e-5)


def test_exported_module_inside_another_module_is_explained():
    network = create_network(nn.Linear(5, 1))
    wrapper = nn.Sequential(export_program(network).module(), nn.Dropout(0.5))
    assert_close(sa.explain(wrapper, X[:3], X).values, sa.explain(network, X[:3], X).values, 1e-5)
    assert wrapper[1].training


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (export_program, r"Pass its \.module\(\)"),
        (lambda network: export_program(network.train()).module(), "exported with batch_norm in training"),
        (lambda network: export_program(network, dynamic=False).module(), "dynamic_shapes"),
    ],
)
def test_explain_rejects_an_unusable_export(convert, message):
    with pytest.raises(sa.InputError, match=message):
        sa.explain(convert(create_network(nn.Linear(5, 1))), X[:3], X)
