"""Encoded rows, and the batches drawn from them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numba
import numpy as np

from effselect.dataset.layout import Layout

# Rows are shuffled as blocks, then within windows of blocks: reads from disk stay
# sequential, and no permutation as long as the data is ever held.
SHUFFLE_BLOCK_ROWS = 128
SHUFFLE_WINDOW_BLOCKS = 8192


class IdLists(NamedTuple):
    """A multi-valued field: row i holds `ids[offsets[i] : offsets[i + 1]]`, never nothing."""

    offsets: np.ndarray  # int64 [rows + 1]
    ids: np.ndarray  # int32


@dataclass(frozen=True)
class Shard:
    """A run of encoded rows, usually memory-mapped.

    A value with a row is stored as its id. Any other is stored as `~hash`, which is negative,
    so that a later plan can still send it to a hashed row.
    """

    ids: np.ndarray  # int32 [rows, single-valued fields]
    lists: tuple[IdLists, ...] = ()  # one per multi-valued field
    labels: np.ndarray | None = None  # uint8 [rows]
    weights: np.ndarray | None = None  # float32 [rows]
    groups: np.ndarray | None = None  # int32 [rows]; equal where the raw group ids are equal

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class Batch:
    """Some rows as a flat list of table ids.

    A cell is one field of one row, numbered row by row. Where every cell holds one id,
    `cells` and `shares` are None and `ids` is in cell order.
    """

    rows: np.ndarray  # positions in the split
    fields: int
    ids: np.ndarray  # int32 [occurrences]
    cells: np.ndarray | None = None  # int64 [occurrences]
    shares: np.ndarray | None = None  # float32 [occurrences]; one over the length of the cell's list

    def __len__(self) -> int:
        return len(self.rows)

    def single_ids(self, single_fields: int) -> np.ndarray:
        """`[rows, single-valued fields]`; these come first in `ids`."""
        return self.ids[: len(self) * single_fields].reshape(len(self), single_fields)

    def list_ids(self, field: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A multi-valued field's ids, with the row of each and its share of that row's list."""
        assert self.cells is not None
        assert self.shares is not None
        own = self.cells % self.fields == field
        return self.ids[own], (self.cells[own] // self.fields).astype(np.int32), self.shares[own]

    def per_occurrence(self, per_row: np.ndarray) -> np.ndarray:
        """Repeat one number per row for each id in that row."""
        return np.repeat(per_row, self.fields) if self.cells is None else per_row[self.cells // self.fields]


@dataclass(frozen=True)
class Split:
    """Rows of one or more shards, seen through a layout."""

    layout: Layout
    shards: tuple[Shard, ...]
    remap: np.ndarray | None = None
    """int32: the id in `layout` of each stored id. None where they are the same."""
    selected: np.ndarray | None = None
    """Positions among the shards' rows, where this split is only some of them."""

    def __len__(self) -> int:
        return int(self._shard_ends[-1]) if self.selected is None else len(self.selected)

    def subset(self, rows: np.ndarray) -> Self:
        return replace(self, selected=self._stored_rows(rows))

    def joined(self, other: Self) -> Self:
        """This split's rows followed by those of another with the same layout."""
        selected = None
        if self.selected is not None or other.selected is not None:
            own, others = (split._stored_rows(np.arange(len(split))) for split in (self, other))
            selected = np.concatenate([own, others + self._shard_ends[-1]])
        return replace(self, shards=self.shards + other.shards, selected=selected)

    @cached_property
    def labels(self) -> np.ndarray:
        labels = self._row_attribute("labels")
        assert labels is not None, "these rows were encoded without labels"
        return labels

    @cached_property
    def weights(self) -> np.ndarray | None:
        return self._row_attribute("weights")

    @cached_property
    def groups(self) -> np.ndarray | None:
        return self._row_attribute("groups")

    def batches(self, size: int) -> Iterator[Batch]:
        """All rows, in order."""
        return map(self.batch, self.ordered_rows(size))

    def ordered_rows(self, size: int) -> Iterator[np.ndarray]:
        for start in range(0, len(self), size):
            yield np.arange(start, min(start + size, len(self)))

    def shuffled_rows(self, size: int, random: np.random.Generator) -> Iterator[np.ndarray]:
        """Each row once, in random sets of `size`; the last set may be smaller."""
        blocks = random.permutation(-(-len(self) // SHUFFLE_BLOCK_ROWS))
        waiting = np.empty(0, np.int64)
        for window in np.array_split(blocks, -(-len(blocks) // SHUFFLE_WINDOW_BLOCKS)):
            rows = (window[:, None] * SHUFFLE_BLOCK_ROWS + np.arange(SHUFFLE_BLOCK_ROWS)).ravel()
            waiting = np.concatenate([waiting, random.permutation(rows[rows < len(self)])])
            while len(waiting) >= size:
                yield np.sort(waiting[:size])
                waiting = waiting[size:]
        if len(waiting):
            yield np.sort(waiting)

    def batch(self, rows: np.ndarray) -> Batch:
        """The ids of the rows at these positions."""
        layout, fields = self.layout, len(self.layout.fields)
        singles = np.empty((len(rows), len(layout.single_fields)), np.int32)
        ids, cells, shares = [singles.reshape(-1)], [], []
        for shard, places, local in self._by_shard(rows):
            self._resolve(shard.ids, local, layout.single_fields, singles, places)
            for field, lists in zip(layout.list_fields, shard.lists, strict=True):
                elements, lengths = self._list_elements(lists, local, field)
                ids.append(elements)
                cells.append(np.repeat(places * fields + field, lengths))
                shares.append(np.repeat(1 / lengths.astype(np.float32), lengths))
        if not cells:
            return Batch(rows, fields, ids[0])
        single_cells = (np.arange(len(rows))[:, None] * fields + layout.single_fields).ravel()
        return Batch(
            rows,
            fields,
            np.concatenate(ids),
            np.concatenate([single_cells, *cells]),
            np.concatenate([np.ones(singles.size, np.float32), *shares]),
        )

    @cached_property
    def _shard_ends(self) -> np.ndarray:
        return np.cumsum([len(shard) for shard in self.shards])

    @cached_property
    def _fallback_rows(self) -> np.ndarray:
        """Per field: its OOV id, its last value's id, and how many rows the other values share."""
        layout = self.layout
        columns = [layout.starts, layout.starts + layout.values, np.add(layout.hashed, 1)]
        return np.column_stack(columns)[layout.field_vocabularies].astype(np.int32)

    def _stored_rows(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.selected is None else self.selected[rows]

    def _row_attribute(self, name: str) -> np.ndarray | None:
        parts = [getattr(shard, name) for shard in self.shards]
        if parts[0] is None:
            return None
        whole = np.asarray(parts[0]) if len(parts) == 1 else np.concatenate(parts)
        return whole if self.selected is None else whole[self.selected]

    def _by_shard(self, rows: np.ndarray) -> Iterator[tuple[Shard, np.ndarray, np.ndarray]]:
        """Each shard, with the places in `rows` that it holds and their positions in it."""
        stored = self._stored_rows(rows)
        for shard, end in zip(self.shards, self._shard_ends, strict=True):
            start = end - len(shard)
            places = np.flatnonzero((stored >= start) & (stored < end))
            yield shard, places, stored[places] - start

    def _list_elements(self, lists: IdLists, rows: np.ndarray, field: int) -> tuple[np.ndarray, np.ndarray]:
        lengths = lists.offsets[rows + 1] - lists.offsets[rows]
        places = np.arange(lengths.sum())
        stored = places + np.repeat(lists.offsets[rows] - (np.cumsum(lengths) - lengths), lengths)
        elements = np.empty((len(places), 1), np.int32)
        self._resolve(lists.ids.reshape(-1, 1), stored, np.array([field]), elements, places)
        return elements.reshape(-1), lengths

    def _resolve(
        self, stored: np.ndarray, rows: np.ndarray, fields: np.ndarray, out: np.ndarray, places: np.ndarray
    ) -> None:
        # One array type for memory and memory maps alike, so that the loop compiles once.
        view = np.asarray(stored).view()
        view.flags.writeable = False
        _resolve_ids(view, rows, self.remap, self._fallback_rows[fields], out, places)


@numba.njit(cache=True, nogil=True)
def _resolve_ids(
    stored: np.ndarray,
    rows: np.ndarray,
    remap: np.ndarray | None,
    fallback: np.ndarray,
    out: np.ndarray,
    places: np.ndarray,
) -> None:
    # Copying first leaves the processor free to fetch many scattered rows at once.
    for i in range(len(rows)):
        source, target = stored[rows[i]], out[places[i]]
        for field in range(len(source)):
            target[field] = source[field]
    for i in range(len(rows)):
        target = out[places[i]]
        for field in range(len(target)):
            value = target[field]
            if value < 0:
                bucket = np.uint32(~value) % np.uint32(fallback[field, 2])
                target[field] = fallback[field, 1] + bucket if bucket else fallback[field, 0]
            elif remap is not None:
                target[field] = remap[value]
