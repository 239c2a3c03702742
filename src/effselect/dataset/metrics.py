"""How good predictions are, and how sure a difference between two models is."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from effselect.dataset.task import Head, Targets

CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Outcomes:
    """One head's outputs for some rows, with what happened. For an AUC, both classes must be present."""

    outputs: np.ndarray
    labels: np.ndarray
    weights: np.ndarray | None = None
    head: Head = field(default_factory=Head)

    def auc(self) -> float:
        positive = self.labels == 1
        return float(np.average(self.placements[positive], weights=self.row_weights()[positive]))

    def auc_error(self) -> float:
        """The AUC's standard error."""
        return _mean_placement(self.placements, self).error

    def loss(self) -> float:
        return float(np.average(self.losses(), weights=self.weights))

    def losses(self) -> np.ndarray:
        return self.head.losses(self.outputs, self.labels)

    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.labels)) if self.weights is None else self.weights.astype(float)

    @cached_property
    def placements(self) -> np.ndarray:
        """Per row, the share of the other class that it is ranked correctly against; ties count half.

        Their mean over either class is the AUC, and their spread gives its variance (DeLong et al., 1988).
        """
        positive, weights = self.labels == 1, self.row_weights()
        return np.where(positive, *placements_by_class(self.outputs, weights * positive, weights * ~positive))

    def group_auc(self, groups: np.ndarray) -> float | None:
        """The mean AUC within groups, by their weight. None where no group has both classes."""
        order = np.lexsort((self.outputs, groups))
        logits, weights, positive = self.outputs[order], self.row_weights()[order], self.labels[order] == 1
        new_group = np.append(True, groups[order][1:] != groups[order][:-1])
        level_starts = np.flatnonzero(new_group | np.append(True, logits[1:] != logits[:-1]))
        negatives, positives = (np.add.reduceat(weights * side, level_starts) for side in (~positive, positive))
        group = np.cumsum(new_group[level_starts]) - 1
        group_negatives, group_positives = np.bincount(group, negatives), np.bincount(group, positives)
        in_earlier_groups = (np.cumsum(group_negatives) - group_negatives)[group]
        correct = np.bincount(group, positives * (np.cumsum(negatives) - negatives / 2 - in_earlier_groups))
        pairs = group_negatives * group_positives
        mixed = pairs > 0
        if not mixed.any():
            return None
        return float(np.average(correct[mixed] / pairs[mixed], weights=(group_negatives + group_positives)[mixed]))

    def calibration(self) -> float:
        """Predicted clicks over observed clicks; 1 is ideal."""
        weights = self.row_weights()
        return float((weights * self.head.predictions(self.outputs)).sum() / (weights * self.labels).sum())

    def calibration_curve(self) -> list[tuple[float, float]]:
        """Mean predicted and observed rate for each tenth of the rows, from the lowest prediction up."""
        weights, predicted = self.row_weights(), self.head.predictions(self.outputs)
        return [
            (
                float(np.average(predicted[rows], weights=weights[rows])),
                float(np.average(self.labels[rows], weights=weights[rows])),
            )
            for rows in np.array_split(np.argsort(self.outputs), CALIBRATION_BINS)
            if weights[rows].sum() > 0
        ]


@dataclass(frozen=True)
class Predictions:
    """A model's outputs for some rows, `[rows, heads]`, with those rows' targets."""

    outputs: np.ndarray
    targets: Targets

    @classmethod
    def constant(cls, targets: Targets) -> "Predictions":
        """Those of a model that knows only each head's mean."""
        outputs = [head.output_for(mean) for head, mean in zip(targets.task.heads, targets.means(), strict=True)]
        return cls(np.broadcast_to(outputs, targets.values.shape), replace(targets, offsets=None))

    @cached_property
    def heads(self) -> list[Outcomes]:
        """A row whose target is missing stays in, with the weight 0."""
        task, values, weights, offsets = (
            self.targets.task,
            self.targets.values,
            self.targets.weights,
            self.targets.offsets,
        )
        outputs = self.outputs if offsets is None else self.outputs + offsets
        return [
            Outcomes(outputs[:, number], values[:, number], None if weights is None else weights[:, number], head)
            for number, head in enumerate(task.heads)
        ]

    @property
    def only(self) -> Outcomes:
        """For the parts that take one target."""
        (outcomes,) = self.heads
        return outcomes

    def take(self, rows: np.ndarray | slice) -> "Predictions":
        return Predictions(self.outputs[rows], self.targets.take(rows))


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float
    """Its standard error."""


def auc_drop(reference: Outcomes, other: Outcomes) -> Estimate:
    """How much lower `other`'s AUC is on the same rows. The error covers the choice of rows only."""
    return _mean_placement(reference.placements - other.placements, reference)


def loss_rise(reference: Outcomes, other: Outcomes) -> Estimate:
    """How much higher `other`'s loss is on the same rows."""
    return _weighted_mean(other.losses() - reference.losses(), reference.row_weights())


def quality_drop(reference: Outcomes, other: Outcomes) -> Estimate:
    """For a label, the AUC that `other` loses. For a number, the rise in its squared error, as a share of that."""
    if reference.head.is_label:
        return auc_drop(reference, other)
    rise, loss = loss_rise(reference, other), max(reference.loss(), 1e-300)
    return Estimate(rise.value / loss, rise.error / loss)


def placements_by_class(outputs: np.ndarray, positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """`[2, rows]`: the share of the negatives below each row, and of the positives above it. Ties count half.

    `positives` and `negatives` are each row's weight in that class.
    """
    _, level = np.unique(outputs, return_inverse=True)
    by_level = np.array([np.bincount(level, negatives), np.bincount(level, positives)])
    below = (by_level.cumsum(1) - by_level / 2) / by_level.sum(1, keepdims=True)
    return np.array([below[0][level], 1 - below[1][level]])


def _weighted_mean(values: np.ndarray, weights: np.ndarray) -> Estimate:
    mean = np.average(values, weights=weights)
    return Estimate(float(mean), float(np.sqrt(np.square(weights * (values - mean)).sum()) / weights.sum()))


def _mean_placement(placements: np.ndarray, rows: Outcomes) -> Estimate:
    weights = rows.row_weights()
    positives, negatives = (
        _weighted_mean(placements[side], weights[side]) for side in (rows.labels == 1, rows.labels == 0)
    )
    return Estimate(positives.value, float(np.hypot(positives.error, negatives.error)))
