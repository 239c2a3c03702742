"""MaskNet (Wang et al., 2021), serial and parallel."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from effselect.models.layers import Dense, OutputLayer, Rectifier, mlp

# Large, so that a rare value's short vector is not stretched to the length of a well-known one's.
FIELD_NORM_EPSILON = 0.1
PARALLEL_BLOCKS = 1
PARALLEL_WIDTH = 64


class FieldNorm(nn.Module):
    """A layer norm for each field's vector."""

    def __init__(self, fields: int, dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(fields, dim))
        self.bias = nn.Parameter(torch.zeros(fields, dim))

    def forward(self, vectors: Tensor) -> Tensor:
        normalised = nn.functional.layer_norm(vectors, vectors.shape[-1:], eps=FIELD_NORM_EPSILON)
        return torch.addcmul(self.bias, normalised, self.weight)


class MaskBlock(nn.Module):
    """Scales its input by a mask computed from the raw embeddings, then applies a dense layer."""

    def __init__(self, embedding_width: int, width: int, next_width: int) -> None:
        super().__init__()
        self.mask = nn.Sequential(Dense(embedding_width, width), Rectifier(), Dense(width, width))
        self.hidden = nn.Sequential(Dense(width, next_width, bias=False), nn.LayerNorm(next_width), Rectifier())

    def forward(self, x0: Tensor, state: Tensor) -> Tensor:
        return self.hidden(self.mask(x0) * state)


class MaskNet(nn.Module):
    def __init__(self, fields: int, dim: int, hidden: Sequence[int], heads: int) -> None:
        super().__init__()
        width = fields * dim
        self.norm = FieldNorm(fields, dim)
        self.blocks = nn.ModuleList(MaskBlock(width, *pair) for pair in pairwise((width, *hidden)))
        self.head = OutputLayer(hidden[-1], heads)

    def forward(self, vectors: Tensor) -> Tensor:
        x0, state = vectors.flatten(1), self.norm(vectors).flatten(1)
        for block in self.blocks:
            state = block(x0, state)
        return self.head(state)


class ParallelMaskNet(nn.Module):
    def __init__(self, fields: int, dim: int, hidden: Sequence[int], heads: int) -> None:
        super().__init__()
        width = fields * dim
        self.norm = FieldNorm(fields, dim)
        self.blocks = nn.ModuleList(MaskBlock(width, width, PARALLEL_WIDTH) for _ in range(PARALLEL_BLOCKS))
        self.deep = mlp(PARALLEL_BLOCKS * PARALLEL_WIDTH, hidden, heads)

    def forward(self, vectors: Tensor) -> Tensor:
        x0, state = vectors.flatten(1), self.norm(vectors).flatten(1)
        return self.deep(torch.cat([block(x0, state) for block in self.blocks], 1))
