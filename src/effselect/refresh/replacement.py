"""Whether a refreshed model replaces the previous one."""

from dataclasses import replace
from typing import Literal

import numpy as np

from effselect.dataset import Split
from effselect.dataset.folds import rows_by_class
from effselect.dataset.metrics import Outcomes, auc_drop
from effselect.selection.verdict import Verdict

Decision = Literal["replace", "keep", "fail"]

# With fewer rows of a class, a standard error means little.
MIN_CLASS_ROWS = 5
# However few the rows are, they must rule out, with 90% confidence, a loss this far beyond the limit.
MAX_HIDDEN_DROP = 0.02
HIDDEN_DROP_ERRORS = 1.28
# A job that runs every day fails only for a loss that is large as well as sure. A lesser one keeps the previous model.
CLEAR_DROP = 0.01
FALSE_ALARMS = 0.01
# A few users can fill fewer rows, and then a loss is far less sure than its standard error says.
MIN_FAILING_ROWS = 500
CLEAR_ERRORS = 2.33  # the same 1%, in standard errors


def calibration_mask(valid: Split, seed: int) -> np.ndarray:
    """bool per row: half of each class, with its odd row."""
    random, mask = np.random.default_rng(seed), np.zeros(len(valid), bool)
    for rows in rows_by_class(valid):
        mask[random.permutation(rows)[::2]] = True
    return mask


def judge(
    before: Outcomes, after: Outcomes, calibrated: np.ndarray, rows: int, limit: float, *, has_shifted: bool
) -> tuple[Decision, Verdict]:
    """From both models' outcomes on the validation rows. `rows` is the size of the new table.

    The rows that `calibrated` the new model do not judge its logloss. They do judge its AUC, which they cannot move.
    Where the data `has_shifted`, the previous model is known to be unfit, and a clearly lower logloss is enough.
    """
    counts = before.row_weights() > 0
    is_thin = np.bincount(before.labels[counts], minlength=2).min() < MIN_CLASS_ROWS
    others = counts if is_thin else ~calibrated  # too few rows decide nothing, and are only reported
    pair = _subset(before, others), _subset(after, others)

    def verdict_at(max_auc_drop: float) -> Verdict:
        verdict = Verdict.of(rows, [pair], max_auc_drop)
        return replace(verdict, judged_rows=len(before.labels), auc_drop=auc_drop(before, after))

    verdict = verdict_at(limit)
    drop, rise = verdict.auc_drop, verdict.logloss_rise
    if is_thin:
        return "keep", verdict
    if verdict_at(limit + CLEAR_DROP).confidence < FALSE_ALARMS:
        is_sure = counts.sum() >= MIN_FAILING_ROWS and rise.value > CLEAR_ERRORS * rise.error
        return "fail" if is_sure else "keep", verdict
    is_no_worse = verdict.passed and drop.value + HIDDEN_DROP_ERRORS * drop.error <= limit + MAX_HIDDEN_DROP
    has_adapted = has_shifted and rise.value + CLEAR_ERRORS * rise.error < 0
    return "replace" if is_no_worse or has_adapted else "keep", verdict


def _subset(outcomes: Outcomes, rows: np.ndarray) -> Outcomes:
    weights = None if outcomes.weights is None else outcomes.weights[rows]
    return Outcomes(outcomes.outputs[rows], outcomes.labels[rows], weights)
