"""Hashes of the scanned rows, a column at a time, for finding equal rows. They are never stored."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain

import numpy as np
import polars as pl

from effselect import progress, ranks
from effselect.errors import InputError
from effselect.reading.cells.chunks import Chunk, folded
from effselect.reading.cells.texts import Texts
from effselect.reading.cells.times import times_in
from effselect.reading.cells.transforms import Transform
from effselect.reading.scanning.rank_offsets import RankOffsets
from effselect.reading.scanning.scan import Scan, ScannedField
from effselect.reading.schema import Schema
from effselect.reading.sources import all_chunks
from effselect.reading.splits.events import mixed, name_seed, number_bits, sums_per_row

# Values that share a bucket seem more frequent than they are, which errs on the side of chance.
MIN_BUCKETS, MAX_BUCKETS = 1 << 18, 1 << 24
# A count of repeats is estimated from a part of the keys that would hold this many, which puts it within a fifth.
SAMPLED_REPEATS = 100
# In a sequential column each value fills one stretch of rows. A few late rows may add some.
MAX_STRETCHES_PER_VALUE = 1.1

HashedColumn = Callable[[], np.ndarray]
"""Gives a uint64 for each of this rank's rows. It is called when needed, so that one column is in memory at a time."""


@dataclass(frozen=True)
class RowHashes:
    """Compares all ranks' rows by some of their columns."""

    columns: Sequence[HashedColumn]
    rank_offsets: RankOffsets

    def keys(self, least_repeats: int) -> np.ndarray | None:
        """A uint64 per row, or None as soon as the first columns show that fewer rows than that repeat another."""
        sums = np.zeros(self.rank_offsets.local_rows, np.uint64)
        for done, column in enumerate(self.columns, 1):
            sums += column()
            is_due = done == len(self.columns) or (done > 2 and done.bit_count() == 1)
            if is_due and estimate_repeats(self.rank_offsets.whole(sums), least_repeats) < least_repeats:
                return None
        return self.rank_offsets.whole(sums)

    def cells(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Each column's hashes in these of all ranks' rows."""
        places = np.full(sum(self.rank_offsets.rows.values()), -1, np.int32)
        places[rows] = np.arange(len(rows))
        places = self.rank_offsets.local(places)
        held = np.flatnonzero(places >= 0)
        order = np.concatenate(ranks.gathered(places[held])).argsort()
        return (np.concatenate(ranks.gathered(column()[held]))[order] for column in self.columns)

    def log_chances(self, settled_shares: np.ndarray) -> np.ndarray:
        """Per row, the log of the probability that a given other row equals it.

        The columns count as independent, but for the share of each that another settles.
        """
        rows = sum(self.rank_offsets.rows.values())
        total = np.zeros(self.rank_offsets.local_rows)
        size = min(max(1 << (2 * rows).bit_length(), MIN_BUCKETS), MAX_BUCKETS)
        for column, settled in zip(self.columns, settled_shares.tolist(), strict=True):
            buckets = column().view(np.int64) & size - 1
            counts = ranks.summed(np.bincount(buckets, minlength=size)).astype(np.float32)
            # The row itself is not among the others.
            total += np.log(settled + (1 - settled) / rows * np.maximum(counts.take(buckets) - 1, 1e-3))
        return self.rank_offsets.whole(total)


def count_repeats(keys: np.ndarray) -> int:
    """How many keys equal an earlier one."""
    ordered = np.sort(keys)
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def estimate_repeats(keys: np.ndarray, least: int) -> int:
    """`count_repeats`, from `sampled_keys`."""
    return max(1, least // SAMPLED_REPEATS) * count_repeats(keys[sampled_keys(keys, least)])


def sampled_keys(keys: np.ndarray, least: int) -> np.ndarray:
    """bool per key: a sample that is just large enough to show `least` repeats. Equal keys are sampled together."""
    return keys <= np.uint64((2**64 - 1) // max(1, least // SAMPLED_REPEATS))


def first_positions(keys: np.ndarray) -> np.ndarray:
    """Per key, the position of the first that equals it."""
    rows = pl.DataFrame({"key": keys}).with_row_index()
    return rows.select(pl.col("index").min().over("key")).to_series().to_numpy()


def field_columns(fields: Sequence[ScannedField], *, by_code: bool = False) -> list[HashedColumn]:
    """Of fields that have their values already.

    `by_code` puts the most varied first and skips their text. That is quicker, but holds on one rank only.
    """
    ordered = sorted(fields, key=lambda field: -len(field.table)) if by_code else fields
    return [partial(_field_hashes, field, cache(partial(_value_hashes, field, by_code))) for field in ordered]


def time_columns(times: np.ndarray | None, rank_offsets: RankOffsets) -> list[HashedColumn]:
    return [] if times is None else [lambda: mixed(number_bits(rank_offsets.local(times)))]


def sequential_fields(fields: Sequence[ScannedField], rank_offsets: RankOffsets) -> list[ScannedField]:
    """The fields whose values never come back, as row numbers, batches, partitions and times of arrival do not."""
    on_some_rank = ranks.summed(np.array([_has_sequential_codes(field) for field in fields], np.int64))
    found = [field for field, count in zip(fields, on_some_rank, strict=True) if count]
    if ranks.count() == 1:
        return found
    columns = (rank_offsets.whole(column()) for column in field_columns(found))
    return [
        field
        for field, cells in zip(found, columns, strict=True)
        if np.count_nonzero(cells[1:] != cells[:-1]) < MAX_STRETCHES_PER_VALUE * (len(cells) - count_repeats(cells))
    ]


def _has_sequential_codes(field: ScannedField) -> bool:
    changes, last = 0, np.empty(0, np.int32)
    for _, codes, lengths in field.blocks():
        changes += int(np.count_nonzero(codes[1:] != codes[:-1]) + np.count_nonzero(last != codes[: len(last)]))
        if lengths is not None or changes >= MAX_STRETCHES_PER_VALUE * len(field.table):
            return False
        last = codes[-1:]
    return True


def unscanned_columns(
    scan: Scan, rank_offsets: RankOffsets, schema: Schema, times: np.ndarray | None
) -> list[list[HashedColumn]]:
    """What the scan lacks, read again: the numeric fields as one column, the dates as one, and all others as one.

    Only columns that every source has are compared.
    """
    headers = [source.header for sources in scan.sources.values() for source in sources]
    first, *later = chain.from_iterable(ranks.gathered(headers))
    common = [name for name in first.names if all(header.match(name) for header in later)]
    numbers: dict[str, Callable[[Chunk], np.ndarray]] = {
        field.rule.column: Transform(field.rule).numbers for field in scan.fields if field.needs_bins
    }
    if schema.time and times is None and folded(schema.time) in map(folded, common):
        numbers[schema.time] = partial(times_in, name=schema.time, time_format=schema.time_format)
    exact = [field.rule.column for field in scan.fields if field.rule.transform == "text"]
    known = {
        folded(name) for name in (*schema.target_columns, *exact, *numbers, *([schema.time] if schema.time else []))
    }
    others = [name for name in common if folded(name) not in known]
    amounts = {field.rule.column for field in scan.fields if field.needs_bins and field.rule.transform == "bins"}
    # A column may have been left out because it cannot be read, and a wrong number is refused later, with its fix.
    for attempt in ((numbers, others), (numbers, []), ({}, [*numbers])):
        try:
            sums = ranks.on_each(partial(_read_hashes, scan, rank_offsets, amounts, *attempt))
        except InputError:
            continue
        parts = (attempt[0].keys() & amounts, attempt[0].keys() - amounts, attempt[1])
        return [[hashes.view] if names else [] for hashes, names in zip(sums, parts, strict=True)]
    return [[], [], []]


def _read_hashes(
    scan: Scan,
    rank_offsets: RankOffsets,
    amounts: set[str],
    numbers: dict[str, Callable[[Chunk], np.ndarray]],
    others: list[str],
) -> np.ndarray:
    sums, start = np.zeros((3, rank_offsets.local_rows), np.uint64), 0
    if not numbers and not others:
        return sums
    sources = [source for of_split in scan.sources.values() for source in of_split]
    with progress.task("Comparing equal rows", len(sources)) as advance:
        for chunk in all_chunks(sources, [*numbers, *others], advance):
            of_amounts, of_dates, of_others = sums[:, start : start + chunk.rows]
            for name, parse in numbers.items():
                total = of_amounts if name in amounts else of_dates
                total += mixed(number_bits(parse(chunk)) + name_seed(name))
            for name in others:
                column = chunk.columns[name]
                of_others += sums_per_row(_text_hashes(column.texts.values(), name), column.lengths)
            start += chunk.rows
    return sums


def _value_hashes(field: ScannedField, by_code: bool) -> np.ndarray:
    if by_code:
        return mixed(np.arange(len(field.table), dtype=np.uint64) + name_seed(field.rule.name))
    return _text_hashes(field.table.texts, field.rule.name)


def _field_hashes(field: ScannedField, of_values: Callable[[], np.ndarray]) -> np.ndarray:
    parts = (sums_per_row(of_values().take(codes), lengths) for _, codes, lengths in field.blocks())
    return np.concatenate([np.empty(0, np.uint64), *parts])


def _text_hashes(values: Texts, name: str) -> np.ndarray:
    return mixed(values.to_series().hash().to_numpy() + name_seed(name))
