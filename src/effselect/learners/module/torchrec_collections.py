"""TorchRec's collections with smaller tables. Imported only for a model that uses TorchRec.

Its quantiser and sharder rebuild a collection from its configs and weights alone, so the id maps must stand outside it.
"""

# TorchScript infers what forward returns, and would misread a comment for mypy on its line.
# mypy: disable-error-code="no-untyped-def"

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torchrec import EmbeddingBagCollection, EmbeddingCollection, KeyedJaggedTensor  # type: ignore[import-not-found]
from torchrec.sparse.tensor_dict import maybe_td_to_kjt  # type: ignore[import-not-found]

from effselect.learners.module.id_map import BUFFERS, SharedRowMap
from effselect.learners.module.shrunk import ShrunkCollection, ShrunkTable, shrunk_like, swap_forward_hooks


class ShrunkTorchRecCollection(ShrunkCollection):
    """Takes the original's `KeyedJaggedTensor`, and has its attributes."""

    def __init__(
        self, collection: nn.Module, tables_attribute: str, id_maps: dict[str, Any], feature_names: list[list[str]]
    ) -> None:
        super().__init__()
        self.collection, self.id_maps = collection, nn.ModuleDict(id_maps)
        self.tables_attribute, self.feature_names, self.training = tables_attribute, feature_names, collection.training
        swap_forward_hooks(self, collection)  # they expect the original ids

    def forward(self, features: KeyedJaggedTensor):
        features = maybe_td_to_kjt(features, None)
        ids = _ids_by_feature(features)
        rows: dict[str, Tensor] = {}
        for number, id_map in enumerate(self.id_maps.values()):
            for name in self.feature_names[number]:
                rows[name] = id_map(ids[name])
        return self.collection(_with_rows(features, ids, rows))

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or "collection" not in self._modules:
                raise
        found = getattr(self.collection, name)
        if name != self.tables_attribute:
            return found
        # A table that is taken out of the collection still takes the original ids.
        tables = nn.ModuleDict(found)
        for table_name, id_map in self.id_maps.items():
            tables[table_name] = shrunk_like(found[table_name], found[table_name], id_map)  # type: ignore[arg-type]
            tables[table_name].num_embeddings = id_map.num_embeddings
        return tables

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        # The first stored format has each id map inside its table.
        for table in getattr(self.collection, self.tables_attribute):
            old = f"{self.tables_attribute}.{table}"
            renamed = {f"{old}.id_map.{part}": f"id_maps.{table}.{part}" for part in BUFFERS}
            for key, new_key in (renamed | {f"{old}.weight": f"collection.{old}.weight"}).items():
                if prefix + key in state_dict:
                    state_dict[prefix + new_key] = state_dict.pop(prefix + key)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def replace_collections(model: nn.Module, replaced: dict[int, Any]) -> None:
    """Add the collections to `replaced`, a memo for `copy.deepcopy` that holds the shrunk tables."""
    collection: Any
    for collection in model.modules():
        if type(collection) is EmbeddingBagCollection:
            attribute, read_configs = "embedding_bags", EmbeddingBagCollection.embedding_bag_configs
        elif type(collection) is EmbeddingCollection and not collection.need_indices():
            attribute, read_configs = "embeddings", EmbeddingCollection.embedding_configs
        else:
            continue
        tables = getattr(collection, attribute)
        shrunk = {name: replaced[id(table)] for name, table in tables.items() if id(table) in replaced}
        if not all(isinstance(table, ShrunkTable) for table in shrunk.values()):
            continue  # codes have no rows for the quantiser
        id_maps = {name: table.id_map for name, table in shrunk.items()}
        features = {config.name: config.feature_names for config in read_configs(collection)}
        has_hooks = any(table._forward_hooks or table._forward_pre_hooks for table in shrunk.values())
        if not shrunk or has_hooks or not _has_one_map_per_feature(features, id_maps):
            continue  # each table maps its own ids
        replaced |= {id(tables[name]): table.rows for name, table in shrunk.items()}
        replaced[id(read_configs(collection))] = configs = copy.deepcopy(read_configs(collection))
        smaller = copy.deepcopy(collection, replaced)
        replaced |= {id(tables[name]): table for name, table in shrunk.items()}
        for config in configs:
            if config.name in shrunk:
                config.num_embeddings = id_maps[config.name].rows
        replaced[id(collection)] = ShrunkTorchRecCollection(
            smaller, attribute, id_maps, [features[name] for name in id_maps]
        )


def _has_one_map_per_feature(features: Mapping[str, list[str]], id_maps: Mapping[str, nn.Module]) -> bool:
    sources = {
        name: id_map.coded.decoder if isinstance(id_map, SharedRowMap) else id_map for name, id_map in id_maps.items()
    }
    pairs = {(feature, sources.get(table)) for table, names in features.items() for feature in names}
    return len(pairs) == len(dict(pairs))


def _ids_by_feature(features: KeyedJaggedTensor) -> dict[str, Tensor]:
    parts = features.values().split(features.length_per_key())
    return {name: parts[number] for number, name in enumerate(features.keys())}


def _with_rows(features: KeyedJaggedTensor, ids: dict[str, Tensor], rows: dict[str, Tensor]) -> KeyedJaggedTensor:
    is_variable = features.variable_stride_per_key()
    return KeyedJaggedTensor(
        keys=features.keys(),
        values=torch.cat([rows.get(name, ids[name]) for name in features.keys()]),  # noqa: SIM118
        weights=features.weights_or_none(),
        lengths=features.lengths_or_none(),
        offsets=features.offsets_or_none(),
        stride=None if is_variable else features.stride(),
        stride_per_key_per_rank=features.stride_per_key_per_rank() if is_variable else None,
        length_per_key=features.length_per_key(),
        inverse_indices=features.inverse_indices_or_none(),
    )


torch.fx.wrap("maybe_td_to_kjt")
torch.fx.wrap("_ids_by_feature")
torch.fx.wrap("_with_rows")
