"""What a smaller model loses on held-out rows: as the full model expects it, and as the labels show it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from effselect.dataset.metrics import Outcomes, placements_by_class
from effselect.training.calibration import recalibrated

# Logs come in bursts of one user or item, so neighbouring rows err together. Noise is therefore also measured between
# this many runs of consecutive rows: enough for a variance, and few enough for a run to hold whole bursts.
BLOCKS = 20
# A loss that no judging row shows is only the full model's expectation, and this unsure as a share of itself.
UNJUDGED_DEVIATION = 0.5


@dataclass(frozen=True)
class Difference:
    """One metric of one head. A positive figure means that the smaller model is worse."""

    expected: float
    """If the full model's calibrated predictions were the truth. It needs no labels."""
    measured: float | None
    """On the labels. None where there are none, or too few to give the metric."""
    label_effects: np.ndarray
    """Per row, how far one standard deviation of its label moves `measured`.

    The dot product of two models' is the covariance of their measurements, if rows are independent.
    """
    clustering: float
    """The factor, from 1 up, by which the standard error of `measured` exceeds that of independent rows."""
    row_variance: float
    """Of both figures alike, from which rows happened to be held out."""
    unjudged: float = 0.0
    """How much more is expected on other examples than on these, whose labels say nothing of it."""
    unjudged_error: float = 0.0

    def widened_by(self, other: "Difference") -> "Difference":
        """With what the same models show on other examples, which may have trained them.

        Those labels' verdict is not used. Their noise is: it is large where a few rows hold most of the loss, and those
        are the rows on which a model is most timid, and its expectation least to be trusted.
        """
        unjudged, noise = (
            max(other.expected - self.expected, 0),
            np.square(other.label_effects, dtype=float).sum() ** 0.5,
        )
        return replace(self, unjudged=unjudged, unjudged_error=math.hypot(UNJUDGED_DEVIATION * unjudged, noise))


@dataclass(frozen=True)
class Reference:
    """One head of the full model, on the rows that judge."""

    outcomes: Outcomes
    is_labelled: bool
    improved: Outcomes | None = None
    """Those of a model that other labels have shown to be nearer the truth."""

    @property
    def best_known(self) -> Outcomes:
        return self.improved or self.outcomes

    @cached_property
    def soft_labels(self) -> np.ndarray:
        """The mean target that the model gives each row, after calibration on the labels if there are any.

        A model that was trained on sampled negatives, or too briefly, would otherwise expect the wrong losses.
        """
        outcomes = replace(self.outcomes, outputs=self.best_known.outputs.astype(float))
        return outcomes.head.expected((recalibrated(outcomes) if self.is_labelled else outcomes).outputs)

    @cached_property
    def shares(self) -> np.ndarray:
        """Each row's part of the total weight."""
        weights = self.outcomes.row_weights()
        return weights / weights.sum()

    @cached_property
    def effective_rows(self) -> float:
        """As many rows of equal weight would give as much noise."""
        return float(1 / np.square(self.shares).sum())

    def loss(self) -> float:
        """The full model's own. Without labels, it is what the model expects."""
        if self.is_labelled:
            return self.outcomes.loss()
        noise = 0 if self.outcomes.head.is_label else self._label_deviations
        return replace(self.outcomes, labels=self.soft_labels + noise).loss()

    def loss_rise(self, smaller: Outcomes) -> Difference:
        head, full = smaller.head, self.outcomes.outputs

        def rises(targets: np.ndarray) -> np.ndarray:
            return head.losses(smaller.outputs, targets) - head.losses(full, targets)

        by_row = rises(self.soft_labels)
        expected = float(np.average(by_row, weights=self.shares))
        measured = float(np.average(rises(smaller.labels), weights=self.shares)) if self.is_labelled else None
        # For every head, the difference of two losses is linear in the target.
        slopes = rises(self.soft_labels + 1) - by_row
        return self._difference(expected, measured, self.shares * slopes, self.shares * (by_row - expected))

    def auc_drop(self, smaller: Outcomes) -> Difference:
        """Each row counts as a positive by its soft label, and as a negative by the rest."""
        rate = np.average(self.soft_labels, weights=self.shares)
        as_positive, as_negative = self._placements - self._soft_placements(smaller.outputs)
        expected = float(np.average(as_positive, weights=self.shares * self.soft_labels))
        if_positive = self.shares * (as_positive - expected) / rate
        if_negative = self.shares * (as_negative - expected) / (1 - rate)
        has_both_classes = self.is_labelled and 0 < smaller.labels[self.shares > 0].mean() < 1
        return self._difference(
            expected,
            self.outcomes.auc() - smaller.auc() if has_both_classes else None,
            if_positive - if_negative,
            if_negative + self.soft_labels * (if_positive - if_negative),
        )

    @cached_property
    def _placements(self) -> np.ndarray:
        return self._soft_placements(self.outcomes.outputs)

    def _soft_placements(self, outputs: np.ndarray) -> np.ndarray:
        return placements_by_class(outputs, self.shares * self.soft_labels, self.shares * (1 - self.soft_labels))

    @cached_property
    def _label_deviations(self) -> np.ndarray:
        if self.outcomes.head.is_label:
            return np.sqrt(self.soft_labels * (1 - self.soft_labels))
        if not self.is_labelled:
            # A model of a number does not say how wrong it is. It is taken to explain half of the variance.
            return np.full(len(self.soft_labels), self.soft_labels.std())
        # A number's noise differs by row, and only the row's own residual tells of it.
        return np.abs(self.outcomes.labels - self.soft_labels)

    def _difference(
        self, expected: float, measured: float | None, slopes: np.ndarray, row_terms: np.ndarray
    ) -> Difference:
        """`slopes` are the figure's derivatives for each row's label; `row_terms`, what each row adds to `expected`."""
        effects = slopes * self._label_deviations
        independent, clustering = float(np.square(effects).sum()), 1.0
        if measured is not None and independent:
            between_blocks = _variance_of_sum(slopes * (self.outcomes.labels - self.soft_labels))
            clustering = max(between_blocks / independent, 1.0) ** 0.5
        row_variance = max(float(np.square(row_terms).sum()), _variance_of_sum(row_terms))
        return Difference(expected, measured, effects.astype(np.float32), clustering, row_variance)


def _variance_of_sum(terms: np.ndarray) -> float:
    """By batch means, which allow for terms that resemble their neighbours."""
    return float(BLOCKS * np.var([block.sum() for block in np.array_split(terms, BLOCKS)], ddof=1))
