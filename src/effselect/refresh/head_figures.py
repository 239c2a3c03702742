"""What a day's rows show about one target, and about the previous model's head for it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from effselect.dataset.metrics import Outcomes
from effselect.dataset.task import NumericHead
from effselect.reading.splits.classes import classes_by_head


@dataclass(frozen=True)
class NumberFigures:
    """Of a numeric target, in the user's units. Mean distances, unlike squares, are not at the mercy of one outlier."""

    error: float
    """The predictions' mean distance from the targets."""
    spread: float
    """The targets' mean distance from their mean."""
    deviation: float
    """Their standard deviation, which says how sure the other figures are."""


@dataclass(frozen=True, kw_only=True)
class HeadFigures:
    mean: float
    """For a label, its rate."""
    auc: float
    """Of the previous model on the day's rows; for a first run, of its own model on its validation rows.

    A number's classes are its lower and its upper half.
    """
    auc_error: float
    foreseen_auc: float
    """What `auc` would be if the labels were drawn from the model's predictions."""
    missing: float = 0.0
    """The share of the rows that lack the target."""
    field_aucs: dict[str, float] | None = None
    """How well each field alone predicts it."""
    number: NumberFigures | None = None

    @classmethod
    def of(cls, rows: Outcomes, judged: Outcomes, missing: float, field_aucs: dict[str, float]) -> Self:
        """`rows` give the targets' figures, and `judged` the model's."""
        head, number = rows.head, None
        mean = float(np.average(rows.labels, weights=rows.weights))
        if isinstance(head, NumericHead):
            unit, distances = 2 * head.deviation, np.abs(rows.labels - mean)
            errors = np.abs(head.expected(judged.outputs) - judged.labels)
            number = NumberFigures(
                unit * float(np.average(errors, weights=judged.weights)),
                unit * float(np.average(distances, weights=rows.weights)),
                unit * float(np.sqrt(np.average(np.square(distances), weights=rows.weights))),
            )
            mean, judged = head.mean + unit * mean, _as_label(judged)
        return cls(
            mean=mean,
            auc=judged.auc(),
            auc_error=judged.auc_error(),
            foreseen_auc=foreseen_auc(judged.calibration_curve()),
            missing=missing,
            field_aucs=field_aucs,
            number=number,
        )


def foreseen_auc(calibration_curve: list[tuple[float, float]]) -> float:
    predicted = np.array([mean for mean, _ in calibration_curve])
    labels, weights = np.repeat([1, 0], len(predicted)), np.concatenate([predicted, 1 - predicted])
    return Outcomes(np.tile(predicted, 2), labels, weights).auc()


def _as_label(numbers: Outcomes) -> Outcomes:
    """Whether each number is in the upper half. A numeric head's outputs are scaled like the logits of that."""
    known = numbers.row_weights() > 0
    (is_upper,) = classes_by_head(numbers.labels[known, None], [True])
    return Outcomes(numbers.outputs[known], is_upper, numbers.row_weights()[known])
