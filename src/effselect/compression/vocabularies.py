"""A learner's vectors, one vocabulary at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from effselect.dataset import Layout
from effselect.learners.protocol import EmbeddingTable
from effselect.models.tensors import gather_rows


@dataclass(frozen=True)
class JoinedTables:
    """Tables with the same ids, such as a deep and a wide one, are read as one, with their columns side by side."""

    layout: Layout
    tables: Sequence[EmbeddingTable]

    @cached_property
    def groups(self) -> list[list[int]]:
        """The places in `tables` of those that are read as one."""
        by_first_id: dict[int, list[int]] = {}
        for number, table in enumerate(self.tables):
            by_first_id.setdefault(int(table.ids[0]), []).append(number)
        return list(by_first_id.values())

    @cached_property
    def places(self) -> dict[int, tuple[int, slice]]:
        """By table, its group and its columns there."""
        places: dict[int, tuple[int, slice]] = {}
        for group, numbers in enumerate(self.groups):
            ends = np.cumsum([0] + [self.tables[number].weights.shape[1] for number in numbers]).tolist()
            places |= {number: (group, slice(*ends[at : at + 2])) for at, number in enumerate(numbers)}
        return places

    def columns(self, group: int) -> int:
        return self.places[self.groups[group][-1]][1].stop

    @cached_property
    def group_of_vocabularies(self) -> np.ndarray:
        groups = np.zeros(len(self.layout.sizes), np.int64)
        for group, (first, *_) in enumerate(self.groups):
            low, high = self.layout.starts.searchsorted(self.tables[first].ids[[0, -1]], "right")
            groups[low - 1 : high] = group
        return groups

    def ids_of(self, vocabulary: int) -> slice:
        return slice(start := int(self.layout.starts[vocabulary]), start + int(self.layout.sizes[vocabulary]))

    def vectors(self, vocabulary: int) -> np.ndarray:
        """float32 `[ids, columns]`, with zeros for an OOV id that has no row."""
        ids, group = self.ids_of(vocabulary), self.group_of_vocabularies[vocabulary]
        vectors = np.zeros((ids.stop - ids.start, self.columns(group)), np.float32)
        for number in self.groups[group]:
            table = self.tables[number]
            held = slice(*table.ids.searchsorted([ids.start, ids.stop]))
            rows = gather_rows(table.weights, table.rows[held]).float().cpu().numpy()
            vectors[len(vectors) - len(rows) :, self.places[number][1]] = rows
        return vectors

    def weights_of(self, vectors: Sequence[np.ndarray]) -> list[Tensor]:
        """From each vocabulary's vectors, each table's: one for each of its `ids`."""
        found = []
        for number, table in enumerate(self.tables):
            group, columns = self.places[number]
            vocabularies = np.flatnonzero(self.group_of_vocabularies == group).tolist()
            joined = np.concatenate([vectors[vocabulary][:, columns] for vocabulary in vocabularies])
            found.append(
                torch.from_numpy(joined[table.ids - self.layout.starts[vocabularies[0]]]).to(table.weights.device)
            )
        return found
