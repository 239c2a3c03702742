"""Each head's figures on one split. A row whose target is missing is left out for that head."""

import math
from dataclasses import replace
from typing import TypeVar

import numpy as np

from effselect.dataset import Split, Task
from effselect.dataset.metrics import Outcomes, Predictions, loss_rise
from effselect.dataset.task import NumericHead
from effselect.runs.figures import HeadQualities, NumericQuality, Quality, SplitQuality
from effselect.runs.json_form import Absent

T = TypeVar("T")


def of_lone_label(task: Task, figures: list[T] | None) -> T | None:
    """Of each head's figures, the only one, where the task is one label."""
    return figures[0] if figures and task.is_one_label else None


def by_head(task: Task, figures: list[T] | None) -> dict[str, T] | None:
    """Each head's figures under its name, where the task is anything else."""
    return dict(zip(task.names, figures, strict=True)) if figures and not task.is_one_label else None


def quality(predictions: Predictions, groups: np.ndarray | None) -> SplitQuality:
    if predictions.targets.task.is_one_label:
        return _label_quality(predictions.only, groups)
    heads: dict[str, Quality | NumericQuality] = {}
    for number, head in enumerate(predictions.targets.task.heads):
        known = np.flatnonzero(predictions.heads[number].row_weights())
        outcomes = predictions.take(known).heads[number]
        if isinstance(head, NumericHead):
            heads[head.name] = _numeric_quality(outcomes, head)
        else:
            heads[head.name] = _label_quality(outcomes, None if groups is None else groups[known])
    return HeadQualities(heads)


def positives(split: Split) -> int | dict[str, int]:
    """By label, unless that is the only target."""
    if split.task.is_one_label:
        return int(split.labels.sum())
    counts = ((split.targets.values == 1) & _is_known(split)).sum(0)
    return {head.name: int(count) for head, count in zip(split.task.heads, counts, strict=True) if head.is_label}


def target_rows(split: Split) -> dict[str, int]:
    return dict(zip(split.task.names, _is_known(split).sum(0).tolist(), strict=True))


def _is_known(split: Split) -> np.ndarray:
    targets = split.targets
    return np.ones(targets.values.shape, bool) if targets.weights is None else targets.weights > 0


def _label_quality(outcomes: Outcomes, groups: np.ndarray | None) -> Quality:
    return Quality(
        auc=outcomes.auc(),
        auc_error=outcomes.auc_error(),
        logloss=outcomes.loss(),
        calibration=outcomes.calibration(),
        calibration_curve=outcomes.calibration_curve(),
        group_auc=Absent.KEY if groups is None else outcomes.group_auc(groups),
    )


def _numeric_quality(outcomes: Outcomes, head: NumericHead) -> NumericQuality:
    perfect = replace(outcomes, outputs=head.output_for(outcomes.labels))
    observed, loss = head.predictions(perfect.outputs), loss_rise(perfect, outcomes)
    errors, mse = head.predictions(outcomes.outputs) - observed, head.squared_error(loss.value)
    variance = NumericHead.fitted(head.name, observed, outcomes.weights).deviation ** 2
    return NumericQuality(
        mse=mse,
        mse_error=head.squared_error(loss.error),
        rmse=math.sqrt(mse),
        mae=float(np.average(np.abs(errors), weights=outcomes.weights)),
        bias=float(np.average(errors, weights=outcomes.weights)),
        r2=1 - mse / variance if np.ptp(observed) else None,
        calibration_curve=replace(outcomes, labels=observed).calibration_curve(),
    )
