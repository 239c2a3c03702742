"""Steps of the decoding loops in LLVM's own terms, since Numba makes slow code of them. None checks bounds."""

from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import int64, void
from numba.core import cgutils
from numba.extending import intrinsic

_LANES = (32, 16, 8, 4, 1)
"""Columns that are summed at once, in registers. Any width is made up of these."""


@intrinsic
def big_endian_load(_: Any, stored: Any, byte: Any) -> Any:
    """The 8 bytes from `stored[byte]` on, on a little-endian processor. Numba would load them one by one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer = builder.bitcast(builder.gep(data, [arguments[1]]), context.get_value_type(int64).as_pointer())
        return builder.bswap(builder.load(pointer, align=1))

    return int64(stored, int64), generate


@intrinsic
def remainder_by(_: Any, number: Any, divisor: Any, reciprocal: Any) -> Any:
    """By two products, after Lemire, where `reciprocal` is `2 ** 64 / divisor` rounded up, in 64 bits.

    It is exact if the number and the divisor have no more than 64 bits together.
    """

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        number, divisor, reciprocal = arguments
        wide = ir.IntType(128)
        product = builder.mul(builder.zext(builder.mul(number, reciprocal), wide), builder.zext(divisor, wide))
        return builder.trunc(builder.lshr(product, wide(64)), number.type)

    return int64(int64, int64, int64), generate


@intrinsic
def combine(
    _: Any, result: Any, result_at: Any, start: Any, start_at: Any, basis: Any, basis_at: Any,
    stride: Any, lengths: Any, axes: Any, width: Any,
) -> Any:  # fmt: skip
    """`result[:width] = start[:width] + lengths[:axes] @ basis[:axes, :width]`

    The arrays are contiguous float32, and the first three are read from a flat position on. The rows of `basis` lie
    `stride` apart. Numba would store the sum after each axis, and test the arrays for overlap each time.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def data(number: int) -> Any:
            return context.make_array(signature.args[number])(context, builder, arguments[number]).data

        def columns(number: int, offset: Any, vector: Any) -> Any:
            position = builder.add(arguments[number + 1], offset)
            return builder.bitcast(builder.gep(data(number), [position]), vector.as_pointer())

        stride, _, axes, width = arguments[6:]
        done, zero = width.type(0), ir.IntType(32)(0)
        for lanes in _LANES:
            vector, step = ir.VectorType(ir.FloatType(), lanes), width.type(lanes)
            end = builder.sub(width, builder.urem(width, step))
            with cgutils.for_range_slice(builder, done, end, step) as (column, _):
                total = cgutils.alloca_once_value(builder, builder.load(columns(2, column, vector), align=4))
                with cgutils.for_range(builder, axes) as axis:
                    length = builder.insert_element(
                        vector(None), builder.load(builder.gep(data(7), [axis.index])), zero
                    )
                    length = builder.shuffle_vector(length, length, ir.VectorType(zero.type, lanes)(None))
                    row = columns(4, builder.add(builder.mul(axis.index, stride), column), vector)
                    term = builder.fmul(length, builder.load(row, align=4), flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
                builder.store(builder.load(total), columns(0, column, vector), align=4)
            done = end

    return void(result, int64, start, int64, basis, int64, int64, lengths, int64, int64), generate
