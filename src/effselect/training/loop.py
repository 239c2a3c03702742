"""The one training loop."""

import time
from dataclasses import replace

import torch

from effselect import progress, ranks
from effselect.dataset import Dataset
from effselect.models.click_model import ClickModel
from effselect.stages import Stage
from effselect.training.calibration import fit_calibration
from effselect.training.device import Device
from effselect.training.evaluation import split_logits
from effselect.training.history import Check, History
from effselect.training.hooks import Hooks, Schedule
from effselect.training.metrics import Outcomes, constant_logloss
from effselect.training.options import PROFILES, TrainingOptions
from effselect.training.stepping import Stepper
from effselect.training.workers import Workers

SNAPSHOTS_PER_CHECK = 8
LARGE_DATA_ROWS = 8_000_000


def train(
    model: ClickModel,
    dataset: Dataset,
    options: TrainingOptions,
    device: Device,
    *,
    seed: int,
    schedule: Schedule,
    hooks: Hooks,
    checkpoint: Stage,
    description: str,
) -> History:
    """Train `model` in place, and leave it with the weights that did best on the validation rows.

    Each epoch is saved as `checkpoint`, and a training that finds one goes on from it.
    """
    model.calibration.copy_(torch.tensor([1.0, 0.0]))
    with device.workers() as workers:
        stepper = Stepper(model, dataset, options, device, workers, hooks, schedule.pace, seed)
        loop, state = _Loop(stepper, dataset, options, device, workers, schedule, hooks), stepper.state
        if stored := checkpoint.load():
            state.load(*stored)
            del stored
        elif schedule.may_stay:
            loop.validate()
        while state.epoch < options.epochs:
            with progress.task(f"{description}, epoch {state.epoch + 1}", len(dataset.train)) as advance:
                if loop.run_epoch(advance):
                    break
            state.epoch += 1
            if state.epoch < options.epochs:
                state.save(checkpoint)
    model.load_state_dict(state.best if schedule.early_stopping else state.average.state_dict())
    if schedule.early_stopping:
        model.calibration.copy_(torch.tensor([state.history.best.scale, state.history.best.shift]))
    return state.history


class _Loop:
    def __init__(
        self,
        stepper: Stepper,
        dataset: Dataset,
        options: TrainingOptions,
        device: Device,
        workers: Workers,
        schedule: Schedule,
        hooks: Hooks,
    ) -> None:
        self.stepper, self.state, self.valid = stepper, stepper.state, dataset.valid
        self.device, self.workers, self.schedule, self.hooks = device, workers, schedule, hooks
        rows, self.is_plain = len(dataset.train), PROFILES[options.profile].is_plain
        self.weight_decay = options.weight_decay_for(rows) * schedule.pace
        self.steps_per_epoch = stepper.steps_per_epoch
        self.checks_per_epoch = 1 if self.is_plain else 4 if rows >= LARGE_DATA_ROWS else 2
        self.constant_logloss = constant_logloss(self.valid.labels, self.valid.weights)

    def run_epoch(self, advance: progress.Advance) -> bool:
        """Whether training is over."""
        state = self.state
        snapshots = min(SNAPSHOTS_PER_CHECK * self.checks_per_epoch, self.steps_per_epoch)
        started = time.perf_counter()
        for done, rows in enumerate(self.stepper.epoch(), 1):
            if self._ends_a_part(done, snapshots):
                state.snapshot(self.weight_decay / snapshots)
            state.history.rows += rows
            advance(rows)
            if self._ends_a_part(done, self.checks_per_epoch):
                self.device.wait()
                state.history.seconds += time.perf_counter() - started
                self.validate()
                if self._should_stop():
                    return True
                started = time.perf_counter()
        return False

    def _should_stop(self) -> bool:
        history = self.state.history
        converged = history.has_stalled() if self.is_plain else history.has_converged(self.constant_logloss)
        is_over = self.state.step >= self.schedule.epochs * self.steps_per_epoch
        return is_over or (self.schedule.early_stopping and converged)

    def _ends_a_part(self, steps: int, parts: int) -> bool:
        return steps * parts // self.steps_per_epoch > (steps - 1) * parts // self.steps_per_epoch

    def validate(self) -> None:
        state, offsets = self.state, self.hooks.offsets
        logits = split_logits(state.average, self.valid, self.device, self.workers)

        def check() -> Check:
            outcomes = Outcomes(logits, self.valid.labels, self.valid.weights)
            scale, shift = (1.0, 0.0) if offsets or self.is_plain else fit_calibration(outcomes)
            outcomes = replace(outcomes, logits=logits * scale + (offsets[1] if offsets else shift))
            epoch = state.step / self.steps_per_epoch
            return Check(state.step, epoch, outcomes.auc(), outcomes.logloss(), scale, shift)

        # Processors may round differently, and all ranks must stop at the same step.
        state.record(ranks.on_first(check))
