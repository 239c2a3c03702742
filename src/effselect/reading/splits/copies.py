"""Which rows are copies of an earlier one, and not other events that look the same.

Different events are equal about as often as their values' frequencies imply, or else their labels differ at times.
Copies are equal far more often than that, and their labels always agree. Both signs are needed: related columns make
rows repeat beyond chance, and an easy label agrees without any copy.
"""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations

import numpy as np

from effselect import ranks
from effselect.errors import require
from effselect.reading.scanning.rank_offsets import RankOffsets
from effselect.reading.scanning.scan import Scan
from effselect.reading.schema import Schema
from effselect.reading.splits.events import mixed
from effselect.reading.splits.row_hashes import (
    RowHashes,
    count_repeats,
    first_positions,
    scanned_columns,
    unscanned_columns,
)

logger = logging.getLogger(__name__)

# Fewer repeats than this cannot be told from chance, and fewer than this share of an input move no metric.
MIN_REPEATS, MIN_REPEATED_SHARE = 10, 0.001
# A row that comes more often is a common one, and not one that was logged twice.
MAX_DELIVERIES = 16
# How many equal rows chance may give a row. Copies among common rows hide, so ever rarer rows are looked at.
CHANCE_LIMITS = (1, 0.1, 0.01, 1e-4)
# Labels of copies disagree at most this share as often as random ones. Avazu's and MovieLens' do more.
DISAGREEMENT = 1 / 3
# The same where a column that is no feature, such as a row number or a time of arrival, differs between the rows.
DISAGREEMENT_DESPITE_A_DIFFERENCE = 1 / 10
# So many rows in the same order do not recur by chance, even with two fields of two values.
RUN_ROWS = 32
# How often the counts of different events may all share a divisor by luck.
FALSE_ALARMS = 1e-6
# Given rows of which more are copies of other inputs' are the wrong file, and not a small overlap of two periods.
MAX_OVERLAP = 0.2


def find_copies(
    scan: Scan, rank_offsets: RankOffsets, schema: Schema, labels: np.ndarray, times: np.ndarray | None
) -> np.ndarray:
    """Per row of all ranks, whether it repeats an earlier row's event. Given splits that are copies are refused."""
    least = max(MIN_REPEATS, round(MIN_REPEATED_SHARE * min(rank_offsets.rows.values())))
    copies = np.zeros(len(labels), bool)
    if (
        RowHashes(scanned_columns(scan, rank_offsets, times, by_code=ranks.count() == 1), rank_offsets).keys(least)
        is None
    ):
        return copies
    scanned = scanned_columns(scan, rank_offsets, times)
    numbers, others = unscanned_columns(scan, rank_offsets, schema, times)
    inputs = np.repeat(np.arange(len(rank_offsets.rows), dtype=np.uint8), list(rank_offsets.rows.values()))
    attempts = [(others + numbers + scanned, DISAGREEMENT)]
    if others:
        attempts.append((numbers + scanned, DISAGREEMENT_DESPITE_A_DIFFERENCE))
    for columns, disagreement in attempts:
        hashes = RowHashes(columns, rank_offsets)
        if (keys := hashes.keys(least)) is None:
            continue
        rows = _KeyedRows(keys, labels, inputs, cache(hashes.log_chances))
        for search in (_whole_deliveries, _repeated_runs, _KeyedRows.copies):
            copies[~copies] = search(rows.without(copies), disagreement)
        if copies.any():
            _refuse_overlap(rows, copies, list(rank_offsets.rows))
    if copies.any():
        counts = zip(rank_offsets.rows, np.bincount(inputs[copies], minlength=3), strict=False)
        logger.warning(
            "Each event counts once, so rows that are copies of earlier ones are left out: %s. They repeat far more "
            "often than chance allows, and with the same labels.",
            ", ".join(f"{count:,} of {_option(name)}" for name, count in counts if count),
        )
    return copies


@dataclass(frozen=True)
class _KeyedRows:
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

    def without(self, dropped: np.ndarray) -> "_KeyedRows":
        if not dropped.any():
            return self
        left = ~dropped
        return _KeyedRows(self.keys[left], self.labels[left], self.inputs[left], lambda: self.log_chances()[left])

    def copies(self, disagreement: float, limits: Sequence[float] = CHANCE_LIMITS) -> np.ndarray:
        """Per row, whether it is a copy, in any order. All rows are judged together, and each given split's alone.

        Under each limit in turn, the rows that are that rare must repeat beyond chance, with labels that agree.
        """
        sizes, found = np.bincount(self.groups), np.zeros(len(self.keys), bool)
        rare = np.flatnonzero((sizes <= MAX_DELIVERIES)[self.groups])
        is_repeat = self.groups[rare] < rare
        if np.count_nonzero(is_repeat) < MIN_REPEATS:
            return found
        chances, positives = np.exp(self.log_chances()[rare]), np.bincount(self.groups, self.labels)
        for part in (True, *(self.inputs[rare] == given for given in range(1, self.inputs[-1] + 1))):
            for limit in limits:
                suspects = part & (chances < limit / len(found))
                repeats = rare[suspects & is_repeat]
                # A row's position is the number of earlier rows that it could equal by chance.
                if len(repeats) < max(MIN_REPEATS, 2 * np.sum(chances * rare, where=suspects)):
                    continue
                groups = np.flatnonzero(np.bincount(self.groups[repeats]))
                if _labels_agree(sizes[groups], positives[groups], disagreement):
                    found[repeats] |= self.originals[repeats] < repeats
                    break
        return found


def _labels_agree(sizes: np.ndarray, positives: np.ndarray, disagreement: float) -> bool:
    """Whether groups of these sizes hold both labels far less often than if the labels were dealt at random."""
    rate, groups_by_size = positives.sum() / sizes.sum(), np.bincount(sizes)[2:]
    rows = np.arange(2, 2 + len(groups_by_size))
    expected = groups_by_size @ (1 - rate**rows - (1 - rate) ** rows)
    found = np.count_nonzero((positives > 0) & (positives < sizes))
    # Two standard deviations, so that a few groups prove nothing.
    return bool(found + 2 * math.sqrt(found + 1) < disagreement * expected)


def _whole_deliveries(rows: _KeyedRows, _: float) -> np.ndarray:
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


def _repeated_runs(rows: _KeyedRows, disagreement: float) -> np.ndarray:
    """Stretches of rows that came before in the same order, as when a file or a batch is delivered again."""
    if len(rows.keys) < 2 * RUN_ROWS:
        return np.zeros(len(rows.keys), bool)

    @cache
    def log_chances() -> np.ndarray:
        # In sorted data a row equals the one before it as a matter of course.
        steps = np.where(rows.keys[1:] == rows.keys[:-1], 0, rows.log_chances()[1:])
        running = np.append(0, steps.cumsum())
        return running[RUN_ROWS - 1 :] - running[: 1 - RUN_ROWS]

    keys, copies = _run_keys(rows.keys), np.zeros(len(rows.keys), bool)
    if count_repeats(keys) >= MIN_REPEATS:
        runs = _KeyedRows(keys, rows.labels[RUN_ROWS - 1 :], rows.inputs[RUN_ROWS - 1 :], log_chances)
        starts = np.flatnonzero(runs.copies(disagreement, CHANCE_LIMITS[-1:]))
        if len(starts):
            starts = starts[first_positions(_run_keys(mixed(rows.keys + rows.labels)))[starts] < starts]
        for offset in range(RUN_ROWS):
            copies[starts + offset] = True
    return copies


def _run_keys(keys: np.ndarray) -> np.ndarray:
    """Of the `RUN_ROWS` rows that start at each row. Each step doubles the length."""
    for step in range(RUN_ROWS.bit_length() - 1):
        keys = mixed(keys[: -(1 << step)]) + keys[1 << step :]
    return keys


def _refuse_overlap(rows: _KeyedRows, copies: np.ndarray, names: list[str]) -> None:
    origins = rows.inputs[rows.originals]
    for earlier, given in combinations(range(len(names)), 2):
        is_given = rows.inputs == given
        overlap, total = np.count_nonzero(copies & is_given & (origins == earlier)), np.count_nonzero(is_given)
        require(
            bool(overlap <= MAX_OVERLAP * total),
            f"{overlap:,} of the {total:,} rows of {_option(names[given])} are copies of rows of "
            f"{_option(names[earlier])}, so they would measure what the model has memorised. Give other rows, "
            f"or leave {_option(names[given])} out to have a tenth of DATA held out.",
        )


def _option(split: str) -> str:
    return "DATA" if split == "train" else f"--{split}"
