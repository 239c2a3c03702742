"""Every target as two classes, which is how splits, roles and the leak guard look at it."""

from collections.abc import Sequence

import numpy as np

MISSING = 2
"""The class of a row without the target."""


def classes_by_head(targets: np.ndarray, numeric: Sequence[bool], among: np.ndarray | None = None) -> np.ndarray:
    """uint8 `[heads, rows]`, from `[rows]` labels or `[rows, heads]` targets with NaN where missing.

    A `numeric` head's classes are its lower and its upper half, in the rows that `among` marks.
    """
    if targets.ndim == 1:
        return targets[None]
    classes = np.empty(targets.shape[::-1], np.uint8)
    for head, numbers in enumerate(targets.T):
        known = ~np.isnan(numbers)
        last_of_lower = _middle(numbers[known if among is None else known & among]) if numeric[head] else 0
        classes[head] = np.where(known, numbers > last_of_lower, MISSING)
    return classes


def fullest_head(classes: np.ndarray, among: np.ndarray) -> int:
    """The first of the heads that miss the fewest of the rows that `among` marks."""
    return int(np.argmin([np.count_nonzero((of_head == MISSING) & among) for of_head in classes]))


def strata(classes: np.ndarray) -> np.ndarray:
    """Numbers each row by the rarest class that it has in any head. Rows with no target come last."""
    if len(classes) == 1:
        return classes[0]
    sizes = [np.count_nonzero(of_head == label) for of_head in classes for label in (0, 1)]
    numbers = np.full(classes.shape[1], len(sizes), np.min_scalar_type(len(sizes)))
    for number in np.argsort(sizes, kind="stable")[::-1]:
        numbers[classes[number // 2] == number % 2] = number
    return numbers


def _middle(numbers: np.ndarray) -> float:
    """The highest number of the lower half. Numbers that equal the median join the smaller side."""
    if not len(numbers):
        return 0.0
    median = np.median(numbers)
    lower = numbers[numbers < median]
    return float(lower.max() if len(lower) > np.count_nonzero(numbers > median) else median)
