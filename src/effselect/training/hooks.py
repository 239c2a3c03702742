"""How a method shapes a training without a loop of its own."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from effselect.dataset import Split
from effselect.models.selector import StepContext


@dataclass(frozen=True)
class Schedule:
    """The default trains a new model. The rest is for going on from trained weights."""

    pace: float = 1.0
    """Multiplies the learning rates and the weight decay."""
    epochs: float = math.inf
    """Stop at the first validation that reaches this."""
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
    penalty: Callable[[StepContext], Tensor] | None = None
    """Added to each step's mean loss."""
    selector_rate: float | None = None
    """The learning rate of the selector's weights, where it is not the backbone's."""
    validation_steps: ValidationSteps | None = None
