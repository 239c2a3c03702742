"""What the training rows say about each value, and the vocabulary that follows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numba
import numpy as np
import polars as pl

from effselect.reading.scan import ScannedField
from effselect.reading.spool import Spool
from effselect.reading.value_table import stable_hashes

HELD_OUT = 4
"""The kind of a row that is not for training. Those that are have the kind `2 * half + label`."""
LEAK_AUC = 0.98
MIN_ROWS_FOR_LEAK = 10


@dataclass(frozen=True)
class FieldCounts:
    """Per provisional value, in the training rows."""

    occurrences: np.ndarray
    counts: np.ndarray
    auc: float
    """How well this field alone predicts the label."""


@dataclass(frozen=True)
class Vocabulary:
    """The arrays per id begin with the OOV id."""

    values: pl.Series
    occurrences: np.ndarray
    counts: np.ndarray
    hashes: np.ndarray
    stored: np.ndarray
    """Per provisional value, its row or `~hash`."""


def row_kinds(training: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each class's training rows go to the two halves in turn."""
    kinds = np.full(len(labels), HELD_OUT, np.uint8)
    for label in (0, 1):
        rows = training & (labels == label)
        count = np.count_nonzero(rows)
        kinds[rows] = np.tile(np.array([label, 2 + label], np.uint8), count // 2 + 1)[:count]
    return kinds


def count_field(field: ScannedField, kinds: np.ndarray, weights: Spool | None) -> FieldCounts:
    tally = np.zeros((len(field.table), HELD_OUT), np.uint32)
    weighted = np.zeros(len(tally))
    for rows, codes, lengths in field.blocks():
        _tally(codes, kinds[rows] if lengths is None else kinds[rows].repeat(lengths), tally)
        if weights is not None:
            own = weights.read(rows.start, rows.stop - rows.start).astype(float) * (kinds[rows] != HELD_OUT)
            np.add.at(weighted, codes, own if lengths is None else own.repeat(lengths))
    occurrences = sum(tally.T, np.zeros(len(tally), np.int64))
    auc = _held_out_list_auc(field, kinds, tally) if field.rule.multi_valued else _held_out_auc(tally)
    return FieldCounts(occurrences, occurrences if weights is None else weighted, auc)


def build_vocabulary(field: ScannedField, counted: Sequence[FieldCounts], min_count: int) -> Vocabulary:
    """`counted` has an entry for each field that shares this one's table."""
    occurrences = np.sum([own.occurrences for own in counted], axis=0)
    counts = np.sum([own.counts for own in counted], axis=0, dtype=float)
    frequent = occurrences >= min_count
    codes, texts = np.flatnonzero(frequent), field.table.texts
    candidates = pl.DataFrame({"code": codes, "seen": -occurrences[codes], "value": texts.take(codes).to_series()})
    candidates = candidates.sort("seen", "value")
    codes, hashes = candidates["code"].to_numpy(), stable_hashes(texts)
    stored = ~hashes
    stored[codes] = np.arange(1, len(codes) + 1)
    # Sorted first, so that the sum does not depend on the order in which values were met.
    rare = np.sort(counts[~frequent & (occurrences > 0)]).sum()
    return Vocabulary(
        candidates["value"],
        np.append(occurrences[~frequent].sum(), occurrences[codes]),
        np.append(rare, counts[codes]),
        np.append(np.int32(0), hashes[codes]),
        stored,
    )


def _held_out_auc(tally: np.ndarray) -> float:
    """The AUC in one half of the rows of each value's rate in the other. Mere unique ids score 0.5."""
    totals = np.array([column.sum() for column in tally.T], float)
    known = tally[((tally[:, 0] | tally[:, 1]) > 0) & ((tally[:, 2] | tally[:, 3]) > 0)].astype(float)
    unseen = totals - known.sum(axis=0)
    unseen[:2] = 0
    counts = np.vstack([known, unseen])
    return _auc(_rates(counts, totals), counts[:, 2], counts[:, 3])


def _held_out_list_auc(field: ScannedField, kinds: np.ndarray, tally: np.ndarray) -> float:
    """The same for lists, on the first rows: by the highest rate in each row's list, and by the lowest."""
    rows, codes, lengths = next(field.blocks())
    assert lengths is not None
    rates, starts = _rates(tally[codes], tally.sum(axis=0)), lengths.cumsum() - lengths
    return max(
        _auc(pick.reduceat(rates, starts), kinds[rows] == 2, kinds[rows] == 3) for pick in (np.maximum, np.minimum)
    )


def _rates(counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    return (counts[:, 1] + totals[1] / max(totals[:2].sum(), 1)) / (counts[:, 0] + counts[:, 1] + 1)


def _auc(rates: np.ndarray, negatives: np.ndarray, positives: np.ndarray) -> float:
    _, ranks = np.unique(rates, return_inverse=True)
    below, above = np.bincount(ranks, negatives), np.bincount(ranks, positives)
    if min(below.sum(), above.sum()) < MIN_ROWS_FOR_LEAK / 2:
        return 0.5
    return float((above * (below.cumsum() - below / 2)).sum() / (below.sum() * above.sum()))


@numba.njit(cache=True, nogil=True, _nrt=False)
def _tally(codes: np.ndarray, kinds: np.ndarray, tally: np.ndarray) -> None:
    for i in range(len(codes)):
        # Held-out rows add 0, as a branch on a random split would often be mispredicted.
        tally[np.uint32(codes[i]), np.uint8(kinds[i] % HELD_OUT)] += kinds[i] < HELD_OUT
