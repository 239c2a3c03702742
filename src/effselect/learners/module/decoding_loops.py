"""What `IdDecoder` and its tables compute, as compiled loops, which on a CPU are several times as fast."""

from typing import Any, NamedTuple, Self

import numpy as np

from effselect.kernels import kernel
from effselect.learners.module.decoding_intrinsics import big_endian_load, combine, remainder_by
from effselect.lookup.code_map import CodeMap
from effselect.lookup.codebooks import MAX_PREFIX_BITS
from effselect.lookup.static_function import PRIMES, WORD_BITS, WORD_MASK

_PRIMES = tuple(PRIMES.tolist())
_LEAST_PRIME = min(_PRIMES)
_REMEMBERED = 4096
"""Ids whose place in the batch is remembered, so that a repeat is copied. The frequent ids have the longest codes."""


class CodeArrays(NamedTuple):
    """Those of `StaticFunction` and `CodeLayout`, with a row per vocabulary, shard or tier."""

    stored: np.ndarray
    field_starts: np.ndarray
    paddings: np.ndarray
    salts: np.ndarray
    shards: np.ndarray
    """Their first bits count from the start of `stored`."""
    reciprocals: np.ndarray
    """For `remainder_by`: of each shard's size, and last of the number of shards."""
    first_spans: np.ndarray
    """uint8 `[vocabularies, 256]`: the first span that a word with this highest byte can lie in."""
    span_ends: np.ndarray
    span_tiers: np.ndarray
    places: np.ndarray
    shifts: np.ndarray
    masks: np.ndarray
    axis_counts: np.ndarray
    """Per tier, how many axes there are up to its last with any bits."""

    @classmethod
    def of(
        cls, stored: np.ndarray, code_map: CodeMap, field_starts: tuple[int, ...] = (), padding: tuple[int, ...] = ()
    ) -> Self:
        layout, shards = code_map.layout, code_map.function.shards.T.copy()
        shards[:, 0] += 8 * (len(stored) - len(code_map.function.bits))
        ids = np.array(field_starts, np.int64), np.array(padding, np.int64)
        byte_starts = np.arange(256) << (MAX_PREFIX_BITS - 8)
        first_spans = np.array([ends.searchsorted(byte_starts, "right") for ends in layout.span_ends], np.uint8)
        reciprocals = np.uint64(2**64 - 1) // np.append(shards[:, 1], len(shards)).astype(np.uint64) + np.uint64(1)
        hashing = (*ids, code_map.salts.T.copy(), shards, reciprocals.view(np.int64), first_spans)
        axis_counts = ((layout.widths > 0) * np.arange(1, layout.widths.shape[1] + 1)).max(1)
        numbers = (layout.places, layout.shifts, layout.masks, axis_counts)
        return cls(stored, *hashing, layout.span_ends, layout.span_tiers, *numbers)


@kernel(error_model="numpy")
def _remainder(number: int, divisor: int) -> Any:
    """Unsigned, which spares the corrections for negative numbers."""
    return np.int64(np.uint64(number) % np.uint64(divisor))


@kernel(forceinline=True)
def _hashed(key: int, vocabulary: int, salts: np.ndarray, shards: np.ndarray, reciprocals: np.ndarray) -> Any:
    """The key's squares and cubes, and its shard's first bit, size, reciprocal and seed."""
    squares, cubes = (0, 0, 0, 0), (0, 0, 0, 0)
    for window in range(4):
        root = (key if key < _LEAST_PRIME else _remainder(key, _PRIMES[window])) + salts[vocabulary, window]
        square = _remainder(root * root, _PRIMES[window])
        squares = (squares[1], squares[2], squares[3], square)
        cubes = (cubes[1], cubes[2], cubes[3], _remainder(square * root, _PRIMES[window]))
    shard = np.uint64(remainder_by(squares[0] + squares[1], len(shards), reciprocals[len(shards)]))
    return squares, cubes, shards[shard, 0], shards[shard, 1], reciprocals[shard], shards[shard, 2]


@kernel(forceinline=True)
def _word(hashed: Any, place: int, stored: np.ndarray) -> int:
    squares, cubes, first_bit, size, reciprocal, seed = hashed
    word = 0
    for window in range(4):
        position = first_bit + remainder_by(cubes[window] + (seed + place) * squares[window], size, reciprocal)
        word ^= big_endian_load(stored, position >> 3) << (position & 7)
    return (word >> (64 - WORD_BITS) ^ cubes[0] * cubes[1]) & WORD_MASK


@kernel(forceinline=True)
def _vocabulary_of(key: int, field_starts: np.ndarray) -> Any:
    vocabulary = 0
    for place in range(1, len(field_starts)):
        vocabulary += field_starts[place] <= key
    return np.uint64(vocabulary)


@kernel(forceinline=True)
def _tier_of(word: int, vocabulary: int, first_spans: np.ndarray, span_ends: np.ndarray, span_tiers: np.ndarray) -> Any:
    span = np.uint64(first_spans[vocabulary, np.uint64(word >> (WORD_BITS - 8))])
    while span_ends[vocabulary, span] <= word >> (WORD_BITS - MAX_PREFIX_BITS):
        span += np.uint64(1)
    return np.uint64(span_tiers[vocabulary, span])


@kernel(forceinline=True)
def _split_repeats(ids: np.ndarray, rows: np.ndarray, earlier_rows: np.ndarray) -> int:
    """Fills `rows` with those of new ids from the front, and those of repeats from the back. Returns how many are new.

    A branch would often be mispredicted, so each row is written to both ends, and only one end moves.
    """
    last_rows, front, back = np.zeros(_REMEMBERED, np.uint32), 0, len(ids) - 1
    for row in range(len(ids)):
        slot = np.uint64(ids[row]) % np.uint64(_REMEMBERED)
        earlier_rows[row] = earlier = last_rows[slot]
        is_repeat = (earlier < row) & (ids[earlier] == ids[row])
        last_rows[slot] = rows[np.uint64(front)] = rows[np.uint64(back)] = row
        front, back = front + 1 - is_repeat, back - is_repeat
    return front


@kernel()
def fill_vectors(
    ids: np.ndarray,
    vectors: np.ndarray,
    num_embeddings: int,
    first_column: int,
    width: int,
    arrays: Any,
    corners: np.ndarray,
    steps: np.ndarray,
    bases: np.ndarray,
) -> int:
    """Fills `vectors` for flat ids, but for padding. Returns above 0 if there is any, and -1 if the table lacks an id.

    `arrays` is `CodeArrays` as a plain tuple. Hashing has a pass of its own: it has no branches, so the processor
    works on several ids at once.
    """
    stored, field_starts, paddings, salts, shards, reciprocals, first_spans, span_ends, span_tiers = arrays[:9]
    places, shifts, masks, axis_counts = arrays[9:]
    scratch, lengths = np.empty((4, len(ids)), np.int64), np.empty(masks.shape[1], np.float32)
    rows, earlier_rows, words, tiers = scratch[0], scratch[1], scratch[2], scratch[3]
    new, padded, columns = _split_repeats(ids, rows, earlier_rows), 0, corners.shape[1]
    for number in range(new):
        key = ids[np.uint64(rows[number])]
        if key < 0 or key >= num_embeddings:
            return -1
        for place in range(len(paddings)):
            padded += key == paddings[place]
        vocabulary = _vocabulary_of(key, field_starts)
        words[number] = word = _word(_hashed(key, vocabulary, salts, shards, reciprocals), np.int64(0), stored)
        tiers[number] = _tier_of(word, vocabulary, first_spans, span_ends, span_tiers)

    for number in range(new):
        row, word, tier, place = rows[number], words[number], np.uint64(tiers[number]), 0
        key, axes = ids[np.uint64(row)], axis_counts[tier]
        vocabulary = _vocabulary_of(key, field_starts)
        for axis in range(axes):
            if places[tier, axis] != place:
                place = places[tier, axis]
                word = _word(_hashed(key, vocabulary, salts, shards, reciprocals), place, stored)
            lengths[axis] = np.float32(word >> shifts[tier, axis] & masks[tier, axis]) * steps[tier, axis]
        corner = np.int64(tier) * columns + first_column
        basis = np.int64(vocabulary) * bases.shape[1] * columns + first_column
        combine(vectors, row * width, corners, corner, bases, basis, columns, lengths, axes, width)

    for number in range(len(ids) - 1, new - 1, -1):
        row = rows[np.uint64(number)]
        combine(vectors, row * width, vectors, earlier_rows[np.uint64(row)] * width, bases, 0, 0, lengths, 0, width)
    return padded


@kernel()
def fill_rows(
    ids: np.ndarray,
    rows: np.ndarray,
    num_embeddings: int,
    arrays: Any,
    first_rows: np.ndarray,
    counts: np.ndarray,
    row_starts: np.ndarray,
) -> bool:
    """Fills `[ids]` with rows of the whole table. Returns False at an id that the table lacks."""
    stored, field_starts, paddings, salts, shards, reciprocals, first_spans, span_ends, span_tiers = arrays[:9]
    places, shifts, masks, _ = arrays[9:]
    for row in range(len(ids)):
        key = ids[row]
        if key < 0 or key >= num_embeddings:
            return False
        vocabulary = _vocabulary_of(key, field_starts)
        hashed = _hashed(key, vocabulary, salts, shards, reciprocals)
        word = _word(hashed, np.int64(0), stored)
        tier = _tier_of(word, vocabulary, first_spans, span_ends, span_tiers)
        if places[tier, 0]:
            word = _word(hashed, places[tier, 0], stored)
        found = first_rows[tier] + (word >> shifts[tier, 0] & masks[tier, 0])
        found = len(paddings) + row_starts[vocabulary] + found * (found < counts[vocabulary])
        for place in range(len(paddings)):
            found = place if key == paddings[place] else found
        rows[row] = found
    return True
