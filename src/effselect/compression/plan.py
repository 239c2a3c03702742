"""One way to compress a model: each vocabulary's codebook, and the code of each value that has one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from effselect.lookup.codebooks import Codebook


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


@dataclass(frozen=True)
class Plan:
    vocabularies: Sequence[CodedVocabulary]
    """One for each of the layout's, all of one form."""
