"""The search space: every combination of fields at once, under weights of low rank.

A set S has the weight `sum over r of (product over i in S of factors[r, i])`. With z_i = factors[r, i] f_i,
the sum over all sets of one size is the elementary symmetric polynomial of the z_i.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor, nn

from effselect.models.options import ModelOptions

FACTOR_SPREAD = 0.5
# Products of shorter vectors have too little gradient to start from.
EMBEDDING_SPREAD = 0.1


def weighted_sum(embeddings: Tensor, factors: Tensor, order: int) -> Tensor:
    """Each row's sum over all sets of `order` fields. `factors` is `[rank, fields]`.

    Newton's identities give it from power sums, which are thin matrix products. They cancel large
    numbers where one field's vector is far longer than the rest, hence float64.
    """
    rows, fields, dim = embeddings.shape
    by_field = embeddings.transpose(0, 1).to(torch.float64, memory_format=torch.contiguous_format).reshape(fields, -1)
    powers = accumulate([by_field] * order, torch.mul)
    power_sums = [factors.double() ** exponent @ power for exponent, power in enumerate(powers, 1)]
    return _elementary(power_sums).sum(0).view(rows, dim).sum(1).to(embeddings.dtype)


def _elementary(power_sums: Sequence[Tensor]) -> Tensor:
    """e_n = (e_{n-1} p_1 - e_{n-2} p_2 + ... +- p_n) / n."""
    polynomials = [power_sums[0]]
    for n in range(2, len(power_sums) + 1):
        total = power_sums[n - 1] * ((-1) ** (n - 1) / n)
        for k in range(1, n):
            total = total.addcmul(polynomials[n - k - 1], power_sums[k - 1], value=(-1) ** (k - 1) / n)
        polynomials.append(total)
    return polynomials[-1]


class LowRankSpace(nn.Module):
    """Order 1 scales each field's wide weight. Orders above `active` are left out.

    Each order has its own columns: in shared ones, a lower order's gradients hold a higher one at its start.
    """

    scales: Tensor
    """Per order, a constant that gives its term a useful size at the start, whatever the number of fields."""

    def __init__(self, fields: int, dim: int, order: int, rank: int) -> None:
        super().__init__()
        higher = (torch.randn(rank, fields) * FACTOR_SPREAD for _ in range(1, order))
        self.factors = nn.ParameterList([torch.ones(1, fields), *higher])
        self.bias = nn.Parameter(torch.zeros(()))
        self.register_buffer("scales", torch.ones(order))
        self.active, self._widths = order, [1, *[dim] * (order - 1)]

    def forward(self, vectors: Tensor) -> Tensor:
        return self.bias + (torch.stack(self.terms(vectors), 1) * self.scales[: self.active]).sum(1, keepdim=True)

    def by_order(self, vectors: Tensor) -> Sequence[Tensor]:
        return vectors.split(self._widths, -1)

    def terms(self, vectors: Tensor) -> list[Tensor]:
        embeddings = self.by_order(vectors)
        return [weighted_sum(embeddings[n], self.factors[n], n + 1) for n in range(self.active)]


@dataclass(frozen=True, kw_only=True)
class SearchModel(ModelOptions):
    order: int
    rank: int

    @property
    def columns(self) -> int:
        return 1 + self.dim * (self.order - 1)

    def backbone(self, fields: int, heads: int) -> nn.Module:
        return LowRankSpace(fields, self.dim, self.order, self.rank)

    def initialise(self, table: Tensor) -> None:
        """An order's embeddings are drawn when it opens, since weight decay would empty them before."""
        table.zero_()
