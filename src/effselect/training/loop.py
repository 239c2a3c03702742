"""The one training loop."""

import time
from statistics import fmean

import numpy as np
import torch

from effselect import progress, ranks
from effselect.checkpoints import Checkpoints
from effselect.dataset.metrics import Predictions
from effselect.training.calibration import fit_calibration
from effselect.training.evaluation import split_outputs
from effselect.training.history import Check, History
from effselect.training.hooks import Schedule
from effselect.training.options import PROFILES
from effselect.training.stepping import Stepper

# Weight decay and averaging visit the whole table, so they happen only this often.
SNAPSHOTS_PER_CHECK = 8
# From here on, a model is often at its best within its first epoch, so it is validated more often.
LARGE_DATA_ROWS = 8_000_000


def last_epoch_of(name: str) -> str:
    """The name of an unfinished training's checkpoint."""
    return f"{name}, last epoch"


class TrainingLoop:
    def __init__(self, stepper: Stepper, schedule: Schedule) -> None:
        self.stepper, self.state, self.schedule = stepper, stepper.state, schedule
        self.valid, rows = stepper.dataset.valid, len(stepper.dataset.train)
        self.is_plain = PROFILES[stepper.options.profile].is_plain
        self.weight_decay = stepper.options.weight_decay_for(rows) * schedule.pace
        self.checks_per_epoch = 1 if self.is_plain else 4 if rows >= LARGE_DATA_ROWS else 2
        self.head_weights = stepper.dataset.train.targets.head_weights()
        self.constant_loss = self._loss(Predictions.constant(self.valid.targets))

    def run(self, checkpoints: Checkpoints, name: str) -> History:
        """Train the model in place, and leave it with the weights that did best on the validation rows.

        Each epoch is saved, and a training that finds such a checkpoint goes on from it.
        """
        state, model, epochs = self.state, self.state.model, self.stepper.options.epochs
        if stored := checkpoints.load(last_epoch_of(name)):
            state.load(*stored)
            del stored
        while state.epoch < epochs:
            description = f"Training the {name}, epoch {state.epoch + 1}"
            with progress.task(description, len(self.stepper.dataset.train)) as advance:
                if self._run_epoch(advance):
                    break
            state.epoch += 1
            if state.epoch < epochs:
                state.save(checkpoints, last_epoch_of(name))
        model.load_state_dict(state.best if self.schedule.early_stopping else state.average.state_dict())
        if self.schedule.early_stopping:
            model.calibration.copy_(torch.tensor([state.history.best.scale, state.history.best.shift]))
        return state.history

    def _run_epoch(self, advance: progress.Advance) -> bool:
        """Whether training is over."""
        state = self.state
        snapshots = min(SNAPSHOTS_PER_CHECK * self.checks_per_epoch, self.stepper.steps_per_epoch)
        started = time.perf_counter()
        for done, rows in enumerate(self.stepper.epoch(), 1):
            if self._ends_a_part(done, snapshots):
                state.snapshot(self.weight_decay / snapshots)
            state.history.rows += rows
            advance(rows)
            if self._ends_a_part(done, self.checks_per_epoch):
                self.stepper.device.wait()
                state.history.seconds += time.perf_counter() - started
                self._validate()
                if self._should_stop():
                    return True
                started = time.perf_counter()
        return False

    def _should_stop(self) -> bool:
        history = self.state.history
        converged = history.has_stalled() if self.is_plain else history.has_converged(self.constant_loss)
        is_over = self.state.step >= self.schedule.epochs * self.stepper.steps_per_epoch
        return is_over or (self.schedule.early_stopping and converged)

    def _ends_a_part(self, steps: int, parts: int) -> bool:
        """Whether this step is the last of one of an epoch's equal parts."""
        per_epoch = self.stepper.steps_per_epoch
        return steps * parts // per_epoch > (steps - 1) * parts // per_epoch

    def _validate(self) -> None:
        state, targets = self.state, self.valid.targets
        unchanged = state.model.calibration.cpu().numpy()
        outputs = split_outputs(state.average, self.valid, self.stepper.device, self.stepper.workers)

        def check() -> Check:
            is_calibrated = targets.offsets is None and not self.is_plain
            scale, shift = fit_calibration(Predictions(outputs, targets)) if is_calibrated else unchanged
            predictions = Predictions(outputs * scale + shift, targets)
            aucs = [outcomes.auc() for outcomes in predictions.heads if outcomes.head.is_label]
            epoch, auc = state.step / self.stepper.steps_per_epoch, fmean(aucs) if aucs else None
            return Check(state.step, epoch, auc, self._loss(predictions), scale.tolist(), shift.tolist())

        # Processors may round differently, and all ranks must stop at the same step.
        state.record(ranks.on_first(check))

    def _loss(self, predictions: Predictions) -> float:
        return float(np.mean([outcomes.loss() for outcomes in predictions.heads] * self.head_weights))
