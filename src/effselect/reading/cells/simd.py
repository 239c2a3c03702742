"""Many bytes at once, from any position in a buffer. Numba's own loads assume alignment."""

from functools import partial
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

WINDOW = 64


def _load(kind: Any, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    first = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.load(builder.bitcast(builder.gep(first, [arguments[1]]), kind.as_pointer()), align=1)


@intrinsic
def eight_bytes(_typing: Any, data: Any, position: Any) -> Any:
    """The little-endian word at `position`."""
    return numba.uint64(data, numba.int64), partial(_load, ir.IntType(64))


@intrinsic
def equal_bytes(_typing: Any, data: Any, position: Any, byte: Any) -> Any:
    """A bit for each of the `WINDOW` bytes from `position` that equals `byte`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        window = _load(ir.VectorType(ir.IntType(8), WINDOW), context, builder, signature, arguments)
        first = builder.insert_element(window, arguments[2], ir.IntType(32)(0))
        repeated = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WINDOW)(None))
        return builder.bitcast(builder.icmp_unsigned("==", window, repeated), ir.IntType(WINDOW))

    return numba.uint64(data, numba.int64, numba.uint8), build


@intrinsic
def trailing_zeros(_typing: Any, bits: Any) -> Any:
    return numba.int64(numba.uint64), lambda _, builder, __, arguments: builder.cttz(arguments[0], ir.IntType(1)(0))
