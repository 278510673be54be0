"""The layers of a dense network, over NumPy arrays or PyTorch tensors alike."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from stability_audit.data.schema import Floats

type Array = Any


@dataclass(frozen=True)
class Dense:
    weight: Array  # (output, input)
    bias: Array | float = 0.0

    def __call__(self, values: Array) -> Array:
        return values @ self.weight.T + self.bias


@dataclass(frozen=True)
class _Function:
    function: Callable[[Array], Array]

    def __call__(self, values: Array) -> Array:
        return self.function(values)


class Activation(_Function):
    """Any function of each unit on its own."""


class Rectifier(Activation):
    """ReLU."""


class Sigmoid(Activation):
    """The logistic function."""


class LogSigmoid(Activation):
    """From one logit to the logarithm of its probability."""


class Exp(Activation):
    """The exponential. After `LogSoftmax` it completes a softmax."""


class LogSoftmax(_Function):
    """From logits to log probabilities."""


@dataclass(frozen=True)
class Scaling(_Function):
    """A straight line for each unit, as batch norm is in evaluation mode."""

    slope: Array


type Layer = Dense | Activation | LogSoftmax | Scaling


@dataclass(frozen=True)
class Backend:
    """Where a network's numbers live: its library, and the ways from NumPy to its device and back."""

    library: ModuleType
    array: Callable[[Any], Array]
    numpy: Callable[[Array], Floats]
    sigmoid: list[Layer]
    softmax: list[Layer]
