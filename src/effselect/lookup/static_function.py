"""A map from (vocabulary, key) to words of bits, which stores no keys.

A word is the XOR of four windows of a bit array, at positions hashed from the key, and of a hashed mask. The array is
solved so that the leading bits of the words of known keys come out as wanted. Any other key reads random bits.
This is the compressed static function of Genuzio and Vigna. docs/lookup.md specifies it.
"""

from typing import NamedTuple, Self

import numpy as np

from effselect.lookup.varints import ByteReader, varints

WORD_BITS = 48
"""A window at any bit then lies within 7 bytes, which int64 holds without a sign."""
WORD_MASK = (1 << WORD_BITS) - 1
READ_AHEAD = 7
"""This many bytes must follow the bit array: a reader loads 8 at a time."""

# The hash needs only +, * and %, and never overflows int64: the TorchScript exporter to ONNX has no XOR.
PRIMES = np.array([1073741789, 1073741783, 1073741741, 1073741723], np.int64)
"""One per window. They are the largest below 2 ** 30 for which cubing is a permutation."""
SALT_STEPS = np.array([444758425, 786033569, 253476060, 693370190], np.int64)
"""The fractional parts of the square roots of 2, 3, 5 and 7, in 30 bits: any large numbers would do."""
_UNSIGNED_PRIMES = PRIMES.astype(np.uint64)[:, None]


def salts_of(vocabularies: int) -> np.ndarray:
    """int64 `[4, vocabularies]`"""
    return SALT_STEPS[:, None] * np.arange(1, vocabularies + 1) % PRIMES[:, None]


class Hashes(NamedTuple):
    squares: np.ndarray
    cubes: np.ndarray
    """Both int64 `[4, keys]`."""

    @classmethod
    def of(cls, keys: np.ndarray, salts: np.ndarray) -> Self:
        """`keys` is uint64, and `salts` has a column for each key, or one for all."""
        roots = keys % _UNSIGNED_PRIMES + salts.view(np.uint64)
        squares = roots * roots % _UNSIGNED_PRIMES
        return cls(squares.view(np.int64), (squares * roots % _UNSIGNED_PRIMES).view(np.int64))

    def shards(self, count: int) -> np.ndarray:
        return (self.squares[0] + self.squares[1]) % count

    def masks(self) -> np.ndarray:
        """Their low `WORD_BITS` count. They make the words of unknown keys uniform, however few bits are stored."""
        return self.cubes[0] * self.cubes[1]


class StaticFunction:
    """The bit array is cut into shards, each with its own keys and seed, so that each is a small system to solve."""

    def __init__(self, reader: ByteReader) -> None:
        """Reads the header and the array. Windows near the array's end reach into whatever follows it."""
        size, count = (first, 1) if (first := reader.number()) else reader.numbers(2)
        seeds, sizes = reader.take(count), reader.take(2 * (count - 1)).view("<u2").astype(np.int64)
        self.bits = reader.rest
        """uint8: the array and all that follows it."""
        sizes = np.append(sizes, size - sizes.sum())
        if count < 1 or sizes.min() < 1 or len(self.bits) < size + READ_AHEAD:
            raise ValueError("its map is cut short")
        reader.take(size)
        self.shards = np.stack([8 * (sizes.cumsum() - sizes), 8 * sizes, seeds])
        """int64 `[3, shards]`: each one's first bit, number of bits and seed."""
        self._loads = np.ndarray(size, ">i8", self.bits, strides=(1,))

    @staticmethod
    def header(seeds: np.ndarray, sizes: np.ndarray) -> bytes:
        """From each shard's seed and bytes. Most maps of a user's model are one shard of tens of bytes."""
        totals = varints(sizes if len(sizes) == 1 else [0, sizes.sum(), len(sizes)])
        return totals + seeds.astype(np.uint8).tobytes() + sizes[:-1].astype("<u2").tobytes()

    def words(self, hashes: Hashes, places: np.ndarray) -> np.ndarray:
        """int64 `[places, keys]`: each key's words at the given places: a column for all, or a row with one each."""
        first_bits, sizes, seeds = self.shards.take(hashes.shards(self.shards.shape[1]), 1)
        positions = (hashes.cubes[:, None] + (seeds + places) * hashes.squares[:, None]) % sizes + first_bits
        windows = self._loads[positions >> 3] << (positions & 7)
        return (np.bitwise_xor.reduce(windows) >> (64 - WORD_BITS) ^ hashes.masks()) & WORD_MASK
