"""What a model looks like."""

from dataclasses import dataclass

from torch import Tensor, nn

from effselect.errors import look_up
from effselect.models.backbones import BACKBONES
from effselect.models.shape import ModelShape

INITIAL_SPREAD = 0.01


@dataclass(frozen=True, kw_only=True)
class ModelOptions(ModelShape):
    @property
    def columns(self) -> int:
        """The table's width."""
        return self.dim + look_up(BACKBONES, self.model, "model").wide

    def backbone(self, fields: int, heads: int) -> nn.Module:
        return look_up(BACKBONES, self.model, "model").build(fields, self.dim, self.hidden, heads)

    def initialise(self, table: Tensor) -> None:
        table.normal_(0, INITIAL_SPREAD)
