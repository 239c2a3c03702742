"""Modules that take the ids of a large table, and look them up in a small one.

Each holds an `id_map`, from ids to row numbers, and `rows`, a module from row numbers to vectors.
`rows` is of PyTorch's exact class, because quantisers replace no other.
"""

# torch.jit does not declare the public names that it exports.
# mypy: disable-error-code="attr-defined, no-untyped-call"

import copy
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from effselect.learners.module.coded import is_eager
from effselect.learners.module.id_map import AnyIdMap

Table = nn.Embedding | nn.EmbeddingBag


class ReplacedTable(nn.Module):
    """It has the original table's hooks and attributes. `num_embeddings` and `padding_idx` are of the original ids."""


class ShrunkTable(ReplacedTable):
    if TYPE_CHECKING:  # TorchScript refuses annotated submodules
        id_map: AnyIdMap
        rows: Any

    @property
    def weight(self) -> Tensor:
        # A quantised table's weight is a method.
        weight: Tensor = self.rows.weight() if hasattr(self.rows, "_packed_params") else self.rows.weight
        return weight

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            self.rows.weight = value
        else:
            super().__setattr__(name, value)

    def reset_parameters(self) -> None:
        self.rows.reset_parameters()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        if f"{prefix}weight" in state_dict:  # the first stored format
            state_dict[f"{prefix}rows.weight"] = state_dict.pop(f"{prefix}weight")
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


# They stay instances of PyTorch's classes, for models that tell their tables apart by `isinstance`.
class ShrunkEmbedding(ShrunkTable, nn.Embedding):  # type: ignore[override]
    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a branch only under this test alone)
            if is_eager(input):
                return self._eagerly(input)
        return self.rows(self.id_map(input))

    @torch.jit.unused
    def _eagerly(self, ids: Tensor) -> Tensor:
        """Finding and calling each module on the way would take longer than mapping a few ids."""
        parts: Any = self._modules
        coded, rows = parts["id_map"]._modules.get("coded"), parts["rows"]
        numbers = parts["id_map"](ids) if coded is None else coded.eagerly(ids)
        is_plain = type(rows) is nn.Embedding and not (rows._forward_hooks or rows._forward_pre_hooks or rows.max_norm)
        if is_plain and not torch.is_grad_enabled() and (weight := rows._parameters.get("weight")) is not None:
            return torch.embedding(weight, numbers)
        return rows(numbers)


class ShrunkEmbeddingBag(ShrunkTable, nn.EmbeddingBag):  # type: ignore[override]
    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        return self.rows(self.id_map(input), offsets, per_sample_weights)


class ShrunkCollection(nn.Module):
    """The same for a library's module that holds several tables: `id_maps` in front of a smaller `collection`."""

    if TYPE_CHECKING:
        id_maps: nn.ModuleDict
        collection: Any
    tables_attribute: str
    """Where the library keeps its tables by name."""


def plain_rows(table: Table, weight: nn.Parameter, id_map: AnyIdMap) -> Table:
    """A table with the same settings around the smaller weight."""
    padding = table.padding_idx
    settings: dict[str, Any] = {
        "padding_idx": None if padding is None else int(id_map(torch.tensor([padding], device=weight.device))),
        "scale_grad_by_freq": table.scale_grad_by_freq,
        "sparse": table.sparse,
        "_weight": weight,
    }
    rows: Table
    if isinstance(table, nn.EmbeddingBag):
        settings |= {"mode": table.mode, "include_last_offset": table.include_last_offset}
        rows = nn.EmbeddingBag(id_map.rows, table.embedding_dim, **settings)
    else:
        rows = nn.Embedding(id_map.rows, table.embedding_dim, **settings)
    rows.weight = weight
    return rows.train(table.training)


def shrunk_like(table: Table, rows: nn.Module, id_map: AnyIdMap) -> ShrunkTable:
    """The module that takes the table's place."""
    shrunk: Any = copy.deepcopy(table, {id(table.weight): rows.weight})
    del shrunk.weight
    shrunk.__class__ = ShrunkEmbeddingBag if isinstance(table, nn.EmbeddingBag) else ShrunkEmbedding
    shrunk.id_map, shrunk.rows = id_map.train(table.training), rows
    assert isinstance(shrunk, ShrunkTable)
    return shrunk


def swap_forward_hooks(first: nn.Module, second: nn.Module) -> None:
    for name in [name for name in vars(first) if name.startswith("_forward") and "hooks" in name]:
        vars(first)[name], vars(second)[name] = vars(second)[name], vars(first)[name]
