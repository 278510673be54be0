"""Eight numbers at a time, for Numba.

The kernels' inner loops are a handful of numbers long, which is too short for the compiler to vectorise by
itself. LLVM turns these operations into whatever vector instructions the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
_FLOATS = ir.VectorType(ir.DoubleType(), LANES)
_WORDS = ir.VectorType(ir.IntType(64), LANES)


class _Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, _FLOATS if kind.dtype == types.float64 else _WORDS)


def _emit(build: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, arguments: build(builder, *arguments)


def _call(builder: Any, name: str, returns: Any, *arguments: Any, **options: Any) -> Any:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments, **options)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, arguments[0])
    parts = zip(cgutils.unpack_tuple(builder, arguments[1]), signature.args[1], strict=True)
    index = [context.cast(builder, part, part_kind, types.intp) for part, part_kind in parts]
    address = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(address, context.get_value_type(_Vector(kind.dtype)).as_pointer())


def _spread(builder: Any, number: Any) -> Any:
    empty = ir.Constant(ir.VectorType(number.type, LANES), None)
    first = builder.insert_element(empty, number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The numbers from a tuple of indices onwards."""

    def build(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(_address(context, builder, *call), align=8)

    return _Vector(array.dtype)(array, index), build


@intrinsic
def store(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return types.void(array, index, lanes), build


@intrinsic
def spread(typing: Any, number: Any) -> Any:
    """One number in every lane."""
    return _Vector(number)(number), _emit(_spread)


@intrinsic
def above(typing: Any, lanes: Any, threshold: Any, or_missing: Any) -> Any:
    """A bit for each lane: whether it is above a threshold or, if asked, NaN."""

    def build(builder: Any, lanes: Any, threshold: Any, or_missing: Any) -> Any:
        compared = ">", lanes, _spread(builder, threshold)
        bits = builder.select(or_missing, builder.fcmp_unordered(*compared), builder.fcmp_ordered(*compared))
        return builder.zext(builder.bitcast(bits, ir.IntType(LANES)), ir.IntType(64))

    return types.uint64(lanes, types.float64, types.boolean), _emit(build)


@intrinsic
def both(typing: Any, words: Any, word: Any) -> Any:
    """The bits that each lane shares with a word."""
    return words(words, word), _emit(lambda builder, words, word: builder.and_(words, _spread(builder, word)))


@intrinsic
def count_bits(typing: Any, low: Any, high: Any) -> Any:
    """How many bits each lane has in both arguments together, as floats."""

    def build(builder: Any, *halves: Any) -> Any:
        counts = builder.add(*(_call(builder, f"llvm.ctpop.v{LANES}i64", _WORDS, half) for half in halves))
        # The bits of 2**52 + count, less 2**52: only the newest processors can convert 64-bit lanes.
        shift = _spread(builder, ir.DoubleType()(2.0**52))
        return builder.fsub(
            builder.bitcast(builder.or_(counts, builder.bitcast(shift, _WORDS)), _FLOATS), shift
        )

    return _Vector(types.float64)(low, high), _emit(build)


@intrinsic
def add_scaled(typing: Any, base: Any, lanes: Any, factor: Any) -> Any:
    """base + lanes * factor"""

    def build(builder: Any, base: Any, lanes: Any, factor: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.v{LANES}f64", _FLOATS, lanes, _spread(builder, factor), base)

    return base(base, lanes, types.float64), _emit(build)


@intrinsic
def total(typing: Any, lanes: Any) -> Any:
    def build(builder: Any, lanes: Any) -> Any:
        name, zero = f"llvm.vector.reduce.fadd.v{LANES}f64", ir.DoubleType()(-0.0)
        return _call(builder, name, ir.DoubleType(), zero, lanes, fastmath=("reassoc",))

    return types.float64(lanes), _emit(build)


@intrinsic
def largest(typing: Any, lanes: Any) -> Any:
    def build(builder: Any, lanes: Any) -> Any:
        name = f"llvm.vector.reduce.fmax.v{LANES}f64"
        return _call(builder, name, ir.DoubleType(), lanes, fastmath=("nnan",))

    return types.float64(lanes), _emit(build)


@intrinsic
def absolute(typing: Any, lanes: Any) -> Any:
    def build(builder: Any, lanes: Any) -> Any:
        return _call(builder, f"llvm.fabs.v{LANES}f64", _FLOATS, lanes)

    return lanes(lanes), _emit(build)


@intrinsic
def put(typing: Any, lanes: Any, bits: Any, number: Any) -> Any:
    """The lanes, with a number in those that the lowest bits of `bits` pick."""

    def build(builder: Any, lanes: Any, bits: Any, number: Any) -> Any:
        picked = builder.bitcast(builder.trunc(bits, ir.IntType(LANES)), ir.VectorType(ir.IntType(1), LANES))
        return builder.select(picked, _spread(builder, number), lanes)

    return lanes(lanes, types.uint64, types.float64), _emit(build)


@intrinsic
def bit_count(typing: Any, word: Any) -> Any:
    """How many bits one word has."""
    return types.int64(types.uint64), _emit(lambda builder, word: builder.ctpop(word))


def _define(operation: Any, instruction: str) -> None:
    """Let an arithmetic operator join two sets of lanes of floats."""

    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def build(builder: Any, *operands: Any) -> Any:
            return getattr(builder, instruction)(*operands, flags=("contract",))

        return left(left, right), _emit(build)

    @overload(operation)
    def on_lanes(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202 (as the lambda's)
        return (lambda left, right: apply(left, right)) if isinstance(left, _Vector) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
