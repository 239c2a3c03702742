"""Smaller tables that take the ids of the larger ones."""

import copy

import torch
from torch import Tensor, nn

from effselect.adapters.tap import Table


class IdMap(nn.Module):
    """From old ids to rows: the kept ids in order, then one row per field for all its other ids."""

    kept_ids: Tensor
    field_starts: Tensor
    column_fields: Tensor

    def __init__(self, kept_ids: Tensor, field_starts: Tensor, column_fields: Tensor) -> None:
        super().__init__()
        self.register_buffer("kept_ids", kept_ids)
        self.register_buffer("field_starts", field_starts)
        self.register_buffer("column_fields", column_fields)

    @property
    def rows(self) -> int:
        return len(self.kept_ids) + len(self.field_starts)

    def forward(self, ids: Tensor) -> Tensor:
        wanted = ids.to(self.kept_ids.dtype).contiguous()
        if ids.dim() == 2 and 0 < len(self.column_fields) == ids.shape[1]:
            # The column is surer than the id: where a field begins is known only from the ids that were seen.
            field = self.column_fields.expand_as(ids)
        else:
            field = torch.searchsorted(self.field_starts, wanted, right=True).clamp_min(1) - 1
        rows = len(self.kept_ids) + field
        if len(self.kept_ids):
            places = torch.searchsorted(self.kept_ids, wanted).clamp_max(len(self.kept_ids) - 1)
            rows = torch.where(self.kept_ids[places] == wanted, places, rows)
        return rows.to(ids.dtype)


class ShrunkEmbedding(nn.Embedding):
    id_map: IdMap

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(self.id_map(input))


class ShrunkEmbeddingBag(nn.EmbeddingBag):
    id_map: IdMap

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        return super().forward(self.id_map(input), offsets, per_sample_weights)


Shrunk = ShrunkEmbedding | ShrunkEmbeddingBag


def shrunk_like(table: Table, weight: nn.Parameter, id_map: IdMap) -> Shrunk:
    """It keeps the table's hooks and attributes. `num_embeddings` stays the number of ids that it takes."""
    smaller = copy.deepcopy(table, {id(table.weight): weight})
    smaller.__class__ = ShrunkEmbeddingBag if isinstance(table, nn.EmbeddingBag) else ShrunkEmbedding
    assert isinstance(smaller, Shrunk)
    smaller.id_map = id_map
    if table.padding_idx is not None:
        smaller.padding_idx = int(id_map(torch.tensor([table.padding_idx], device=weight.device)))
    return smaller
