"""What the training rows say about each value, and the vocabulary that follows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from effselect import ranks
from effselect.kernels import kernel
from effselect.reading.cells.texts import Texts
from effselect.reading.cells.value_table import ValueTable, stable_hashes
from effselect.reading.counting.leaks import HELD_OUT, Leak, leak_of, list_leak
from effselect.reading.scanning.scan import ScannedField
from effselect.reading.scanning.spool import Spool


@dataclass(frozen=True)
class Tally:
    """One field's training rows on one rank, per code."""

    occurrences: np.ndarray
    weighted: np.ndarray | None
    by_kind: list[np.ndarray]
    """Per head, `[values, 4]` counts of the rows that have its target, by the kinds of `leaks`."""
    list_leaks: Sequence[Leak | None]
    """Per head and for lists only, measured on this rank's first rows."""


class LabelRelation(NamedTuple):
    """How one field relates to one target. It is set in the rows that do not hold its commonest value."""

    leak: Leak
    set_share: float
    set_rate: float
    """The click rate of those rows."""
    least_odds_ratio: float
    """Of a click in those rows against the others, less two standard errors."""


@dataclass(frozen=True)
class Candidates:
    """A vocabulary's values that are frequent enough for a row, on all ranks. Arrays per id begin with the OOV id."""

    values: pl.Series
    occurrences: np.ndarray
    counts: np.ndarray
    hashes: np.ndarray
    relations: list[list[LabelRelation]]
    """For each of its fields, one per head."""
    digest: int
    """Of every value met, in any order."""


class CountedVocabulary(NamedTuple):
    vocabulary: Candidates
    stored: np.ndarray
    """Per code of this rank, the value's row in the vocabulary, or `~hash` if it has none."""


class VocabularyCounts(NamedTuple):
    """One rank's values of a vocabulary, and the tally of each field that shares it."""

    texts: Texts
    tallies: list[Tally]


def count_field(
    field: ScannedField, training: np.ndarray, kinds_by_head: Sequence[np.ndarray], weights: Spool | None
) -> Tally:
    """`training` marks this rank's training rows."""
    size, may_miss_targets = len(field.table), len(kinds_by_head) > 1
    tallies = [np.zeros((size, HELD_OUT), np.uint32) for _ in kinds_by_head]
    occurrences, weighted = np.zeros(size, np.int64), None if weights is None else np.zeros(size)
    for rows, codes, lengths in field.blocks():
        for kinds, tally in zip(kinds_by_head, tallies, strict=True):
            _tally(codes, _per_element(kinds[rows], lengths), tally)
        if may_miss_targets:
            np.add.at(occurrences, codes[_per_element(training[rows], lengths)], 1)
        if weights is not None and weighted is not None:
            row_weights = weights.read(rows.start, rows.stop - rows.start).astype(float) * training[rows]
            np.add.at(weighted, codes, _per_element(row_weights, lengths))
    if not may_miss_targets:
        occurrences = sum(tallies[0].T, occurrences)
    if not (field.rule.multi_valued and len(training)):
        return Tally(occurrences, weighted, tallies, [None] * len(tallies))
    rows, codes, lengths = next(field.blocks())
    assert lengths is not None
    leaks = [list_leak(tally, codes, lengths, kinds[rows]) for kinds, tally in zip(kinds_by_head, tallies, strict=True)]
    return Tally(occurrences, weighted, tallies, leaks)


def _per_element(per_row: np.ndarray, lengths: np.ndarray | None) -> np.ndarray:
    return per_row if lengths is None else per_row.repeat(lengths)


def build_vocabularies(all_counts: Sequence[VocabularyCounts], min_count: int) -> list[CountedVocabulary]:
    """Takes up to one vocabulary per rank. Rank r adds up all ranks' counts of the r-th, and sends each the result."""
    nothing = [None] * ranks.count()
    received = [counts for counts in ranks.traded([*all_counts, *nothing][: ranks.count()]) if counts]
    replies: Sequence[CountedVocabulary | None] = nothing
    if received:
        merged, new_codes = _merged(received)
        vocabulary, stored = _vocabulary(merged, min_count)
        replies = [CountedVocabulary(vocabulary, stored[codes]) for codes in new_codes]
    return [counted for counted in ranks.traded(replies) if counted]


def _merged(all_counts: Sequence[VocabularyCounts]) -> tuple[VocabularyCounts, Sequence[np.ndarray | slice]]:
    """All ranks' counts added up, and for each rank, the merged code of each of its codes."""
    if len(all_counts) == 1:
        return all_counts[0], [slice(None)]
    table = ValueTable()
    new_codes = [table.add(counts.texts) for counts in all_counts]

    def added(arrays: Sequence[Any]) -> np.ndarray:
        total = np.zeros((len(table), *arrays[0].shape[1:]), arrays[0].dtype)
        for codes, array in zip(new_codes, arrays, strict=True):
            total[codes] += array
        return total

    tallies = [
        Tally(
            added([tally.occurrences for tally in by_rank]),
            None if by_rank[0].weighted is None else added([tally.weighted for tally in by_rank]),
            list(map(added, zip(*(tally.by_kind for tally in by_rank), strict=True))),
            max(by_rank, key=lambda tally: tally.occurrences.sum()).list_leaks,
        )
        for by_rank in zip(*(counts.tallies for counts in all_counts), strict=True)
    ]
    return VocabularyCounts(table.texts, tallies), new_codes


def _vocabulary(merged: VocabularyCounts, min_count: int) -> CountedVocabulary:
    texts, tallies = merged
    occurrences = np.sum([tally.occurrences for tally in tallies], axis=0)
    counts = np.sum(
        [tally.occurrences if tally.weighted is None else tally.weighted for tally in tallies], axis=0, dtype=float
    )
    frequent = occurrences >= min_count
    codes = np.flatnonzero(frequent)
    candidates = pl.DataFrame({"code": codes, "seen": -occurrences[codes], "value": texts.take(codes).to_series()})
    candidates = candidates.sort("seen", "value")
    codes, hashes = candidates["code"].to_numpy(), stable_hashes(texts)
    stored = ~hashes
    stored[codes] = np.arange(1, len(codes) + 1)
    # Sorted first, so that the sum does not depend on the order in which values were met.
    rare = np.sort(counts[~frequent & (occurrences > 0)]).sum()
    vocabulary = Candidates(
        candidates["value"],
        np.append(occurrences[~frequent].sum(), occurrences[codes]),
        np.append(rare, counts[codes]),
        np.append(np.int32(0), hashes[codes]),
        [list(map(_relation, tally.by_kind, tally.list_leaks)) for tally in tallies],
        int(hashes.sum(dtype=np.int64)),
    )
    return CountedVocabulary(vocabulary, stored)


def _relation(by_kind: np.ndarray, leak_of_lists: Leak | None) -> LabelRelation:
    totals = np.array([column.sum() for column in by_kind.T], float).reshape(2, 2).sum(axis=0)
    usual = by_kind[np.argmax(sum(by_kind.T))].reshape(2, 2).sum(axis=0)
    cells = np.array([totals - usual, usual]) + 0.5  # Haldane's correction, for cells without a row
    log_odds = np.log(cells[:, 1] / cells[:, 0])
    return LabelRelation(
        leak_of_lists or leak_of(by_kind),
        1 - usual.sum() / totals.sum(),
        cells[0, 1] / cells[0].sum(),
        np.exp(log_odds[0] - log_odds[1] - 2 * np.sqrt((1 / cells).sum())),
    )


@kernel(_nrt=False)
def _tally(codes: np.ndarray, kinds: np.ndarray, tally: np.ndarray) -> None:
    for i in range(len(codes)):
        # Held-out rows add 0, as a branch on a random split would often be mispredicted.
        tally[np.uint32(codes[i]), np.uint8(kinds[i] % HELD_OUT)] += kinds[i] < HELD_OUT
