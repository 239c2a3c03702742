"""`shrink`: a copy of a user's model with smaller tables; saving and loading it."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor, nn

from effselect.dataset.row_map import BYTES_PER_ROW_NUMBER, RowMap
from effselect.errors import InputError, require
from effselect.files import load_tensors, save_tensors
from effselect.jobs.score_model import ModelScores
from effselect.learners.module.coded_tables import CodedTable
from effselect.learners.module.id_map import AnyIdMap
from effselect.learners.module.learner import original_table
from effselect.learners.module.module_ids import ModuleIds
from effselect.learners.module.replacing import check_kept_ids, smaller_tables, with_tables, without_maps
from effselect.learners.module.shrunk import ShrunkCollection, ShrunkTable, Table
from effselect.learners.module.stored_state import (
    joined,
    state_bytes,
    stored_state,
    stored_tables,
    unwrapped,
    whole_state,
)
from effselect.learners.module.tables import all_tables, plain_tables, require_unsharded
from effselect.runs.record import MODEL, RECORD
from effselect.runs.snapshot import Snapshot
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
        check_kept_ids(name, tables[name][0], smaller.get_submodule(name), id_map.get_buffer("kept_ids"))
    logger.info(
        "The tables take %s bytes with their id maps, instead of %s.",
        f"{table_bytes(smaller):,}",
        f"{table_bytes(model):,}",
    )
    return smaller


def id_maps(model: nn.Module) -> dict[str, AnyIdMap]:
    """By the name of each shrunk table, a module that turns its old ids into its rows."""
    found: dict[str, Any] = {}
    for name, table in all_tables(model):
        if isinstance(table, ShrunkTable):
            found[name] = table.id_map
        elif isinstance(table, ShrunkCollection):
            found |= {joined(name, table.tables_attribute, key): id_map for key, id_map in table.id_maps.items()}
    return found


def without_id_maps(model: M) -> M:
    """A copy whose shrunk tables are plain ones, which take the row numbers that `id_maps` gives."""
    require(
        not any(isinstance(table, CodedTable) for _, table in all_tables(model)),
        'Tables of the form "codes" have no rows. Compress with form="rows".',
    )
    return without_maps(model)


def table_bytes(model: nn.Module) -> int:
    """The bytes of all embedding tables, and of their id maps."""
    return state_bytes(table for _, table in all_tables(model))


def save_shrunk(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Write the model's state as a safetensors file. A tensor that goes by several names is stored once."""
    tensors = stored_state(model)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    save_tensors(Path(path), tensors)


def load_shrunk(model: M, state: str | os.PathLike[str] | Mapping[str, Tensor]) -> M:
    """A shrunk or compressed model from its folder, its file or its `state_dict`.

    `model` has the original's form, and stays as it is. Its weights do not matter.
    """
    require_unsharded(model)
    tensors = whole_state(state if isinstance(state, Mapping) else _read(Path(state)))
    tensors = unwrapped(tensors, model)
    smaller = with_tables(model, stored_tables(model, tensors))
    try:
        smaller.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(f"The saved state is of another model. {error}") from None
    return smaller


def _read(path: Path) -> dict[str, Tensor]:
    require(path.is_file() or (path / RECORD).is_file(), f"There is no file or saved model at {path!s:.200}.")
    try:
        return load_tensors(path)[0] if path.is_file() else load(Snapshot(path).read(MODEL))
    except SafetensorError as error:
        raise InputError(f"{path} is damaged, or is no safetensors file: {error}") from None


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
