"""How strongly one field alone gives the label away.

The measures take a tally: `[values, 4]` counts of rows by kind, where a row's kind is `2 * half + label`.
The training rows are dealt into two halves: one gives each value's click rate, and the other judges those rates.
"""

from typing import NamedTuple

import numpy as np

from effselect.dataset import Dataset, Split
from effselect.dataset.metrics import Outcomes
from effselect.reading.splits.classes import MISSING, classes_by_head

HELD_OUT = 4
"""The kind of a row that is not for training, or that lacks the target."""
LEAK_AUC = 0.98
"""Whole click models reach about 0.8, so one field that comes this near to 1 holds the answer."""
MIN_ROWS_PER_CLASS = 5
"""Fewer rows than this fall in perfect order by chance too often."""
IMPLYING_ODDS = 20
"""Values imply a class if they are this many times as common in it as in the other, beyond chance."""
MIN_IMPLIED_SHARE = 0.1
"""Of the class. Rarer values that go with clicks, or are never clicked, are ordinary."""
ALWAYS_CLICKED = 0.98
"""Unless this share of their rows is clicked, as for a rare conversion. Logs lose a few clicks, so it is not 1."""
FEW_VALUES = 64
"""Among more values than this, as among users, some are always clicked."""
VALUE_PURITY = 0.998
"""For some values among several. The top bins of a good score reach 98%."""
MIN_RESTING_SHARE = 0.6
"""Of the other class's rows hold an outcome's resting value. Stray watch times may fill the others."""
MAX_EVEN_RATIO = 1.5
"""Values are evenly used if none has this many times the mean number of rows."""
SAMPLE_ROWS = 100_000
"""Enough to measure an AUC to about 0.005."""


class Leak(NamedTuple):
    auc: float
    """In one half of the rows, of each value's click rate in the other half. Mere unique ids score 0.5."""
    implied_share: float = 0.0
    """The share of one class's rows that hold values which imply that class."""
    implied_label: int = 1
    has_resting_value: bool = False
    """Whether the other class mostly holds one value, such as 0 or `none`. That tells an outcome from a cause."""

    @property
    def is_likely(self) -> bool:
        return self.auc >= LEAK_AUC or (self.implied_share > 0 and self.has_resting_value)

    @property
    def strength(self) -> tuple[bool, float, float]:
        """Orders one field's leaks of several targets."""
        return self.auc >= LEAK_AUC, self.implied_share, self.auc

    def __str__(self) -> str:
        if self.auc >= LEAK_AUC or not self.implied_share:
            return f"alone, it predicts the label with an AUC of {self.auc:.3f}"
        return f"some of its values imply the label {self.implied_label}, in {self.implied_share:.1%} of such rows"


def field_leaks(dataset: Dataset, split: Split | None = None) -> dict[str, Leak]:
    """Each field's strongest leak of any head, by name. All ranks must call it.

    It is measured on evenly spaced rows of `split`, or of the training rows.
    """
    split = dataset.train if split is None else split
    rows, layout = split.spread_rows(SAMPLE_ROWS), split.layout
    batch, targets = split.fetched(rows), split.targets.take(rows)
    classes = classes_by_head(targets.with_missing(), [not head.is_label for head in split.task.heads])
    kinds_by_head = [row_kinds(of_head != MISSING, of_head) for of_head in classes]
    singles, leaks = iter(batch.single_ids(len(layout.single_fields)).T), {}
    for number, field in enumerate(layout.fields):
        ids, row_of_id = batch.list_ids(number)[:2] if field.multi_valued else (next(singles), np.arange(len(rows)))
        order = np.argsort(row_of_id, kind="stable")
        codes, lengths = np.unique(ids[order], return_inverse=True)[1], np.bincount(row_of_id)
        found = []
        for kinds in kinds_by_head:
            tally = tally_of(codes, kinds.repeat(lengths))
            found.append(list_leak(tally, codes, lengths, kinds) if field.multi_valued else leak_of(tally))
        leaks[field.name] = max(found, key=lambda leak: leak.strength)
    return leaks


def row_kinds(training: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each class's training rows go to the two halves in turn."""
    kinds = np.full(len(labels), HELD_OUT, np.uint8)
    for label in (0, 1):
        rows = np.flatnonzero(training & (labels == label))
        kinds[rows[::2]], kinds[rows[1::2]] = label, 2 + label
    return kinds


def tally_of(codes: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """For codes from 0."""
    shape = int(codes.max(initial=0)) + 1, HELD_OUT + 1
    return np.bincount(codes * shape[1] + kinds, minlength=shape[0] * shape[1]).reshape(shape)[:, :HELD_OUT]


def leak_of(tally: np.ndarray) -> Leak:
    """For a field with one value per row."""
    return Leak(_held_out_auc(tally), *_implied(tally))


def list_leak(tally: np.ndarray, codes: np.ndarray, lengths: np.ndarray, kinds: np.ndarray) -> Leak:
    """For some rows of lists: by the highest rate in each row's list, and by the lowest."""
    rates, starts = _rates(tally[codes], tally.sum(axis=0)), lengths.cumsum() - lengths
    auc = max(_auc(pick.reduceat(rates, starts), kinds == 2, kinds == 3) for pick in (np.maximum, np.minimum))
    # A list of purchases is empty unless the row was clicked, which its first element shows.
    firsts = np.unique(codes[starts][kinds != HELD_OUT], return_inverse=True)[1]
    return Leak(auc, *_implied(tally_of(firsts, kinds[kinds != HELD_OUT])))


def _implied(tally: np.ndarray) -> tuple[float, int, bool]:
    """The last three figures of a `Leak`. The values that may imply a class are all but the other class's usual one."""
    by_label = [tally[:, label] + tally[:, 2 + label] for label in (0, 1)]
    rows, totals = by_label[0] + by_label[1], [int(counts.sum()) for counts in by_label]
    values = np.count_nonzero(rows)
    if not all(totals):
        return 0.0, 1, False
    is_even = values > 2 and rows.max() < MAX_EVEN_RATIO * sum(totals) / values
    for label in (1, 0):
        hits, misses, all_hits, all_misses = by_label[label], by_label[1 - label], totals[label], totals[1 - label]
        usual, enough = misses.argmax(), MIN_IMPLIED_SHARE * all_hits
        hit, missed = all_hits - int(hits[usual]), all_misses - int(misses[usual])
        groups = [(hit, missed, min(enough, ALWAYS_CLICKED * (hit + missed)) if label else enough)]
        if label and values <= FEW_VALUES:
            pure = (hits >= VALUE_PURITY * rows) & (hits >= IMPLYING_ODDS)
            groups.append((int(hits[pure].sum()), int(misses[pure].sum()), enough))
        for hit, missed, least in groups:
            most_missed = missed + 2 * missed**0.5 + 3  # about the 95% upper bound of a Poisson count
            if hit >= least and hit / all_hits >= IMPLYING_ODDS * most_missed / all_misses:
                return hit / all_hits, label, bool(not is_even and misses[usual] >= MIN_RESTING_SHARE * all_misses)
    return 0.0, 1, False


def _held_out_auc(tally: np.ndarray) -> float:
    totals = np.array([column.sum() for column in tally.T], float)
    known = tally.compress(((tally[:, 0] | tally[:, 1]) > 0) & ((tally[:, 2] | tally[:, 3]) > 0), axis=0).astype(float)
    unseen = totals - [column.sum() for column in known.T]
    unseen[:2] = 0
    counts = np.vstack([known, unseen])
    return _auc(_rates(counts, totals), counts[:, 2], counts[:, 3])


def _rates(counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Each value's click rate in the first half, smoothed by one row of the overall rate."""
    return (counts[:, 1] + totals[1] / max(totals[:2].sum(), 1)) / (counts[:, 0] + counts[:, 1] + 1)


def _auc(rates: np.ndarray, negatives: np.ndarray, positives: np.ndarray) -> float:
    """Given how many rows of each class have each rate."""
    if min(negatives.sum(), positives.sum()) < MIN_ROWS_PER_CLASS:
        return 0.5
    levels, level = np.unique(rates, return_inverse=True)
    weights = np.append(np.bincount(level, negatives), np.bincount(level, positives))
    return Outcomes(np.tile(levels, 2), np.repeat([0, 1], len(levels)), weights).auc()
