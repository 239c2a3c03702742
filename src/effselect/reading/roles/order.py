"""Whether the order of a column's numbers matters to the label, as a quantity's does and an id's does not."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

STRETCHES = 8
"""The values are compared in this many runs of neighbours: few enough for small data, and enough for a curve."""
MAX_WEIGHT = 10
"""A value counts as at most this many rows, so that a few frequent ones do not decide; more if all values are alike."""
MIN_F_RATIO = 4
"""Chance gives this ratio of variances, with 7 degrees of freedom, to about one column in 5,000."""
MIN_NUMBERING_SHARE = 0.95
"""Ids that are handed out from 0 or 1 use at least this share of the numbers up to the highest. Prices do not."""


class OrderEffect(NamedTuple):
    """Two parts of the variance of the values' click rates."""

    shared: float
    """What neighbouring values have in common, which bins would keep. 0 unless it is beyond chance."""
    individual: float
    """What sets a value apart from its neighbours, which bins would lose. 0 unless it is beyond chance."""


def order_effect(samples: Iterable[tuple[np.ndarray, np.ndarray]]) -> OrderEffect:
    """Added up over the heads, from each one's sample of the numbers with their classes."""
    return OrderEffect(*np.sum([_effect(numbers, labels) for numbers, labels in samples], axis=0))


def _effect(numbers: np.ndarray, labels: np.ndarray) -> OrderEffect:
    """The values, and not the rows, are the independent observations, so it takes several for each stretch."""
    known = np.isfinite(numbers)
    values, codes, counts = np.unique(numbers[known], return_inverse=True, return_counts=True)
    if len(counts) <= 2 * STRETCHES:
        return OrderEffect(0.0, 0.0)
    rates = np.bincount(codes, labels[known]) / counts
    individual, error = _individual_variance(rates, counts)
    most = max(individual, 0) + 2 * error
    max_weight = max(MAX_WEIGHT, labels.var() / most) if most else MAX_WEIGHT
    weights = counts / (1 + counts / max_weight)
    is_numbering = values[0] in (0, 1) and len(values) >= MIN_NUMBERING_SHARE * values[-1]
    shared = 0.0 if is_numbering and _is_one_step(rates, weights) else _shared_variance(rates, weights)
    return OrderEffect(shared, individual if individual > 3 * error else 0.0)


def _shared_variance(rates: np.ndarray, weights: np.ndarray) -> float:
    """A one-way analysis of variance among the stretches."""
    stretches = ((weights.cumsum() - weights / 2) / weights.sum() * STRETCHES).astype(int)
    means = np.bincount(stretches, weights * rates)[stretches] / np.bincount(stretches, weights)[stretches]
    between = (weights * (means - np.average(rates, weights=weights)) ** 2).sum() / (STRETCHES - 1)
    within = (weights * (rates - means) ** 2).sum() / (len(rates) - STRETCHES)
    return float((between - within) * (STRETCHES - 1) / weights.sum()) if between > MIN_F_RATIO * within else 0.0


def _is_one_step(rates: np.ndarray, weights: np.ndarray) -> bool:
    """Whether the rates form two runs with no trend in either, as when the first ids are special."""
    centred, total = rates - np.average(rates, weights=weights), weights.sum()
    sums, lower = (weights * centred).cumsum()[:-1], weights.cumsum()[:-1]
    by_step = sums**2 * total / (lower * (total - lower))  # the sum of squares that each cut explains
    ranks = weights.cumsum() - (weights + total) / 2
    by_line = (weights * ranks * centred).sum() ** 2 / (weights * ranks**2).sum()
    sides = (np.arange(len(rates)) > by_step.argmax()).astype(int)
    rest = rates - (np.bincount(sides, weights * rates) / np.bincount(sides, weights))[sides]
    return bool(by_step.max() > by_line and not _shared_variance(rest, weights))


def _individual_variance(rates: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """Half the mean squared step between neighbours that repeat, less what sampling gives; and its standard error."""
    rates, counts = rates[counts > 1], counts[counts > 1]
    if len(rates) < STRETCHES:
        return 0.0, 0.0
    noise = rates * (1 - rates) / (counts - 1)
    steps = (np.diff(rates) ** 2 - noise[1:] - noise[:-1]) / 2
    weights = (1 / counts[1:] + 1 / counts[:-1] + 1 / MAX_WEIGHT) ** -2
    mean = np.average(steps, weights=weights)
    standard_error = np.sqrt(((weights * (steps - mean)) ** 2).sum()) / weights.sum()
    return float(mean), float(standard_error)
