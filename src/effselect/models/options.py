"""What a model looks like."""

from dataclasses import dataclass

from torch import Tensor, nn

from effselect.errors import look_up, require
from effselect.models.backbones import BACKBONES

MAX_DIM = 256
MAX_WIDTH = 16_384
MAX_LAYERS = 32
INITIAL_SPREAD = 0.01


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    model: str = "dcn"
    dim: int = 8
    hidden: tuple[int, ...] = (400, 400, 400)

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", tuple(self.hidden))
        require(1 <= self.dim <= MAX_DIM, f"--dim is {self.dim}; give a size from 1 to {MAX_DIM}.")
        require(
            1 <= len(self.hidden) <= MAX_LAYERS and all(1 <= width <= MAX_WIDTH for width in self.hidden),
            f"--hidden is {','.join(map(str, self.hidden))!r}; give 1 to {MAX_LAYERS} widths "
            f"from 1 to {MAX_WIDTH}, such as 400,400,400.",
        )

    @property
    def columns(self) -> int:
        """The table's width."""
        return self.dim + look_up(BACKBONES, self.model, "model").wide

    def backbone(self, fields: int) -> nn.Module:
        return look_up(BACKBONES, self.model, "model").build(fields, self.dim, self.hidden)

    def initialise(self, table: Tensor) -> None:
        table.normal_(0, INITIAL_SPREAD)
