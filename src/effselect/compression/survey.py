"""All that planning needs to know of a model, from one run forwards and backwards over its examples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from effselect import ranks
from effselect.compression.rescaling import rescaling_moves
from effselect.compression.sensitivity import Sensitivities, sensitivities
from effselect.compression.space import Space
from effselect.compression.vocabularies import JoinedTables
from effselect.dataset.metrics import Outcomes
from effselect.learners.protocol import Learner
from effselect.selection.differences import Reference

# 100 MB of gradients. More would only let rarer values make up for each other's errors.
SAMPLE_NUMBERS = 50_000_000
# Shares of a rescaling, which are tried in turn: gradients can overrate a long move.
STEPS = (1, 0.5, 0.25)


@dataclass(frozen=True)
class Survey:
    joined: JoinedTables
    train: Sensitivities
    held_out: Sensitivities
    spaces: Sequence[Space]
    """Per vocabulary."""
    improved: Learner[Any] | None = None
    """The model whose points the spaces hold, where that is not the one that was surveyed."""

    @classmethod
    def of(
        cls,
        learner: Learner[Any],
        train: Any,
        held_out: Any,
        padding: np.ndarray,
        head_weights: np.ndarray,
        unknown_shares: np.ndarray | None = None,
    ) -> Self:
        """`unknown_shares` are the least look-ups of OOV per example to reckon with, by vocabulary."""
        layout, joined = learner.layout, JoinedTables(learner.layout, learner.tables())
        passes = (
            sensitivities(learner, train, joined, head_weights, SAMPLE_NUMBERS),
            sensitivities(learner, held_out, joined, head_weights, SAMPLE_NUMBERS // 2),
        )
        if unknown_shares is not None:
            counts = passes[1].counts
            counts[layout.starts] = np.maximum(counts[layout.starts], unknown_shares * passes[1].rows)
        is_value, spaces = layout.value_mask(), []
        for number in range(len(layout.sizes)):
            ids = joined.ids_of(number)
            spaces.append(Space.of(joined.vectors(number), number, ids, passes, is_value[ids], padding[ids]))
        return cls(joined, *passes, spaces)

    def rescaled(self, learner: Learner[Any], held_out: Any) -> Self:
        """With the vectors that the held-out labels favour, if the real model bears that out for every head."""
        counts = [self.train.counts[self.joined.ids_of(number)] for number in range(len(self.spaces))]
        if (moves := ranks.on_first(lambda: rescaling_moves(self.spaces, counts, self.held_out))) is None:
            return self
        before = learner.predict(held_out).heads
        for step in STEPS:
            # Added to the vectors themselves, so that padding stays exact.
            vectors = [
                self.joined.vectors(number) + step * space.vectors_at(move).astype(np.float32)
                for number, (space, move) in enumerate(zip(self.spaces, moves, strict=True))
            ]
            improved = learner.with_vectors(self.joined.weights_of(vectors))
            if ranks.on_first(partial(_has_gained, before, improved.predict(held_out).heads)):
                moved = zip(self.spaces, moves, strict=True)
                return replace(
                    self, spaces=[replace(s, points=s.points + step * move) for s, move in moved], improved=improved
                )
        return self


def _has_gained(before: Sequence[Outcomes], after: Sequence[Outcomes]) -> bool:
    """Whether the labels show every head to have gained at least half of what it expects, by each metric."""
    for full, improved in zip(before, after, strict=True):
        if not np.isfinite(improved.outputs).all():
            return False
        if full.row_weights().any():
            reference = Reference(full, is_labelled=True, improved=improved)
            for compare in (reference.loss_rise, reference.auc_drop)[: 1 + full.head.is_label]:
                change = compare(improved)
                if (change.measured or 0) > min(change.expected / 2, 0):
                    return False
    return True
