"""Which method scores the values, and how."""

import math
from dataclasses import dataclass, fields

from effselect.errors import look_up, require

RULES = ("right", "midpoint", "taylor")
ABSOLUTES = ("value", "coordinate", "none")


@dataclass(frozen=True, kw_only=True)
class ScoringOptions:
    method: str = "gain"
    warmup_share: float | None = None
    """The share of training batches to warm up on: by default 5%, or more where that is few rows."""
    warmup_error: float | None = None
    """Take the share that keeps the warm-up's distribution within this of the whole, with 95% confidence."""
    warmup_batches: str = "mfcs"
    points: int = 5
    rule: str = "right"
    """Where on each piece of the path gradients are taken; `taylor` is one gradient at its start."""
    absolute: str = "value"
    """Take the absolute value of each `value`'s term, of each `coordinate`'s, or `none`."""
    field_rule: str | None = None
    """How a budget becomes whole fields: as in the `paper`, or those that `fit`. By default, the command's own."""
    selector_pace: float = 1.0
    """Multiplies the learning rate of a method's gates or controller."""
    optfs_penalty: float | None = None
    """What an open gate costs, in nats of the training rows' summed loss."""
    tree_depth: int | None = None

    def changed(self) -> list[str]:
        """The options, besides the method, that differ from their defaults."""
        return [field.name for field in fields(self)[1:] if getattr(self, field.name) != field.default]

    def __str__(self) -> str:
        """What tells these scores from others. The field rule is applied later, to the same scores."""
        changes = (f"{name}={getattr(self, name)}" for name in self.changed() if name != "field_rule")
        return " ".join([self.method, *changes])

    def __post_init__(self) -> None:
        for option, share in (("--warmup-share", self.warmup_share), ("--warmup-error", self.warmup_error)):
            require(share is None or 0 < share <= 1, f"{option} is {share}; give a number above 0, up to 1.")
        require(
            self.warmup_share is None or self.warmup_error is None,
            "--warmup-share and --warmup-error both set the warm-up's size; give one of them.",
        )
        require(1 <= self.points < math.inf, f"--points is {self.points}; give 1 or more.")
        require(
            self.rule != "taylor" or "points" not in self.changed(),
            "--rule taylor takes one gradient, so --points does nothing. Leave one of them out.",
        )
        for name in ("selector_pace", "optfs_penalty", "tree_depth"):
            value = getattr(self, name)
            require(
                value is None or 0 < value < math.inf, f"--{name.replace('_', '-')} is {value}; give a number above 0."
            )
        look_up(dict.fromkeys(("mfcs", "random")), self.warmup_batches, "--warmup-batches")
        look_up(dict.fromkeys(("paper", "fit")), self.field_rule or "fit", "--field-rule")
        look_up(dict.fromkeys(RULES), self.rule, "--rule")
        look_up(dict.fromkeys(ABSOLUTES), self.absolute, "--absolute")
