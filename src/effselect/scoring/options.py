"""Which method scores the values, and how."""

import math
from dataclasses import dataclass

from effselect.errors import look_up, require
from effselect.options import flag, option, options_of

RULES = ("right", "midpoint", "taylor")
ABSOLUTES = ("value", "coordinate", "none")


@dataclass(frozen=True, kw_only=True)
class _PaperOptions:
    HEADING = "The paper's method"

    warmup_share: float | None = option(
        None, "SHARE", "Of the training batches.", by_default="0.05, and at least 10,000 rows"
    )
    warmup_error: float | None = option(None, "EPS", "Take the share from the paper's bound for this deviation.")
    warmup_batches: str = option("mfcs", "HOW", "mfcs or random.")
    points: int = option(5, "N", "Points on the path.")
    rule: str = option("right", "NAME", "Where on each piece of the path the gradient is: right, midpoint or taylor.")
    absolute: str = option("value", "OF", "Take the absolute term of each value, of each coordinate, or none.")


@dataclass(frozen=True, kw_only=True)
class _OtherMethodOptions:
    HEADING = "Other methods"

    field_rule: str | None = option(
        None, "NAME", "How a budget becomes whole fields: fit or paper.", by_default="fit in select, else paper"
    )
    selector_pace: float = option(1.0, "TIMES", "Multiplies the learning rate of gates and controllers.")
    optfs_penalty: float | None = option(
        None, "NATS", "What optfs adds to the summed loss for each kept value.", by_default="by the data"
    )
    tree_depth: int | None = option(None, "N", "For random-forest and xgboost.", by_default="12 and 4")


@dataclass(frozen=True, kw_only=True)
class MethodOptions(_PaperOptions, _OtherMethodOptions):
    """The options that only some methods use."""


@dataclass(frozen=True, kw_only=True)
class ScoringOptions(MethodOptions):
    HEADING = "Selection"

    method: str = option("gain", "NAME", "gain, effselect, frequency and others.")

    def changed(self) -> list[str]:
        """The options, besides the method, that differ from their defaults."""
        return [name for name in options_of(MethodOptions) if getattr(self, name) != getattr(MethodOptions, name)]

    def __str__(self) -> str:
        """What tells these scores from others. The field rule is applied later, to the same scores."""
        changes = (f"{name}={getattr(self, name)}" for name in self.changed() if name != "field_rule")
        return " ".join([self.method, *changes])

    def __post_init__(self) -> None:
        for name in ("warmup_share", "warmup_error"):
            share = getattr(self, name)
            require(share is None or 0 < share <= 1, f"{flag(name)} is {share}; give a number above 0, up to 1.")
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
            require(value is None or 0 < value < math.inf, f"{flag(name)} is {value}; give a number above 0.")
        look_up(dict.fromkeys(("mfcs", "random")), self.warmup_batches, "--warmup-batches")
        look_up(dict.fromkeys(("paper", "fit")), self.field_rule or "fit", "--field-rule")
        look_up(dict.fromkeys(RULES), self.rule, "--rule")
        look_up(dict.fromkeys(ABSOLUTES), self.absolute, "--absolute")
