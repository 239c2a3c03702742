"""What a method is given, and what it returns."""

import math
from dataclasses import dataclass
from typing import Literal, Protocol, Self

import numpy as np
from torch import Tensor

from effselect.dataset import Dataset, Layout
from effselect.scoring.options import ScoringOptions
from effselect.training.trainer import Trained, Trainer


@dataclass(frozen=True)
class Scores:
    values: np.ndarray
    """float64, one per id of the dataset; higher is more worth a row."""
    hashed_share: float = 0.0
    """How much of a budget goes to hashed rows, which the values without their own then share."""
    starved: "Scores | None" = None
    """Scores to use, with hashed rows, when the budget is too small for the main ranking. Validation picks one."""
    whole_fields: Literal["importance", "count"] | None = None
    """Set where vocabularies are kept or dropped whole, and all ids of one have its score.

    The paper's budget is a share of all fields' `importance`, or of their `count`.
    """
    start: dict[str, Tensor] | None = None
    """Weights of the full model, to be pruned and retrained in place of new ones."""

    @classmethod
    def of_fields(cls, layout: Layout, importance: np.ndarray, budget: Literal["importance", "count"]) -> Self:
        """A vocabulary has the importance of its fields together."""
        summed = np.bincount(layout.field_vocabularies, importance, len(layout.sizes))
        return cls(np.repeat(summed, layout.sizes), whole_fields=budget)


class Method(Protocol):
    """Scores a dataset's values from its training and validation rows. It never reads the test rows."""

    def __call__(self, dataset: Dataset, trainer: Trainer, options: ScoringOptions) -> Scores: ...


class WholeTableMethod(Protocol):
    """Trains a model that keeps every row. `share` is the budget, as a share of the candidates."""

    def __call__(self, dataset: Dataset, trainer: Trainer, options: ScoringOptions, share: float) -> Trained: ...


def fields_for(share: float, fields: int) -> int:
    return min(max(math.ceil(share * fields - 1e-9), 1), fields)
