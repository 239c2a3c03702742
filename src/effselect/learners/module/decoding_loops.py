"""What `IdDecoder` and its tables compute, as compiled loops: on a CPU, tensor operations take 20 times as long."""

from typing import NamedTuple, Self

import numpy as np

from effselect.kernels import kernel
from effselect.lookup.code_map import CodeMap
from effselect.lookup.codebooks import MAX_PREFIX_BITS
from effselect.lookup.id_ranges import IdRanges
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

    @classmethod
    def of(cls, stored: np.ndarray, code_map: CodeMap, ranges: IdRanges) -> Self:
        layout, shards = code_map.layout, code_map.function.shards.T.copy()
        shards[:, 0] += 8 * (len(stored) - len(code_map.function.bits))
        hashing = (np.array(ranges.field_starts, np.int64), code_map.salts.T.copy(), shards)
        return cls(stored, *hashing, layout.span_ends, layout.span_tiers, layout.places, layout.shifts, layout.masks)


@kernel(inline="always")
def _remainder(number: int, divisor: int) -> np.int64:
    """Of numbers without a sign, which spares Python's corrections."""
    return np.int64(np.uint64(number) % np.uint64(divisor))


@kernel(error_model="numpy")
def _word(key: int, vocabulary: int, place: int, stored: np.ndarray, salts: np.ndarray, shards: np.ndarray) -> int:
    squares, cubes = (0, 0, 0, 0), (0, 0, 0, 0)
    for window in range(4):
        root = _remainder(key, _PRIMES[window]) + salts[vocabulary, window]
        square = _remainder(root * root, _PRIMES[window])
        squares = (squares[1], squares[2], squares[3], square)
        cubes = (cubes[1], cubes[2], cubes[3], _remainder(square * root, _PRIMES[window]))
    shard, word = _remainder(squares[0] + squares[1], len(shards)), 0
    for window in range(4):
        offset = cubes[window] + (shards[shard, 2] + place) * squares[window]
        position, load = _remainder(offset, shards[shard, 1]) + shards[shard, 0], 0
        for byte in range(8):
            load = load << 8 | stored[np.uint64(position >> 3) + np.uint64(byte)]
        word ^= load << (position & 7)
    return (word >> (64 - WORD_BITS) ^ cubes[0] * cubes[1]) & WORD_MASK


@kernel(inline="always")
def _count_not_above(ordered: np.ndarray, wanted: int) -> int:
    count = 0
    for place in range(len(ordered)):
        count += ordered[place] <= wanted
    return count


@kernel(fastmath={"contract"})
def fill_vectors(ids, num_embeddings, first_column, vectors, arrays, corners, steps, bases):  # type: ignore[no-untyped-def]
    """Fills `[ids, width]`. Returns False at an id that the table lacks. `arrays` is `CodeArrays` as a plain tuple."""
    stored, field_starts, salts, shards, span_ends, span_tiers, places, shifts, masks = arrays
    width, skipped = vectors.shape[1], np.uint64(first_column)
    last_places = np.zeros(_REMEMBERED, np.uint32)
    for row in range(len(ids)):
        key = ids[row]
        if key < 0 or key >= num_embeddings:
            return False
        earlier = last_places[key % _REMEMBERED]
        if earlier < row and ids[earlier] == key:
            for column in range(width):
                vectors[row, column] = vectors[earlier, column]
            continue
        last_places[key % _REMEMBERED] = row
        vocabulary, place = _count_not_above(field_starts, key) - 1, np.int64(0)
        word = _word(key, vocabulary, place, stored, salts, shards)
        tier = span_tiers[vocabulary, _count_not_above(span_ends[vocabulary], word >> (WORD_BITS - MAX_PREFIX_BITS))]
        for column in range(width):
            vectors[row, column] = corners[tier, skipped + np.uint64(column)]
        for axis in range(masks.shape[1]):
            if masks[tier, axis]:
                if places[tier, axis] != place:
                    place = places[tier, axis]
                    word = _word(key, vocabulary, place, stored, salts, shards)
                length = np.float32(word >> shifts[tier, axis] & masks[tier, axis]) * steps[tier, axis]
                for column in range(width):
                    vectors[row, column] += length * bases[vocabulary, axis, skipped + np.uint64(column)]
    return True


@kernel()
def fill_rows(ids, num_embeddings, rows, arrays, first_rows, counts, row_starts):  # type: ignore[no-untyped-def]
    """Fills `[ids]` with rows of the whole table. Returns False at an id that the table lacks."""
    stored, field_starts, salts, shards, span_ends, span_tiers, places, shifts, masks = arrays
    for row in range(len(ids)):
        key = ids[row]
        if key < 0 or key >= num_embeddings:
            return False
        vocabulary = _count_not_above(field_starts, key) - 1
        word = _word(key, vocabulary, np.int64(0), stored, salts, shards)
        tier = span_tiers[vocabulary, _count_not_above(span_ends[vocabulary], word >> (WORD_BITS - MAX_PREFIX_BITS))]
        if places[tier, 0]:
            word = _word(key, vocabulary, places[tier, 0], stored, salts, shards)
        found = first_rows[tier] + (word >> shifts[tier, 0] & masks[tier, 0])
        rows[row] = row_starts[vocabulary] + found * (found < counts[vocabulary])
    return True
