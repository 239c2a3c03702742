"""One pass over a user's batches, to learn how the model uses its tables."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import torch
import xxhash

from effselect import progress
from effselect.dataset import Targets, Task
from effselect.learners.module.batch_samples import copied
from effselect.learners.module.embedding_hooks import HookedModel, LookUp
from effselect.learners.module.forward_results import ForwardResult
from effselect.learners.module.module_ids import ModuleIds, TableGroup
from effselect.learners.module.tables import padding_of

Slot = tuple[str, int]
"""A table, and which of its look-ups in a forward pass."""
# With fewer rows, the columns of a sequence could cover separate ranges by chance.
MIN_ROWS_TO_SEE_FIELDS = 20
NO_ID = 2**31 - 1


@dataclass(frozen=True)
class LookedUpIds:
    """One field's ids in all rows."""

    table: str
    ids: np.ndarray
    lengths: np.ndarray | None
    """How many ids each row has, unless that is always one."""


class TableUsage:
    """All that `forward` returned, and the tables grouped by the ids that they are given."""

    def __init__(self, hooked: HookedModel, *splits: Iterable[Any], keep_rows: bool) -> None:
        """With `keep_rows`, `columns` gives the ids of every look-up that can be matched to the rows."""
        self._hooked, self._keep_rows = hooked, keep_rows
        self._padding = {name: padding_of(table) for name, table in hooked.tables.items()}
        self._counts: dict[Slot, np.ndarray] = {}
        self._digests: dict[Slot, xxhash.xxh3_64] = defaultdict(xxhash.xxh3_64)
        self._ranges: dict[Slot, list[np.ndarray]] = defaultdict(list)
        self._rows: dict[Slot, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
        self.batches = 0
        with progress.task("Surveying the model"):
            self.by_split = [*map(self._surveyed, splits)]
        self.result = ForwardResult.joined(self.by_split)
        used = {table for table, _ in self._counts}
        hooked.set_aside([name for name in hooked.tables if name not in used], "no batch looked it up")
        # Look-ups with the same ids in every batch are one field.
        self._fields: dict[tuple[int, int], list[Slot]] = defaultdict(list)
        for slot, digest in self._digests.items():
            if slot[0] in hooked.tables:  # a later split may have set it aside
                self._fields[digest.intdigest(), len(self._counts[slot])].append(slot)
        self.ids = ModuleIds(tuple(map(self._group, self._linked_tables())))

    @cached_property
    def task(self) -> Task:
        return self.result.task()

    @cached_property
    def targets(self) -> Targets:
        return self.result.targets(self.task)

    def columns(self) -> list[LookedUpIds]:
        columns = []
        for slot, *_ in self._fields.values():
            if len(self._rows[slot]) == self.batches:
                ids, lengths = map(np.concatenate, zip(*self._rows[slot], strict=True))
                width = int(lengths[0]) if (lengths == lengths[0]).all() else 0
                if width == 1 or len(self._column_ranges(slot)) > 1:
                    columns += [LookedUpIds(slot[0], column, None) for column in ids.reshape(-1, width).T]
                else:
                    columns.append(LookedUpIds(slot[0], ids, lengths))
        return columns

    def _surveyed(self, batches: Iterable[Any]) -> ForwardResult:
        results: list[ForwardResult] = []
        for batch in batches:
            if not results:
                self._hooked.find_other_uses(copied(batch))
            with torch.no_grad():
                result, calls = self._hooked.run(batch)
            if not len(result.labels):
                continue
            results.append(result._replace(predictions=result.predictions.detach().cpu()))
            seen: Counter[str] = Counter()
            for call in calls:
                self._note((call.table, seen[call.table]), call, len(result.labels))
                seen[call.table] += 1
        self.batches += len(results)
        return ForwardResult.joined(results)

    def _note(self, slot: Slot, call: LookUp, rows: int) -> None:
        ids = call.ids.cpu().numpy().astype(np.int32)
        if slot not in self._counts:
            self._counts[slot] = np.zeros(self._hooked.tables[call.table].num_embeddings, np.int32)
        np.add.at(self._counts[slot], ids.ravel(), np.int32(1))
        self._digests[slot].update(ids.tobytes())
        lengths = None
        if call.offsets is not None and len(call.offsets) == rows + 1:
            lengths = np.diff(call.offsets.cpu().numpy())
        elif call.offsets is None and ids.ndim and len(ids) == rows:
            lengths = np.full(rows, ids.size // rows)
        if ids.size:
            columns = ids.reshape(-1, 1 if lengths is None or call.offsets is not None else lengths[0])
            real = columns != self._padding[call.table]
            lows, highs = columns.min(0, where=real, initial=NO_ID), columns.max(0, where=real, initial=-1)
            self._ranges[slot].append(np.stack([lows, highs], axis=1))
        if self._keep_rows and lengths is not None:
            self._rows[slot].append((ids.ravel(), lengths.astype(np.int32)))

    def _linked_tables(self) -> list[tuple[str, ...]]:
        groups = {name: {name} for name in self._hooked.tables}
        for slots in self._fields.values():
            for (first, _), (second, _) in combinations(slots, 2):
                merged = groups[first] | groups[second]
                groups |= dict.fromkeys(merged, merged)
        return list(dict.fromkeys(tuple(name for name in groups if name in group) for group in groups.values()))

    def _group(self, tables: tuple[str, ...]) -> TableGroup:
        slots = [slot for slot, *_ in self._fields.values() if slot[0] in tables]
        padding = {self._padding[name] for name in tables}
        ranges = np.concatenate([self._column_ranges(slot) for slot in slots])
        lows, highs = ranges[ranges[:, 0].argsort()].T
        starts = (
            lows[1:][lows[1:] > np.maximum.accumulate(highs)[:-1]]
            if len(self.result.labels) >= MIN_ROWS_TO_SEE_FIELDS
            else lows[:0]
        )
        counts = np.sum([self._counts[slot] for slot in slots], axis=0)
        starts = starts[starts < NO_ID]
        is_one_look_up = len(slots) == 1 and 1 < len(ranges) == len(starts) + 1
        column_fields = tuple(ranges[:, 0].argsort().argsort().tolist()) if is_one_look_up else ()
        return TableGroup(
            tables,
            counts,
            tuple(sorted(row for row in padding if row is not None)),
            (0, *starts.tolist()),
            column_fields,
        )

    def _column_ranges(self, slot: Slot) -> np.ndarray:
        """`[columns, 2]`: each one's lowest and highest id; one range for all, if they are not separate fields."""
        seen = self._ranges[slot]
        if len({len(batch) for batch in seen}) == 1:
            ranges = np.stack([np.min(seen, axis=0)[:, 0], np.max(seen, axis=0)[:, 1]], axis=1)
            lows, highs = ranges[ranges[:, 0].argsort()].T
            if (lows <= highs).all() and (lows[1:] > highs[:-1]).all():
                return ranges
        return np.array(
            [
                [
                    min((batch[:, 0].min() for batch in seen), default=NO_ID),
                    max((batch[:, 1].max() for batch in seen), default=-1),
                ]
            ]
        )
