"""Encoded rows, and the batches drawn from them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from effselect import ranks
from effselect.dataset.layout import Layout, shared_row
from effselect.dataset.task import ONE_LABEL, Targets, Task
from effselect.kernels import kernel
from effselect.system import release_pages

# Rows are shuffled as blocks, then within windows of blocks: reads from disk stay
# sequential, and no permutation as long as the data is ever held.
SHUFFLE_BLOCK_ROWS = 128
SHUFFLE_WINDOW_BLOCKS = 8192
MAPPED_CELLS = 1 << 21


class IdLists(NamedTuple):
    """A multi-valued field: row i holds `ids[offsets[i] : offsets[i + 1]]`, never nothing."""

    offsets: np.ndarray  # int64 [rows + 1]
    ids: np.ndarray  # int32


@dataclass(frozen=True)
class Shard:
    """A run of encoded rows, usually memory-mapped.

    A value with a row is stored as its id. Any other is stored as `~hash`, which is negative,
    so that a later row map can still send it to a hashed row.
    """

    ids: np.ndarray  # int32 [rows, single-valued fields]
    lists: tuple[IdLists, ...] = ()  # one per multi-valued field
    labels: np.ndarray | None = None  # uint8 [rows] for one label; otherwise float32 [rows, heads], NaN where missing
    weights: np.ndarray | None = None  # float32 [rows]
    groups: np.ndarray | None = None  # int32 [rows]; equal where the raw group ids are equal
    is_held: bool = True
    """False for another rank's rows. Every rank knows their labels, weights and groups, but not their ids."""

    def __len__(self) -> int:
        return len(self.ids)

    def release(self) -> None:
        """Leave the pages that were read to the system's cache, so that they no longer count as this process's."""
        for array in (self.ids, *chain.from_iterable(self.lists)):
            release_pages(array)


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
        in_field = self.cells % self.fields == field
        return self.ids[in_field], (self.cells[in_field] // self.fields).astype(np.int32), self.shares[in_field]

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
    task: Task = ONE_LABEL
    given_targets: Targets | None = None
    """What to learn in place of the stored labels, such as another model's predictions."""

    def __len__(self) -> int:
        return int(self._shard_ends[-1]) if self.selected is None else len(self.selected)

    def subset(self, rows: np.ndarray) -> Self:
        given = None if self.given_targets is None else self.given_targets.take(rows)
        return replace(self, selected=self._stored_rows(rows), given_targets=given)

    def with_targets(self, targets: Targets) -> Self:
        return replace(self, task=targets.task, given_targets=targets)

    def for_head(self, number: int) -> Self:
        """With that head's target alone, on the rows that have one."""
        split = self.with_targets(self.targets.of_head(number))
        weights = split.targets.weights
        return (
            split if weights is None or len(self.task) == 1 or weights.all() else split.subset(np.flatnonzero(weights))
        )

    def remapped(self, layout: Layout, table_ids: np.ndarray) -> Self:
        """With each id replaced by `table_ids[id]`. Nothing is copied: ids change as batches are drawn."""
        return replace(self, layout=layout, remap=table_ids if self.remap is None else table_ids[self.remap])

    def joined(self, other: Self) -> Self:
        """This split's rows followed by those of another with the same layout."""
        selected = None
        if self.selected is not None or other.selected is not None:
            these, others = (split._stored_rows(np.arange(len(split))) for split in (self, other))
            selected = np.concatenate([these, others + self._shard_ends[-1]])
        given = None if self.given_targets is None else self.given_targets.joined(other.targets)
        return replace(self, shards=self.shards + other.shards, selected=selected, given_targets=given)

    @cached_property
    def held(self) -> np.ndarray | None:
        """bool per row: whether this rank has its ids. None where it has all."""
        if all(shard.is_held for shard in self.shards):
            return None
        held = np.repeat([shard.is_held for shard in self.shards], [len(shard) for shard in self.shards])
        return held if self.selected is None else held[self.selected]

    def held_among(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.held is None else rows[self.held[rows]]

    def held_rows(self, size: int) -> Iterator[np.ndarray]:
        """This rank's rows in order, in sets of up to `size`."""
        for done, rows in enumerate(filter(len, map(self.held_among, self.ordered_rows(size))), 1):
            yield rows
            if done % -(-self._mapped_rows // size) == 0:
                self._release()

    def copied(self, rows: np.ndarray) -> np.ndarray:
        """`[rows, fields]`, for a layout without lists. The files are swept once, a stretch at a time."""
        ids = np.empty((len(rows), len(self.layout.fields)), np.int32)
        for piece in self._stretches(rows):
            for shard, places, local in self._by_shard(rows[piece]):
                self._resolve(shard.ids, local, self.layout.single_fields, ids, piece[places])
        return ids

    def completed(self, parts: Iterable[np.ndarray]) -> np.ndarray:
        """`[rows, heads]` outputs for every row, from each rank's for its `held_rows`."""
        of_rank = np.concatenate([np.empty((0, len(self.task)), np.float32), *parts])
        if ranks.count() == 1:
            return of_rank
        whole = np.zeros((len(self), len(self.task)), np.float32)
        whole[slice(None) if self.held is None else self.held] = of_rank
        return ranks.summed(whole)

    def fetched(self, rows: np.ndarray) -> Batch:
        """These rows, ascending, on every rank, whichever ranks hold them."""
        held = self.held_among(rows)
        own = [self.batch(held[piece]) for piece in self._stretches(held)]
        batches = list(chain.from_iterable(ranks.gathered(own)))
        return batches[0] if len(batches) == 1 else _merged(batches, rows, self.layout)

    @cached_property
    def targets(self) -> Targets:
        if self.given_targets is not None:
            return self.given_targets
        labels = self._row_attribute("labels")
        assert labels is not None, "these rows were encoded without labels"
        return Targets.of(self.task, labels, self.weights)

    @property
    def labels(self) -> np.ndarray:
        """For the parts that take one target."""
        return self.targets.values.squeeze(1)

    @cached_property
    def weights(self) -> np.ndarray | None:
        """Per row. With given targets, the most that any head gives it."""
        if (given := self.given_targets) is not None:
            return None if given.weights is None else given.weights.max(1)
        return self._row_attribute("weights")

    @cached_property
    def groups(self) -> np.ndarray | None:
        return self._row_attribute("groups")

    def row_weights(self) -> np.ndarray:
        return np.ones(len(self), np.float32) if self.weights is None else self.weights

    def spread_rows(self, most: int) -> np.ndarray:
        """Up to this many rows, evenly spaced."""
        return np.arange(0, len(self), -(-len(self) // most))

    def batches(self, size: int) -> Iterator[Batch]:
        """This rank's rows, in order."""
        return map(self.batch, self.held_rows(size))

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
            del rows  # a generator would hold it for the whole window
            while len(waiting) >= size:
                yield np.sort(waiting[:size])
                waiting = waiting[size:]
        if len(waiting):
            yield np.sort(waiting)

    def batch(self, rows: np.ndarray) -> Batch:
        """The ids of the rows at these positions."""
        layout, fields = self.layout, len(self.layout.fields)
        singles = np.empty((len(rows), len(layout.single_fields)), np.int32)
        runs = []
        for shard, places, local in self._by_shard(rows):
            self._resolve(shard.ids, local, layout.single_fields, singles, places)
            for field, lists in zip(layout.list_fields, shard.lists, strict=True):
                elements, lengths = self._list_elements(lists, local, field)
                shares = 1 / lengths.astype(np.float32)
                runs.append((elements, np.repeat(places * fields + field, lengths), np.repeat(shares, lengths)))
        return _batch(rows, layout, singles, runs)

    @property
    def _mapped_rows(self) -> int:
        return -(-MAPPED_CELLS // len(self.layout.fields))

    def _stretches(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Positions in `rows`, for one stretch of the files at a time. Its pages are released before the next."""
        order = np.argsort(rows, kind="stable")
        for piece in np.split(order, 1 + np.flatnonzero(np.diff(rows[order] // self._mapped_rows))):
            yield piece
            self._release()

    def _release(self) -> None:
        if self._shard_ends[-1] > 2 * self._mapped_rows:
            for shard in self.shards:
                shard.release()

    @cached_property
    def _shard_ends(self) -> np.ndarray:
        return np.cumsum([len(shard) for shard in self.shards])

    @cached_property
    def _fallback_rows(self) -> np.ndarray:
        """Per field: its OOV id, and its vocabulary's numbers of values and of hashed rows."""
        layout = self.layout
        return np.column_stack((layout.starts, layout.values, layout.hashed))[layout.field_vocabularies].astype(
            np.int32
        )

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
            if shard.is_held:
                yield shard, places, stored[places] - start
            else:
                assert not len(places), "another rank holds these rows"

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


def _merged(parts: Sequence[Batch], rows: np.ndarray, layout: Layout) -> Batch:
    fields, count = len(layout.fields), len(layout.single_fields)
    places = [rows.searchsorted(part.rows) for part in parts]
    singles = np.empty((len(rows), count), np.int32)
    lists = []
    for part, positions in zip(parts, places, strict=True):
        singles[positions] = part.single_ids(count)
        if part.cells is not None and part.shares is not None:
            listed = slice(len(part) * count, None)
            row, field = np.divmod(part.cells[listed], fields)
            lists.append((part.ids[listed], positions[row] * fields + field, part.shares[listed]))
    return _batch(rows, layout, singles, lists)


def _batch(rows: np.ndarray, layout: Layout, singles: np.ndarray, lists: Sequence[tuple[np.ndarray, ...]]) -> Batch:
    """`lists` holds runs of ids, with their cells and shares."""
    fields = len(layout.fields)
    if not len(layout.list_fields):
        return Batch(rows, fields, singles.reshape(-1))
    cells = (np.arange(len(rows))[:, None] * fields + layout.single_fields).ravel()
    runs = [(singles.reshape(-1), cells, np.ones(singles.size, np.float32)), *lists]
    return Batch(rows, fields, *map(np.concatenate, zip(*runs, strict=True)))


_shared_row = kernel()(shared_row)


@kernel()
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
                oov, values, hashed = fallback[field, 0], fallback[field, 1], fallback[field, 2]
                target[field] = oov + _shared_row(~value, values, hashed) if hashed else oov
            elif remap is not None:
                target[field] = remap[value]
