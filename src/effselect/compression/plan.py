"""One way to compress a model: each vocabulary's codebook, and the code of each value that has one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from effselect.lookup.codebooks import MAX_PREFIX_BITS, Codebook, RowCodebook, row_number_bits


@dataclass(frozen=True)
class CodedVocabulary:
    """Where several of the learner's tables share the vocabulary, the codebook has their columns side by side."""

    codebook: Codebook
    ids: np.ndarray
    """Of the learner's layout, ascending: the values that the map must hold. None is OOV, hashed or padding."""
    tiers: np.ndarray
    """uint8, per id. A value in tier 0 is there so that it cannot get a code by chance."""
    numbers: np.ndarray
    """int32 `[ids, axes]`"""

    @classmethod
    def exact(cls, table: np.ndarray, start: int, rows: np.ndarray, count: int) -> Self:
        """The values at these `rows` of a vocabulary's `table` keep them, where it has `count` rows for values.

        An unknown value gets one by chance once in four billion times.
        """
        widths = np.array([[0], [row_number_bits(count)]], np.uint8)
        codebook = RowCodebook(np.array([0, MAX_PREFIX_BITS], np.uint8), widths, table)
        return cls(codebook, start + rows, np.ones(len(rows), np.uint8), rows[:, None] - 1)


@dataclass(frozen=True)
class Plan:
    vocabularies: Sequence[CodedVocabulary]
    """One for each of the layout's, all of one form."""
