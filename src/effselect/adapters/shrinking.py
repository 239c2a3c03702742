"""`shrink`: a copy of a user's model with smaller tables; saving and loading it."""

import logging
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from effselect.adapters.copying import copy_without_optimiser_state
from effselect.adapters.embedding_hooks import widened
from effselect.adapters.id_map import BUFFERS, IdMap
from effselect.adapters.scoring import ModelScores
from effselect.adapters.shrunk import ShrunkCollection, ShrunkTable, Table, plain_rows, shrunk_like
from effselect.adapters.table_usage import TableGroup
from effselect.adapters.tables import all_tables, plain_tables, require_unsharded
from effselect.errors import InputError, require
from effselect.files import load_tensors, save_tensors
from effselect.models.click_model import mean_by_place
from effselect.selection.budget import Budget

logger = logging.getLogger(__name__)

M = TypeVar("M", bound=nn.Module)
ID_BYTES = 4
# Bounds the memory that checking a shrunk table takes.
CHECKED_AT_ONCE = 65_536


def shrink(model: M, scores: ModelScores, keep: str | float = 0.1) -> M:
    """A copy that keeps the best rows across all scored tables, and takes the same ids as before.

    `keep` is a share of those tables' rows, a count, or bytes such as `"20MB"` for the tables with their id maps.
    Padding rows always stay. Each field's other ids share a new row, which starts at their mean by traffic.
    """
    require_unsharded(model)
    tables, obstacles = plain_tables(model)
    for name, values in scores.tables.items():
        require(name not in obstacles, f"{name!r} cannot be shrunk: {obstacles.get(name)}. Give the scored model.")
        require(
            name in tables and tables[name][0].num_embeddings == len(values),
            f"These scores are of another model: {name!r} does not fit.",
        )
    replacements: dict[str, tuple[Tensor, IdMap]] = {}
    for vocabulary, kept in zip(scores.vocabularies, _kept(scores, tables, Budget.parse(keep)), strict=True):
        if not kept.all():
            device = tables[vocabulary.tables[0]][0].weight.device
            parts = np.flatnonzero(kept), vocabulary.field_starts, vocabulary.column_fields
            kept_ids, starts, columns = (torch.tensor(part, dtype=torch.int32, device=device) for part in parts)
            id_map = IdMap(kept_ids, starts, columns, len(kept))
            replacements |= {
                name: (_smaller(tables[name][0].weight.data, vocabulary, kept), id_map) for name in vocabulary.tables
            }
    smaller = _with_tables(model, tables, replacements)
    for name, (_, id_map) in replacements.items():
        _check_kept_ids(name, tables[name][0], smaller.get_submodule(name), id_map.kept_ids)
    logger.info(
        "The tables take %s bytes with their id maps, instead of %s.",
        f"{table_bytes(smaller):,}",
        f"{table_bytes(model):,}",
    )
    return smaller


def id_maps(model: nn.Module) -> dict[str, IdMap]:
    """By the name of each shrunk table, a module that turns its old ids into its rows."""
    found: dict[str, Any] = {}
    for name, table in all_tables(model):
        if isinstance(table, ShrunkTable):
            found[name] = table.id_map
        elif isinstance(table, ShrunkCollection):
            found |= {_joined(name, table.tables_attribute, key): id_map for key, id_map in table.id_maps.items()}
    return found


def table_bytes(model: nn.Module) -> int:
    """The bytes of all embedding tables, and of their id maps."""
    stored = {id(part): part for _, table in all_tables(model) for part in table.state_dict(keep_vars=True).values()}
    return sum(part.nbytes for part in stored.values() if isinstance(part, Tensor))


def save_shrunk(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Write the model's state as a safetensors file."""
    state = model.state_dict()
    require(
        all(isinstance(part, Tensor) and not part.is_quantized for part in state.values()),
        "The model's state holds more than plain tensors, as a quantised one does. Save it before quantising, "
        "or give its state_dict to torch.save.",
    )
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    # Cloned, as safetensors refuses tensors that share memory.
    save_tensors(Path(path), {name: tensor.contiguous().clone() for name, tensor in state.items()})


def load_shrunk(model: M, state: str | os.PathLike[str] | Mapping[str, Tensor]) -> M:
    """A shrunk model from its file or its `state_dict`. `model` has the original's form; its weights do not matter."""
    require(isinstance(state, Mapping) or Path(state).is_file(), f"There is no file {state!s:.200}.")
    tensors = state if isinstance(state, Mapping) else load_tensors(Path(state))[0]
    replacements: dict[str, tuple[Tensor, IdMap]] = {}
    require_unsharded(model)
    tables = plain_tables(model)[0]
    for name, (table, *_) in tables.items():
        path = name.split(".")
        # A collection keeps the id maps beside its tables.
        for prefix in (_joined(name, "id_map"), _joined(*path[:-2], "id_maps", path[-1])):
            if all(f"{prefix}.{part}" in tensors for part in BUFFERS):
                kept_ids, starts, columns = (
                    tensors[f"{prefix}.{part}"].to(table.weight.device, copy=True) for part in BUFFERS
                )
                require(
                    bool((kept_ids < table.num_embeddings).all()),
                    f"The saved state is of another model: {name!r} has too few rows for its ids.",
                )
                id_map = IdMap(kept_ids, starts, columns, table.num_embeddings)
                id_map = next((other for _, other in replacements.values() if _are_equal(other, id_map)), id_map)
                replacements[name] = table.weight.new_empty(id_map.rows, table.embedding_dim), id_map
    smaller = _with_tables(model, tables, replacements)
    try:
        smaller.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(f"The saved state is of another model. {error}") from None
    return smaller


def _kept(scores: ModelScores, tables: Mapping[str, list[Table]], budget: Budget) -> list[np.ndarray]:
    """Per vocabulary, which ids stay. Ties go to the more frequent id, then to a fixed order."""
    sizes = [len(values) for values in scores.values]
    is_value = np.concatenate([group.value_mask() for group in scores.vocabularies])
    order = np.lexsort(
        (-np.concatenate([group.counts for group in scores.vocabularies]), -np.concatenate(scores.values))
    )
    order = order[is_value[order]]
    if budget.unit == "bytes":
        row_bytes = np.array(
            [sum(tables[name][0].weight[0].nbytes for name in group.tables) for group in scores.vocabularies]
        )
        fixed = int(
            (
                (row_bytes + ID_BYTES) * [len(group.padding) + len(group.field_starts) for group in scores.vocabularies]
            ).sum()
        )
        fixed += ID_BYTES * sum(len(group.column_fields) for group in scores.vocabularies)
        require(
            fixed <= budget.amount,
            f"keep={budget.text!r} does not hold the rows that always stay. Give at least {fixed}B.",
        )
        costs = fixed + np.repeat(row_bytes + ID_BYTES, sizes)[order].cumsum()
        count = (
            len(order) if row_bytes @ sizes <= budget.amount else int(costs.searchsorted(int(budget.amount), "right"))
        )
    else:
        count = int(budget.amount * len(order) if budget.unit == "share" else budget.amount)
    kept = ~is_value
    kept[order[:count]] = True
    return np.split(kept, np.cumsum(sizes)[:-1])


def _smaller(weight: Tensor, vocabulary: TableGroup, kept: np.ndarray) -> Tensor:
    means = mean_by_place(
        widened(weight), vocabulary.traffic() * ~kept, vocabulary.fields_of_ids(), len(vocabulary.field_starts)
    )
    return torch.cat([weight[torch.as_tensor(kept, device=weight.device)], means.to(weight.dtype)])


def _with_tables(model: M, tables: Mapping[str, list[Table]], replacements: Mapping[str, tuple[Tensor, IdMap]]) -> M:
    replaced: dict[int, Any] = {}
    for name, (rows, id_map) in replacements.items():
        old = tables[name][0].weight
        weight = replaced[id(old)] = nn.Parameter(rows, old.requires_grad)
        for table in tables[name]:
            replaced[id(table)] = shrunk_like(table, plain_rows(table, weight, id_map), id_map)
    if "torchrec" in sys.modules:
        from effselect.adapters.torchrec_collections import replace_collections

        replace_collections(model, replaced)
    return cast(M, copy_without_optimiser_state(model, replaced))


@torch.no_grad()
def _check_kept_ids(name: str, original: Table, shrunk: nn.Module, kept_ids: Tensor) -> None:
    """Hooks are left out: they are the same on both, and may expect a real batch."""
    problem = f"{name!r} could not be shrunk: in a copy of the model"
    require(
        isinstance(shrunk, ShrunkTable), f"{problem} it is not replaced. Let __deepcopy__ pass on its memo argument."
    )
    for ids in kept_ids[:, None].split(CHECKED_AT_ONCE) if len(kept_ids) else ():
        require(
            torch.allclose(shrunk.forward(ids), original.forward(ids), rtol=0, atol=0, equal_nan=True),
            f"{problem} its kept ids get other vectors. Give a model that copy.deepcopy copies exactly.",
        )


def _are_equal(first: IdMap, second: IdMap) -> bool:
    is_alike = first.num_embeddings == second.num_embeddings and first.kept_ids.device == second.kept_ids.device
    return is_alike and all(map(torch.equal, first.buffers(), second.buffers()))


def _joined(*names: str) -> str:
    """A submodule's full name. The model's own is empty."""
    return ".".join(filter(None, names))
