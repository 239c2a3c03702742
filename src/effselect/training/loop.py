"""The one training loop."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from effselect import progress
from effselect.dataset import Dataset
from effselect.models.click_model import ClickModel
from effselect.training.calibration import fit_calibration
from effselect.training.device import Device
from effselect.training.evaluation import split_logits
from effselect.training.history import Check, History
from effselect.training.id_dropout import IdDropout
from effselect.training.metrics import Outcomes, constant_logloss
from effselect.training.options import TrainingOptions
from effselect.training.row_adam import RowGradients
from effselect.training.state import Gradients, TrainingState
from effselect.training.workers import Workers

# Adam's epsilon for the table, in units of one row's gradient. Being large, it keeps
# a value seen a few times from moving as far as one with real evidence.
TABLE_EPSILON = 0.05
# A pass with less work than this, in multiplications, takes longer to hand to a thread than to do.
MIN_PASS_WORK = 100_000_000
WORK_PER_CELL = 4000
SNAPSHOTS_PER_CHECK = 8
LARGE_DATA_ROWS = 8_000_000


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
class Hooks:
    """What a method may add to the loop."""

    penalty: Callable[[], Tensor] | None = None
    """Added to each step's mean loss."""
    before_step: Callable[[int], None] | None = None
    """Called with the number of steps taken, for example to step on a validation batch."""
    offsets: tuple[np.ndarray, np.ndarray] | None = None
    """Logits for the training and the validation rows, to which the model's own are added."""


def train(
    model: ClickModel,
    dataset: Dataset,
    options: TrainingOptions,
    device: Device,
    *,
    seed: int = 0,
    schedule: Schedule | None = None,
    hooks: Hooks | None = None,
    checkpoint: Path | None = None,
    description: str = "Training",
) -> History:
    """Train `model` in place, and leave it with the weights that did best on the validation rows.

    With `checkpoint`, each epoch is saved there, and a training that finds the file goes on from it.
    """
    schedule = schedule or Schedule()
    model.calibration.copy_(torch.tensor([1.0, 0.0]))
    with device.workers() as workers:
        loop = _Loop(model.to(device.place), dataset, options, device, workers, schedule, hooks or Hooks())
        state = loop.state
        if checkpoint and checkpoint.exists():
            state.load(checkpoint)
        elif schedule.may_stay:
            loop.validate()
        while state.epoch < options.epochs:
            with progress.task(f"{description}, epoch {state.epoch + 1}", len(dataset.train)) as advance:
                if loop.run_epoch(np.random.default_rng([seed, state.epoch]), advance):
                    break
            state.epoch += 1
            if checkpoint and state.epoch < options.epochs:
                state.save(checkpoint)
    model.load_state_dict(state.best if schedule.early_stopping else state.average.state_dict())
    if schedule.early_stopping:
        model.calibration.copy_(torch.tensor([state.history.best.scale, state.history.best.shift]))
    return state.history


class _Loop:
    def __init__(
        self,
        model: ClickModel,
        dataset: Dataset,
        options: TrainingOptions,
        device: Device,
        workers: Workers,
        schedule: Schedule,
        hooks: Hooks,
    ) -> None:
        self.train, self.valid = dataset.train, dataset.valid
        self.device, self.workers, self.schedule, self.hooks = device, workers, schedule, hooks
        rows = len(self.train)
        self.batch_size = min(options.batch_size_for(rows), rows)
        self.learning_rate = options.learning_rate_for(rows) * schedule.pace
        self.weight_decay = options.weight_decay_for(rows) * schedule.pace
        self.steps_per_epoch = -(-rows // self.batch_size)
        self.checks_per_epoch = 4 if rows >= LARGE_DATA_ROWS else 2
        mean_weight = 1.0 if self.train.weights is None else float(self.train.weights.mean(dtype=float))
        self.loss_scale = 1 / (self.batch_size * mean_weight)
        row_work = model.parameter_count - model.table.numel() + WORK_PER_CELL * len(dataset.layout.fields)
        self.min_pass_rows = min(max(MIN_PASS_WORK // row_work, 1), device.pass_rows // 2)
        self.dropout = IdDropout(dataset, options.id_dropout)
        self.constant_logloss = constant_logloss(self.valid.labels, self.valid.weights)
        self.state = TrainingState(model, TABLE_EPSILON / self.batch_size)

    def run_epoch(self, random: np.random.Generator, advance: progress.Advance) -> bool:
        """Whether training is over."""
        state = self.state
        snapshots = min(SNAPSHOTS_PER_CHECK * self.checks_per_epoch, self.steps_per_epoch)
        started = time.perf_counter()
        for done, rows in enumerate(self.train.shuffled_rows(self.batch_size, random), 1):
            self._step(rows, random)
            if self._ends_a_part(done, snapshots):
                state.snapshot(self.weight_decay / snapshots)
            state.history.rows += len(rows)
            advance(len(rows))
            if self._ends_a_part(done, self.checks_per_epoch):
                self.device.wait()
                state.history.seconds += time.perf_counter() - started
                self.validate()
                if self._should_stop():
                    return True
                started = time.perf_counter()
        return False

    def _should_stop(self) -> bool:
        converged = self.schedule.early_stopping and self.state.history.has_converged(self.constant_logloss)
        return converged or self.state.step >= self.schedule.epochs * self.steps_per_epoch

    def _ends_a_part(self, steps: int, parts: int) -> bool:
        return steps * parts // self.steps_per_epoch > (steps - 1) * parts // self.steps_per_epoch

    def _step(self, rows: np.ndarray, random: np.random.Generator) -> None:
        if self.hooks.before_step:
            self.hooks.before_step(self.state.step)
        rounds = -(-len(rows) // (self.device.pass_rows * self.workers.count))
        count = max(min(rounds * self.workers.count, len(rows) // self.min_pass_rows), 1)
        passes = zip(np.array_split(rows, count), random.spawn(count), strict=True)
        parts = self.workers.run(lambda work: self._gradients(*work), list(passes))
        if self.hooks.penalty:
            parts.append(
                Gradients(torch.autograd.grad(self.hooks.penalty(), self.state.weights, materialize_grads=True))
            )
        self.state.update(parts, self.learning_rate, self.workers)

    def _gradients(self, rows: np.ndarray, random: np.random.Generator) -> Gradients:
        model, batch = self.state.model, self.train.batch(rows)
        self.dropout.apply(batch.ids, random)
        vectors = model.look_up(batch).requires_grad_()
        with self.device.autocast():
            logits = model.backbone(vectors)
        predicted = logits.detach()
        if self.hooks.offsets:
            predicted = predicted + model.tensor(self.hooks.offsets[0][batch.rows])
        # The gradient of the logloss for each logit.
        errors = (predicted.sigmoid() - model.tensor(self.train.labels[batch.rows])) * self.loss_scale
        if self.train.weights is not None:
            errors *= model.tensor(self.train.weights[batch.rows])
        # Passing `errors` as the outputs' gradient would import SymPy, for a check of shapes.
        for_vectors, *for_weights = torch.autograd.grad(logits.dot(errors), [vectors, *self.state.weights])
        return Gradients(for_weights, RowGradients(batch.ids, model.per_occurrence(batch, for_vectors)))

    def validate(self) -> None:
        state = self.state
        logits = split_logits(state.average, self.valid, self.device, self.workers)
        outcomes = Outcomes(logits, self.valid.labels, self.valid.weights)
        scale, shift = (1.0, 0.0) if self.hooks.offsets else fit_calibration(outcomes)
        outcomes = replace(outcomes, logits=logits * scale + (self.hooks.offsets[1] if self.hooks.offsets else shift))
        epoch = state.step / self.steps_per_epoch
        state.record(Check(state.step, epoch, outcomes.auc(), outcomes.logloss(), scale, shift))
