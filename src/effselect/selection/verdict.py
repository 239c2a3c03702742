"""Whether a smaller model is good enough, and how sure that is."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

from effselect.dataset.task import Head, NumericHead

CONFIDENCE = 0.9
# A head's loss may rise by this multiple of the allowed AUC drop, as a share of itself: by default 0.25%.
LOSS_MULTIPLE = 2.5

Metric = Literal["auc", "logloss", "mse"]
_WORDS = {"auc": "AUC", "logloss": "logloss", "mse": "mean squared error"}


def loss_metric(head: Head) -> tuple[Metric, float]:
    """What a head's loss is called, and the factor that turns it into the user's units."""
    return ("mse", head.squared_error(1.0)) if isinstance(head, NumericHead) else ("logloss", 1.0)


@dataclass(frozen=True)
class Cost:
    """How much worse than the reference model one head is, by one metric."""

    head: str
    metric: Metric
    value: float
    error: float
    """The best estimate, and its standard error."""
    limit: float
    measured: float | None
    """On the labels alone, where they give the metric."""
    expected: float | None = None
    """If the reference's predictions were the truth, where that was asked."""

    @property
    def margin(self) -> float:
        """How many standard errors lie between the estimate and the limit."""
        room = self.limit - self.value
        return room / self.error if self.error else math.copysign(math.inf, room)

    def __str__(self) -> str:
        sign, digits = (
            -1 if self.metric == "auc" else 1,
            ".3g" if self.metric == "mse" or 0 < self.limit < 2e-4 else ".4f",
        )
        change = f"{sign * self.value:+{digits}} +/- {self.error:{digits}}"
        return f"{_WORDS[self.metric]} changed by {change} (limit {sign * self.limit:+.2g})"


@dataclass(frozen=True)
class Verdict:
    """One model against a reference, on rows that took no part in making either."""

    size: int
    """In its ladder's unit: for `select`, table rows besides OOV."""
    judged_rows: int
    costs: tuple[Cost, ...]

    @property
    def margin(self) -> float:
        """The least of any cost. Unlike the confidence, it tells apart models that are all but sure."""
        return min(cost.margin for cost in self.costs)

    @property
    def deciding(self) -> Cost:
        """The first cost that is beyond its limit, or else the one that is least sure to be within it."""
        return min(self.costs, key=lambda cost: -math.inf if cost.value > cost.limit else cost.margin)

    @property
    def confidence(self) -> float:
        """The probability that every cost is within its limit.

        One head's metrics move together, so its weaker one counts. Heads are taken to be independent.
        """
        return math.prod(NormalDist().cdf(min(cost.margin for cost in costs)) for costs in self.by_head.values())

    @property
    def passed(self) -> bool:
        return self.confidence >= CONFIDENCE

    @property
    def by_head(self) -> dict[str, tuple[Cost, ...]]:
        return {cost.head: tuple(other for other in self.costs if other.head == cost.head) for cost in self.costs}

    @property
    def changes(self) -> str:
        """Every metric of the deciding head, in words."""
        return self._of_deciding_head(" and ".join(map(str, self.by_head[self.deciding.head])))

    def __str__(self) -> str:
        """Why it passed or failed."""
        change = self._of_deciding_head(str(self.deciding))
        if self.passed:
            return f"{change}, which is within the limit with {min(self.confidence, 0.99):.0%} confidence"
        if self.margin < 0:
            return f"{change}, which is beyond the limit"
        confidence = f"{math.floor(100 * self.confidence)}% confidence, where {CONFIDENCE:.0%} is needed"
        return f"{change}, but {self.judged_rows:,} rows give only {confidence}"

    def _of_deciding_head(self, text: str) -> str:
        return f"for {self.deciding.head}, {text}" if len(self.by_head) > 1 else text
