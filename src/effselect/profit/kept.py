"""The model that is retrained: a linear term, and the kept combinations alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn

from effselect.models.layers import mlp
from effselect.models.options import ModelOptions
from effselect.models.wide import deep_and_wide
from effselect.profit.ranking import products
from effselect.profit.space import EMBEDDING_SPREAD

OUTPUT_HIDDEN = (16, 16)


class _Order(nn.Module):
    sets: Tensor

    def __init__(self, sets: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.register_buffer("sets", torch.tensor(sets), persistent=False)


class KeptTerms(nn.Module):
    def __init__(self, fields: int, model: "InteractionModel") -> None:
        super().__init__()
        self.sums = model.output != "mlp"
        self.field_weights = nn.Parameter(torch.full((fields,), float(model.linear)), requires_grad=model.linear)
        sizes = dict.fromkeys(map(len, model.sets))
        self.orders = nn.ModuleList(
            _Order([members for members in model.sets if len(members) == size]) for size in sizes
        )
        self.weights = nn.Parameter(torch.tensor(model.weights))
        self.bias = nn.Parameter(torch.tensor(model.bias))
        has_mlp = model.sets and model.output != "linear"
        self.deep = mlp(len(model.sets) * model.dim, model.hidden) if has_mlp else None

    def forward(self, vectors: Tensor) -> Tensor:
        deep, wide = deep_and_wide(vectors)
        logits = self.bias + (wide * self.field_weights).sum(1)
        if not self.orders:
            return logits[:, None]
        by_field = deep.transpose(0, 1).contiguous()
        crossed = [products(by_field, order.get_buffer("sets")) for order in self.orders]
        if self.sums:
            with torch.autocast(vectors.device.type, enabled=False):
                for terms, span in zip(crossed, pairwise(accumulate(map(len, crossed), initial=0)), strict=True):
                    logits = logits + (self.weights[slice(*span)] @ terms.flatten(1)).view(-1, terms.shape[2]).sum(1)
        if self.deep is not None:
            logits = (
                logits + self.deep((torch.cat(crossed) * self.weights[:, None, None]).transpose(0, 1).flatten(1))[:, 0]
            )
        return logits[:, None]


@dataclass(frozen=True, kw_only=True)
class InteractionModel(ModelOptions):
    model: str = "interactions"
    hidden: tuple[int, ...] = OUTPUT_HIDDEN
    sets: Sequence[Sequence[int]] = ()
    """Positions of fields, lower orders first."""
    weights: Sequence[float] = ()
    bias: float = 0.0
    """These two are where training starts."""
    linear: bool = True
    output: str = "linear"

    @property
    def columns(self) -> int:
        return 1 + self.dim * bool(self.sets)

    def initialise(self, table: Tensor) -> None:
        table.normal_(0, EMBEDDING_SPREAD)[:, -1] = 0

    def backbone(self, fields: int, heads: int) -> nn.Module:
        return KeptTerms(fields, self)
