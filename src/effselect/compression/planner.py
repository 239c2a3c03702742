"""From a price for a bit to a plan. Making one runs no model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from effselect.compression.compensation import Compensator
from effselect.compression.plan import CodedVocabulary, Plan
from effselect.compression.space import Space, importance_sample
from effselect.compression.survey import Survey

Coder = Callable[[Space, np.ndarray, float], tuple[CodedVocabulary, np.ndarray]]
"""From a vocabulary's space, its target points and a price, to codes and the points that they give."""

# At a price of 1, coding a coordinate leaves about this error, and one that is smaller is not coded at all.
ERROR_LEVEL = 1.4
ESTIMATED_VALUES = 1000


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
    def of(cls, survey: Survey, coder: Coder) -> Self:
        compensators = list(map(Compensator.of, survey.spaces, survey.train.occurrences))
        return cls(coder, survey.joined.layout.starts, survey.spaces, compensators, survey.train.examples)

    def plan(self, price: float) -> Plan:
        """The vocabularies with the least at stake per value go first: they lose the most, and pay most to mend it."""
        coded, errors = {}, np.zeros(self.examples, np.float32)
        for number in sorted(range(len(self.spaces)), key=lambda number: self.spaces[number].stakes.mean()):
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
    sample, copies = importance_sample(space.stakes, ESTIMATED_VALUES)
    squares = np.square(space.coordinates(sample))
    return (space.weights[sample, None] * squares).ravel(), copies.repeat(squares.shape[1])
