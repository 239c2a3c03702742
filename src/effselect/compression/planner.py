"""From a price for a bit to a plan. Making one runs no model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from effselect.compression.compensation import Compensator
from effselect.compression.plan import CodedVocabulary, Plan
from effselect.compression.sensitivity import sensitivities
from effselect.compression.space import Space, importance_sample, principal_axes, weighted_mean
from effselect.compression.vocabularies import JoinedTables
from effselect.learners.protocol import Learner

Coder = Callable[[Space, np.ndarray, float], tuple[CodedVocabulary, np.ndarray]]
"""From a vocabulary's space, its target points and a price, to codes and the points that they give."""

# At a price of 1, coding a coordinate leaves about this error, and one that is smaller is not coded at all.
ERROR_LEVEL = 1.4
ESTIMATED_VALUES = 1000
# 100 MB of gradients. More would only let rarer values make up for each other's errors.
SAMPLE_NUMBERS = 50_000_000


@dataclass(frozen=True)
class Planner:
    coder: Coder
    starts: np.ndarray
    """Each vocabulary's first id."""
    spaces: Sequence[Space]
    compensators: Sequence[Compensator]
    examples: int
    """How many the compensators know."""

    @classmethod
    def of(
        cls,
        learner: Learner[Any],
        train: Any,
        held_out: Any,
        padding: np.ndarray,
        head_weights: np.ndarray,
        coder: Coder,
    ) -> Self:
        """It runs the model forwards and backwards over both sets of examples."""
        layout, joined = learner.layout, JoinedTables(learner.layout, learner.tables())
        passes = (
            sensitivities(learner, train, joined, head_weights, SAMPLE_NUMBERS),
            sensitivities(learner, held_out, joined, head_weights, SAMPLE_NUMBERS // 16),
        )
        is_value, spaces = layout.value_mask(), []
        for number in range(len(layout.sizes)):
            ids = joined.ids_of(number)
            spaces.append(Space.of(joined.vectors(number), number, ids, passes, is_value[ids], padding[ids]))
        compensators = list(map(Compensator.of, spaces, passes[0].occurrences))
        return cls(coder, layout.starts, spaces, compensators, passes[0].examples)

    def plan(self, price: float) -> Plan:
        """The vocabularies with the least at stake per value go first: they lose the most, and pay most to mend it."""
        coded, errors = {}, np.zeros(self.examples, np.float32)
        for number in sorted(range(len(self.spaces)), key=lambda number: self.spaces[number].mean_stake):
            space, compensator = self.spaces[number], self.compensators[number]
            targets = space.points + compensator.shifts(errors) if errors.any() else space.points
            vocabulary, reached = self.coder(space, targets, price)
            compensator.add_errors(reached - space.points, errors)
            coded[number] = replace(vocabulary, ids=vocabulary.ids + self.starts[number])
        return Plan([coded[number] for number in sorted(coded)])

    def price_for(self, loss: float) -> float:
        """A first guess at the price whose plan loses this much, by reverse water-filling."""
        energies, copies = map(np.concatenate, zip(*map(_energies, self.spaces), strict=True))
        order = energies.argsort()
        energies, copies = energies[order], copies[order]
        losses = ((energies * copies).cumsum() + energies * (copies.sum() - copies.cumsum())) / 2
        return max(float(np.interp(loss, losses, energies)), 1e-30) / ERROR_LEVEL


def _energies(space: Space) -> tuple[np.ndarray, np.ndarray]:
    """For a sample of values, what each coordinate has at stake, and how many it stands for."""
    points = space.points - weighted_mean(space.points, space.weights)
    sample, copies = importance_sample(space.weights * np.square(points).sum(1), ESTIMATED_VALUES)
    points, weights = points[sample], space.weights[sample]
    squares = np.square(points @ principal_axes(points, weights * copies)[0].T)
    return (weights[:, None] * squares).ravel(), copies.repeat(points.shape[1])
