"""`shrink`: a copy of a user's model with smaller tables; saving and loading it."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from effselect.dataset.row_map import BYTES_PER_ROW_NUMBER, RowMap
from effselect.errors import InputError, require
from effselect.files import load_tensors, save_tensors
from effselect.jobs.score_model import ModelScores
from effselect.learners.module.id_map import BUFFERS, IdMap
from effselect.learners.module.learner import original_table
from effselect.learners.module.module_ids import ModuleIds
from effselect.learners.module.replacing import SmallerTable, check_kept_ids, smaller_tables, with_tables
from effselect.learners.module.shrunk import ShrunkCollection, ShrunkTable, Table
from effselect.learners.module.tables import all_tables, plain_tables, require_unsharded
from effselect.scoring.protocol import Scores
from effselect.selection.budget import Budget
from effselect.selection.ranking import Ranking

logger = logging.getLogger(__name__)

M = TypeVar("M", bound=nn.Module)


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
    ids, padding = scores.ids, np.flatnonzero(scores.ids.is_padding)
    ranking = Ranking(ids, Scores(scores.values), always_kept=padding)
    count = Budget.parse(keep).values_among(
        sum(ids.layout.values) - len(padding),
        lambda count: _bytes_under(ranking.plan(len(padding) + count), ids, tables),
    )
    originals = {name: original_table(tables[name][0], ids.of_rows[name]) for name in ids.of_rows}
    replacements = smaller_tables(originals, ids, ranking.plan(len(padding) + count), ids.counts)
    smaller = with_tables(model, replacements)
    for name, (_, id_map) in replacements.items():
        check_kept_ids(name, tables[name][0], smaller.get_submodule(name), id_map.kept_ids)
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
    replacements: dict[str, SmallerTable] = {}
    require_unsharded(model)
    for name, (table, *_) in plain_tables(model)[0].items():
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
                replacements[name] = SmallerTable(table.weight.new_empty(id_map.rows, table.embedding_dim), id_map)
    smaller = with_tables(model, replacements)
    try:
        smaller.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(f"The saved state is of another model. {error}") from None
    return smaller


def _bytes_under(row_map: RowMap, ids: ModuleIds, tables: Mapping[str, list[Table]]) -> int:
    """Of the scored tables with their id maps."""
    row_bytes = np.repeat(
        [sum(tables[name][0].weight[0].nbytes for name in group.tables) for group in ids.groups],
        [len(group.field_starts) for group in ids.groups],
    )
    if row_map.is_full:
        return int(row_bytes @ ids.layout.values)
    fields = sum(len(group.field_starts) + len(group.column_fields) for group in ids.groups)
    return row_map.nbytes(row_bytes) + BYTES_PER_ROW_NUMBER * fields


def _are_equal(first: IdMap, second: IdMap) -> bool:
    is_alike = first.num_embeddings == second.num_embeddings and first.kept_ids.device == second.kept_ids.device
    return is_alike and all(map(torch.equal, first.buffers(), second.buffers()))


def _joined(*names: str) -> str:
    """A submodule's full name. The model's own is empty."""
    return ".".join(filter(None, names))
