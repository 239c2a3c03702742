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
    _, codes, counts = np.unique(numbers[known], return_inverse=True, return_counts=True)
    if len(counts) <= 2 * STRETCHES:
        return OrderEffect(0.0, 0.0)
    rates = np.bincount(codes, labels[known]) / counts
    individual, error = _individual_variance(rates, counts)
    most = max(individual, 0) + 2 * error
    max_weight = max(MAX_WEIGHT, labels.var() / most) if most else MAX_WEIGHT
    shared = _shared_variance(rates, counts / (1 + counts / max_weight))
    return OrderEffect(shared, individual if individual > 3 * error else 0.0)


def _shared_variance(rates: np.ndarray, weights: np.ndarray) -> float:
    """A one-way analysis of variance among the stretches."""
    stretches = ((weights.cumsum() - weights / 2) / weights.sum() * STRETCHES).astype(int)
    means = np.bincount(stretches, weights * rates)[stretches] / np.bincount(stretches, weights)[stretches]
    between = (weights * (means - np.average(rates, weights=weights)) ** 2).sum() / (STRETCHES - 1)
    within = (weights * (rates - means) ** 2).sum() / (len(rates) - STRETCHES)
    return float((between - within) * (STRETCHES - 1) / weights.sum()) if between > MIN_F_RATIO * within else 0.0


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
