"""Everything that changes during a training, and its checkpoint."""

import copy
import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam

from effselect.files import load_tensors, save_tensors
from effselect.models.click_model import ClickModel
from effselect.training.history import Check, History
from effselect.training.row_adam import BETAS, RowAdam, RowGradients
from effselect.training.workers import Workers

# The average weighs the n-th snapshot by about n ** (AVERAGING_POWER - 1).
AVERAGING_POWER = 4
TABLE_RATE_MULTIPLE = 25


class Gradients(NamedTuple):
    weights: Sequence[Tensor]
    """One for each of `TrainingState.weights`."""
    rows: RowGradients | None = None


class TrainingState:
    """A model in training, its optimisers, a running average of its weights, and the best average so far."""

    def __init__(self, model: ClickModel, table_epsilon: float) -> None:
        self.model = model
        self.average = copy.deepcopy(model)
        self.best = copy.deepcopy(model.state_dict())
        self.table_optimiser = RowAdam(model.table, table_epsilon)
        self.weights: list[Tensor] = [weights for weights in model.parameters() if weights.requires_grad]
        self._first_moments = [torch.zeros_like(weights) for weights in self.weights]
        self._second_moments = [torch.zeros_like(weights) for weights in self.weights]
        self._adam_steps = [weights.new_zeros(()) for weights in self.weights]
        self.history = History()
        self.epoch = self.step = self.snapshots = 0

    @torch.no_grad()
    def update(self, parts: Sequence[Gradients], learning_rate: float, workers: Workers) -> None:
        """One optimiser step on the sum of the parts."""
        self.step += 1
        rows = [part.rows for part in parts if part.rows]
        self.table_optimiser.step(rows, learning_rate * TABLE_RATE_MULTIPLE, self.step, workers)
        gradients = [reduce(torch.add, each) for each in zip(*(part.weights for part in parts), strict=True)]
        # The functional form: the Adam class imports the compiler stack, which takes over a second.
        adam(
            self.weights,
            gradients,
            self._first_moments,
            self._second_moments,
            [],
            self._adam_steps,
            fused=True,
            amsgrad=False,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=learning_rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )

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
            for name, weights in self.average.state_dict().items():
                self.best[name].copy_(weights)

    def save(self, path: Path) -> None:
        counters = {"epoch": self.epoch, "step": self.step, "snapshots": self.snapshots}
        save_tensors(path, self._tensors(), json.dumps(counters | asdict(self.history)))

    def load(self, path: Path) -> None:
        tensors, note = load_tensors(path)
        for name, tensor in self._tensors().items():
            tensor.copy_(tensors[name])
        stored = json.loads(note)
        self.epoch, self.step, self.snapshots = stored["epoch"], stored["step"], stored["snapshots"]
        self.history = History.from_dict(stored)

    def _tensors(self) -> dict[str, Tensor]:
        groups = {
            "model": self.model.state_dict().values(),
            "average": self.average.state_dict().values(),
            "best": self.best.values(),
            "adam": [
                self.table_optimiser.moments,
                *self._first_moments,
                *self._second_moments,
                *self._adam_steps,
            ],
        }
        return {f"{group}.{n}": tensor for group, tensors in groups.items() for n, tensor in enumerate(tensors)}
