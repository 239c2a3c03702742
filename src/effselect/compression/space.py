"""A vocabulary's vectors in the space where moving one costs its weight times the squared distance."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from effselect.compression.sensitivity import Occurrences, Sensitivities
from effselect.compression.traffic import future_traffic, unknown_ids

# Gradients tell only of small moves, and a long one in a direction that they ignore still changes a network's output.
# So every direction costs at least this share of the mean one.
LEAST_COST = 0.03
# A value's look-ups are taken to be as sensitive as its vocabulary's, as surely as this many of its own would show.
PRIOR_LOOK_UPS = 2
METRIC_LOOK_UPS = 20_000
ALL = slice(None)


@dataclass(frozen=True)
class Space:
    """Arrays are per id of one vocabulary. The expected loss is half the sum of weights times squared distances."""

    whitening: np.ndarray
    """`[columns, columns]`, lower triangular: a vector times this is a point."""
    points: np.ndarray
    weights: np.ndarray
    may_code: np.ndarray
    """False for OOV and hashed rows, which have no key, and for padding, which has no weight either."""

    @classmethod
    def of(
        cls,
        vectors: np.ndarray,
        vocabulary: int,
        ids: slice,
        passes: tuple[Sensitivities, Sensitivities],
        is_value: np.ndarray,
        is_padding: np.ndarray,
    ) -> Self:
        """`passes` are over the training rows and the held-out ones."""
        gradients = np.concatenate([_some(each.occurrences[vocabulary], is_padding) for each in passes], dtype=float)
        metric, identity = gradients.T @ gradients, np.eye(vectors.shape[1])
        metric = metric / (metric.trace() or 1) + LEAST_COST / len(metric) * identity
        whitening = np.linalg.cholesky(metric)
        points = vectors @ whitening.astype(np.float32)

        train, held_out = passes
        is_unknown, look_ups = unknown_ids(*passes, ids, is_value), train.counts[ids] + held_out.counts[ids]
        # Held-out rows may also judge, so they say nothing of any other single id.
        counts = train.counts[ids] + held_out.counts[ids] * is_unknown
        squares = train.squares[ids] + held_out.squares[ids] * is_unknown
        usual = sum(each.squares[ids] @ ~is_padding for each in passes) / max(look_ups @ ~is_padding, 1)
        per_look_up = (squares + PRIOR_LOOK_UPS * usual) / (counts + PRIOR_LOOK_UPS)
        # A chance hit takes an unknown value far away, to where the model is as sensitive as for any other.
        per_look_up[~is_value] = np.maximum(per_look_up[~is_value], usual)
        distances = np.square(points - points.mean(0)).sum(1)
        weights = future_traffic(*passes, ids, is_unknown, distances) * per_look_up * ~is_padding
        return cls(whitening, points, weights + 1e-30 * is_value, is_value & ~is_padding)

    @cached_property
    def centre(self) -> np.ndarray:
        return weighted_mean(self.points, self.weights)

    @cached_property
    def axes(self) -> np.ndarray:
        """`[axes, columns]`, from that with the most at stake down."""
        return principal_axes(self.points - self.centre, self.weights)[0]

    @cached_property
    def stakes(self) -> np.ndarray:
        """What it would cost to give each value the centre."""
        offsets = self.points - self.centre
        return self.weights * np.einsum("ic,ic->i", offsets, offsets)

    def coordinates(self, ids: np.ndarray | slice = ALL, axes: int | None = None) -> np.ndarray:
        """From the centre, along the first so many axes."""
        return (self.points[ids] - self.centre) @ self.axes[:axes].T

    @cached_property
    def _unwhitening(self) -> np.ndarray:
        return np.linalg.inv(self.whitening)

    def vectors_at(self, points: np.ndarray) -> np.ndarray:
        return points @ self._unwhitening


def _some(occurrences: Occurrences, is_padding: np.ndarray) -> np.ndarray:
    """Enough of the gradients for a metric."""
    spread = slice(None, None, 1 + len(occurrences.ids) // METRIC_LOOK_UPS)
    return occurrences.gradients(spread)[~is_padding[occurrences.ids[spread]]]


def weighted_mean(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (weights / (weights.sum() or 1)).astype(np.float32) @ points


def principal_axes(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`[axes, columns]`, and the weighted sum of squares along each, largest first. The points are about 0."""
    total = weights.sum() or 1
    energies, axes = np.linalg.eigh((points.T @ (points * (weights / total).astype(np.float32)[:, None])).astype(float))
    return axes.T[::-1].astype(np.float32), np.maximum(energies[::-1], 0) * total


def importance_sample(energies: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """About `most` places, and how many values each stands for. Those with the most at stake are all among them."""
    if len(energies) <= most:
        return np.arange(len(energies)), np.ones(len(energies))
    chances = np.sqrt(energies) + 1e-30
    for _ in range(4):
        chances = np.minimum(chances * (most / chances.sum()), 1)
    places = np.flatnonzero(np.diff(np.floor(chances.cumsum() + 0.5), prepend=0))
    return places, 1 / chances[places]
