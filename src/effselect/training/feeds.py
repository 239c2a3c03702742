"""Where a training's batches come from: the host's memory maps, or a copy that stays on the device."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, Protocol

import numpy as np
import torch

from effselect.dataset import Batch, Split, Targets
from effselect.models.tensors import on_device
from effselect.training.id_dropout import IdDropout

# The rest of the free memory is for activations, and for the table's gradient sums.
RESIDENT_SHARE = 0.5
BUFFERED_CELLS = 6_000_000
COPIED_ROWS = 1 << 18


Examples = tuple[Batch, Targets]
"""The targets are tensors on the training's device."""


class Feed(Protocol):
    def epoch(self, size: int, random: np.random.Generator) -> Iterator[np.ndarray]:
        """For each step, this rank's rows."""
        ...

    def examples(self, rows: Any, random: np.random.Generator) -> Examples:
        """Some of one step's rows."""
        ...


def feed_of(split: Split, place: torch.device, dropout: IdDropout | None = None) -> Feed:
    """The fastest feed that fits. All give the same examples for a seed, so free memory changes no result."""
    if stays_on_device(split, place):
        return ResidentFeed(split, place, dropout)
    return (GatheringFeed if len(split.layout.list_fields) else BufferedFeed)(split, place, dropout)


def stays_on_device(split: Split, place: torch.device) -> bool:
    """Lists stay on the host, which would otherwise wait for each batch's length."""
    if place.type != "cuda" or len(split.layout.list_fields):
        return False
    rows = len(split) if split.held is None else int(split.held.sum())
    free = torch.cuda.mem_get_info(place)[0] + torch.cuda.memory_reserved(place) - torch.cuda.memory_allocated(place)
    # A row's ids, and each head's target, weight and offset.
    return rows * (4 * len(split.layout.fields) + 12 * len(split.task)) < RESIDENT_SHARE * free


class GatheringFeed:
    """Each micro-batch gathers its own rows from the files."""

    def __init__(self, split: Split, place: torch.device, dropout: IdDropout | None) -> None:
        self._split, self._dropout, self._place = split, dropout, place

    def epoch(self, size: int, random: np.random.Generator) -> Iterator[np.ndarray]:
        return _shuffled(self._split, size, random)

    def examples(self, rows: np.ndarray, random: np.random.Generator) -> Examples:
        return self._examples(self._split.batch(rows), random)

    def _examples(self, batch: Batch, random: np.random.Generator) -> Examples:
        if self._dropout:
            self._dropout.apply(batch.ids, random)
        return batch, self._split.targets.map(lambda array: on_device(array[batch.rows], self._place))


class BufferedFeed(GatheringFeed):
    """Copies many steps' rows at once. Steps that each gathered their own would keep all of the files mapped."""

    def epoch(self, size: int, random: np.random.Generator) -> Iterator[np.ndarray]:
        steps, count = super().epoch(size, random), -(-BUFFERED_CELLS // (size * len(self._split.layout.fields)))
        while coming := list(islice(steps, count)):
            self._rows = np.concatenate(coming)
            self._ids = self._split.copied(self._rows)
            yield from np.split(np.arange(len(self._rows)), np.cumsum([len(rows) for rows in coming[:-1]], dtype=int))
            del self._ids

    def examples(self, rows: np.ndarray, random: np.random.Generator) -> Examples:
        span = slice(rows[0], rows[-1] + 1)
        return self._examples(Batch(self._rows[span], self._ids.shape[1], self._ids[span].reshape(-1)), random)


class ResidentFeed:
    """The rows stay on the device. A step sends it only their positions, and the draws for id dropout."""

    def __init__(self, split: Split, place: torch.device, dropout: IdDropout | None) -> None:
        self._split, held = split, slice(None) if split.held is None else split.held
        self._held_rows = None if split.held is None else np.flatnonzero(split.held)
        self._targets = split.targets.map(lambda array: on_device(np.array(array[held]), place))
        self._ids = torch.empty(len(self._targets), len(split.layout.fields), dtype=torch.int32, device=place)
        done = 0
        for batch in split.batches(COPIED_ROWS):
            self._ids[done : done + len(batch)] = on_device(batch.single_ids(batch.fields), place)
            done += len(batch)
        self._drop = dropout.on_device(place) if dropout else None

    def epoch(self, size: int, random: np.random.Generator) -> Iterator[np.ndarray]:
        return _shuffled(self._split, size, random)

    def examples(self, rows: np.ndarray, random: np.random.Generator) -> Examples:
        positions = rows if self._held_rows is None else np.searchsorted(self._held_rows, rows)
        index = on_device(positions, self._ids.device)
        ids: Any = self._ids[index].view(-1)
        if self._drop:
            ids = self._drop(ids, random)
        return Batch(rows, self._ids.shape[1], ids), self._targets.take(index)


def _shuffled(split: Split, size: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    """This rank's rows of each step."""
    return map(split.held_among, split.shuffled_rows(size, random))
