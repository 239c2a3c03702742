"""A dataset as a folder of plain arrays, which are memory-mapped when it is opened."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

from effselect.dataset.dataset import Dataset
from effselect.dataset.layout import Layout
from effselect.dataset.split import IdLists, Shard, Split
from effselect.dataset.task import Head, NumericHead, Task

SPLITS = ("train", "valid", "test")
PER_ID_ARRAYS = ("occurrences", "counts", "hashes")


def shard_folder(folder: Path, split: str, number: int) -> Path:
    """Where a shard's arrays lie.

    They are `ids.npy`, `labels.npy`, where present `weights.npy` and `groups.npy`,
    and `list-N-offsets.npy` and `list-N-ids.npy` for the N-th multi-valued field.
    Another rank's shard has no ids.
    """
    return folder / f"{split}-{number:05d}"


def write_description(folder: Path, layout: Layout, task: Task, fingerprint: str, **per_id: np.ndarray) -> None:
    """Complete a folder whose shards are written. `per_id` holds each of `PER_ID_ARRAYS`."""
    for name in PER_ID_ARRAYS:
        np.save(folder / f"{name}.npy", per_id[name])
    heads = [{"is_label": head.is_label, **asdict(head)} for head in task.heads]
    description = {"layout": asdict(layout), "heads": heads, "fingerprint": fingerprint}
    (folder / "dataset.json").write_text(json.dumps(description), encoding="utf-8")


def open_dataset(folder: Path) -> Dataset:
    description = json.loads((folder / "dataset.json").read_text(encoding="utf-8"))
    layout = Layout.from_dict(description["layout"])
    task = Task(tuple((Head if head.pop("is_label") else NumericHead)(**head) for head in description["heads"]))
    train, valid, test = (
        Split(layout, tuple(_open_shard(path, layout) for path in sorted(folder.glob(f"{split}-*"))), task=task)
        for split in SPLITS
    )
    occurrences, counts, hashes = (_map(folder / f"{name}.npy") for name in PER_ID_ARRAYS)
    return Dataset(train, valid, test, occurrences, counts, hashes, folder, description["fingerprint"])


def _open_shard(folder: Path, layout: Layout) -> Shard:
    labels, paths = _map(folder / "labels.npy"), (folder / "weights.npy", folder / "groups.npy")
    weights, groups = (_map(path) if path.exists() else None for path in paths)
    if not (folder / "ids.npy").exists():
        return Shard(np.empty((len(labels), 0), np.int32), (), labels, weights, groups, is_held=False)
    lists = tuple(
        IdLists(_map(folder / f"list-{number}-offsets.npy"), _map(folder / f"list-{number}-ids.npy"))
        for number in range(len(layout.list_fields))
    )
    return Shard(_map(folder / "ids.npy"), lists, labels, weights, groups)


def _map(path: Path) -> np.ndarray:
    return np.asarray(np.load(path, mmap_mode="r"))
