"""Finding the fewest bytes, and a seed, with which one shard of a static function reads as wanted."""

from typing import NamedTuple

import numpy as np

from effselect.compression.xor_systems import solution
from effselect.kernels import kernel
from effselect.lookup.static_function import WORD_BITS

_FIRST_SPARE = 0.012
"""Random systems of this kind need 2.4% more variables than equations. A lucky seed does with about half of that."""
_COVERED_SPARE = 0.005
"""Of those spare variables, this many are among the ones that some window covers. Other seeds are not tried."""
_WORDS_TRIED = 8192
"""Seeds per size, times words: small shards try all 256 seeds, and large ones spend a fifth of their time on them."""


class Words(NamedTuple):
    """What a shard must hold. All are int64, with a row for each word."""

    offsets: np.ndarray
    strides: np.ndarray
    """`[words, 4]`: the windows begin at `(offsets + seed * strides) % bits`."""
    targets: np.ndarray
    """What the XOR of the windows must begin with."""
    lengths: np.ndarray
    """How many of the highest bits count."""


def solved_shard(words: Words, following: bytes) -> tuple[bytes, int]:
    """The shard's bytes and its seed. Windows near its end reach into the bytes `following`."""
    equations = int(words.lengths.sum())
    size, needed = int(equations * (1 + _FIRST_SPARE)) // 8 + 1, int(equations * (1 + _COVERED_SPARE))
    seeds = min(256, max(4, _WORDS_TRIED // (len(words.lengths) + 1)))
    tail = np.unpackbits(np.frombuffer(following, np.uint8, WORD_BITS // 8))
    variables, targets = np.empty((equations, 4), np.int32), np.empty(equations, np.uint8)
    while True:
        covered = np.zeros((seeds, size // 8 + 2), np.uint64)
        _cover(words.offsets, words.strides, words.lengths, 8 * size, covered)
        counts = np.bitwise_count(covered).sum(1, dtype=np.int64)
        for seed in np.argsort(-counts, kind="stable")[: min(3, np.count_nonzero(counts >= needed))].tolist():
            _write_equations(*words, seed, 8 * size, tail, variables, targets)
            if (bits := solution(variables, targets, 8 * size)) is not None:
                return np.packbits(bits).tobytes(), seed
        size += 1 + size // 400


@kernel()
def _cover(offsets: np.ndarray, strides: np.ndarray, lengths: np.ndarray, bits: int, covered: np.ndarray) -> None:
    """For each seed, marks the bits that lie in a window. The others are wasted."""
    for word in range(len(lengths)):
        for window in range(4):
            position, stride = offsets[word, window] % bits, strides[word, window] % bits
            for seed in range(len(covered)):
                length = lengths[word] if position + lengths[word] < bits else bits - position
                ones, cell = (1 << length) - 1, np.uint64(position >> 6)
                covered[seed, cell] |= np.uint64(ones << (position & 63))
                covered[seed, cell + np.uint64(1)] |= np.uint64(ones >> 1 >> (~position & 63))
                position += stride
                position -= bits * (position >= bits)


@kernel()
def _write_equations(
    offsets: np.ndarray,
    strides: np.ndarray,
    words: np.ndarray,
    lengths: np.ndarray,
    seed: int,
    bits: int,
    tail: np.ndarray,
    variables: np.ndarray,
    targets: np.ndarray,
) -> None:
    first = 0
    for word in range(len(lengths)):
        for bit in range(lengths[word]):
            targets[first + bit] = words[word] >> (WORD_BITS - 1 - bit) & 1
        for window in range(4):
            position = (offsets[word, window] + seed * strides[word, window]) % bits
            for bit in range(lengths[word]):
                variables[first + bit, window] = position + bit
                if position + bit >= bits:
                    variables[first + bit, window] = bits
                    targets[first + bit] ^= tail[position + bit - bits]
        first += lengths[word]
