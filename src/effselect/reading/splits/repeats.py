"""Which of the equal rows are copies, and not other events that look the same.

Different events are equal about as often as their values' frequencies imply, or else their labels differ at times.
Copies are equal far more often than that, and their labels always agree. Both signs are needed: related columns make
rows repeat beyond chance, and an easy label agrees without any copy.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations

import numpy as np

from effselect.reading.splits.events import RUN_ROWS, mixed, run_keys
from effselect.reading.splits.row_hashes import count_repeats, first_positions

# Fewer repeats than this cannot be told from chance.
MIN_REPEATS = 10
# A row that comes more often than both of these is a common one, and not one that was delivered again.
MAX_DELIVERIES, MAX_DELIVERIES_PER_DISTINCT_ROW = 16, 1 / 20
# How many equal rows chance may give a row. Copies among common rows hide, so ever rarer rows are looked at.
CHANCE_LIMITS = (1, 0.1, 0.01, 1e-4)
# Where rows repeat this many times as often as chance explains, most of the repeats are copies.
MIN_EXCESS = 2
# Labels of copies disagree at most this share as often as random ones. Avazu's and MovieLens' do more.
DISAGREEMENT = 1 / 3
# The same where a column such as a row number or a time of arrival differs between the rows.
DISAGREEMENT_DESPITE_A_DIFFERENCE = 1 / 10
# The same beyond what rows that are equal by chance explain: a late click may reach one delivery only.
UNEXPLAINED_DISAGREEMENT = 0.02
# How often the counts of different events may all share a divisor by luck.
FALSE_ALARMS = 1e-6


@dataclass(frozen=True)
class KeyedRows:
    """Rows in the order in which they were read, in groups of equal keys."""

    keys: np.ndarray
    labels: np.ndarray
    inputs: np.ndarray
    """Per row, 0 for DATA and then one number for each given split."""
    log_chances: Callable[[], np.ndarray]

    @cached_property
    def groups(self) -> np.ndarray:
        """Per row, the first row with its key."""
        return first_positions(self.keys)

    @cached_property
    def originals(self) -> np.ndarray:
        """Per row, the first row with its key and its label."""
        return first_positions(self.keys + self.labels)

    def without(self, dropped: np.ndarray) -> "KeyedRows":
        if not dropped.any():
            return self
        left = ~dropped
        return KeyedRows(self.keys[left], self.labels[left], self.inputs[left], lambda: self.log_chances()[left])

    def copies(self, disagreement: float, excess: float, limits: Sequence[float] = CHANCE_LIMITS) -> np.ndarray:
        """Per row, whether it is a copy, in any order. All rows are judged together, and each given split's alone.

        Under each limit in turn, the rows that are that rare must repeat `excess` times as often as chance explains,
        with labels that agree.
        """
        sizes, found = np.bincount(self.groups), np.zeros(len(self.keys), bool)
        most = max(MAX_DELIVERIES, MAX_DELIVERIES_PER_DISTINCT_ROW * np.count_nonzero(sizes))
        rare = np.flatnonzero((sizes <= most)[self.groups])
        is_repeat = self.groups[rare] < rare
        if np.count_nonzero(is_repeat) < MIN_REPEATS:
            return found
        chances, positives = np.exp(self.log_chances()[rare]), np.bincount(self.groups, self.labels)
        for part in (True, *(self.inputs[rare] == given for given in range(1, self.inputs[-1] + 1))):
            for limit in limits:
                suspects = part & (chances < limit / len(found))
                repeats = rare[suspects & is_repeat]
                # A row's position is the number of earlier rows that it could equal by chance.
                by_chance = float(np.sum(chances * rare, where=suspects))
                if len(repeats) < MIN_REPEATS or len(repeats) < excess * by_chance:
                    continue
                groups = np.flatnonzero(np.bincount(self.groups[repeats]))
                explained = UNEXPLAINED_DISAGREEMENT + 2 * by_chance / len(groups)
                if _labels_agree(sizes[groups], positives[groups], disagreement, explained):
                    found[repeats] |= self.originals[repeats] < repeats
                    break
        return found

    def repeat_as_events_do(self) -> bool:
        """Whether the numbers of rows that come once, twice and so on could be those of independent draws.

        However uneven the traffic, such counts are a mixture of Poisson distributions, so k! n(k) is log-convex in k.
        Deliveries give a peak instead: many rows twice, say, and none three times.
        """
        groups_by_size = np.append(np.bincount(np.bincount(self.groups))[1:], 0)
        slack = 3 * np.sqrt(groups_by_size + 1)  # standard deviations
        least, most = np.maximum(groups_by_size - slack, 0), groups_by_size + slack
        sizes = np.arange(2, len(groups_by_size))
        return bool((sizes * least[1:-1] ** 2 <= (sizes + 1) * most[:-2] * most[2:]).all())


def _labels_agree(sizes: np.ndarray, positives: np.ndarray, most: float, explained: float) -> bool:
    """Whether few groups of these sizes hold both labels, as a share of how many would with labels dealt at random.

    The share must be clearly under `most`, and not clearly over what is `explained`.
    """
    rate, groups_by_size = positives.sum() / sizes.sum(), np.bincount(sizes)[2:]
    rows = np.arange(2, 2 + len(groups_by_size))
    at_random = groups_by_size @ (1 - rate**rows - (1 - rate) ** rows)
    found = np.count_nonzero((positives > 0) & (positives < sizes))
    slack = 2 * math.sqrt(found + 1)  # standard deviations, so that a few groups prove nothing
    return bool(found + slack < most * at_random and found - slack < explained * at_random)


def whole_deliveries(rows: KeyedRows) -> np.ndarray:
    """An input, or several together, that holds every row k times as often: this shows even among common rows."""
    copies, inputs = np.zeros(len(rows.keys), bool), range(rows.inputs[-1] + 1)
    for together in (part for size in inputs for part in combinations(inputs, size + 1)):
        chosen = np.flatnonzero(np.isin(inputs, together)[rows.inputs] & ~copies)
        cells = rows.originals[chosen]
        counts = np.bincount(cells)
        distinct, deliveries = np.count_nonzero(counts), 1 if 1 in counts else int(np.gcd.reduce(counts))
        # A designed experiment has the same count everywhere.
        if deliveries > 1 and float(deliveries) ** -distinct < FALSE_ALARMS and len(np.unique(counts[counts > 0])) > 2:
            order = cells.argsort(kind="stable")
            place_in_cell = np.arange(len(cells)) - (counts.cumsum() - counts)[cells[order]]
            copies[chosen[order]] = place_in_cell >= counts[cells[order]] // deliveries
    return copies


def repeated_runs(rows: KeyedRows, disagreement: float) -> np.ndarray:
    """Stretches of rows that came before in the same order, as when a file or a batch is delivered again."""
    if len(rows.keys) < 2 * RUN_ROWS:
        return np.zeros(len(rows.keys), bool)

    @cache
    def log_chances() -> np.ndarray:
        # In sorted data a row equals the one before it as a matter of course.
        steps = np.where(rows.keys[1:] == rows.keys[:-1], 0, rows.log_chances()[1:])
        running = np.append(0, steps.cumsum())
        return running[RUN_ROWS - 1 :] - running[: 1 - RUN_ROWS]

    keys, copies = run_keys(rows.keys), np.zeros(len(rows.keys), bool)
    if count_repeats(keys) >= MIN_REPEATS:
        runs = KeyedRows(keys, rows.labels[RUN_ROWS - 1 :], rows.inputs[RUN_ROWS - 1 :], log_chances)
        starts = np.flatnonzero(runs.copies(disagreement, MIN_EXCESS, CHANCE_LIMITS[-1:]))
        if len(starts):
            starts = starts[first_positions(run_keys(mixed(rows.keys + rows.labels)))[starts] < starts]
        for offset in range(RUN_ROWS):
            copies[starts + offset] = True
    return copies
