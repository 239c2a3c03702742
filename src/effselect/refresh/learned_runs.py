"""Digests of runs of rows. Where single rows are equal anyway, their order still shows that they came before."""

import numpy as np

from effselect.reading.splits.events import run_keys
from effselect.reading.splits.row_hashes import count_repeats

# Long enough to hold a few clicks at a rate of 1%.
RUN_ROWS = 256
# In sorted rows, or the same rows every day, only the labels are drawn anew. A run must show more than that, and
# enough of them, or it would recur by chance.
MIN_ROW_CHANGES, MIN_LABEL_CHANGES = 32, 4
# Where fewer rows equal another, they are recognised one by one.
MIN_EQUAL_SHARE = 0.02


def telling_runs(keys: np.ndarray) -> np.ndarray:
    """The digests that are worth remembering, the latest first. A key's lowest bit is its row's label."""
    if len(keys) < RUN_ROWS or count_repeats(keys) < MIN_EQUAL_SHARE * len(keys):
        return np.empty(0, np.uint64)
    is_telling = (_changes(keys) >= MIN_ROW_CHANGES) & (_changes(keys & 1) >= MIN_LABEL_CHANGES)
    return run_keys(keys, RUN_ROWS)[is_telling][::-1]


def in_known_runs(keys: np.ndarray, known: np.ndarray) -> np.ndarray:
    """bool per row: whether it lies in a run with one of the `known` digests."""
    edges = np.zeros(len(keys) + 1, np.int64)
    if len(keys) >= RUN_ROWS and len(known):
        starts = np.flatnonzero(np.isin(run_keys(keys, RUN_ROWS), known))
        edges[starts] += 1
        edges[starts + RUN_ROWS] -= 1
    return edges[:-1].cumsum() > 0


def _changes(values: np.ndarray) -> np.ndarray:
    """In each run, how many values differ from the one before."""
    running = np.append(0, np.cumsum(values[1:] != values[:-1]))
    return running[RUN_ROWS - 1 :] - running[: 1 - RUN_ROWS]
