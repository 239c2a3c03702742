"""A backbone that finds pairs of fields quickly: weighted dot products (Pan et al., 2018) beside an MLP."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from effselect.models.layers import SharedTerm, mlp


class FieldPairs(nn.Module):
    def __init__(self, fields: int, dim: int, hidden: Sequence[int], heads: int) -> None:
        super().__init__()
        # Only the part above the diagonal is used.
        self.strengths = nn.Parameter(torch.full((fields, fields), fields**-0.5))
        self.shared = SharedTerm(heads)
        self.deep = mlp(fields * dim, hidden, heads)

    def forward(self, vectors: Tensor) -> Tensor:
        upper = self.strengths.triu(1)
        with torch.autocast(vectors.device.type, enabled=False):
            pairs = _QuadraticForm.apply(vectors, upper + upper.T)
        return self.shared(pairs) + self.deep(vectors.flatten(1))


class _QuadraticForm(torch.autograd.Function):
    """Half the sum of `strengths[f, g] * (vectors[:, f] . vectors[:, g])`, for symmetric strengths.

    By that symmetry, the forward product is already the gradient for the vectors.
    """

    @staticmethod
    def forward(context: Any, vectors: Tensor, strengths: Tensor) -> Tensor:
        by_axis = vectors.transpose(1, 2).contiguous()
        mixed = by_axis @ strengths
        context.save_for_backward(by_axis, mixed)
        return torch.linalg.vecdot(by_axis.flatten(1), mixed.flatten(1)) / 2

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        by_axis, mixed = context.saved_tensors
        scale, for_strengths = gradient[:, None, None], None
        if context.needs_input_grad[1]:
            for_strengths = (by_axis * (scale / 2)).flatten(0, 1).T @ by_axis.flatten(0, 1)
        return (mixed * scale).transpose(1, 2), for_strengths
