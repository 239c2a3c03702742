"""What `IdDecoder` and its tables compute, as compiled loops, which on a CPU are several times as fast."""

from typing import Any, NamedTuple, Self

import numpy as np
from numba import int64
from numba.extending import intrinsic

from effselect.kernels import kernel
from effselect.lookup.code_map import CodeMap
from effselect.lookup.codebooks import MAX_PREFIX_BITS
from effselect.lookup.static_function import PRIMES, WORD_BITS, WORD_MASK

_PRIMES = tuple(PRIMES.tolist())
_REMEMBERED = 4096
"""Ids whose place in the batch is remembered, so that a repeat is copied. The frequent ids have the longest codes."""


class CodeArrays(NamedTuple):
    """Those of `StaticFunction` and `CodeLayout`, with a row per vocabulary, shard or tier."""

    stored: np.ndarray
    field_starts: np.ndarray
    salts: np.ndarray
    shards: np.ndarray
    """Their first bits count from the start of `stored`."""
    span_ends: np.ndarray
    span_tiers: np.ndarray
    places: np.ndarray
    shifts: np.ndarray
    masks: np.ndarray
    axis_counts: np.ndarray
    """Per tier, how many axes there are up to its last with any bits."""

    @classmethod
    def of(cls, stored: np.ndarray, code_map: CodeMap, field_starts: tuple[int, ...] = ()) -> Self:
        layout, shards = code_map.layout, code_map.function.shards.T.copy()
        shards[:, 0] += 8 * (len(stored) - len(code_map.function.bits))
        hashing = (np.array(field_starts, np.int64), code_map.salts.T.copy(), shards)
        axis_counts = ((layout.widths > 0) * np.arange(1, layout.widths.shape[1] + 1)).max(1)
        numbers = (layout.places, layout.shifts, layout.masks, axis_counts)
        return cls(stored, *hashing, layout.span_ends, layout.span_tiers, *numbers)


@intrinsic
def _big_endian_load(_: Any, stored: Any, byte: Any) -> Any:
    """The 8 bytes from `stored[byte]` on, on a little-endian processor. Numba would load them one by one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer = builder.bitcast(builder.gep(data, [arguments[1]]), context.get_value_type(int64).as_pointer())
        return builder.bswap(builder.load(pointer, align=1))

    return int64(stored, int64), generate


@kernel(error_model="numpy")
def _remainder(number: int, divisor: int) -> Any:
    """Unsigned, which spares the corrections for negative numbers."""
    return np.int64(np.uint64(number) % np.uint64(divisor))


@kernel(forceinline=True)
def _hashed(key: int, vocabulary: int, salts: np.ndarray, shards: np.ndarray) -> Any:
    """The key's squares and cubes, and its shard's first bit, size and seed."""
    squares, cubes = (0, 0, 0, 0), (0, 0, 0, 0)
    for window in range(4):
        root = _remainder(key, _PRIMES[window]) + salts[vocabulary, window]
        square = _remainder(root * root, _PRIMES[window])
        squares = (squares[1], squares[2], squares[3], square)
        cubes = (cubes[1], cubes[2], cubes[3], _remainder(square * root, _PRIMES[window]))
    shard = _remainder(squares[0] + squares[1], len(shards))
    return squares, cubes, shards[shard, 0], shards[shard, 1], shards[shard, 2]


@kernel(forceinline=True)
def _word(hashed: Any, place: int, stored: np.ndarray) -> int:
    squares, cubes, first_bit, size, seed = hashed
    word = 0
    for window in range(4):
        position = first_bit + _remainder(cubes[window] + (seed + place) * squares[window], size)
        word ^= _big_endian_load(stored, position >> 3) << (position & 7)
    return (word >> (64 - WORD_BITS) ^ cubes[0] * cubes[1]) & WORD_MASK


@kernel(forceinline=True)
def _vocabulary_of(key: int, field_starts: np.ndarray) -> Any:
    vocabulary = 0
    for place in range(1, len(field_starts)):
        vocabulary += field_starts[place] <= key
    return np.uint64(vocabulary)


@kernel(forceinline=True)
def _tier_of(word: int, vocabulary: int, span_ends: np.ndarray, span_tiers: np.ndarray) -> Any:
    span = 0
    for place in range(span_ends.shape[1]):
        span += span_ends[vocabulary, place] <= word >> (WORD_BITS - MAX_PREFIX_BITS)
    return np.uint64(span_tiers[vocabulary, span])


@kernel(fastmath={"contract"})
def fill_vectors(
    ids: np.ndarray,
    num_embeddings: int,
    first_column: int,
    vectors: np.ndarray,
    arrays: Any,
    corners: np.ndarray,
    steps: np.ndarray,
    bases: np.ndarray,
) -> bool:
    """Fills `[ids, width]`. Returns False at an id that the table lacks. `arrays` is `CodeArrays` as a plain tuple."""
    stored, field_starts, salts, shards, span_ends, span_tiers, places, shifts, masks, axis_counts = arrays
    width, skipped = vectors.shape[1], np.uint64(first_column)
    last_rows = np.zeros(_REMEMBERED, np.uint32)
    lengths, last_axis = np.zeros(masks.shape[1] + 3, np.float32), masks.shape[1] - 1
    for row in range(len(ids)):
        key = ids[row]
        if key < 0 or key >= num_embeddings:
            return False
        earlier = last_rows[key % _REMEMBERED]
        if earlier < row and ids[earlier] == key:
            for column in range(width):
                vectors[row, column] = vectors[earlier, column]
            continue
        last_rows[key % _REMEMBERED] = row

        vocabulary, place = _vocabulary_of(key, field_starts), np.int64(0)
        hashed = _hashed(key, vocabulary, salts, shards)
        word = _word(hashed, place, stored)
        tier = _tier_of(word, vocabulary, span_ends, span_tiers)
        count = axis_counts[tier]
        for axis in range(count):
            if places[tier, axis] != place:
                place = places[tier, axis]
                word = _word(hashed, place, stored)
            lengths[axis] = np.float32(word >> shifts[tier, axis] & masks[tier, axis]) * steps[tier, axis]
        lengths[count] = lengths[count + 1] = lengths[count + 2] = 0

        for column in range(width):
            vectors[row, column] = corners[tier, skipped + np.uint64(column)]
        # Four axes in a pass over the columns, since starting a pass takes longer than its arithmetic.
        for first in range(0, count, 4):
            second, third, fourth = min(first + 1, last_axis), min(first + 2, last_axis), min(first + 3, last_axis)
            four = lengths[first], lengths[first + 1], lengths[first + 2], lengths[first + 3]
            for column in range(width):
                source = skipped + np.uint64(column)
                vectors[row, column] += (
                    four[0] * bases[vocabulary, first, source]
                    + four[1] * bases[vocabulary, second, source]
                    + four[2] * bases[vocabulary, third, source]
                    + four[3] * bases[vocabulary, fourth, source]
                )
    return True


@kernel()
def fill_rows(
    ids: np.ndarray,
    num_embeddings: int,
    rows: np.ndarray,
    arrays: Any,
    first_rows: np.ndarray,
    counts: np.ndarray,
    row_starts: np.ndarray,
) -> bool:
    """Fills `[ids]` with rows of the whole table. Returns False at an id that the table lacks."""
    stored, field_starts, salts, shards, span_ends, span_tiers, places, shifts, masks, _ = arrays
    for row in range(len(ids)):
        key = ids[row]
        if key < 0 or key >= num_embeddings:
            return False
        vocabulary = _vocabulary_of(key, field_starts)
        hashed = _hashed(key, vocabulary, salts, shards)
        word = _word(hashed, np.int64(0), stored)
        tier = _tier_of(word, vocabulary, span_ends, span_tiers)
        if places[tier, 0]:
            word = _word(hashed, places[tier, 0], stored)
        found = first_rows[tier] + (word >> shifts[tier, 0] & masks[tier, 0])
        rows[row] = row_starts[vocabulary] + found * (found < counts[vocabulary])
    return True
