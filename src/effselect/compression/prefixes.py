"""How long each tier's prefix is. A longer one costs bits for every value in the tier, and is hit less by chance."""

import numpy as np

from effselect.lookup.codebooks import MAX_PREFIX_BITS


def prefix_lengths(counts: np.ndarray, damages: np.ndarray) -> np.ndarray:
    """Real lengths with the least `counts * lengths + damages / 2 ** lengths` that a prefix code can have."""
    # The smallest Lagrange multiplier that meets Kraft's inequality, to within 7%.
    multipliers = (counts.sum() + 1) * 1.07 ** -np.arange(128)[:, None]
    chances = counts / (np.log(2) * damages + multipliers)
    chances = chances[max(np.count_nonzero(chances.sum(1) <= 1) - 1, 0)]
    return np.clip(-np.log2(np.maximum(chances, 1e-30)), 1, MAX_PREFIX_BITS)


def whole_prefix_lengths(counts: np.ndarray, damages: np.ndarray) -> np.ndarray:
    """The same in whole bits: rounded up, and then shortened wherever there is room and that pays."""
    lengths = np.ceil(prefix_lengths(counts, damages))
    while True:
        chances = np.exp2(-lengths)
        fits = (lengths > 1) & (chances + chances[counts > 0].sum() <= 1)
        gains = fits * (counts - damages * chances) / chances
        if gains.max() <= 0:
            return lengths
        lengths[gains.argmax()] -= 1
