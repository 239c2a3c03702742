"""What a method is given, and what it returns."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from effselect.dataset import Dataset
from effselect.scoring.options import ScoringOptions
from effselect.training.trainer import Trainer


@dataclass(frozen=True)
class Scores:
    values: np.ndarray
    """float64, one per id of the dataset; higher is more worth a row."""
    hashed_share: float = 0.0
    """How much of a budget goes to hashed rows, which the values without their own then share."""
    starved: "Scores | None" = None
    """A second way to spend a budget that holds too little of the first's gain. Validation picks one."""


class Method(Protocol):
    """Scores a dataset's values from its training and validation rows. It never reads the test rows."""

    def __call__(self, dataset: Dataset, trainer: Trainer, options: ScoringOptions) -> Scores: ...
