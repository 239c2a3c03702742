"""A data set folder for FuxiCTR. It reads ids from encoded splits only, so a vocabulary alone would have no effect."""

import json
from collections.abc import Container, Iterable
from pathlib import Path

import numpy as np
from torch import nn

from effselect.dataset import Layout, Shard, Split, Task
from effselect.dataset.storage import SPLITS
from effselect.errors import require
from effselect.runs.exports.vocabulary import plain_name, value_rows, write_json
from effselect.runs.record import JsonObject
from effselect.runs.run import Run

LABEL = "label"
# Names that an attribute of ModuleDict or a parameter of np.savez would shadow.
RESERVED_NAMES = {*dir(nn.ModuleDict()), "file", "allow_pickle"}


def write_fuxictr(run: Run, splits: Iterable[Split], folder: Path, out: Path) -> JsonObject:
    """FuxiCTR puts padding first and OOV last; every other row keeps its number. `out` is where `folder` will be."""
    layout, splits = run.layout, list(splits)
    names = _usable_names([field.name for field in layout.fields], {LABEL})
    is_one_label = run.schema.task.is_one_label
    labels = [LABEL] if is_one_label else _usable_names(run.targets, set(names))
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
        "labels": labels,
        "features": [{name: feature} for name, feature in features.items()],
    }
    write_json(folder / "feature_map.json", feature_map)
    write_json(folder / "feature_vocab.json", tokens)
    for name, split in zip(SPLITS, splits, strict=True):
        columns = dict(zip([*names, *labels], [*_columns(split, layout, lengths), *_targets(split)], strict=True))
        np.savez(folder / f"{name}.npz", allow_pickle=False, **columns)
    entry = {"data_root": str(out.parent), "data_format": "npz"} | {
        f"{name}_data": str(out / f"{name}.npz") for name in SPLITS
    }
    # JSON's strings are YAML's too.
    lines = [
        f"{json.dumps(out.name, ensure_ascii=False)}:",
        *(f"  {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in entry.items()),
    ]
    (folder / "dataset_config.yaml").write_text("\n".join(lines) + "\n", encoding="utf-8")
    described = {"features": {name: field.name for name, field in zip(names, layout.fields, strict=True)}}
    return described if is_one_label else described | {"labels": dict(zip(labels, run.targets, strict=True))}


def require_every_target(shards: Iterable[Shard], task: Task) -> None:
    """FuxiCTR's losses have no mask, so a missing target would be learned as a true one."""
    missing = sum(np.isnan(shard.labels).sum(0) for shard in shards if shard.labels is not None)
    counts = zip(task.names, np.atleast_1d(missing), strict=True)
    named = ", ".join(f"{name!r} is missing in {count:,} rows" for name, count in counts if count)
    require(
        not named,
        f"FuxiCTR needs every target in every row, but {named}. "
        "Give DATA in which all are filled in, or export --to vocabulary.",
    )


def _targets(split: Split) -> list[np.ndarray]:
    """Numbers are in the user's units."""
    return [
        values.astype(np.int32) if head.is_label else head.predictions(head.output_for(values))
        for head, values in zip(split.task.heads, split.targets.values.T, strict=True)
    ]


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


def _usable_names(given: Iterable[str], taken: set[str]) -> list[str]:
    names: list[str] = []
    for name in given:
        names.append(_unused(plain_name(name), {*RESERVED_NAMES, *taken, *names}))
    return names


def _unused(name: str, taken: Container[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name
