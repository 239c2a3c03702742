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
        remap = np.empty(len(self.kept), np.int32)
        source, layout = self.source, self.layout
        for vocabulary, (start, size) in enumerate(zip(source.starts, source.sizes, strict=True)):
            ids = slice(start, start + size)
            buckets = hashes[ids] % (layout.hashed[vocabulary] + 1)
            shared_rows = np.where(buckets > 0, layout.values[vocabulary] + buckets, 0)
            rows = np.where(self.kept[ids], np.cumsum(self.kept[ids]), shared_rows)
            remap[ids] = layout.starts[vocabulary] + rows
        return remap

    def apply(self, dataset: Dataset) -> Dataset:
        """The same rows under the smaller vocabulary. Nothing is copied: ids change as batches are drawn."""
        remap, layout = self.remap(dataset.hashes), self.layout
        stored = dataset.train.remap
        train, valid, test = (
            replace(split, layout=layout, remap=remap if stored is None else remap[stored])
            for split in (dataset.train, dataset.valid, dataset.test)
        )
        occurrences, counts = (
            np.bincount(remap, per_id, layout.table_rows) for per_id in (dataset.occurrences, dataset.counts)
        )
        hashes = np.zeros(layout.table_rows, np.int32)
        hashes[remap[self.kept]] = dataset.hashes[self.kept]
        smaller = Dataset(train, valid, test, occurrences.astype(np.int64), counts, hashes)
        # The dataset does not know how its rare values fall into hashed rows.
        return smaller.with_training_rows(train) if any(self.hashed) else smaller
