"""DCN V2 (Wang et al., 2021): cross layers with full matrices, beside an MLP."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from effselect.models.dcn import CROSS_LAYERS
from effselect.models.layers import Dense, OutputLayer, mlp


class DCNv2(nn.Module):
    def __init__(self, fields: int, dim: int, hidden: Sequence[int], heads: int) -> None:
        super().__init__()
        width = fields * dim
        self.cross = nn.ModuleList(Dense(width, width) for _ in range(CROSS_LAYERS))
        self.head = OutputLayer(width, heads)
        self.deep = mlp(width, hidden, heads)

    def forward(self, vectors: Tensor) -> Tensor:
        x0 = state = vectors.flatten(1)
        for layer in self.cross:
            state = torch.addcmul(state, x0, layer(state).to(x0.dtype))
        return self.head(state) + self.deep(x0)
