"""The ids that a user's model looked up, as a dataset for `gain`."""

import numpy as np
import torch

from effselect.adapters.table_usage import TableUsage
from effselect.dataset import Dataset, Field, IdLists, Layout, Plan, Shard, Split
from effselect.dataset.folds import stratified_parts
from effselect.errors import require
from effselect.scoring.methods import score
from effselect.training.device import Device
from effselect.training.trainer import Trainer

VALIDATION_PARTS = 10


def row_gains(usage: TableUsage, labels: np.ndarray, device: torch.device, seed: int) -> list[np.ndarray]:
    """Per vocabulary and id, the log-likelihood that `gain` finds in one head's labels. It trains on `device`."""
    fewest = int(min(labels.sum(), (1 - labels).sum()))
    require(
        fewest >= VALIDATION_PARTS,
        f"The rarer label occurs {fewest} times, and gain needs {VALIDATION_PARTS}. Give more batches.",
    )
    if not (columns := usage.columns()):
        return [np.zeros(len(vocabulary.counts)) for vocabulary in usage.vocabularies]
    # Each field of a fused table is a vocabulary here, so that it has its own prior and OOV row.
    sizes = [np.diff([*group.field_starts, len(group.counts)]) for group in usage.vocabularies]
    first_parts = np.cumsum([0, *map(len, sizes)])
    values = tuple(np.concatenate(sizes).tolist())
    table = Layout((), tuple(map(str, range(len(values)))), values, (0,) * len(values))
    id_maps = np.split(np.flatnonzero(table.value_mask()), np.cumsum([fields.sum() for fields in sizes])[:-1])
    fields: list[Field] = []
    singles, lists = [], []
    for column in columns:
        vocabulary = usage.vocabularies[column.vocabulary]
        part = int(first_parts[column.vocabulary] + vocabulary.fields_of_ids()[column.ids.max(initial=0)])
        ids, is_value = id_maps[column.vocabulary][column.ids], vocabulary.value_mask()[column.ids]
        fields.append(Field(str(len(fields)), part, column.lengths is not None))
        if column.lengths is None:
            singles.append(np.where(is_value, ids, table.starts[part]))
        else:
            ends = np.append(0, is_value.cumsum())[column.lengths.cumsum()]
            lengths = np.diff(ends, prepend=0)
            filled = np.insert(ids[is_value], ends[lengths == 0], table.starts[part])  # an empty list is OOV
            lists.append(IdLists(np.append(0, np.maximum(lengths, 1).cumsum()), filled.astype(np.int32)))
    ids = np.array(singles, np.int32).reshape(len(singles), len(labels)).T.copy()
    layout = Layout(tuple(fields), table.vocabularies, values, table.hashed)
    train, valid = next(stratified_parts(Split(layout, (Shard(ids, tuple(lists), labels),)), VALIDATION_PARTS, seed))
    nothing = np.zeros(layout.table_rows, np.int32)
    dataset = Dataset(train, valid, valid, nothing, nothing, nothing).with_training_rows(train)
    # Rows that no batch holds are no candidates, and would dilute the shares that gain's rounds go by.
    plan = Plan(layout, layout.value_mask() & (dataset.occurrences > 0), layout.hashed)
    trainer = Trainer(device=Device.choose(str(device) if device.type == "cuda" else "cpu"), seed=seed)
    gains = np.zeros(layout.table_rows)
    gains[plan.kept] = score(plan.apply(dataset), trainer=trainer).values[plan.layout.value_mask()]
    return [gains[id_map] * len(labels) for id_map in id_maps]
