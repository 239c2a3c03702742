"""How a model is trained."""

import math
from dataclasses import dataclass

from effselect.errors import require


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    batch_size: int | None = None
    """By default it grows with the square root of the number of rows."""
    epochs: int = 40
    """A maximum: training stops once validation no longer improves."""
    learning_rate: float | None = None
    """The backbone's; the table's is a fixed multiple. By default it follows the batch size."""
    weight_decay: float | None = None
    """Embeddings shrink by `exp(-weight_decay)` per epoch, so a row keeps only what its data sustains."""
    id_dropout: float = 5.0
    """A value seen n times is trained as OOV with probability `id_dropout / (id_dropout + n)`."""

    def __post_init__(self) -> None:
        for name in ("batch_size", "epochs", "learning_rate"):
            value = getattr(self, name)
            option = "--" + name.replace("_", "-")
            require(value is None or 0 < value < math.inf, f"{option} is {value}; give a number above 0.")
        for name in ("weight_decay", "id_dropout"):
            value = getattr(self, name)
            require(value is None or 0 <= value < math.inf, f"--{name.replace('_', '-')} is {value}; give 0 or more.")

    def batch_size_for(self, rows: int) -> int:
        return self.batch_size or min(max(2 ** round(math.log2(4 * math.sqrt(rows))), 32), 16_384)

    def learning_rate_for(self, rows: int) -> float:
        return self.learning_rate or min(2e-3 * math.sqrt(self.batch_size_for(rows) / 1024), 4e-3)

    def weight_decay_for(self, rows: int) -> float:
        default = min(max(2 * (50_000 / rows) ** (1 / 3), 0.7), 2.0)
        return default if self.weight_decay is None else self.weight_decay
