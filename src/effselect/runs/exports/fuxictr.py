"""A data set folder for FuxiCTR. It reads ids from encoded splits only, so a vocabulary alone would have no effect."""

import json
from collections.abc import Container, Iterable
from pathlib import Path

import numpy as np
from torch import nn

from effselect.dataset import Layout, Split
from effselect.dataset.storage import SPLITS
from effselect.runs.exports.vocabulary import plain_name, value_rows, write_json
from effselect.runs.record import JsonObject
from effselect.runs.run import Run

LABEL = "label"
# Names that an attribute of ModuleDict or a parameter of np.savez would shadow.
RESERVED_NAMES = {*dir(nn.ModuleDict()), "file", "allow_pickle", LABEL}


def write_fuxictr(run: Run, splits: Iterable[Split], folder: Path, out: Path) -> JsonObject:
    """FuxiCTR puts padding first and OOV last; every other row keeps its number. `out` is where `folder` will be."""
    layout, splits = run.layout, list(splits)
    names: list[str] = []
    for field in layout.fields:
        names.append(_unused(plain_name(field.name), {*RESERVED_NAMES, *names}))
    longest = np.max(
        [[np.diff(lists.offsets).max() for lists in shard.lists] for split in splits for shard in split.shards], axis=0
    )
    lengths = dict(zip(layout.list_fields.tolist(), longest.tolist(), strict=True))
    owners: dict[int, str] = {}
    features, tokens, rows = {}, {}, value_rows(run)
    for number, (name, field) in enumerate(zip(names, layout.fields, strict=True)):
        oov = int(layout.sizes[field.vocabulary])
        feature = {"source": "", "type": "categorical", "padding_idx": 0, "vocab_size": oov + 1}
        if field.multi_valued:
            feature |= {
                "type": "sequence",
                "max_len": lengths[number],
                "feature_encoder": "layers.MaskedAveragePooling()",
            }
        owners[field.vocabulary] = owner = owners.get(field.vocabulary, name)
        features[name] = feature if owner == name else feature | {"share_embedding": owner}
        tokens[name] = {"__PAD__": 0}
        for value, row in rows[layout.vocabularies[field.vocabulary]].items():
            tokens[name][f" {value}" if value in ("__PAD__", "__OOV__") else value] = (
                row  # no real value starts with a space
            )
        tokens[name]["__OOV__"] = oov
    feature_map = {
        "dataset_id": out.name,
        "num_fields": len(features),
        "total_features": sum(int(layout.sizes[field.vocabulary]) + 1 for field in layout.fields),
        "input_length": len(layout.single_fields) + sum(lengths.values()),
        "labels": [LABEL],
        "features": [{name: feature} for name, feature in features.items()],
    }
    write_json(folder / "feature_map.json", feature_map)
    write_json(folder / "feature_vocab.json", tokens)
    for name, split in zip(SPLITS, splits, strict=True):
        columns = dict(zip(names, _columns(split, layout, lengths), strict=True))
        np.savez(folder / f"{name}.npz", allow_pickle=False, **columns, **{LABEL: split.labels.astype(np.int32)})
    entry = {"data_root": str(out.parent), "data_format": "npz"} | {
        f"{name}_data": str(out / f"{name}.npz") for name in SPLITS
    }
    # JSON's strings are YAML's too.
    lines = [
        f"{json.dumps(out.name, ensure_ascii=False)}:",
        *(f"  {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in entry.items()),
    ]
    (folder / "dataset_config.yaml").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return {"features": {name: field.name for name, field in zip(names, layout.fields, strict=True)}}


def _columns(split: Split, layout: Layout, lengths: dict[int, int]) -> list[np.ndarray]:
    columns = [
        np.zeros((len(split), lengths[n]) if n in lengths else len(split), np.int32) for n in range(len(layout.fields))
    ]
    vocabulary = layout.vocabulary_of_ids()
    index = np.arange(layout.table_rows) - layout.starts[vocabulary]
    index[layout.starts] = layout.sizes
    for batch in split.batches(65_536):
        for field, ids in zip(layout.single_fields, batch.single_ids(len(layout.single_fields)).T, strict=True):
            columns[field][batch.rows] = index[ids]
        for field in layout.list_fields:
            ids, rows, _ = batch.list_ids(field)
            columns[field][batch.rows[rows], np.arange(len(rows)) - rows.searchsorted(rows)] = index[ids]
    return columns


def _unused(name: str, taken: Container[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name
