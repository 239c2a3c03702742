"""Everything that changes during a training, and its checkpoint."""

import copy
import math
from dataclasses import asdict
from typing import Any

from torch import Tensor

from effselect.checkpoints import Checkpoints
from effselect.models.click_model import ClickModel
from effselect.training.dense_adam import DenseAdam
from effselect.training.history import Check, History
from effselect.training.hooks import Hooks
from effselect.training.row_adam import RowAdam

# The average weighs the n-th snapshot by about n ** (AVERAGING_POWER - 1).
AVERAGING_POWER = 4


class TrainingState:
    """A model in training, its optimisers, a running average of its weights, and the best average so far."""

    def __init__(self, model: ClickModel, hooks: Hooks, rate: float, table_epsilon: float, *, averages: bool) -> None:
        self.model = model
        model.forget_calibration()
        self.average = copy.deepcopy(model) if averages else model
        self.best: dict[str, Tensor] = {}
        self.table_optimiser = RowAdam(model.table, table_epsilon)
        steps = hooks.validation_steps
        validated = dict.fromkeys(steps.weights, steps.learning_rate) if steps else {}
        rates: dict[Tensor, float] = dict.fromkeys(model.parameters(), rate)
        if model.selector and hooks.selector_rate:
            rates |= dict.fromkeys(model.selector.parameters(), hooks.selector_rate)
        self.optimiser = DenseAdam(
            {weight: rates[weight] for weight in rates if weight.requires_grad and weight not in validated}
        )
        self.validation_optimiser = DenseAdam(validated)
        self.history = History()
        self.epoch = self.step = self.snapshots = 0

    def snapshot(self, decay: float) -> None:
        """Decay the table and fold the weights into the average: the only work that touches every row."""
        self.model.table.mul_(math.exp(-decay))
        self.snapshots += 1
        share = AVERAGING_POWER / (self.snapshots + AVERAGING_POWER - 1)
        for mean, weights in zip(self.average.state_dict().values(), self.model.state_dict().values(), strict=True):
            mean.lerp_(weights, share)

    def record(self, check: Check) -> None:
        """Note how the average did, and keep it if it is the best."""
        self.history.checks.append(check)
        if self.history.best is check:
            self.best.clear()
            self.best |= {name: weights.clone() for name, weights in self.average.state_dict().items()}

    def save(self, checkpoints: Checkpoints, name: str) -> None:
        counters = {"epoch": self.epoch, "step": self.step, "snapshots": self.snapshots}
        checkpoints.save(name, self._tensors(), counters | asdict(self.history))

    def load(self, tensors: dict[str, Tensor], stored: dict[str, Any]) -> None:
        self.best = copy.deepcopy(self.model.state_dict())
        for name, tensor in self._tensors().items():
            tensor.copy_(tensors[name])
        self.epoch, self.step, self.snapshots = stored["epoch"], stored["step"], stored["snapshots"]
        self.history = History.from_dict(stored)

    def _tensors(self) -> dict[str, Tensor]:
        groups = {
            "model": self.model.state_dict().values(),
            "average": () if self.average is self.model else self.average.state_dict().values(),
            "best": self.best.values(),
            "adam": [self.table_optimiser.moments, *self.optimiser.tensors, *self.validation_optimiser.tensors],
        }
        return {f"{group}.{n}": tensor for group, tensors in groups.items() for n, tensor in enumerate(tensors)}
