"""The appendix's test of order priority (A.5): do good pairs lie in good triples?"""

import math
from itertools import combinations

import numpy as np

from effselect.profit.ranking import Ranked


def relative_ranks(pairs: Ranked, triples: Ranked, fields: int) -> tuple[np.ndarray, np.ndarray]:
    """For each pair, its rank as a share of all pairs, and the mean of that for the triples that hold it.

    A triple that is not listed takes the mean of the ranks below the listed ones.
    """
    all_triples = math.comb(fields, 3)
    unlisted = (len(triples) + 1 + all_triples) / 2
    sums = np.full((fields, fields), unlisted * (fields - 2))
    for first, second in combinations(triples.sets.T, 2):
        np.add.at(sums, (first, second), np.arange(1, len(triples) + 1) - unlisted)
    return np.arange(1, len(pairs) + 1) / math.comb(fields, 2), sums[*pairs.sets.T] / (fields - 2) / all_triples


def correlation(first: np.ndarray, second: np.ndarray) -> float | None:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else None
