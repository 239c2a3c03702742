"""Deep & Cross Network (Wang et al., 2017)."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

from effselect.models.layers import mlp

CROSS_LAYERS = 3


class CrossNetwork(nn.Module):
    """The layers `x <- x + x0 (w . x) + b`, and then the output weights' product with x.

    Every x is x0 times one number per row, plus the biases so far. So one thin product of x0
    with all the weight vectors is enough, and no `[batch, width]` state is ever formed.
    """

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        # The last row holds the output weights.
        self.weights = nn.Parameter(torch.empty(layers + 1, width).uniform_(-(width**-0.5), width**-0.5))
        self.biases = nn.Parameter(torch.zeros(layers, width))

    def forward(self, x0: Tensor) -> Tensor:
        with torch.autocast(x0.device.type, enabled=False):
            first, *later = (x0 @ self.weights.T).unbind(1)
            # On CUDA, cumsum adds in no fixed order.
            biases = self.biases.cumsum(0) if x0.is_cpu else torch.stack(list(accumulate(self.biases)))
            offsets = (self.weights[1:] * biases).sum(1).unbind()
            multiple, product = torch.ones_like(first), first
            for projection, offset in zip(later, offsets, strict=True):
                multiple = multiple + product
                product = torch.addcmul(offset, multiple, projection)
            return product


class DCN(nn.Module):
    def __init__(self, fields: int, dim: int, hidden: Sequence[int]) -> None:
        super().__init__()
        self.cross = CrossNetwork(fields * dim, CROSS_LAYERS)
        self.deep = mlp(fields * dim, hidden)

    def forward(self, vectors: Tensor) -> Tensor:
        x0 = vectors.flatten(1)
        return self.cross(x0) + self.deep(x0)
