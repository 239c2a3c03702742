"""Arrays of small signed numbers in few bits (Exp-Golomb codes), since codebooks are much of a small model's bytes."""

from collections.abc import Iterable

import numpy as np

ORDER_BITS = 3


def golomb_bytes(arrays: Iterable[np.ndarray]) -> bytes:
    """Each array that is not empty begins with the order of the code that suits it best."""
    bits = []
    for array in filter(np.size, arrays):
        signed = array.astype(np.int64).ravel()
        shifted = np.where(signed > 0, 2 * signed - 1, -2 * signed) + (1 << np.arange(1 << ORDER_BITS))[:, None]
        order = int(np.argmin((2 * np.frexp(shifted)[1] - np.arange(1 << ORDER_BITS)[:, None]).sum(1)))
        bits.append(f"{order:0{ORDER_BITS}b}")
        bits += [f"{number:0{2 * number.bit_length() - 1 - order}b}" for number in shifted[order].tolist()]
    return np.packbits(np.frombuffer("".join(bits).encode(), np.uint8) & 1).tobytes()


class GolombReader:
    """Reading past the end raises ValueError."""

    def __init__(self, stored: bytes) -> None:
        self._bits, self._at = (np.unpackbits(np.frombuffer(stored, np.uint8)) + ord("0")).tobytes(), 0

    def array(self, *shape: int) -> np.ndarray:
        numbers, count = [], int(np.prod(shape))
        order = self._take(ORDER_BITS) if count else 0
        for _ in range(count):
            zeros = self._bits.index(b"1", self._at) - self._at
            numbers.append(self._take(2 * zeros + 1 + order) - (1 << order))
        unsigned = np.array(numbers, np.int64).reshape(shape)
        return np.where(unsigned & 1, (unsigned + 1) // 2, -unsigned // 2)

    def _take(self, count: int) -> int:
        self._at += count
        if self._at > len(self._bits) or count > 120:
            raise ValueError("a codebook is cut short")
        return int(self._bits[self._at - count : self._at], 2)
