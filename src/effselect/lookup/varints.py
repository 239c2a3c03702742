"""Whole numbers in as few bytes as they need (LEB128), since a whole stored table may take only tens of bytes."""

from collections.abc import Iterable

import numpy as np


def varints(numbers: Iterable[int]) -> bytes:
    stored = bytearray()
    for number in map(int, numbers):
        while number > 127:
            stored.append(number & 127 | 128)
            number >>= 7
        stored.append(number)
    return bytes(stored)


class ByteReader:
    """Reads a uint8 array from the front, without copying. Reading past the end raises ValueError."""

    def __init__(self, stored: np.ndarray) -> None:
        self.rest = stored

    def take(self, count: int) -> np.ndarray:
        if count > len(self.rest):
            raise ValueError("it ends too soon")
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def number(self) -> int:
        number = shift = 0
        while (byte := int(self.take(1)[0])) > 127:
            number |= (byte & 127) << shift
            shift += 7
        return number | byte << shift

    def numbers(self, count: int) -> list[int]:
        return [self.number() for _ in range(count)]
