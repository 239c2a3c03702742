"""How a model is trained."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from effselect.errors import look_up, require
from effselect.options import flag, option


@dataclass(frozen=True, kw_only=True)
class Profile:
    """A training recipe: defaults for options, and what no option sets."""

    defaults: Mapping[str, Any] = field(default_factory=dict)
    table_rate_multiple: float = 25
    table_epsilon: float = 0.05
    """Adam's for the table, in units of one row's gradient.

    Being large, it keeps a value seen a few times from moving as far as one with real evidence.
    """
    is_plain: bool = False
    """Xavier's start, one validation per epoch and stopping on it alone; no averaging or calibration."""


PROFILES = {
    "default": Profile(),
    "paper": Profile(
        defaults={"batch_size": 10_000, "learning_rate": 1e-3, "epochs": 100, "weight_decay": 0.0, "id_dropout": 0.0},
        table_rate_multiple=1,
        table_epsilon=1e-4,
        is_plain=True,
    ),
}


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    HEADING = "Training"

    profile: str = option("default", "NAME", "default, or paper for the EffSelect paper's own recipe.")
    batch_size: int | None = option(None, "N", "Rows per step.", by_default="follows the number of rows")
    epochs: int = option(40, "N", "A maximum: training stops once validation no longer improves.")
    learning_rate: float | None = option(
        None, "RATE", "The backbone's; the table's is a fixed multiple.", by_default="follows the batch size"
    )
    weight_decay: float | None = option(
        None, "RATE", "Embeddings shrink by exp(-RATE) per epoch.", by_default="2 to 0.7 by size"
    )
    id_dropout: float = option(5.0, "N", "A value seen N times is trained as OOV half the time.")

    def __post_init__(self) -> None:
        look_up(PROFILES, self.profile, "profile")
        for name in ("batch_size", "epochs", "learning_rate"):
            value = getattr(self, name)
            require(value is None or 0 < value < math.inf, f"{flag(name)} is {value}; give a number above 0.")
        for name in ("weight_decay", "id_dropout"):
            value = getattr(self, name)
            require(value is None or 0 <= value < math.inf, f"{flag(name)} is {value}; give 0 or more.")

    def batch_size_for(self, rows: int) -> int:
        return self.batch_size or min(max(2 ** round(math.log2(4 * math.sqrt(rows))), 32), 16_384)

    def steps_per_epoch(self, rows: int) -> int:
        return -(-rows // self.batch_size_for(rows))

    def learning_rate_for(self, rows: int) -> float:
        return self.learning_rate or min(2e-3 * math.sqrt(self.batch_size_for(rows) / 1024), 4e-3)

    def weight_decay_for(self, rows: int) -> float:
        default = min(max(2 * (50_000 / rows) ** (1 / 3), 0.7), 2.0)
        return default if self.weight_decay is None else self.weight_decay
