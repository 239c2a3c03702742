"""A scale and a shift that make a model's logits honest probabilities.

Id dropout, weight decay and averaging each leave logits a little too cautious, and pruning moves them again.
"""

from dataclasses import replace

import numpy as np

from effselect.dataset.metrics import Outcomes, Predictions

# Prior standard deviations around no change, which matter only where validation rows are few.
SCALE_SPREAD = 0.15
SHIFT_SPREAD = 0.2
MAX_ROWS = 500_000
NEWTON_STEPS = 4
MAX_STEP = (0.2, 1.0)
# Each fit starts where the last one ended, so together they reach a scale of 6 and a shift of 12.
REFITS = 3


def fit_calibration(predictions: Predictions) -> np.ndarray:
    """As a model's `calibration`: the scales, then the shifts, with a column for each of several heads."""
    return np.array([_scale_and_shift(outcomes) for outcomes in predictions.heads], np.float32).T.squeeze()


def recalibrated(outcomes: Outcomes) -> Outcomes:
    """The outcomes of a model that may be far from calibrated, with the scale and shift that suit its labels.

    Outputs that barely vary say too little about their scale to move it, so a standard deviation of 1 is tried too.
    """

    def fitted(outputs: np.ndarray) -> Outcomes:
        for _ in range(REFITS):
            scale, shift = _scale_and_shift(replace(outcomes, outputs=outputs))
            outputs = outputs * scale + shift
        return replace(outcomes, outputs=outputs)

    given, centre = outcomes.outputs, outcomes.outputs.mean()
    return min(fitted(given), fitted(centre + (given - centre) / (given.std() or 1)), key=Outcomes.loss)


def _scale_and_shift(outcomes: Outcomes) -> tuple[float, float]:
    """The `(scale, shift)` with the least loss. Its steps are too short for the scale to turn negative."""
    sample = slice(None, None, -(-len(outcomes.labels) // MAX_ROWS))
    logits, labels, weights = (
        outcomes.outputs[sample].astype(float),
        outcomes.labels[sample],
        outcomes.row_weights()[sample],
    )
    weights, centre = weights / max(weights.sum() / max(np.count_nonzero(weights), 1), 1e-300), logits.mean()
    features = np.stack([logits - centre, np.ones_like(logits)])
    prior, change = np.array([SCALE_SPREAD, SHIFT_SPREAD]) ** -2, np.zeros(2)
    for _ in range(NEWTON_STEPS):
        predicted = outcomes.head.expected(logits + change[0] * features[0] + change[1])
        # einsum, since a matrix product would wake BLAS's threads, which then spin beside the training's.
        slope = np.einsum("fr,r->f", features, weights * (labels - predicted)) - prior * change
        curvature = np.einsum(
            "fr,gr->fg", features * (weights * outcomes.head.curvature(predicted)), features
        ) + np.diag(prior)
        change += np.clip(np.linalg.solve(curvature, slope), np.negative(MAX_STEP), MAX_STEP)
    return float(1 + change[0]), float(change[1] - change[0] * centre)
