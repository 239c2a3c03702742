"""The rows of a user's tables, numbered as one layout, so that scores, rankings and row maps apply to them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from effselect.dataset import Layout


@dataclass(frozen=True)
class TableGroup:
    """Tables that are given the same ids, such as a deep and a wide one. They are scored and cut together."""

    tables: tuple[str, ...]
    counts: np.ndarray
    """Per row, how often the batches hold it."""
    padding: tuple[int, ...]
    field_starts: tuple[int, ...]
    """In a fused table, the row at which each field begins; otherwise just 0."""
    column_fields: tuple[int, ...] = ()
    """Each column's field, where the table is only ever given one column per field."""


@dataclass(frozen=True)
class ModuleIds:
    """Each field of each group is a vocabulary. Its OOV id has no row until the table is cut."""

    groups: tuple[TableGroup, ...]

    @cached_property
    def layout(self) -> Layout:
        values = [size for group in self.groups for size in np.diff([*group.field_starts, len(group.counts)]).tolist()]
        return Layout((), tuple(map(str, range(len(values)))), tuple(values), (0,) * len(values))

    @cached_property
    def of_rows(self) -> dict[str, np.ndarray]:
        """By table, the layout's id for each of its rows."""
        ends = np.cumsum([len(group.counts) for group in self.groups])
        parts = np.split(np.flatnonzero(self.layout.value_mask()), ends[:-1])
        return {table: ids for group, ids in zip(self.groups, parts, strict=True) for table in group.tables}

    @cached_property
    def counts(self) -> np.ndarray:
        counts = np.zeros(self.layout.table_rows)
        counts[self.layout.value_mask()] = np.concatenate([group.counts for group in self.groups])
        return counts

    @cached_property
    def is_padding(self) -> np.ndarray:
        """Per id. Padding never moves and always keeps its row, since models recognise it by its vector."""
        padding = np.zeros(self.layout.table_rows, bool)
        for group in self.groups:
            padding[self.of_rows[group.tables[0]][list(group.padding)]] = True
        return padding
