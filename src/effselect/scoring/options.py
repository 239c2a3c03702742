"""Which method scores the values, and how."""

import math
from dataclasses import dataclass

from effselect.errors import look_up, require

RULES = ("right", "midpoint", "taylor")
ABSOLUTES = ("value", "coordinate", "none")


@dataclass(frozen=True, kw_only=True)
class ScoringOptions:
    """All but `method` belong to `effselect` and `effselect-zero`."""

    method: str = "gain"
    warmup_share: float | None = None
    """The share of training batches to warm up on: by default 5%, or more where that is few rows."""
    warmup_error: float | None = None
    """Take the share that keeps the warm-up's distribution within this of the whole, with 95% confidence."""
    points: int = 5
    rule: str = "right"
    """Where on each piece of the path gradients are taken; `taylor` is one gradient at its start."""
    absolute: str = "value"
    """Take the absolute value of each `value`'s term, of each `coordinate`'s, or `none`."""

    def __post_init__(self) -> None:
        for option, share in (("--warmup-share", self.warmup_share), ("--warmup-error", self.warmup_error)):
            require(share is None or 0 < share <= 1, f"{option} is {share}; give a number above 0, up to 1.")
        require(
            self.warmup_share is None or self.warmup_error is None,
            "--warmup-share and --warmup-error both set the warm-up's size; give one of them.",
        )
        require(1 <= self.points < math.inf, f"--points is {self.points}; give 1 or more.")
        look_up(dict.fromkeys(RULES), self.rule, "--rule")
        look_up(dict.fromkeys(ABSOLUTES), self.absolute, "--absolute")
