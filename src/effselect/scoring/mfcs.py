"""MFCS (EffSelect, Algorithm 1): the few training batches that between them hold the most values."""

import heapq
import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from effselect import progress, ranks
from effselect.dataset import Split

RISK = 0.05


def share_for_error(rows: int, error: float, risk: float = RISK) -> float:
    """The share of rows whose distribution is within `error` of the whole, except with probability `risk`.

    This is the Dvoretzky-Kiefer-Wolfowitz bound of the paper's Appendix C.2. It may be above 1.
    """
    return math.log(2 / risk) / (2 * rows) / error / error


def most_covering(split: Split, batches: Sequence[np.ndarray], count: int) -> list[int]:
    """Pick `count` of the batches in turn, each time the one with the most values not yet covered.

    What a batch would add can only shrink, so an old figure is an upper bound and most are never
    recomputed. Ties go to the earlier batch.
    """
    uncovered = split.layout.value_mask()
    additions: dict[int, np.ndarray] = {}

    def held_values(batch: int) -> np.ndarray:
        ids = split.batch(split.held_among(batches[batch])).ids
        return np.unique(ids[uncovered[ids]])

    def new_values(batch: int) -> np.ndarray:
        if batch in additions:
            return additions[batch][uncovered[additions[batch]]]
        return reduce(np.union1d, ranks.gathered(held_values(batch)))

    with progress.task("Choosing warm-up batches", len(batches) + count) as advance:
        # The first figures are not kept with their ids: those would be as large as the data.
        sizes = np.zeros(len(batches), np.int64)
        for batch in range(len(batches)):
            sizes[batch] = len(held_values(batch))
            advance(1)
        # A value that several ranks hold counts for each, which still leaves an upper bound.
        bounds = [(-size, batch) for batch, size in enumerate(ranks.summed(sizes).tolist())]
        heapq.heapify(bounds)
        picked: list[int] = []
        while len(picked) < count:
            _, batch = heapq.heappop(bounds)
            additions[batch] = new_values(batch)
            if bounds and (entry := (-len(additions[batch]), batch)) > bounds[0]:
                heapq.heappush(bounds, entry)
                continue
            uncovered[additions.pop(batch)] = False
            picked.append(batch)
            advance(1)
    return picked
