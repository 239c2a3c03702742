"""Which values get a row, and the dataset as a model with that table sees it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from effselect.dataset.dataset import Dataset
from effselect.dataset.layout import Layout


@dataclass(frozen=True)
class Plan:
    """A map from a dataset's values to the rows of a smaller table. Kept values stay in order."""

    source: Layout
    kept: np.ndarray
    """bool, per id of `source`: whether the value keeps a row of its own."""
    hashed: tuple[int, ...]
    """Per vocabulary, the rows that its other values are hashed into, besides OOV."""

    @cached_property
    def layout(self) -> Layout:
        """The smaller table."""
        values = np.add.reduceat(self.kept, self.source.starts, dtype=np.int64)
        return replace(self.source, values=tuple(values.tolist()), hashed=self.hashed)

    def remap(self, hashes: np.ndarray) -> np.ndarray:
        """For each id of `source`, its id in the smaller table."""
        vocabulary, kept_so_far = self.source.vocabulary_of_ids(), np.cumsum(self.kept)
        rows = (kept_so_far - kept_so_far[self.source.starts][vocabulary]) * self.kept
        return self.layout.ids_of(vocabulary, rows, hashes)

    def apply(self, dataset: Dataset) -> Dataset:
        """The same rows under the smaller vocabulary."""
        return dataset.remapped(self.layout, self.remap(dataset.hashes))
