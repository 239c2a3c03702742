"""What identifies each row of a dataset as an event, so that it is recognised when it is read again."""

from pathlib import Path

import numpy as np
import xxhash

from effselect import ranks
from effselect.dataset import Dataset
from effselect.dataset.split import MAPPED_CELLS, Shard, Split
from effselect.dataset.storage import SPLITS, open_dataset, shard_folder
from effselect.kernels import kernel

TIMES = "times"
"""The name of each shard's array of times."""
ORDERED_BY_TIME = "ordered-by-time"
"""An empty file that marks a dataset whose rows were to be split by time, even if they turned out to have one only."""
RUN_ROWS = 32
"""So many rows in the same order do not recur by chance, even with two fields of two values."""


def event_keys(dataset: Dataset) -> dict[str, np.ndarray]:
    """Per split, a uint64 digest of each row's targets, time (where it is known) and values, for all ranks' rows.

    It does not depend on the rows' order, the file format, the seed, the minimum count or the ranks. Different events
    with equal rows have equal keys. The splits are those that were read, whatever was done to `dataset` since.
    Every rank must call this, as each has only its own rows' ids.
    """
    assert dataset.folder is not None
    stored, times, keys = open_dataset(dataset.folder), _stored_times(dataset.folder), {}
    for name in SPLITS:
        split = getattr(stored, name)
        values = np.concatenate(ranks.gathered(_value_sums(split.shards[ranks.own()], stored)))
        keys[name] = mixed(values + _target_sums(split))
        if times is not None:
            keys[name] = np.where(np.isnan(times[name]), keys[name], mixed(keys[name] + number_bits(times[name])))
    return keys


def event_times(dataset: Dataset) -> dict[str, np.ndarray] | None:
    """Per split, the time of all ranks' rows, NaN where it is unknown. None unless they were to be split by time."""
    assert dataset.folder is not None
    return _stored_times(dataset.folder) if (dataset.folder / ORDERED_BY_TIME).exists() else None


def later_validation_times(dataset: Dataset) -> np.ndarray | None:
    """The validation rows' times, if they follow the training rows: by a split by time, or as the user gave them."""
    assert dataset.folder is not None
    if not (times := _stored_times(dataset.folder)):
        return None
    latest = np.nanmax(times["train"], initial=-np.inf)
    are_later = (dataset.folder / ORDERED_BY_TIME).exists() or np.mean(times["valid"] > latest) > 0.5
    return times["valid"] if are_later else None


def _stored_times(folder: Path) -> dict[str, np.ndarray] | None:
    paths = {
        name: [shard_folder(folder, name, rank) / f"{TIMES}.npy" for rank in range(ranks.count())] for name in SPLITS
    }
    if not paths["train"][0].exists():
        return None
    return {name: np.concatenate([np.load(path) for path in by_rank]) for name, by_rank in paths.items()}


def name_seed(name: str) -> np.uint64:
    """Added to a column's values before they are mixed, so that equal values of two columns differ."""
    return np.uint64(xxhash.xxh3_64_intdigest(name.encode()))


def number_bits(numbers: np.ndarray) -> np.ndarray:
    """uint64 that are equal where the floats are, with one for every NaN and one for both zeros."""
    return np.where(np.isnan(numbers), np.nan, numbers + 0.0).view(np.uint64)


@kernel()
def mixed(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser, of a uint64 or an array of them. Runs store its results, so it must never change."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


def run_keys(keys: np.ndarray, rows: int = RUN_ROWS) -> np.ndarray:
    """A digest of the `rows` keys that start at each key, a power of two. Each step doubles the length."""
    for step in range(rows.bit_length() - 1):
        keys = mixed(keys[: -(1 << step)]) + keys[1 << step :]
    return keys


def sums_per_row(hashes: np.ndarray, lengths: np.ndarray | None) -> np.ndarray:
    """For lists of these lengths, the sum of each one's hashes. Without lengths, each row has one hash."""
    if lengths is None:
        return hashes
    running = np.concatenate([np.zeros(1, np.uint64), hashes.cumsum()])
    return np.diff(running[np.append(0, lengths.cumsum())])


def _target_sums(split: Split) -> np.ndarray:
    if split.task.is_one_label:
        return split.labels.astype(np.uint64)
    columns = zip(split.task.names, split.targets.with_missing().T, strict=True)
    return np.add.reduce([mixed(number_bits(column.astype(float)) + name_seed(name)) for name, column in columns])


def _value_sums(shard: Shard, dataset: Dataset) -> np.ndarray:
    layout = dataset.layout
    seeds = np.array([name_seed(field.name) for field in layout.fields], np.uint64)
    sums, stretch = np.empty(len(shard), np.uint64), -(-MAPPED_CELLS // len(layout.fields))
    for start in range(0, len(shard), stretch):
        rows = slice(start, start + stretch)
        sums[rows] = _digest_sums(shard.ids[rows], dataset.hashes, seeds[list(layout.single_fields)])
        shard.release()
    for position, lists in zip(layout.list_fields, shard.lists, strict=True):
        of_elements = _digest_sums(lists.ids.reshape(-1, 1), dataset.hashes, seeds[[position]])
        sums += sums_per_row(of_elements, np.diff(lists.offsets))
    return sums


@kernel()
def _digest_sums(ids: np.ndarray, hashes: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Per row of `ids [rows, fields]`. A value without an id is stored as `~hash`, and so gets the same digest."""
    sums = np.zeros(len(ids), np.uint64)
    for row in range(len(ids)):
        for field in range(len(seeds)):
            stored = ids[row, field]
            sums[row] += mixed(seeds[field] + np.uint64(hashes[stored] if stored >= 0 else ~stored))
    return sums
