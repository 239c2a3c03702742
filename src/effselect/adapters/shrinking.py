"""`shrink`: a copy of a user's model with smaller tables; saving and loading it."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from effselect.adapters.scoring import ModelScores
from effselect.adapters.shrunk import IdMap, Shrunk, shrunk_like
from effselect.adapters.survey import Vocabulary
from effselect.adapters.tap import Table, copy_without_optimiser_state, tables_of
from effselect.errors import InputError, require
from effselect.files import load_tensors, save_tensors
from effselect.models.click_model import mean_by_place
from effselect.selection.budget import Budget

logger = logging.getLogger(__name__)

M = TypeVar("M", bound=nn.Module)
ID_BYTES = 4


def shrink(model: M, scores: ModelScores, keep: str | float = 0.1) -> M:
    """A copy that keeps the best rows across all scored tables, and takes the same ids as before.

    `keep` is a share of those tables' rows, a count, or bytes such as `"20MB"` for the tables with their id maps.
    Padding rows always stay. Each field's other ids share a new row, which starts at their mean by traffic.
    """
    tables = tables_of(model)
    for name, values in scores.tables.items():
        require(
            name in tables and tables[name][0].num_embeddings == len(values),
            f"These scores are of another model: {name!r} does not fit.",
        )
    replacements: dict[str, tuple[Tensor, IdMap]] = {}
    for vocabulary, kept in zip(scores.vocabularies, _kept(scores, tables, Budget.parse(keep)), strict=True):
        if not kept.all():
            device = tables[vocabulary.tables[0]][0].weight.device
            id_map = IdMap(
                *(
                    torch.tensor(ids, dtype=torch.int32, device=device)
                    for ids in (np.flatnonzero(kept), vocabulary.field_starts, vocabulary.column_fields)
                )
            )
            replacements |= {
                name: (_smaller(tables[name][0].weight.data, vocabulary, kept), id_map) for name in vocabulary.tables
            }
    smaller = _with_tables(model, replacements)
    logger.info(
        "The tables take %s bytes with their id maps, instead of %s.",
        f"{table_bytes(smaller):,}",
        f"{table_bytes(model):,}",
    )
    return smaller


def id_maps(model: nn.Module) -> dict[str, IdMap]:
    """By the name of each shrunk table, a module that turns its old ids into its rows."""
    return {name: table.id_map for name, table in model.named_modules() if isinstance(table, Shrunk)}


def table_bytes(model: nn.Module) -> int:
    """The bytes of all embedding tables, and of their id maps."""
    maps = {id(buffer): buffer.nbytes for id_map in id_maps(model).values() for buffer in id_map.buffers()}
    return sum(own[0].weight.nbytes for own in tables_of(model).values()) + sum(maps.values())


def save_shrunk(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Write the model's state as a safetensors file."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    # Cloned, as safetensors refuses tensors that share memory.
    save_tensors(Path(path), {name: tensor.contiguous().clone() for name, tensor in model.state_dict().items()})


def load_shrunk(model: M, state: str | os.PathLike[str] | Mapping[str, Tensor]) -> M:
    """A shrunk model from its file or its `state_dict`. `model` has the original's form; its weights do not matter."""
    require(isinstance(state, Mapping) or Path(state).is_file(), f"There is no file {state!s:.200}.")
    tensors = state if isinstance(state, Mapping) else load_tensors(Path(state))[0]
    replacements: dict[str, tuple[Tensor, IdMap]] = {}
    for name, (table, *_) in tables_of(model).items():
        if f"{name}.id_map.kept_ids" in tensors:
            id_map = IdMap(
                *(
                    tensors[f"{name}.id_map.{part}"].to(table.weight.device, copy=True)
                    for part in ("kept_ids", "field_starts", "column_fields")
                )
            )
            twins = (
                other for _, other in replacements.values() if all(map(torch.equal, other.buffers(), id_map.buffers()))
            )
            replacements[name] = table.weight.new_empty(id_map.rows, table.embedding_dim), next(twins, id_map)
    smaller = _with_tables(model, replacements)
    try:
        smaller.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(f"The saved state is of another model. {error}") from None
    return smaller


def _kept(scores: ModelScores, tables: Mapping[str, list[Table]], budget: Budget) -> list[np.ndarray]:
    """Per vocabulary, which ids stay. Ties go to the more frequent id, then to a fixed order."""
    sizes = [len(values) for values in scores.values]
    is_value = np.concatenate([own.value_mask() for own in scores.vocabularies])
    order = np.lexsort((-np.concatenate([own.counts for own in scores.vocabularies]), -np.concatenate(scores.values)))
    order = order[is_value[order]]
    if budget.unit == "bytes":
        row_bytes = np.array(
            [sum(tables[name][0].weight[0].nbytes for name in own.tables) for own in scores.vocabularies]
        )
        fixed = int(
            ((row_bytes + ID_BYTES) * [len(own.padding) + len(own.field_starts) for own in scores.vocabularies]).sum()
        )
        fixed += ID_BYTES * sum(len(own.column_fields) for own in scores.vocabularies)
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


def _smaller(weight: Tensor, vocabulary: Vocabulary, kept: np.ndarray) -> Tensor:
    means = mean_by_place(
        weight, vocabulary.traffic() * ~kept, vocabulary.fields_of_ids(), len(vocabulary.field_starts)
    )
    return torch.cat([weight[torch.as_tensor(kept, device=weight.device)], means])


def _with_tables(model: M, replacements: Mapping[str, tuple[Tensor, IdMap]]) -> M:
    tables, replaced = tables_of(model), dict[int, Any]()
    for name, (rows, id_map) in replacements.items():
        old = tables[name][0].weight
        weight = replaced[id(old)] = nn.Parameter(rows, old.requires_grad)
        replaced |= {id(table): shrunk_like(table, weight, id_map) for table in tables[name]}
    return cast(M, copy_without_optimiser_state(model, replaced))
