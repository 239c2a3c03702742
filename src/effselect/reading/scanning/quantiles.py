"""Edges of quantile bins that never part equal numbers."""

import numpy as np


def quantile_edges(numbers: np.ndarray, bins: int) -> tuple[float, ...]:
    """Edges of at most `bins` bins with about equally many of the finite numbers."""
    ordered = np.sort(numbers[np.isfinite(numbers)])
    if not len(ordered) or ordered[0] == ordered[-1]:
        return ()
    cuts = 1 + np.flatnonzero(ordered[1:] != ordered[:-1])
    if len(cuts) >= bins:
        # A value that fills a bin alone takes up only that bin, which leaves the rest to the others.
        sizes = np.diff(cuts, prepend=0, append=len(ordered))
        cap = len(ordered) / bins
        for _ in range(bins):
            cap, before = max(1.0, np.minimum(sizes, cap).sum() / bins), cap
            if cap > 0.99 * before:
                break
        ends = np.minimum(sizes, cap).cumsum()
        targets = np.interp(np.arange(1, bins) * ends[-1] / bins, ends[:-1], np.arange(len(cuts)))
        cuts = cuts[np.unique(targets.round().astype(int))]
    return tuple(dict.fromkeys(_short_number_between(ordered[cut - 1], ordered[cut]) for cut in cuts))


def _short_number_between(low: float, high: float) -> float:
    """A number of few digits in the middle half of the gap, so that a parser's last bit never changes a bin."""
    middle, room = low / 2 + high / 2, high / 4 - low / 4
    rounded = (float(f"{middle:.{digits}e}") for digits in range(17))
    return next((edge for edge in rounded if abs(edge - middle) <= room and edge > low), float(high))
