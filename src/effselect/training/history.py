"""The validation curve of a training, and when to stop it."""

from dataclasses import dataclass, field
from typing import Any, Self

# Training stops once this many validations in a row gain less than `MIN_GAIN`, in AUC minus loss.
PATIENCE_CHECKS = 2
MIN_GAIN = 2e-4
# A model can sit on a plateau before it finds an interaction; longer where there is nothing else to find.
MIN_STEPS = 300
MIN_STEPS_WITHOUT_SIGNAL = 2000
# A model has found something once its loss lies this far below that of a constant.
SIGNAL_SHARE = 0.002


@dataclass(frozen=True)
class Check:
    """Validation quality after some training."""

    step: int
    epoch: float
    auc: float | None
    """With several heads, the mean over those that are labels."""
    logloss: float
    """With several heads, the mean of their losses, each against its tolerance."""
    scale: float | list[float] = 1.0
    shift: float | list[float] = 0.0
    """The calibration that these figures include."""

    @property
    def quality(self) -> float:
        return (self.auc or 0) - self.logloss


@dataclass
class History:
    checks: list[Check] = field(default_factory=list)
    rows: int = 0
    seconds: float = 0.0
    """Time spent on training steps, without validation."""

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls([Check(**check) for check in stored["checks"]], stored["rows"], stored["seconds"])

    @property
    def best(self) -> Check:
        return max(self.checks, key=lambda check: check.quality)

    @property
    def rows_per_second(self) -> float:
        return self.rows / self.seconds

    def has_stalled(self, min_gain: float = 1e-6) -> bool:
        """Whether the latest checks gained nothing."""
        earlier = self.checks[:-PATIENCE_CHECKS]
        return bool(earlier) and self.best.quality < max(check.quality for check in earlier) + min_gain

    def has_converged(self, constant_loss: float) -> bool:
        """The same, once a plateau has had its time. `constant_loss` is that of predicting the base rate."""
        has_signal = self.best.logloss < (1 - SIGNAL_SHARE) * constant_loss
        is_due = self.checks[-1].step >= (MIN_STEPS if has_signal else MIN_STEPS_WITHOUT_SIGNAL)
        return is_due and self.has_stalled(MIN_GAIN)
