"""Products with the design matrices of 16 subjects at once, without ever forming one.

A code enters as 1 where it differs from the subject's, so that a constant column gets exactly zero. Several
features' codes are packed into one byte, and a table holds their joint effect for each subject. One vector
addition then serves about four features and all 16 subjects. Sums over the sample are in single precision.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from stability_audit.compiling import kernel
from stability_audit.data.schema import Floats, Ints
from stability_audit.explainers.lime.bins import Codes
from stability_audit.models.batching import aligned_zeros

type Singles = NDArray[np.float32]

SUBJECTS = 16
_MOST_COMBINATIONS = 256


class Packed(NamedTuple):
    """Pack k holds features `starts[k]` to `starts[k + 1]`, as the digits of `cells[k, sample row]`.

    Feature j's digit is its code less `lowest[j]`, in base `bases[j]`. The first is the least significant.
    Packs come in pairs, which share a pass over the sample, and each of a pair has its own one of `tables`.
    """

    cells: Codes
    starts: Ints
    lowest: Ints
    bases: Ints
    tables: Singles
    term: Singles

    @classmethod
    def of(cls, codes: Codes) -> Self:
        lowest = codes.min(axis=1).astype(np.int64)
        bases = codes.max(axis=1) - lowest + 1
        starts, places, combinations = [0], [], 1
        for feature, base in enumerate(bases.tolist()):
            if combinations * base > _MOST_COMBINATIONS:
                starts.append(feature)
                combinations = 1
            places.append(combinations)
            combinations *= base
        bounds = np.array(starts + [len(codes)] * (1 + len(starts) % 2), np.int64)
        cells = np.zeros((len(bounds) - 1, codes.shape[1]), codes.dtype)
        _pack(np.ascontiguousarray(codes), np.array(places, np.int64), cells, bounds, lowest)
        tables = aligned_zeros(2, bases.max(initial=_MOST_COMBINATIONS), SUBJECTS, dtype=np.float32)
        return cls(cells, bounds, lowest, bases, tables, aligned_zeros(1, SUBJECTS, dtype=np.float32))


class Design(NamedTuple):
    """The sample as each subject sees it. Its columns are the codes and then the numbers."""

    packed: Packed
    numbers: Singles
    own_codes: Ints


@intrinsic
def _add_rows(typing: Any, out: Any, at: Any, first: Any, i: Any, second: Any, j: Any) -> Any:
    """out[at] = first[i] + second[j], as one vector operation. The compiler does not find that by itself."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def address(position: int) -> Any:
            array = context.make_array(signature.args[position])(context, builder, arguments[position])
            rows = builder.bitcast(array.data, ir.VectorType(ir.FloatType(), SUBJECTS).as_pointer())
            return builder.gep(rows, [arguments[position + 1]])

        total = builder.fadd(builder.load(address(2), align=4), builder.load(address(4), align=4))
        builder.store(total, address(0), align=4)

    return types.void(out, types.int64, first, types.int64, second, types.int64), build


@kernel()
def _pack(codes: Codes, places: Ints, cells: Codes, starts: Ints, lowest: Ints) -> None:
    for pack in range(len(cells)):
        own = cells[pack]
        for feature in range(starts[pack], starts[pack + 1]):
            column, low, place = codes[feature], lowest[feature], places[feature]
            for row in range(len(own)):
                own[row] += (column[row] - low) * place


@kernel()
def row_sums(design: Design, factors: Singles, start: Singles, sums: Singles) -> None:
    """Fill (sample row, subject) with `start` plus the design times the (column, subject) factors."""
    (cells, starts, lowest, bases, tables, term), numbers, own = design
    first, second = tables[0], tables[1]
    if len(numbers):
        np.dot(numbers.T, factors[len(own) :], sums)
    for pair in range(0, len(cells), 2):
        for pack in range(pair, pair + 2):
            table, size = tables[pack - pair], 1
            for subject in range(SUBJECTS):
                table[0, subject] = start[subject] if pack == 0 else 0
            for feature in range(starts[pack], starts[pack + 1]):
                for digit in range(bases[feature] - 1, -1, -1):
                    for subject in range(SUBJECTS):
                        differs = own[feature, subject] != lowest[feature] + digit
                        term[0, subject] = factors[feature, subject] * np.float32(differs)
                    for earlier in range(size):
                        _add_rows(table, digit * size + earlier, table, earlier, term, 0)
                size *= bases[feature]
        if pair or len(numbers):
            for row in range(len(sums)):
                _add_rows(term, 0, first, cells[pair, row], second, cells[pair + 1, row])
                _add_rows(sums, row, sums, row, term, 0)
        else:
            for row in range(len(sums)):
                _add_rows(sums, row, first, cells[0, row], second, cells[1, row])


@kernel()
def column_sums(design: Design, vectors: Singles) -> tuple[Floats, Floats]:
    """(column, subject) products with the (sample row, subject) vectors, and their plain sums."""
    (cells, starts, lowest, bases, tables, term), numbers, own = design
    first, second = tables[0], tables[1]
    sums = np.zeros((len(own) + len(numbers), SUBJECTS))
    if len(numbers):
        products = np.dot(numbers, vectors)
        for j in range(len(numbers)):
            for subject in range(SUBJECTS):
                sums[len(own) + j, subject] = products[j, subject]
    for pair in range(len(cells) - 2, -1, -2):
        tables.reshape(-1)[:] = 0
        is_pair = starts[pair + 1] < starts[pair + 2]
        for row in range(len(vectors)):
            one, other = cells[pair, row], cells[pair + 1, row]
            _add_rows(first, one, first, one, vectors, row)
            if is_pair:
                _add_rows(second, other, second, other, vectors, row)
        for pack in range(pair, pair + 2):
            table, size = tables[pack - pair], np.prod(bases[starts[pack] : starts[pack + 1]])
            # Each feature in turn is summed out of the table, the most significant first.
            for feature in range(starts[pack + 1] - 1, starts[pack] - 1, -1):
                size //= bases[feature]
                for digit in range(bases[feature]):
                    for subject in range(SUBJECTS):
                        term[0, subject] = 0
                    for earlier in range(size):
                        _add_rows(term, 0, term, 0, table, digit * size + earlier)
                        if digit:
                            _add_rows(table, earlier, table, earlier, table, digit * size + earlier)
                    for subject in range(SUBJECTS):
                        differs = own[feature, subject] != lowest[feature] + digit
                        sums[feature, subject] += term[0, subject] * np.float32(differs)
    return sums, first[0].astype(np.float64)
