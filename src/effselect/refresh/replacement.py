"""Whether a refreshed model replaces the previous one."""

from collections.abc import Sequence
from itertools import chain
from typing import Literal

import numpy as np

from effselect.dataset import Split
from effselect.dataset.folds import rows_by_class
from effselect.dataset.metrics import Outcomes, auc_drop, loss_rise
from effselect.selection.verdict import LOSS_MULTIPLE, Cost, Verdict, loss_metric

Decision = Literal["replace", "keep", "fail"]
WORST_FIRST = ("fail", "keep", "replace")

# With fewer rows of a class, a standard error means little.
MIN_CLASS_ROWS = 5
# Each loss must be within its limit with 80% confidence or, where rows are too few for that, measure as none.
PASSING_ERRORS = 0.84
# However few the rows are, they must rule out, with 90% confidence, a loss this far beyond the limit.
MAX_HIDDEN_DROP = 0.02
HIDDEN_DROP_ERRORS = 1.28
# A job that runs every day fails only for a loss that is large as well as sure. A lesser one keeps the previous model.
CLEAR_DROP = 0.01
# A few users can fill fewer rows, and then a loss is far less sure than its standard error says.
MIN_FAILING_ROWS = 500
CLEAR_ERRORS = 2.33  # false alarms on 1% of days


def calibration_mask(valid: Split, seed: int) -> np.ndarray:
    """bool per row: half of each class, with its odd row."""
    random, mask = np.random.default_rng(seed), np.zeros(len(valid), bool)
    for rows in rows_by_class(valid):
        mask[random.permutation(rows)[::2]] = True
    return mask


def judge(
    before: Sequence[Outcomes],
    after: Sequence[Outcomes],
    calibrated: np.ndarray,
    rows: int,
    limit: float,
    *,
    has_shifted: bool,
) -> tuple[Decision, Verdict]:
    """From each head of both models on the validation rows. `rows` is the size of the new table.

    One head that fails is a failure, and every head must be fit to replace. Where the data `has_shifted`, the previous
    model is known to be unfit, and a clearly lower loss is enough.
    """
    decisions, costs = zip(
        *(_judge_head(*pair, calibrated, limit, has_shifted) for pair in zip(before, after, strict=True)), strict=True
    )
    return min(decisions, key=WORST_FIRST.index), Verdict(rows, len(calibrated), tuple(chain(*costs)))


def _judge_head(
    before: Outcomes, after: Outcomes, calibrated: np.ndarray, limit: float, has_shifted: bool
) -> tuple[Decision, list[Cost]]:
    """The rows that `calibrated` the new model do not judge its loss. They do judge its AUC, which they cannot move."""
    head, counts = before.head, before.row_weights() > 0
    classes = np.bincount(before.labels[counts].astype(int), minlength=2) if head.is_label else counts.sum()
    is_thin = np.min(classes) < MIN_CLASS_ROWS or not (counts & ~calibrated).any()
    others = counts if is_thin else ~calibrated  # too few rows decide nothing, and are only reported
    reference, (metric, unit) = _subset(before, others), loss_metric(head)
    rise, allowance = loss_rise(reference, _subset(after, others)), LOSS_MULTIPLE * reference.loss()
    drop = auc_drop(before, after) if head.is_label else None

    def costs_at(max_auc_drop: float) -> list[Cost]:
        value, error, most = (unit * figure for figure in (rise.value, rise.error, allowance * max_auc_drop))
        of_auc = [Cost(head.name, "auc", drop.value, drop.error, max_auc_drop, drop.value)] if drop else []
        return [*of_auc, Cost(head.name, metric, value, error, most, value)]

    costs = costs_at(limit)
    if is_thin:
        return "keep", costs
    if any(cost.margin < -CLEAR_ERRORS for cost in costs_at(limit + CLEAR_DROP)):
        is_sure = counts.sum() >= MIN_FAILING_ROWS and rise.value > CLEAR_ERRORS * rise.error
        return "fail" if is_sure else "keep", costs
    is_no_worse = all(cost.margin >= PASSING_ERRORS or cost.value <= 0 for cost in costs)
    is_bounded = costs_at(limit + MAX_HIDDEN_DROP)[0].margin >= HIDDEN_DROP_ERRORS
    has_adapted = has_shifted and rise.value + CLEAR_ERRORS * rise.error < 0
    return "replace" if (is_no_worse and is_bounded) or has_adapted else "keep", costs


def _subset(outcomes: Outcomes, rows: np.ndarray) -> Outcomes:
    weights = None if outcomes.weights is None else outcomes.weights[rows]
    return Outcomes(outcomes.outputs[rows], outcomes.labels[rows], weights, outcomes.head)
