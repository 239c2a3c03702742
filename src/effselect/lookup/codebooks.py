"""What one vocabulary's codes mean.

A value's code is a prefix, which names its tier, followed by one number for each axis, in as many bits as the tier
gives that axis. Tier 0 has no numbers, and stands for the vector of unknown values.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

MAX_TIERS = 32
MAX_PREFIX_BITS = 32
MAX_WIDTH = 31


@dataclass(frozen=True)
class Tiers:
    prefix_bits: np.ndarray
    """uint8 `[tiers]`: the lengths of a prefix code. Only tier 0 may have none, as 0, where no value spells it out.

    Bits that begin with no tier's prefix also mean tier 0. So a value without a code, whose bits are random, lands in
    another tier once in `2 ** prefix_bits` times.
    """
    widths: np.ndarray
    """uint8 `[tiers, axes]`"""

    @property
    def code_bits(self) -> np.ndarray:
        """Per tier."""
        return self.prefix_bits + self.widths.sum(1, dtype=np.int64)


@dataclass(frozen=True)
class AxisCodebook(Tiers):
    """The form `codes`: each number says how far the vector lies along one axis. All arrays here are float32."""

    origin: np.ndarray
    """`[columns]`"""
    basis: np.ndarray
    """`[axes, columns]`"""
    lows: np.ndarray
    steps: np.ndarray
    """`[tiers, axes]`: where the number 0 lies on each axis, and how far each further one leads."""

    def vectors(self, tiers: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        return self.origin + (self.lows[tiers] + self.steps[tiers] * numbers.astype(np.float32)) @ self.basis

    def to_bytes(self) -> bytes:
        sizes = np.array([*self.widths.shape, len(self.origin)], "<u2")
        parts = (sizes, self.origin, self.basis, self.lows, self.steps, self.prefix_bits, self.widths)
        return b"".join(part.tobytes() for part in parts)

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        tiers, axes, columns = np.frombuffer(stored, "<u2", 3).tolist()
        ends = np.cumsum([columns, axes * columns, tiers * axes, tiers * axes])
        origin, basis, lows, steps, _ = np.split(np.frombuffer(stored, "<f4", ends[-1], 6).copy(), ends)
        prefix_bits, widths = np.split(np.frombuffer(stored, np.uint8, offset=6 + 4 * ends[-1]), [tiers])
        widths, lows, steps = (part.reshape(tiers, axes) for part in (widths, lows, steps))
        return cls(prefix_bits, widths, origin, basis.reshape(axes, columns), lows, steps)


@dataclass(frozen=True)
class RowCodebook(Tiers):
    """The form `rows`: the one number names a row among its tier's. The tiers' rows follow one another from row 0.

    A chance hit can name a row after the last, which then stands for row 0.
    """

    rows: np.ndarray
    """float32 `[rows, columns]`"""

    def row_numbers(self, tiers: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        sizes = 1 << self.widths[:, 0].astype(np.int64)
        rows = (sizes.cumsum() - sizes)[tiers] + numbers[:, 0]
        return rows * (rows < len(self.rows))

    def vectors(self, tiers: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        return self.rows[self.row_numbers(tiers, numbers)]


Codebook = AxisCodebook | RowCodebook
