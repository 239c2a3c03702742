"""Hashes of the scanned rows, a column at a time, for finding equal rows. They are never stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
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
MAX_BUCKETS = 1 << 24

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
            if is_due and count_repeats(self.rank_offsets.whole(sums)) < least_repeats:
                return None
        return self.rank_offsets.whole(sums)

    def log_chances(self) -> np.ndarray:
        """Per row, the log of the probability that a given other row equals it, if the columns were independent."""
        rows = sum(self.rank_offsets.rows.values())
        total, size = np.zeros(self.rank_offsets.local_rows), min(1 << (2 * rows).bit_length(), MAX_BUCKETS)
        for column in self.columns:
            buckets = column().view(np.int64) & size - 1
            counts = ranks.summed(np.bincount(buckets, minlength=size)).astype(np.float32)
            # The row itself is not among the others.
            total += np.log(np.maximum(counts.take(buckets) - 1, 1e-3) / np.float32(rows))
        return self.rank_offsets.whole(total)


def count_repeats(keys: np.ndarray) -> int:
    """How many keys equal an earlier one."""
    ordered = np.sort(keys)
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def first_positions(keys: np.ndarray) -> np.ndarray:
    """Per key, the position of the first that equals it."""
    rows = pl.DataFrame({"key": keys}).with_row_index()
    return rows.select(pl.col("index").min().over("key")).to_series().to_numpy()


def scanned_columns(
    scan: Scan, rank_offsets: RankOffsets, times: np.ndarray | None, *, by_code: bool = False
) -> list[HashedColumn]:
    """The time, if it is given, and the fields that have their values already. The most varied come first.

    Hashing `by_code` is quicker than by value, but holds on one rank only.
    """
    fields = [field for field in scan.fields if not field.needs_bins]
    sizes = ranks.summed(np.array([len(field.table) for field in fields], np.int64))
    columns: list[HashedColumn] = [
        partial(_field_hashes, fields[n], by_code) for n in np.argsort(-sizes, kind="stable")
    ]
    if times is not None:
        columns.insert(0, lambda: mixed(number_bits(rank_offsets.local(times))))
    return columns


def unscanned_columns(
    scan: Scan, rank_offsets: RankOffsets, schema: Schema, times: np.ndarray | None
) -> tuple[list[HashedColumn], list[HashedColumn]]:
    """What `scanned_columns` lacks, read again: the numeric fields and the time, and all other columns as one.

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
    known = {folded(name) for name in (schema.label, *exact, *numbers, *([schema.time] if schema.time else []))}
    others = [name for name in common if folded(name) not in known]
    # A column may have been left out because it cannot be read, and a wrong number is refused later, with its fix.
    for attempt in ((numbers, others), (numbers, []), ({}, [*numbers])):
        try:
            of_numbers, of_others = ranks.on_each(partial(_read_hashes, scan, rank_offsets, *attempt))
        except InputError:
            continue
        return [of_numbers.view] if attempt[0] else [], [of_others.view] if attempt[1] else []
    return [], []


def _read_hashes(
    scan: Scan, rank_offsets: RankOffsets, numbers: dict[str, Callable[[Chunk], np.ndarray]], others: list[str]
) -> np.ndarray:
    sums, start = np.zeros((2, rank_offsets.local_rows), np.uint64), 0
    if not numbers and not others:
        return sums
    sources = [source for of_split in scan.sources.values() for source in of_split]
    with progress.task("Comparing equal rows", len(sources)) as advance:
        for chunk in all_chunks(sources, [*numbers, *others], advance):
            of_numbers, of_others = sums[:, start : start + chunk.rows]
            for name, parse in numbers.items():
                of_numbers += mixed(number_bits(parse(chunk)) + name_seed(name))
            for name in others:
                column = chunk.columns[name]
                of_others += sums_per_row(_text_hashes(column.texts.values(), name), column.lengths)
            start += chunk.rows
    return sums


def _field_hashes(field: ScannedField, by_code: bool) -> np.ndarray:
    if by_code:
        of_values = mixed(np.arange(len(field.table), dtype=np.uint64) + name_seed(field.rule.name))
    else:
        of_values = _text_hashes(field.table.texts, field.rule.name)
    parts = (sums_per_row(of_values.take(codes), lengths) for _, codes, lengths in field.blocks())
    return np.concatenate([np.empty(0, np.uint64), *parts])


def _text_hashes(values: Texts, name: str) -> np.ndarray:
    return mixed(values.to_series().hash().to_numpy() + name_seed(name))
