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

    def __init__(self, width: int, layers: int, heads: int) -> None:
        super().__init__()
        # The last rows hold each head's output weights.
        self.weights = nn.Parameter(torch.empty(layers + heads, width).uniform_(-(width**-0.5), width**-0.5))
        self.biases = nn.Parameter(torch.zeros(layers, width))

    def forward(self, x0: Tensor) -> Tensor:
        with torch.autocast(x0.device.type, enabled=False):
            layers = len(self.biases)
            first, *later, for_heads = (x0 @ self.weights.T).split([1] * layers + [len(self.weights) - layers], 1)
            # On CUDA, cumsum adds in no fixed order.
            biases = self.biases.cumsum(0) if x0.is_cpu else torch.stack(list(accumulate(self.biases)))
            offsets = [*(self.weights[1:layers] * biases[:-1]).sum(1), (self.weights[layers:] * biases[-1]).sum(1)]
            multiple, product = torch.ones_like(first), first
            for projection, offset in zip([*later, for_heads], offsets, strict=True):
                multiple = multiple + product
                product = torch.addcmul(offset, multiple, projection)
            return product


class DCN(nn.Module):
    def __init__(self, fields: int, dim: int, hidden: Sequence[int], heads: int) -> None:
        super().__init__()
        self.cross = CrossNetwork(fields * dim, CROSS_LAYERS, heads)
        self.deep = mlp(fields * dim, hidden, heads)

    def forward(self, vectors: Tensor) -> Tensor:
        x0 = vectors.flatten(1)
        return self.cross(x0) + self.deep(x0)
