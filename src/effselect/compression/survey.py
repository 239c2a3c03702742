"""All that planning needs to know of a model, from one run forwards and backwards over its examples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from effselect import ranks
from effselect.compression.rescaling import rescaling_moves
from effselect.compression.sensitivity import Sensitivities, sensitivities
from effselect.compression.space import Space
from effselect.compression.vocabularies import JoinedTables
from effselect.dataset.metrics import Outcomes
from effselect.learners.protocol import Learner

# 100 MB of gradients. More would only let rarer values make up for each other's errors.
SAMPLE_NUMBERS = 50_000_000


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
        cls, learner: Learner[Any], train: Any, held_out: Any, padding: np.ndarray, head_weights: np.ndarray
    ) -> Self:
        layout, joined = learner.layout, JoinedTables(learner.layout, learner.tables())
        passes = (
            sensitivities(learner, train, joined, head_weights, SAMPLE_NUMBERS),
            sensitivities(learner, held_out, joined, head_weights, SAMPLE_NUMBERS // 2),
        )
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
        pairs = list(zip(self.spaces, moves, strict=True))
        # Added to the vectors themselves, so that padding stays exact.
        vectors = [
            self.joined.vectors(n) + space.vectors_at(move).astype(np.float32) for n, (space, move) in enumerate(pairs)
        ]
        improved = learner.with_vectors(self.joined.weights_of(vectors))
        before, after = (model.predict(held_out).heads for model in (learner, improved))
        if not ranks.on_first(lambda: all(map(_is_no_worse, before, after))):
            return self
        return replace(
            self, spaces=[replace(space, points=space.points + move) for space, move in pairs], improved=improved
        )


def _is_no_worse(before: Outcomes, after: Outcomes) -> bool:
    return after.loss() <= before.loss() and (not before.head.is_label or after.auc() >= before.auc())
