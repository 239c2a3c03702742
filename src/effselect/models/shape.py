"""The options that say how large a model is, and of which backbone. They need no PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass

from effselect.errors import require
from effselect.options import option

# Far above any published click model: they catch a slip of the hand before it exhausts the memory.
MAX_DIM = 256
MAX_WIDTH = 16_384
MAX_LAYERS = 32


@dataclass(frozen=True, kw_only=True)
class SizeOptions:
    HEADING = "Model"

    dim: int = option(8, "N", "The embedding size.")
    hidden: Sequence[int] = option((400, 400, 400), "N,N", "The hidden layers' widths.")

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", tuple(self.hidden))
        require(1 <= self.dim <= MAX_DIM, f"--dim is {self.dim}; give a size from 1 to {MAX_DIM}.")
        require(
            1 <= len(self.hidden) <= MAX_LAYERS and all(1 <= width <= MAX_WIDTH for width in self.hidden),
            f"--hidden is {','.join(map(str, self.hidden))!r}; give 1 to {MAX_LAYERS} widths "
            f"from 1 to {MAX_WIDTH}, such as 400,400,400.",
        )


@dataclass(frozen=True, kw_only=True)
class ModelShape(SizeOptions):
    HEADING = "Model"

    model: str = option("dcn", "NAME", "dcn, dcn-v2, masknet, deepfm, wide-deep and others.")
