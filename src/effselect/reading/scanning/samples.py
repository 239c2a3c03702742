"""Bounded samples of columns. They are the same on every rank, and however the rows are divided among files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from effselect import ranks
from effselect.reading.cells.chunks import Column, Source
from effselect.reading.cells.numbers import BLANK, FORMS, parse_numbers
from effselect.reading.cells.value_table import ValueTable
from effselect.reading.scanning.rank_offsets import RankOffsets
from effselect.reading.scanning.scan import Scan
from effselect.reading.scanning.spool import blocks_of

FIRST_ROWS = 5000
"""Rows whose spelling decides how a column is scanned. They come in the first block of most files."""
SAMPLE_ROWS = 60_000
"""Enough to show a relation to the label that is worth 0.001 AUC."""
SAMPLE_CELLS = 1 << 23
"""Bounds the samples of a table with very many columns."""
MIN_PAIRS = 10
"""Unless chance would make this many pairs of rows differ, their being equal shows nothing."""
MAX_CHANGE_SHARE = 0.05
"""An attribute may change now and then, as a price does: this share of how often it differs between any two rows."""


@dataclass(frozen=True)
class CellSample:
    """Some cells of one column, in the order of the rows. Cell i is value `codes[i]` of the table."""

    table: ValueTable
    codes: np.ndarray
    from_floats: bool = False
    holds_lists: bool = False
    """Whether the source gave lists. The cells are then their elements."""

    @classmethod
    def of(cls, parts: Sequence[Column]) -> Self:
        table = ValueTable()
        codes = np.concatenate([table.add(part.texts) for part in parts])
        holds_lists = any(part.lengths is not None for part in parts)
        return cls(table, codes, any(part.from_floats for part in parts), holds_lists)

    @cached_property
    def values(self) -> pl.Series:
        """The distinct values, without the missing one."""
        return self._strings.drop_nulls()

    @cached_property
    def numbers(self) -> np.ndarray:
        """Per cell; NaN where it is no number."""
        return self._parsed[0][self.codes]

    @cached_property
    def forms(self) -> np.ndarray:
        """How many cells have each form."""
        return np.bincount(self._parsed[1][self.codes], minlength=FORMS)

    def share(self, forms: int | list[int]) -> float:
        """Of the cells that are not blank."""
        return float(self.forms[forms].sum() / max(1, len(self.codes) - self.forms[BLANK]))

    def holds(self, marks: str) -> bool:
        """Whether any cell has one of these ASCII characters. Far quicker than a pattern."""
        texts = self.table.texts
        used = texts.data[: texts.spans[:, 1].max(initial=0)].tobytes()
        return any(mark in used for mark in marks.encode())

    def share_matching(self, pattern: str) -> float:
        """Of the cells that are not empty."""
        matches = self._strings.str.contains(pattern).gather(self.codes)
        return matches.sum() / max(1, matches.count())  # type: ignore[return-value]

    @cached_property
    def equal_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Random pairs of cells with the same value."""
        shuffled = np.random.default_rng(0).permutation(len(self.codes))
        order = shuffled[self.codes[shuffled].argsort(kind="stable")]
        first = np.flatnonzero(np.diff(self.codes[order]) == 0)
        return order[first], order[first + 1]

    @cached_property
    def _strings(self) -> pl.Series:
        return self.table.texts.to_series()

    @cached_property
    def _parsed(self) -> tuple[np.ndarray, np.ndarray, int]:
        return parse_numbers(Column(self.table.texts, from_floats=self.from_floats), ".")


def first_rows(sources: Sequence[Source], names: Sequence[str]) -> dict[str, CellSample]:
    parts: dict[str, list[Column]] = {name: [] for name in names}
    wanted = _bounded(FIRST_ROWS, len(names))
    for chunk in (chunk for source in sources for chunk in source.chunks(names)):
        for name, column in chunk.columns.items():
            cells = wanted if column.lengths is None else column.lengths[:wanted].sum()
            parts[name].append(Column(column.texts.take(slice(cells)), column.lengths, column.from_floats))
        if (wanted := wanted - chunk.rows) <= 0:
            break
    return {name: CellSample.of(columns) for name, columns in parts.items()}


class ScannedRows:
    """The same few rows of each scanned column, fetched when first asked for. All ranks must ask alike."""

    def __init__(self, scan: Scan, rank_offsets: RankOffsets, groups: Sequence[np.ndarray]) -> None:
        """Takes evenly spaced rows from each of the `groups`, which are masks over all ranks' rows of DATA."""
        self._scan, self._samples = scan, dict[str, CellSample]()
        most = _bounded(SAMPLE_ROWS, len(scan.fields)) // len(groups)
        self.rows = np.sort(np.concatenate([_evenly_spaced(np.flatnonzero(group), most) for group in groups]))
        local = self.rows - rank_offsets.first
        self._local = local[(local >= 0) & (local < rank_offsets.local_data_rows)]

    def __getitem__(self, name: str) -> CellSample:
        if name not in self._samples:
            field = self._scan.field(name)
            codes = self._picked((rows, codes) for rows, codes, _ in field.blocks()).astype(int)
            table = ValueTable()  # holds only these rows' text, as it may be sent to other ranks
            codes = table.add(field.table.texts.take(codes))
            self._samples[name] = CellSample.of(
                ranks.gathered(Column(table.texts.take(codes), None, field.from_floats))
            )
        return self._samples[name]

    def distinct(self, name: str, most: int) -> CellSample:
        """Every value in any row of a column, or else more than `most` of them."""
        field, table = self._scan.field(name), ValueTable()
        table.add(field.table.texts.take(slice(most + 2)))  # one may be the missing value
        return CellSample.of(ranks.gathered(Column(table.texts, None, field.from_floats)))

    def numbers(self, name: str) -> np.ndarray:
        """Of a column that was scanned as numbers or times."""
        return np.concatenate(ranks.gathered(self._picked(blocks_of(self._scan.field(name).numbers))))

    def times(self) -> np.ndarray:
        return np.concatenate(ranks.gathered(self._picked(blocks_of(self._scan.times))))

    def owner_of(self, cells: np.ndarray, id_columns: Iterable[str]) -> str | None:
        """The first of these columns whose value determines the cell, as an item determines its price."""
        _, codes, counts = np.unique(cells, return_inverse=True, return_counts=True)
        chance = 1 - ((counts / len(cells)) ** 2).sum()
        for name in id_columns:
            first, second = self[name].equal_pairs
            expected = chance * len(first)
            if expected >= MIN_PAIRS and np.count_nonzero(codes[first] != codes[second]) <= MAX_CHANGE_SHARE * expected:
                return name
        return None

    def _picked(self, blocks: Iterable[tuple[slice, np.ndarray]]) -> np.ndarray:
        parts = [np.empty(0)]
        for rows, block in blocks:
            start, stop = self._local.searchsorted([rows.start, rows.stop])
            parts.append(block[self._local[start:stop] - rows.start])
        return np.concatenate(parts)


def _bounded(rows: int, columns: int) -> int:
    return min(rows, SAMPLE_CELLS // columns)


def _evenly_spaced(rows: np.ndarray, most: int) -> np.ndarray:
    """One at random from each equal stretch, as a fixed step could fall in with a cycle in the rows."""
    if len(rows) <= most:
        return rows
    bounds = np.arange(most + 1) * len(rows) // most
    return rows[np.random.default_rng(0).integers(bounds[:-1], bounds[1:])]
