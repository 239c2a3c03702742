"""Arrays of small signed numbers in few bits (Exp-Golomb codes), since codebooks are much of a small model's bytes."""

import math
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
        self._bits, self._at = f"{int.from_bytes(stored):0{8 * len(stored)}b}", 0

    def array(self, *shape: int) -> np.ndarray:
        if not (count := math.prod(shape)):
            return np.zeros(shape, np.int64)
        # This loop is most of the time that opening a lookup takes.
        bits, first_one, at, codes = self._bits, self._bits.index, self._at + ORDER_BITS, []
        order = int(bits[self._at : at], 2)
        for _ in range(count):
            one = first_one("1", at)
            at = 2 * one - at + 1 + order
            codes.append(int(bits[one:at], 2))
        if at > len(bits) or max(codes) >> 62:
            raise ValueError("a codebook is cut short")
        self._at, unsigned = at, np.array(codes, np.int64).reshape(shape) - (1 << order)
        return np.where(unsigned & 1, (unsigned >> 1) + 1, -(unsigned >> 1))
