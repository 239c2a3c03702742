"""Whether a smaller model is good enough, and how sure that is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean
from typing import Self

import numpy as np

from effselect.dataset.metrics import Estimate, Outcomes, auc_drop, loss_rise

CONFIDENCE = 0.8
# Logloss may rise by this multiple of the allowed AUC drop, as a share of itself: by default 0.25%.
LOGLOSS_MULTIPLE = 2.5


@dataclass(frozen=True)
class Verdict:
    """A table size against the full model, on rows that took no part in making either."""

    rows: int
    """Table rows besides OOV."""
    judged_rows: int
    auc_drop: Estimate
    logloss_rise: Estimate
    max_auc_drop: float
    max_logloss_rise: float

    @classmethod
    def of(cls, rows: int, pairs: Sequence[tuple[Outcomes, Outcomes]], max_auc_drop: float) -> Self:
        """`pairs` holds the full and the smaller model's outcomes on each of some equal, disjoint folds."""
        return cls(
            rows,
            sum(len(full.labels) for full, _ in pairs),
            _pooled([auc_drop(*pair) for pair in pairs]),
            _pooled([loss_rise(*pair) for pair in pairs]),
            max_auc_drop,
            LOGLOSS_MULTIPLE * max_auc_drop * fmean(full.loss() for full, _ in pairs),
        )

    def joined(self, other: Self) -> Self:
        """Against the mean of two full models, judged on the same rows. Their disagreement adds to the error."""

        def mean(own: Estimate, its: Estimate) -> Estimate:
            error = math.hypot((own.error + its.error) / 2, (own.value - its.value) / 2)
            return Estimate((own.value + its.value) / 2, error)

        return replace(
            self,
            judged_rows=max(self.judged_rows, other.judged_rows),
            auc_drop=mean(self.auc_drop, other.auc_drop),
            logloss_rise=mean(self.logloss_rise, other.logloss_rise),
        )

    def __str__(self) -> str:
        drop, rise = self.auc_drop, self.logloss_rise
        return (
            f"AUC changed by {-drop.value:+.4f} +/- {drop.error:.4f} (limit -{self.max_auc_drop:g}) and "
            f"logloss by {rise.value:+.4f} +/- {rise.error:.4f} (limit +{self.max_logloss_rise:.2g})"
        )

    @property
    def passed(self) -> bool:
        """Each loss is under its limit by a margin for noise.

        The margin is never more than the limit: where rows are too few for confidence,
        a model passes if it measures no worse than the full one.
        """
        errors = NormalDist().inv_cdf(CONFIDENCE)
        return all(loss.value + min(errors * loss.error, limit) <= limit for loss, limit in self._limits)

    @property
    def confidence(self) -> float:
        """The probability that the true loss is within its limit, for the less certain of the two."""
        return min(
            NormalDist(loss.value, loss.error).cdf(limit) if loss.error else float(loss.value <= limit)
            for loss, limit in self._limits
        )

    @property
    def _limits(self) -> tuple[tuple[Estimate, float], ...]:
        return (self.auc_drop, self.max_auc_drop), (self.logloss_rise, self.max_logloss_rise)


def _pooled(estimates: Sequence[Estimate]) -> Estimate:
    error = np.linalg.norm([estimate.error for estimate in estimates]) / len(estimates)
    return Estimate(fmean(estimate.value for estimate in estimates), float(error))
