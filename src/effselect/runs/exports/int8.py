"""The table in a quarter of the bytes."""

import copy
from typing import NamedTuple, Self

import torch
from torch import Tensor

from effselect.models.click_model import ClickModel

LEVELS = 127


class Int8Table(NamedTuple):
    """A scale per vocabulary and column: one per row would add half again to rows this short."""

    codes: Tensor  # int8 [rows, dim]
    scales: Tensor  # float32 [vocabularies, dim]

    @classmethod
    def of(cls, model: ClickModel) -> Self:
        parts = model.table.split(model.layout.sizes.tolist())
        scales = torch.stack([part.abs().amax(0) for part in parts]).clamp_min(1e-30) / LEVELS
        return cls(
            torch.cat([part / scale for part, scale in zip(parts, scales, strict=True)]).round().to(torch.int8), scales
        )

    def in_copy_of(self, model: ClickModel) -> ClickModel:
        """The model as it predicts with this table."""
        rounded = copy.deepcopy(model)
        rounded.table.copy_(self.codes * self.scales[model.tensor(model.layout.vocabulary_of_ids())])
        return rounded
