"""Letting each vocabulary make up for the errors of those that were coded before it.

Fields overlap: a video's vector can carry what its author's lost, and dropping rare values shrinks all fields alike.
To first order, an example's error is the sum of its gradients times their vectors' errors, so no model runs here.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from effselect.compression.sensitivity import UNKNOWN_EXAMPLE, Occurrences
from effselect.compression.space import Space
from effselect.kernels import kernel

# Nearly all that fields have in common lies along their first few axes.
AXES = 4
# In standard deviations of the coordinates. Further out, gradients no longer tell what a move does.
LONGEST_SHIFT = 2


@dataclass(frozen=True)
class Compensator:
    """One vocabulary's part in the errors of a sample of examples."""

    axes: np.ndarray
    coordinates: np.ndarray
    """`[axes, ids]`"""
    ids: np.ndarray
    examples: np.ndarray
    gradients: np.ndarray
    """Per look-up. The last is `[axes, look-ups]`."""

    @classmethod
    def of(cls, space: Space, occurrences: Occurrences) -> Self:
        axes = space.axes[:AXES]
        gradients = space.vectors_at(axes).astype(np.float32) @ occurrences.gradients(slice(None)).T
        # Padding never moves.
        gradients *= (occurrences.examples != UNKNOWN_EXAMPLE) & (space.weights > 0)[occurrences.ids]
        return cls(axes, space.coordinates(axes=AXES).T.copy(), occurrences.ids, occurrences.examples, gradients)

    def shifts(self, errors: np.ndarray) -> np.ndarray:
        """How far to move each point against the examples' `errors`, as far as that will hold for other examples.

        Along each axis, a line through the coordinates takes what all values share. What is left of a value's own
        mean error is shrunk by how much of such means is noise (empirical Bayes).
        """
        errors, shifts = errors.copy(), np.zeros(self.coordinates.shape, np.float32)
        for coordinates, gradients, shift in zip(self.coordinates, self.gradients, shifts, strict=True):
            curvatures, pulls, noises, repeats = _sums(self.ids, self.examples, gradients, errors, len(shift))
            if not curvatures.any():
                continue
            features = np.stack([np.ones_like(coordinates), coordinates / (coordinates.std() or 1)]).astype(float)
            normal = (features * curvatures) @ features.T + 1e-6 * curvatures.sum() * np.eye(2)
            line = np.linalg.solve(normal, features @ pulls) @ features
            pulls -= curvatures * line
            # Products of different look-ups of one value show the variance of the true means.
            trust = 1 / (curvatures + 10 * curvatures.sum() / np.count_nonzero(curvatures))
            variance = max((np.square(pulls) - noises) @ trust, 0) / max(
                (np.square(curvatures) - repeats) @ trust, 1e-300
            )
            shift[:] = line + pulls * variance / (curvatures * variance + noises.sum() / curvatures.sum() + 1e-300)
            shift.clip(*LONGEST_SHIFT * coordinates.std() * np.array([-1, 1]), out=shift)
            _add(self.ids, self.examples, gradients, shift, errors)
        return shifts.T @ self.axes

    def add_errors(self, moves: np.ndarray, errors: np.ndarray) -> None:
        """Add to the examples' `errors` what moving each point by `moves` does."""
        for gradients, along in zip(self.gradients, self.axes @ moves.T, strict=True):
            _add(self.ids, self.examples, gradients, along, errors)


@kernel()
def _sums(ids: np.ndarray, examples: np.ndarray, gradients: np.ndarray, errors: np.ndarray, count: int) -> np.ndarray:
    """Per id, the sums of g g, -g e, (g e)^2 and g^4."""
    sums = np.zeros((count, 4))
    for i in range(len(ids)):
        value, gradient = np.uint32(ids[i]), np.float64(gradients[i])
        pull = gradient * errors[examples[i]]
        sums[value, 0] += gradient * gradient
        sums[value, 1] -= pull
        sums[value, 2] += pull * pull
        sums[value, 3] += gradient**4
    return sums.T


@kernel()
def _add(ids: np.ndarray, examples: np.ndarray, gradients: np.ndarray, moves: np.ndarray, errors: np.ndarray) -> None:
    for i in range(len(ids)):
        errors[examples[i]] += gradients[i] * moves[np.uint32(ids[i])]
