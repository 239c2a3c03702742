"""Smaller tables that take the ids of the larger ones."""

from typing import Any

import torch
from torch import Tensor, nn

from effselect.adapters.tap import Table


class IdMap(nn.Module):
    """From old ids to rows: the kept ids in order, then one row per field for all its other ids."""

    kept_ids: Tensor
    field_starts: Tensor

    def __init__(self, kept_ids: Tensor, field_starts: Tensor) -> None:
        super().__init__()
        self.register_buffer("kept_ids", kept_ids)
        self.register_buffer("field_starts", field_starts)

    @property
    def rows(self) -> int:
        return len(self.kept_ids) + len(self.field_starts)

    def forward(self, ids: Tensor) -> Tensor:
        fields = len(self.field_starts)
        wanted = ids.to(self.kept_ids.dtype).contiguous()
        if ids.dim() == 2 and ids.shape[1] == fields:
            # The column is surer than the id: where a field begins is known only from the ids that were seen.
            field = torch.arange(fields, device=ids.device).expand_as(ids)
        else:
            field = torch.searchsorted(self.field_starts, wanted, right=True) - 1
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
    options: dict[str, Any] = {"scale_grad_by_freq": table.scale_grad_by_freq, "sparse": table.sparse}
    if table.padding_idx is not None:
        options["padding_idx"] = int(id_map(torch.tensor([table.padding_idx], device=weight.device)))
    smaller: Shrunk
    if isinstance(table, nn.EmbeddingBag):
        options |= {"mode": table.mode, "include_last_offset": table.include_last_offset}
        smaller = ShrunkEmbeddingBag(len(weight), table.embedding_dim, _weight=weight.data, **options)
    else:
        smaller = ShrunkEmbedding(len(weight), table.embedding_dim, _weight=weight.data, **options)
    smaller.weight, smaller.id_map = weight, id_map
    return smaller.train(table.training)
