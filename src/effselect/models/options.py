"""What a model looks like."""

from dataclasses import dataclass

from effselect.errors import require

MAX_DIM = 256
MAX_WIDTH = 16_384
MAX_LAYERS = 32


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
