"""A copy of a user's model with smaller tables."""

import copy
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from effselect.dataset import RowMap
from effselect.errors import require
from effselect.learners.module.coded import CodedVectors
from effselect.learners.module.coded_tables import coded_like
from effselect.learners.module.copying import copy_without_optimiser_state
from effselect.learners.module.id_map import AnyIdMap, IdMap
from effselect.learners.module.module_ids import ModuleIds
from effselect.learners.module.shrunk import (
    ReplacedTable,
    ShrunkCollection,
    ShrunkTable,
    Table,
    plain_rows,
    shrunk_like,
    swap_forward_hooks,
)
from effselect.learners.module.tables import all_tables, plain_tables
from effselect.learners.protocol import LEAST_TRAFFIC, EmbeddingTable

M = TypeVar("M", bound=nn.Module)
# Bounds the memory that checking a shrunk table takes.
CHECKED_AT_ONCE = 65_536


class SmallerTable(NamedTuple):
    weights: Tensor
    id_map: AnyIdMap

    def row_numbers(self) -> np.ndarray:
        """For each of the original table's ids."""
        return self.id_map(torch.arange(self.id_map.num_embeddings, device=self.weights.device)).cpu().numpy()


Replacement = SmallerTable | CodedVectors


def smaller_tables(
    tables: Mapping[str, EmbeddingTable], ids: ModuleIds, row_map: RowMap, traffic: np.ndarray
) -> dict[str, SmallerTable]:
    """By name, those that lose rows. A field's dropped ids share a new row, which starts at their mean by traffic."""
    smaller = {}
    for group in ids.groups:
        group_ids, device = ids.of_rows[group.tables[0]], tables[group.tables[0]].weights.device
        if not (kept := row_map.kept[group_ids]).all():
            parts = np.flatnonzero(kept), group.field_starts, group.column_fields
            kept_ids, starts, columns = (torch.tensor(part, dtype=torch.int32, device=device) for part in parts)
            id_map, places = IdMap(kept_ids, starts, columns, len(kept)), np.zeros(len(traffic), np.int64)
            places[group_ids] = id_map(torch.arange(len(kept), device=device)).cpu().numpy()
            for name in group.tables:
                smaller[name] = SmallerTable(tables[name].means(traffic + LEAST_TRAFFIC, places, id_map.rows), id_map)
    return smaller


def with_tables(model: M, smaller: Mapping[str, Replacement]) -> M:
    return checked_copy(copy_without_optimiser_state(model, replaced_parts(model, smaller)), smaller)


def replaced_parts(model: nn.Module, smaller: Mapping[str, Replacement]) -> dict[int, Any]:
    """A memo for `copy.deepcopy`: by the id of each old table and weight, what takes its place."""
    tables, replaced = plain_tables(model)[0], dict[int, Any]()
    for name, new in smaller.items():
        old = tables[name][0].weight
        if isinstance(new, SmallerTable):
            weight = nn.Parameter(new.weights.to(old.dtype), old.requires_grad)
            replaced |= {
                id(table): shrunk_like(table, plain_rows(table, weight, new.id_map), new.id_map)
                for table in tables[name]
            }
        else:
            weight = nn.Parameter(old.new_empty(0, old.shape[1]), requires_grad=False)
            replaced |= {id(table): coded_like(table, weight, new) for table in tables[name]}
        replaced[id(old)] = weight
    if "torchrec" in sys.modules:
        from effselect.learners.module.torchrec_collections import replace_collections

        replace_collections(model, replaced)
    return replaced


def checked_copy(copied: M, names: Iterable[str]) -> M:
    """The copy, if these tables were replaced in it."""
    for name in names:
        require(
            isinstance(copied.get_submodule(name), ReplacedTable),
            f"{name!r} is not replaced in a copy of the model. Let __deepcopy__ pass on its memo argument.",
        )
    return copied


def without_maps(model: M) -> M:
    """A copy in which each shrunk table or collection is just the plain one inside it, with the hooks."""
    replaced: dict[int, Any] = {}
    for _, table in all_tables(model):
        if isinstance(table, ShrunkTable | ShrunkCollection):
            outer = copy.deepcopy(table, replaced)
            replaced[id(table)] = inner = outer.rows if isinstance(outer, ShrunkTable) else outer.collection
            swap_forward_hooks(outer, inner)
    return copy_without_optimiser_state(model, replaced)


@torch.no_grad()
def check_kept_ids(name: str, original: Table, shrunk: nn.Module, kept_ids: Tensor) -> None:
    """Hooks are left out: they are the same on both, and may expect a real batch."""
    for ids in kept_ids[:, None].split(CHECKED_AT_ONCE) if len(kept_ids) else ():
        require(
            torch.allclose(shrunk.forward(ids), original.forward(ids), rtol=0, atol=0, equal_nan=True),
            f"{name!r} could not be shrunk: in a copy of the model its kept ids get other vectors. "
            "Give a model that copy.deepcopy copies exactly.",
        )
