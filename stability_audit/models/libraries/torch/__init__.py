"""PyTorch modules that take one (row, feature) tensor."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np

from stability_audit.errors import InputError
from stability_audit.models.libraries.base import Library
from stability_audit.models.libraries.calling import dense, logit_of_logarithm
from stability_audit.models.networks.layers import Backend, Layer

_ROWS_PER_BATCH = 8192

# Autograd's names for a module's last operation, and for those after it that leave its meaning alone.
_LOGARITHMS = {"Log", "LogSigmoid"}
_LOGITS = {"Addmm", "Bmm", "Convolution", "Linear", "LogSoftmax", "Mm", "Mv", *_LOGARITHMS}
_LOGITS |= {"NativeBatchNorm", "NativeLayerNorm"}
_PROBABILITIES = {"Exp", "Sigmoid", "Softmax"}
_ARITHMETIC = {"Add", "Div", "Mul", "Neg", "Sub", "Sum"}
_NEUTRAL = {"Cat", "Clamp", "Clone", "Mean", "Rsub", "Stack"}
_NEUTRAL |= {"Alias", "ReshapeAlias", "Select", "Slice", "Squeeze", "ToCopy"}
_NEUTRAL |= {"UnsafeView", "Unsqueeze", "View"}


class PyTorch(Library):
    models_are_callable = True

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        import torch

        with torch.random.fork_rng(range(torch.cuda.device_count())):
            torch.manual_seed(seed)
            yield

    @contextmanager
    def on_one_thread(self) -> Iterator[None]:
        import torch

        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)

    def has_weights(self, model: Any) -> bool:
        return hasattr(model, "named_parameters") and any(True for _ in model.parameters())

    def may_classify(self, estimator: Any) -> bool:
        return True

    def response(self, estimator: Any, table: Any, classification: bool) -> Any:
        if classification and _last_operation(estimator, table) in _LOGITS:
            return None
        return _outputs(estimator, table)

    def margin(self, estimator: Any, table: Any, classification: bool) -> Any | None:
        last = _last_operation(estimator, table) if classification else None
        if last in _PROBABILITIES:
            return None
        outputs = _outputs(estimator, table)
        if last in _LOGARITHMS and outputs.shape[1] == 1 and self.ends_in_sigmoid(estimator, table):
            return logit_of_logarithm(outputs)
        return outputs

    def ends_in_sigmoid(self, estimator: Any, table: Any) -> bool:
        # A sigmoid that is then stretched or shifted bounds a regression.
        names = [name for name in _operations(estimator, table) if name not in _NEUTRAL]
        return names[:1] in (["Sigmoid"], ["LogSigmoid"]) or (
            names[:1] == ["Log"] and _first_telling(names[1:]) == "Sigmoid"
        )

    def read_layers(self, estimator: Any, table: Callable[[], Any]) -> tuple[list[Layer], Backend] | None:
        from stability_audit.models.libraries.torch.tracing import read_module

        return read_module(estimator, table())


LIBRARY = PyTorch()


@contextmanager
def evaluating(module: Any) -> Iterator[None]:
    """Evaluation mode without gradients. Each part gets its own mode back, since some may be frozen."""
    import torch

    if isinstance(module, torch.export.ExportedProgram):
        raise InputError("An ExportedProgram is not callable. Pass its .module() as the model.")
    modes = [(part, part.training) for part in module.modules()]
    try:
        _set_evaluation_mode(module)
        with torch.no_grad():
            yield
    finally:
        for part, training in modes:
            part.training = training


def is_in_training_mode(operation: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether this call of a dropout or batch norm is random, or depends on the other rows of its batch."""
    if "dropout" in operation:
        arguments = dict(zip(("input", "p", "training"), args, strict=False)) | dict(kwargs)
        return bool(arguments.get("training", arguments.get("train", True)) and arguments.get("p") != 0)
    return operation == "batch_norm" and bool(args[5] if len(args) > 5 else kwargs.get("training", True))


def get_operation_name(function: Any) -> str:
    """Return "linear" for both `torch.nn.functional.linear` and an exported graph's `aten.linear.default`."""
    return str(getattr(function, "__name__", "")).partition(".")[0].strip("_")


def _set_evaluation_mode(module: Any) -> None:
    """As `module.eval()`. A `torch.export` module rejects that call, as its mode is part of its graph."""
    try:
        module.eval()
    except NotImplementedError:
        for node in getattr(getattr(module, "graph", None), "nodes", ()):
            if is_in_training_mode(name := get_operation_name(node.target), node.args, node.kwargs):
                raise InputError(
                    f"The module was exported with {name} in training mode. Call eval() before exporting it."
                ) from None
        module.training = False
        for child in module.children():
            _set_evaluation_mode(child)


def as_tensor(module: Any, values: Any) -> Any:
    """A copy of the values in the module's precision, on its device."""
    import torch

    try:
        numbers = np.ascontiguousarray(dense(values), np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            "A PyTorch module takes numbers, but the table holds text. Put an encoder before it in a "
            "Pipeline, or pass a function that encodes the table and calls the module."
        ) from error
    held = (tensor for tensor in chain(module.parameters(), module.buffers()) if tensor.is_floating_point())
    like = next(held, torch.empty(0))
    return torch.tensor(numbers, dtype=like.dtype, device=like.device)


def _outputs(module: Any, table: Any) -> Any:
    import torch

    with evaluating(module):
        batches = as_tensor(module, table).split(_ROWS_PER_BATCH)
        answers = torch.cat([_called(module, batch).reshape(len(batch), -1) for batch in batches])
    return answers.cpu().double().numpy()


def _called(module: Any, batch: Any) -> Any:
    import torch

    try:
        answer = module(batch)
    except AssertionError as error:
        if not isinstance(module, torch.fx.GraphModule):
            raise
        raise InputError(
            f"The exported module rejects a batch of shape {tuple(batch.shape)}: {error}. Export it with "
            "dynamic_shapes=({0: torch.export.Dim('rows')},), so that it takes any number of rows."
        ) from error
    if not isinstance(answer, torch.Tensor):
        raise InputError(
            f"The module returned a {type(answer).__name__}. Wrap it in one that returns a single tensor."
        )
    return answer


def _last_operation(module: Any, table: Any) -> str | None:
    """What made the output. Its values cannot tell: the logits of a weak model may all lie in 0 to 1."""
    return _first_telling(_operations(module, table))


def _first_telling(names: Iterable[str]) -> str | None:
    return next((name for name in names if name not in _NEUTRAL and name not in _ARITHMETIC), None)


def _operations(module: Any, table: Any) -> Iterator[str]:
    """From the output back."""
    import torch

    # Fused or inference-only execution would hide the operations.
    with (
        evaluating(module),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.jit.optimized_execution(False),
    ):
        node = _called(module, as_tensor(module, table[:2]).requires_grad_().clone()).grad_fn
    while node is not None:
        yield re.sub(r"Backward\d*$", "", node.name())
        node = next((source for source, _ in node.next_functions if source is not None), None)
