"""What the training rows say about each value, and the vocabulary that follows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from effselect import ranks
from effselect.kernels import kernel
from effselect.reading.scan import ScannedField
from effselect.reading.spool import Spool
from effselect.reading.texts import Texts
from effselect.reading.value_table import ValueTable, stable_hashes

HELD_OUT = 4
"""The kind of a row that is not for training. Those that are have the kind `2 * half + label`."""
LEAK_AUC = 0.98
MIN_ROWS_FOR_LEAK = 10


@dataclass(frozen=True)
class Tally:
    """One field's training rows on one rank, per provisional value."""

    by_kind: np.ndarray
    weighted: np.ndarray | None
    list_auc: float | None
    """For lists, how well the field alone predicts the label."""

    @cached_property
    def occurrences(self) -> np.ndarray:
        return sum(self.by_kind.T, np.zeros(len(self.by_kind), np.int64))


@dataclass(frozen=True)
class Vocabulary:
    """The same on all ranks. The arrays per id begin with the OOV id."""

    values: pl.Series
    occurrences: np.ndarray
    counts: np.ndarray
    hashes: np.ndarray
    aucs: list[float]
    """How well each of its fields alone predicts the label."""
    digest: int
    """Of every value met, in any order."""


class Counted(NamedTuple):
    vocabulary: Vocabulary
    stored: np.ndarray
    """Per provisional value of this rank, its row or `~hash`."""


class Census(NamedTuple):
    """One rank's values of a vocabulary, and the tally of each field that shares it."""

    texts: Texts
    tallies: list[Tally]


def row_kinds(training: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each class's training rows go to the two halves in turn."""
    kinds = np.full(len(labels), HELD_OUT, np.uint8)
    for label in (0, 1):
        rows = training & (labels == label)
        count = np.count_nonzero(rows)
        kinds[rows] = np.tile(np.array([label, 2 + label], np.uint8), count // 2 + 1)[:count]
    return kinds


def count_field(field: ScannedField, kinds: np.ndarray, weights: Spool | None) -> Tally:
    tally = np.zeros((len(field.table), HELD_OUT), np.uint32)
    weighted = None if weights is None else np.zeros(len(tally))
    for rows, codes, lengths in field.blocks():
        _tally(codes, kinds[rows] if lengths is None else kinds[rows].repeat(lengths), tally)
        if weights is not None and weighted is not None:
            own = weights.read(rows.start, rows.stop - rows.start).astype(float) * (kinds[rows] != HELD_OUT)
            np.add.at(weighted, codes, own if lengths is None else own.repeat(lengths))
    return Tally(
        tally, weighted, _held_out_list_auc(field, kinds, tally) if field.rule.multi_valued and len(kinds) else None
    )


def build_vocabularies(censuses: Sequence[Census], min_count: int) -> list[Counted]:
    """Up to one per rank. Rank r merges all counts of the r-th, and tells each rank what became of its values."""
    nothing = [None] * ranks.count()
    received = [census for census in ranks.traded([*censuses, *nothing][: ranks.count()]) if census]
    replies: Sequence[Counted | None] = nothing
    if received:
        census, numbers = _merged(received)
        vocabulary, stored = _vocabulary(census, min_count)
        replies = [Counted(vocabulary, stored[own]) for own in numbers]
    return [counted for counted in ranks.traded(replies) if counted]


def _merged(censuses: Sequence[Census]) -> tuple[Census, Sequence[np.ndarray | slice]]:
    """Also where each one's values now lie."""
    if len(censuses) == 1:
        return censuses[0], [slice(None)]
    table = ValueTable()
    numbers = [table.add(census.texts) for census in censuses]

    def added(arrays: Sequence[Any]) -> np.ndarray:
        total = np.zeros((len(table), *arrays[0].shape[1:]), arrays[0].dtype)
        for places, own in zip(numbers, arrays, strict=True):
            total[places] += own
        return total

    tallies = [
        Tally(
            added([own.by_kind for own in by_rank]),
            None if by_rank[0].weighted is None else added([own.weighted for own in by_rank]),
            max(by_rank, key=lambda own: own.by_kind.sum()).list_auc,
        )
        for by_rank in zip(*(census.tallies for census in censuses), strict=True)
    ]
    return Census(table.texts, tallies), numbers


def _vocabulary(census: Census, min_count: int) -> Counted:
    texts, tallies = census
    occurrences = np.sum([own.occurrences for own in tallies], axis=0)
    counts = np.sum([own.occurrences if own.weighted is None else own.weighted for own in tallies], axis=0, dtype=float)
    frequent = occurrences >= min_count
    codes = np.flatnonzero(frequent)
    candidates = pl.DataFrame({"code": codes, "seen": -occurrences[codes], "value": texts.take(codes).to_series()})
    candidates = candidates.sort("seen", "value")
    codes, hashes = candidates["code"].to_numpy(), stable_hashes(texts)
    stored = ~hashes
    stored[codes] = np.arange(1, len(codes) + 1)
    # Sorted first, so that the sum does not depend on the order in which values were met.
    rare = np.sort(counts[~frequent & (occurrences > 0)]).sum()
    vocabulary = Vocabulary(
        candidates["value"],
        np.append(occurrences[~frequent].sum(), occurrences[codes]),
        np.append(rare, counts[codes]),
        np.append(np.int32(0), hashes[codes]),
        [_held_out_auc(own.by_kind) if own.list_auc is None else own.list_auc for own in tallies],
        int(hashes.sum(dtype=np.int64)),
    )
    return Counted(vocabulary, stored)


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
    _, places = np.unique(rates, return_inverse=True)
    below, above = np.bincount(places, negatives), np.bincount(places, positives)
    if min(below.sum(), above.sum()) < MIN_ROWS_FOR_LEAK / 2:
        return 0.5
    return float((above * (below.cumsum() - below / 2)).sum() / (below.sum() * above.sum()))


@kernel(_nrt=False)
def _tally(codes: np.ndarray, kinds: np.ndarray, tally: np.ndarray) -> None:
    for i in range(len(codes)):
        # Held-out rows add 0, as a branch on a random split would often be mispredicted.
        tally[np.uint32(codes[i]), np.uint8(kinds[i] % HELD_OUT)] += kinds[i] < HELD_OUT
