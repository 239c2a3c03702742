"""Bounded samples of a user's batches, which can be read again and again in one order."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor
from torch.utils.data import DataLoader, RandomSampler, SequentialSampler

from effselect.errors import require

# Two batches that agree in so many rows are one batch. Fewer rows of small fields could agree by chance.
COMPARED_ROWS = 32


@dataclass(frozen=True)
class HeldBatches:
    """Each pass gets copies, since a `forward` that was written for a loader may change the batch that it is given."""

    batches: Sequence[Any]

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Any]:
        return map(copied, self.batches)


def held(
    name: str, batches: Iterable[Any], most_rows: int, rows_of: Callable[[Any], int], *, spread: bool = True
) -> HeldBatches:
    """About `most_rows` rows or all of them, from one pass. Without `spread`, it stops once it has that many."""
    require(
        (isinstance(batches, Iterable) or hasattr(batches, "__getitem__")) and not isinstance(batches, str | Mapping),
        f"{name} is a {type(batches).__name__}. Give batches: a list, a DataLoader or an iterator.",
    )
    stream = iter(batches)
    first, rows = next(((batch, rows) for batch in stream if (rows := rows_of(copied(batch)))), (None, 0))
    require(rows > 0, f"{name} is empty. Give at least one batch with rows.")
    most, stride, kept = math.ceil(most_rows / rows), 1, []
    for number, batch in enumerate(islice(chain([first], stream), None if spread else most)):
        if number % stride == 0:
            # A stream may reuse its buffers, and each tensor from a loader's worker holds a file descriptor.
            kept.append(batch if isinstance(batches, Sequence) else copied(batch))
        if len(kept) > 2 * most:
            stride, kept = 2 * stride, kept[::2]
    return HeldBatches(
        [kept[place] for place in np.linspace(0, len(kept) - 1, min(most, len(kept))).round().astype(int)]
    )


def copied(batch: Any) -> Any:
    """With new arrays and containers. `copy.deepcopy` would copy all of the data that a slice is cut from."""
    if isinstance(batch, Tensor):
        return batch.clone()
    if isinstance(batch, np.ndarray):
        return batch.copy()
    if type(batch) in (list, tuple):
        return type(batch)(map(copied, batch))
    if isinstance(batch, tuple) and hasattr(batch, "_make"):
        return batch._make(map(copied, batch))
    if isinstance(batch, dict):
        new = copy.copy(batch)
        new.update((name, copied(part)) for name, part in batch.items())
        return new
    return batch


def overlap(train: Iterable[Any], sample: HeldBatches, other: Iterable[Any], other_sample: HeldBatches) -> bool:
    """Whether `other` plainly repeats training batches. Equal rows in other batches may be chance, and do not count."""
    if _source(train) is _source(other):
        return True
    marks = {_mark(batch) for batch in other_sample.batches} - {None}
    return any(_mark(batch) in marks for batch in (train if isinstance(train, Sequence) else sample.batches))


def _source(batches: Iterable[Any]) -> object:
    if isinstance(batches, DataLoader):
        sampler = getattr(batches.batch_sampler, "sampler", batches.batch_sampler or batches.sampler)
        if type(sampler) in (SequentialSampler, RandomSampler):
            return getattr(sampler, "data_source", batches)
    return batches


def _mark(batch: Any) -> tuple[str, int] | None:
    """Equal for batches that begin alike or, where that cannot be told, for the very same object."""
    starts = [array[:COMPARED_ROWS] if array.ndim else array for array in _arrays(batch) or ()]
    if not any(array.ndim and len(array) == COMPARED_ROWS for array in starts):
        return None if isinstance(batch, int | str | None) else ("object", id(batch))
    digest = xxhash.xxh3_64()
    for array in starts:
        digest.update(
            (array.detach().to("cpu", torch.float64).numpy() if isinstance(array, Tensor) else array).tobytes()
        )
    return "content", digest.intdigest()


def _arrays(batch: Any) -> list[Tensor | np.ndarray] | None:
    """None unless the batch is made of dense arrays alone."""
    if isinstance(batch, np.ndarray) or (
        isinstance(batch, Tensor) and batch.layout == torch.strided and not batch.is_nested
    ):
        return [batch]
    if not isinstance(batch, list | tuple | dict):
        return None
    parts = [_arrays(part) for part in (batch.values() if isinstance(batch, dict) else batch) if part is not None]
    return None if any(part is None for part in parts) else [array for part in parts for array in part or ()]
