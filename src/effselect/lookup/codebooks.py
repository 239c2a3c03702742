"""What one vocabulary's codes mean.

A value's code is a prefix, which names its tier, followed by one number for each axis, in as many bits as the tier
gives that axis. Tier 0 has no numbers, and stands for the vector of unknown values.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from effselect.lookup.golomb import GolombReader, golomb_bytes

MAX_TIERS = 32
MAX_PREFIX_BITS = 32
# Lengths are stored as powers of 2 ** (1 / 4). A step that is off by so little costs next to nothing.
EXPONENT_STEPS = 4
# One more bit shortens a step by about this many of those powers, so their sum changes little from tier to tier.
RANGE_PER_BIT = 3
# In units. It keeps vectors and their sums from being exactly 0, which some models take for padding.
ORIGIN_OFFSET = 1 / 73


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


def row_number_bits(rows: int) -> int:
    return max(rows - 1, 0).bit_length()


def from_exponents(exponents: np.ndarray) -> np.ndarray:
    return np.exp2(exponents / EXPONENT_STEPS)


def nearest_exponents(lengths: np.ndarray) -> np.ndarray:
    return np.rint(EXPONENT_STEPS * np.log2(np.maximum(lengths, 1e-30))).astype(np.int64)


@dataclass(frozen=True)
class AxisCodebook(Tiers):
    """The form `codes`: each number says how far the vector lies along one axis. All fields are whole numbers."""

    unit_exponent: int
    directions: np.ndarray
    """`[1 + axes, columns]`: the origin and then the axes, in that unit."""
    step_exponents: np.ndarray
    centre_signs: np.ndarray
    centre_exponents: np.ndarray
    """`[tiers, axes]`: how far apart a tier's numbers lie on an axis, and where their middle is."""

    @cached_property
    def origin(self) -> np.ndarray:
        return ((self.directions[0] + ORIGIN_OFFSET) * from_exponents(np.array(self.unit_exponent))).astype(np.float32)

    @cached_property
    def basis(self) -> np.ndarray:
        """`[axes, columns]`"""
        return (self.directions[1:] * from_exponents(np.array(self.unit_exponent))).astype(np.float32)

    @cached_property
    def steps(self) -> np.ndarray:
        return ((self.widths > 0) * from_exponents(self.step_exponents)).astype(np.float32)

    @property
    def centres(self) -> np.ndarray:
        return self.centre_signs * from_exponents(self.centre_exponents)

    @cached_property
    def lows(self) -> np.ndarray:
        """Where the number 0 lies."""
        return (self.centres - self.steps * (np.exp2(self.widths, dtype=float) - 1) / 2).astype(np.float32)

    def vectors(self, tiers: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        return self.origin + (self.lows[tiers] + self.steps[tiers] * numbers.astype(np.float32)) @ self.basis

    def to_bytes(self) -> bytes:
        """Each table goes axis by axis, as differences from tier to tier. Unused exponents are left out."""
        widths, signs = self.widths.T.astype(np.int64), self.centre_signs.T
        ranges = (self.step_exponents.T + RANGE_PER_BIT * widths)[widths > 0]
        changing = (self.prefix_bits.astype(np.int64), widths, ranges, self.centre_exponents.T[signs != 0])
        sizes = np.array([len(self.prefix_bits), *self.directions.shape, self.unit_exponent])
        parts = [sizes, self.directions[0], self.directions[1:], signs]
        return golomb_bytes([*parts, *(np.diff(part, prepend=0) for part in changing)])

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        read = GolombReader(stored).array
        tiers, directions, columns, unit_exponent = read(4).tolist()
        origin, basis, signs = read(1, columns), read(directions - 1, columns), read(directions - 1, tiers)
        prefix_bits, widths = read(tiers).cumsum(), read(*signs.shape).cumsum(1)
        steps, centres = np.zeros((2, *signs.shape), np.int64)
        steps[widths > 0] = read(int((widths > 0).sum())).cumsum() - RANGE_PER_BIT * widths[widths > 0]
        centres[signs != 0] = read(int((signs != 0).sum())).cumsum()
        bits = prefix_bits.astype(np.uint8), widths.T.astype(np.uint8, order="C")
        return cls(*bits, unit_exponent, np.vstack([origin, basis]), steps.T, signs.T, centres.T)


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
