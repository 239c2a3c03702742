"""Training, validation and test rows under one vocabulary."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from effselect import ranks
from effselect.dataset.layout import Layout
from effselect.dataset.split import Split
from effselect.dataset.task import Task


@dataclass(frozen=True)
class Dataset:
    """Encoded splits. The arrays have one entry per id; as read, every value in them is a candidate."""

    train: Split
    valid: Split
    test: Split
    occurrences: np.ndarray
    """int64: how often the training rows hold the id. An OOV id stands for its field's rare values."""
    counts: np.ndarray
    """float64: the same, with each occurrence at its row's weight."""
    hashes: np.ndarray
    """int32: the stable hash of the value's text; 0 for ids that are no value."""
    folder: Path | None = None
    """Where the reader left the schema and the values' text."""
    fingerprint: str = ""
    """Differs whenever the rows, or the options that they were read with, differ."""

    @property
    def layout(self) -> Layout:
        return self.train.layout

    @property
    def task(self) -> Task:
        return self.train.task

    @property
    def candidates(self) -> int:
        return sum(self.layout.values)

    def remapped(self, layout: Layout, remap: np.ndarray) -> "Dataset":
        """The same rows with each id replaced by `remap[id]`."""
        train, valid, test = (split.remapped(layout, remap) for split in (self.train, self.valid, self.test))
        occurrences, counts = (np.bincount(remap, each, layout.table_rows) for each in (self.occurrences, self.counts))
        hashes = np.zeros(layout.table_rows, np.int32)
        hashes[remap] = self.hashes
        result = Dataset(train, valid, test, occurrences.astype(np.int64), counts, hashes * layout.value_mask())
        # The counts do not say how rare values fall into hashed rows.
        return result.with_training_rows(train) if any(layout.hashed) else result

    def by_head(self) -> Iterator["Dataset"]:
        """For each head, the training and validation rows that have its target, with that target alone."""
        for number in range(len(self.task)):
            train = self.train.for_head(number)
            dataset = replace(self, train=train, valid=self.valid.for_head(number))
            yield dataset if len(train) == len(self.train) else dataset.with_training_rows(train)

    def with_training_rows(self, train: Split) -> Self:
        """The same ids, counted afresh on other training rows."""
        occurrences = np.zeros(train.layout.table_rows, np.int64)
        counts = np.zeros(len(occurrences))
        for batch in train.batches(65_536):
            np.add.at(occurrences, batch.ids, 1)
            if train.weights is not None:
                np.add.at(counts, batch.ids, batch.per_occurrence(train.weights[batch.rows].astype(float)))
        occurrences = ranks.summed(occurrences)
        counts = occurrences.astype(float) if train.weights is None else ranks.summed(counts)
        return replace(self, train=train, occurrences=occurrences, counts=counts)
