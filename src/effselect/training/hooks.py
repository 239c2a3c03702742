"""How a method shapes a training without a loop of its own."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from effselect.dataset import Split
from effselect.models.gate import Moment


@dataclass(frozen=True)
class Schedule:
    """The default trains a new model. The rest is for going on from trained weights."""

    pace: float = 1.0
    """Multiplies the learning rates and the weight decay."""
    epochs: float = math.inf
    """Stop at the first validation that reaches this."""
    may_stay: bool = False
    """Whether the starting weights count among those that the best is chosen from."""
    early_stopping: bool = True
    """Without it, the last weights are kept, uncalibrated, and the validation rows decide nothing."""


@dataclass(frozen=True)
class ValidationSteps:
    """Weights that learn from validation batches alone, before every `every`-th training step."""

    weights: Sequence[Tensor]
    learning_rate: float
    every: int = 1
    from_epoch: float = 0
    rows: Split | None = None
    """Held-out rows other than the dataset's, for weights that could memorise those that stop the training."""


@dataclass(frozen=True)
class Hooks:
    penalty: Callable[[Moment], Tensor] | None = None
    """Added to each step's mean loss."""
    gate_rate: float | None = None
    """The learning rate of the gate's weights, where it is not the backbone's."""
    validation_steps: ValidationSteps | None = None
    offsets: tuple[np.ndarray, np.ndarray] | None = None
    """Logits for the training and the validation rows, to which the model's own are added."""
    targets: np.ndarray | None = None
    """A probability for each training row, to learn in place of its label."""
