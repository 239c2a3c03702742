"""The true losses of several smaller models, from the full model's expectation and the labels' evidence together.

The prior is a Gaussian process over the models, so what the labels show of one size also bears on the others. Since
each estimate is conditional on all that was tried, picking the best of them does not flatter it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from effselect.dataset.metrics import Estimate
from effselect.selection.differences import Difference


class Prior(NamedTuple):
    """The true loss, as a multiple of the one that the full model expects."""

    multiple: float
    deviation: float
    """Its standard deviation between full models."""
    doubt: float
    """The chance that a model is of a kind for which the expectation is a poor guide, as a barely trained one is."""


# All were set from the true losses on real data; docs/gate.md has how they hold.
ANY_MODEL = Prior(1.0, 0.5, doubt=0.2)
"""For any model and any way to shrink it. One that is too timid about an effect loses more than it expects."""
DROPPED_VALUES = Prior(0.75, 0.45, doubt=0.01)
"""For the built-in model without its least useful values. Part of what it has learned of those is noise."""
SHORT_CODES = Prior(1.4, 0.45, doubt=0.1)
"""For the built-in model with codes or shared rows. They shrink rare values' vectors, which it trains timidly."""

# For such a model, the prior's standard deviations are this many times as large.
DOUBTED_WIDTH = 4
# The multiple's standard deviation between the sizes cut from one model.
SIZE_DEVIATION = 0.3
# The true gain of an improved model, as a multiple of the one that it expects.
GAIN_MULTIPLE, GAIN_DEVIATION = 0.8, 0.5
# A change can also happen to mend or worsen the full model's own errors, about as far as this many labels' noise.
PRIOR_ROWS = 40_000
# Later rows differ from those that judge. On them, no fitted noise was seen to make up for the drift, and the labels
# of the hours after training told less about the days after than their number would suggest.
LEAST_MULTIPLE_OVER_TIME = 1.0
NOISE_OVER_TIME = 1.5
# The models' measurements are nearly collinear. Some noise of each one's own keeps their contrasts from looking exact.
SEPARATE_NOISE = 0.02


def true_losses(
    differences: Sequence[Difference], rows: float, prior: Prior, *, is_timed: bool, gain: float = 0
) -> list[Estimate]:
    """Each model's posterior mean and standard deviation. All were judged on the same `rows`.

    `gain` is what an improved model expects to have gained, where they were all made from that one.
    """
    expected = gain + np.array([difference.expected for difference in differences])
    effects = np.stack([difference.label_effects for difference in differences])
    # einsum, since a matrix product would wake BLAS's threads, which then spin beside the training's.
    noise = np.einsum("ir,jr->ij", effects, effects, dtype=float)
    deviations = np.sqrt(np.maximum(noise.diagonal(), np.finfo(np.float32).tiny))
    likeness = noise / np.outer(deviations, deviations)

    means = max(prior.multiple, LEAST_MULTIPLE_OVER_TIME if is_timed else 0) * expected - GAIN_MULTIPLE * gain
    covariance = np.outer(expected, expected) * (prior.deviation**2 + SIZE_DEVIATION**2 * likeness)
    covariance += noise * rows / PRIOR_ROWS + (GAIN_DEVIATION * gain) ** 2
    priors = [covariance, DOUBTED_WIDTH**2 * covariance]
    if differences[0].measured is None:
        outcomes = [_Posterior(means, each.diagonal(), 0.0) for each in priors]
    else:
        measured = np.array([difference.measured for difference in differences])
        deviations *= [max(difference.clustering, NOISE_OVER_TIME if is_timed else 1) for difference in differences]
        noise = np.outer(deviations, deviations) * (likeness + SEPARATE_NOISE * np.eye(len(expected)))
        outcomes = [_conditioned(means, each, measured, noise) for each in priors]

    # The two are mixed by how well each foresaw the labels, so labels that contradict the expectation prevail.
    means, variances, log_evidence = map(np.array, zip(*outcomes, strict=True))
    weights = np.array([1 - prior.doubt, prior.doubt]) * np.exp(log_evidence - log_evidence.max())
    mean = np.average(means, axis=0, weights=weights)
    variance = np.average(variances + (means - mean) ** 2, axis=0, weights=weights)
    errors = np.sqrt(variance + [difference.row_variance for difference in differences])
    return list(map(Estimate, mean.tolist(), errors.tolist()))


class _Posterior(NamedTuple):
    means: np.ndarray
    variances: np.ndarray
    log_evidence: float


def _conditioned(means: np.ndarray, covariance: np.ndarray, measured: np.ndarray, noise: np.ndarray) -> _Posterior:
    """A Gaussian prior, given measurements with Gaussian noise."""
    total, surprise = covariance + noise, measured - means
    gain = np.linalg.solve(total, covariance).T
    log_evidence = -(surprise @ np.linalg.solve(total, surprise) + np.linalg.slogdet(total).logabsdet) / 2
    return _Posterior(means + gain @ surprise, np.maximum((covariance - gain @ covariance).diagonal(), 0), log_evidence)
