"""Reads a PyTorch module by watching the operations of one forward pass.

This sees the same chain in a `Sequential` and in a hand-written `forward`, and it patches nothing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from stability_audit.models.libraries.torch import (
    as_tensor,
    evaluating,
    get_operation_name,
    is_in_training_mode,
)
from stability_audit.models.networks.layers import (
    Activation,
    Backend,
    Dense,
    Exp,
    Layer,
    LogSigmoid,
    LogSoftmax,
    Rectifier,
    Scaling,
    Sigmoid,
)
from stability_audit.models.unreadable import Unreadable

_SPECIAL = {"relu": Rectifier, "sigmoid": Sigmoid, "log_sigmoid": LogSigmoid, "exp": Exp}
_ACTIVATIONS = {"celu", "elu", "gelu", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu"}
_ACTIVATIONS |= {"clamp", "mish", "prelu", "relu6", "selu", "silu", "softplus", "softsign", "tanh", *_SPECIAL}
_SCALINGS = {"add", "batch_norm", "div", "mul", "neg", "rsub", "sub"}
_DROPOUTS = {"alpha_dropout", "dropout"}
_RESHAPES = {
    "clone",
    "contiguous",
    "double",
    "flatten",
    "float",
    "reshape",
    "squeeze",
    "to",
    "unsqueeze",
    "view",
}
_QUESTIONS = {"dim", "get", "is_floating_point", "len", "numel", "size", "sym_size"}
_FAR = 2.0**40  # A line's slope is read between two distant points, so that its offset cannot blur it.

_SOFTMAX: list[Layer] = [LogSoftmax(partial(torch.log_softmax, dim=-1)), Exp(torch.exp)]


def read_module(module: Any, table: Any) -> tuple[list[Layer], Backend] | None:
    """The module's layers, or None unless each feeds the next one alone and all are of known kinds."""
    inputs = as_tensor(module, table)
    if inputs.dtype not in (torch.float32, torch.float64):
        return None
    with evaluating(module), _Recorder(inputs) as recorder:
        output = module(inputs)

    layers: list[Layer] = []
    current = inputs
    for call in recorder.calls:
        read = _layers(call) if len(call.sources) == 1 and call.sources[0] is current else None
        if read is None:
            return None
        layers, current = layers + read, call.result
    if current is not output or not any(isinstance(layer, Dense) for layer in layers):
        return None
    return layers, Backend(
        torch,
        array=partial(as_tensor, module),
        numpy=lambda tensor: tensor.cpu().double().numpy(),
        sigmoid=[Sigmoid(torch.sigmoid)],
        softmax=_SOFTMAX,
    )


@dataclass(frozen=True)
class _Call:
    """One operation. Its `sources` are the arguments that depend on the module's input."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    sources: list[Any]
    result: Any

    @property
    def name(self) -> str:
        return get_operation_name(self.function)

    def __call__(self, values: Any) -> Any:
        """The same operation on other values, which it gets a copy of in case it works in place."""
        args = (values.clone() if arg is self.sources[0] else arg for arg in self.args)
        with torch.no_grad():
            return self.function(*args, **self.kwargs)


class _Recorder(TorchFunctionMode):
    def __init__(self, inputs: Any) -> None:
        super().__init__()
        self.calls: list[_Call] = []
        self._derived = [inputs]

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        given = [*args, *kwargs.values()]
        given += [item for arg in given if isinstance(arg, list | tuple) for item in arg]
        sources = [arg for arg in given if any(arg is tensor for tensor in self._derived)]
        call = _Call(function, tuple(args), kwargs, sources, result)
        if sources and (isinstance(result, torch.Tensor) or call.name not in _QUESTIONS):
            self.calls.append(call)
            self._derived += [result] if isinstance(result, torch.Tensor) else []
        return result


def _layers(call: _Call) -> list[Layer] | None:
    name, source, result = call.name, call.sources[0], call.result
    leads = bool(call.args) and call.args[0] is source
    if not (isinstance(result, torch.Tensor) and result.is_floating_point()):
        return None
    if name in ("add", "mul") and any(arg is source for arg in call.args):
        leads = True
    if not leads or (name != "linear" and result.numel() != source.numel()):
        return None
    width = source.numel() // len(source)

    if is_in_training_mode(name, call.args, call.kwargs):
        raise Unreadable(f"the module's {name} stays in training mode after eval()")
    if name in _RESHAPES or name in _DROPOUTS or (name == "getitem" and width == 1):
        return [] if result.ndim and result.shape[0] == source.shape[0] and _is_table(result) else None
    if name == "linear":
        arguments = dict(zip(("input", "weight", "bias"), call.args, strict=False)) | call.kwargs
        bias = arguments.get("bias")
        return [Dense(arguments["weight"].detach(), 0.0 if bias is None else bias.detach())]
    if name in _ACTIVATIONS:
        return [_SPECIAL.get(name, Activation)(call)]
    if name in _SCALINGS and call.kwargs.get("rounding_mode") is None:
        far = source.new_full((1, width), _FAR)
        return [Scaling(call, (call(far) - call(-far)) / (2 * _FAR))]
    if name in ("softmax", "log_softmax"):
        return _SOFTMAX if name == "softmax" else _SOFTMAX[:1]
    return None


def _is_table(tensor: Any) -> bool:
    return tensor.ndim == 2 or tensor.numel() == len(tensor)
