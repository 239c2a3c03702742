"""One step of training: a batch cut into micro-batches, their gradients, and the updates."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise, repeat

import numpy as np
import torch
from torch import Tensor

from effselect import ranks
from effselect.dataset import Dataset, Split
from effselect.models.click_model import ClickModel
from effselect.models.selector import StepContext
from effselect.models.tensors import Array, gather_rows, weighted_gradients
from effselect.training.device import Device
from effselect.training.feeds import Feed, feed_of
from effselect.training.gradients import Gradients, total
from effselect.training.hooks import Hooks
from effselect.training.id_dropout import IdDropout
from effselect.training.options import PROFILES, TrainingOptions
from effselect.training.row_adam import RowGradients
from effselect.training.state import TrainingState
from effselect.training.workers import Workers

# A micro-batch with less work than this, in multiplications, takes longer to hand to a thread than to do.
MIN_MICRO_BATCH_WORK = 100_000_000
WORK_PER_CELL = 4000


class Stepper:
    def __init__(
        self,
        model: ClickModel,
        dataset: Dataset,
        options: TrainingOptions,
        device: Device,
        workers: Workers,
        hooks: Hooks,
        pace: float,
        seed: int,
    ) -> None:
        self.dataset, self.options, self.device, self.workers = dataset, options, device, workers
        self._hooks, self._seed = hooks, seed
        rows, self._profile = len(dataset.train), PROFILES[options.profile]
        self._batch_size = min(options.batch_size_for(rows), rows)
        self._learning_rate = options.learning_rate_for(rows) * pace
        self.steps_per_epoch = options.steps_per_epoch(rows)
        row_work = sum(weight.numel() for weight in model.backbone.parameters()) + WORK_PER_CELL * len(
            dataset.layout.fields
        )
        self._min_micro_batch_rows = min(max(MIN_MICRO_BATCH_WORK // row_work, 1), device.micro_batch_rows // 2)
        self.state = TrainingState(
            model,
            hooks,
            self._learning_rate,
            self._profile.table_epsilon / self._batch_size,
            averages=not self._profile.is_plain,
        )
        dropout = None if self._profile.is_plain and not options.id_dropout else IdDropout(dataset, options.id_dropout)
        targets = dataset.train.targets
        # These give each head's gradients one standard deviation, however rare its positives or its rows are.
        scales = np.sqrt(targets.head_weights() / targets.known_shares())
        self._head_scales = model.tensor((scales / scales.mean()).astype(np.float32))
        self._training = feed_of(dataset.train, device.place, dropout)
        self._held_out = (hooks.validation_steps and hooks.validation_steps.rows) or dataset.valid
        self._validation = feed_of(self._held_out, device.place) if hooks.validation_steps else None

    def epoch(self) -> Iterator[int]:
        """Take the epoch's steps, and yield the number of rows in each."""
        state, steps, train = self.state, self._hooks.validation_steps, self.dataset.train
        order = np.random.default_rng([self._seed, state.epoch])
        # Each rank has its own noise, and the order of rows must not depend on how much of it was used.
        noise = np.random.default_rng([self._seed, state.epoch, 1 + ranks.own()])
        scale = self._loss_scale(train)
        if self._validation:
            epochs = map(self._validation.epoch, repeat(self._batch_size), repeat(order.spawn(1)[0]))
            validation_rows, validation_scale = chain.from_iterable(epochs), self._loss_scale(self._held_out)
        for done, rows in enumerate(self._training.epoch(self._batch_size, order)):
            context = StepContext(state.step, state.step / self.steps_per_epoch, self._seed, noise, leads=False)
            if steps and self._validation and state.step % steps.every == 0 and context.epoch >= steps.from_epoch:
                parts = self._micro_batches(
                    self._validation, next(validation_rows), validation_scale, context, steps.weights
                )
                state.validation_optimiser.step(total(parts, steps.weights, None).weights)
            self._train_on(rows, scale, context)
            yield min(self._batch_size, len(train) - done * self._batch_size)

    def _loss_scale(self, split: Split) -> float:
        return 1 / (self._batch_size * split.targets.mean_weight())

    def _train_on(self, rows: Array, scale: float, context: StepContext) -> None:
        state, weights = self.state, self.state.optimiser.weights
        parts = self._micro_batches(self._training, rows, scale, context, weights)
        for_weights, for_rows = total(parts, weights, state.table_optimiser)
        if self._hooks.penalty:
            more = torch.autograd.grad(self._hooks.penalty(context), weights, allow_unused=True)
            for_weights = [
                gradient if extra is None else gradient + extra
                for gradient, extra in zip(for_weights, more, strict=True)
            ]
        state.step += 1
        table_rate = self._learning_rate * self._profile.table_rate_multiple
        state.table_optimiser.step(for_rows, table_rate, state.step, self.workers)
        state.optimiser.step(for_weights)

    def _micro_batches(
        self, feed: Feed, rows: Array, scale: float, context: StepContext, weights: Sequence[Tensor]
    ) -> list[Gradients]:
        """Gradients for the weights and, on training rows, for the table."""
        model, workers, is_training = self.state.model, self.workers, feed is self._training
        rounds = -(-len(rows) // (self.device.micro_batch_rows * workers.count))
        count = max(min(rounds * workers.count, len(rows) // self._min_micro_batch_rows), min(len(rows), 1))
        cuts, randoms = (
            list(pairwise(len(rows) * n // max(count, 1) for n in range(count + 1))),
            context.random.spawn(count),
        )

        def gradients(number: int) -> Gradients:
            batch, targets = feed.examples(rows[slice(*cuts[number])], randoms[number])
            vectors = gather_rows(model.table, batch.ids).requires_grad_(is_training)
            with self.device.autocast():
                its_context = context._replace(random=randoms[number], leads=is_training and number == 0)
                outputs = model.raw_outputs(vectors, batch, its_context)
            slopes = targets.slopes(outputs.detach(), scale) * self._head_scales
            found = weighted_gradients(outputs, slopes, [*weights, *[vectors] * is_training])
            return Gradients(
                found[: len(weights)], [RowGradients(batch.ids, for_rows) for for_rows in found[len(weights) :]]
            )

        return workers.run(gradients, range(count))
