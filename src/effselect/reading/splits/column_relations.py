"""What a sample of the distinct rows shows about the columns, so that chance is not mistaken for copies."""

import numpy as np

from effselect.reading.splits.row_hashes import RowHashes, first_positions

# Enough for a column of millions of values to show some twice.
SAMPLE_ROWS = 30_000
# With fewer pairs of rows that share a value, what else they share is luck. More than the second add nothing.
MIN_PAIRS, MAX_PAIRS = 20, 5000
# Counts of drawn values have a variance of at least their mean. Those of a cycle or a grid have next to none.
MAX_DESIGNED_DISPERSION = 0.25
# A column that numbers this many rows is taken for the events' id, and not for a cycle.
MIN_EVENT_IDS = 1000


class ColumnRelations:
    """Copies cannot distort these, as each row counts once."""

    def __init__(self, hashes: RowHashes, keys: np.ndarray) -> None:
        groups = first_positions(keys)
        rows = np.flatnonzero(groups == np.arange(len(keys)))
        rows = np.random.default_rng(0).choice(rows, min(len(rows), SAMPLE_ROWS), replace=False)
        codes = np.array([np.unique(column, return_inverse=True)[1] for column in hashes.cells(rows)])
        sizes = codes.max(1) + 1

        self.settled_shares = _settled_shares(codes, sizes)
        """Per column, from 0 if it is independent to 1 if a more varied one settles it, as an item its category."""
        self.has_key = bool(sizes.max() == len(rows))
        """Whether one column tells all distinct rows apart."""
        repeats = np.bincount(groups)[rows]
        counts = (np.bincount(column, repeats) for column in codes[self.settled_shares < 1])
        is_even = all(of_values.var() < MAX_DESIGNED_DISPERSION * of_values.mean() for of_values in counts)
        self.is_designed = is_even and not (self.has_key and len(rows) >= MIN_EVENT_IDS)
        """Whether values are dealt in turn, as in a grid or a cycle. Such rows repeat as a matter of course."""


def _settled_shares(codes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """How much more often than any two rows those that share another column's value share each column's."""
    by_chance = np.array([np.square(np.bincount(column) / len(column)).sum() for column in codes])
    by_row = np.ascontiguousarray(codes.T, np.uint16)  # quick to gather, and wide enough for the sample
    shares, most_varied_first = np.zeros(len(codes)), np.argsort(-sizes, kind="stable")
    for place, owner in enumerate(most_varied_first):
        order = by_row[:, owner].argsort(kind="stable")
        pairs = np.flatnonzero(np.diff(codes[owner, order]) == 0)
        if len(pairs) >= MIN_PAIRS:
            pairs, later = pairs[:: 1 + len(pairs) // MAX_PAIRS], most_varied_first[place + 1 :]
            differing = (by_row[order[pairs]] != by_row[order[pairs + 1]]).mean(0)
            shares[later] = np.maximum(shares, 1 - differing / np.maximum(1 - by_chance, 1e-9))[later]
    return shares
