"""One step of training: a batch cut into passes, their gradients, and the updates."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise, repeat

import numpy as np
import torch
from torch import Tensor

from effselect import ranks
from effselect.dataset import Dataset, Split
from effselect.models.click_model import ClickModel, gather_rows
from effselect.models.gate import Moment
from effselect.models.transfer import Array
from effselect.training.device import Device
from effselect.training.feeds import Feed, Rows, feed_of
from effselect.training.gradients import Gradients, total
from effselect.training.hooks import Hooks
from effselect.training.id_dropout import IdDropout
from effselect.training.options import PROFILES, TrainingOptions
from effselect.training.row_adam import RowGradients
from effselect.training.state import TrainingState
from effselect.training.workers import Workers

# A pass with less work than this, in multiplications, takes longer to hand to a thread than to do.
MIN_PASS_WORK = 100_000_000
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
        self._dataset, self._device, self._workers, self._hooks, self._seed = dataset, device, workers, hooks, seed
        rows, self._profile = len(dataset.train), PROFILES[options.profile]
        self._batch_size = min(options.batch_size_for(rows), rows)
        self._learning_rate = options.learning_rate_for(rows) * pace
        self.steps_per_epoch = options.steps_per_epoch(rows)
        row_work = sum(own.numel() for own in model.backbone.parameters()) + WORK_PER_CELL * len(dataset.layout.fields)
        self._min_pass_rows = min(max(MIN_PASS_WORK // row_work, 1), device.pass_rows // 2)
        self.state = TrainingState(
            model,
            hooks,
            self._learning_rate,
            self._profile.table_epsilon / self._batch_size,
            averages=not self._profile.is_plain,
        )
        dropout = None if self._profile.is_plain and not options.id_dropout else IdDropout(dataset, options.id_dropout)
        targets = dataset.train.labels if hooks.targets is None else hooks.targets
        training_offsets, validation_offsets = hooks.offsets or (None, None)
        self._training = feed_of(Rows(dataset.train, targets, training_offsets, dropout), device.place)
        self._held_out = (hooks.validation_steps and hooks.validation_steps.rows) or dataset.valid
        validation = Rows(self._held_out, self._held_out.labels, validation_offsets)
        self._validation = feed_of(validation, device.place) if hooks.validation_steps else None

    def epoch(self) -> Iterator[int]:
        """Take the epoch's steps, and yield the number of rows in each."""
        state, steps, train = self.state, self._hooks.validation_steps, self._dataset.train
        order = np.random.default_rng([self._seed, state.epoch])
        # Each rank has its own noise, and the order of rows must not depend on how much of it was used.
        noise = np.random.default_rng([self._seed, state.epoch, 1 + ranks.own()])
        scale = self._loss_scale(train)
        if self._validation:
            epochs = map(self._validation.epoch, repeat(self._batch_size), repeat(order.spawn(1)[0]))
            validation_rows, validation_scale = chain.from_iterable(epochs), self._loss_scale(self._held_out)
        for done, rows in enumerate(self._training.epoch(self._batch_size, order)):
            moment = Moment(state.step, state.step / self.steps_per_epoch, self._seed, noise, leads=False)
            if steps and self._validation and state.step % steps.every == 0 and moment.epoch >= steps.from_epoch:
                passes = self._passes(self._validation, next(validation_rows), validation_scale, moment, steps.weights)
                state.validation_optimiser.step(total(passes, steps.weights, None).weights)
            self._train_on(rows, scale, moment)
            yield min(self._batch_size, len(train) - done * self._batch_size)

    def _loss_scale(self, split: Split) -> float:
        return 1 / (self._batch_size * (1.0 if split.weights is None else float(split.weights.mean(dtype=float))))

    def _train_on(self, rows: Array, scale: float, moment: Moment) -> None:
        state, weights = self.state, self.state.optimiser.weights
        passes = self._passes(self._training, rows, scale, moment, weights)
        for_weights, for_rows = total(passes, weights, state.table_optimiser)
        if self._hooks.penalty:
            more = torch.autograd.grad(self._hooks.penalty(moment), weights, allow_unused=True)
            for_weights = [own if extra is None else own + extra for own, extra in zip(for_weights, more, strict=True)]
        state.step += 1
        table_rate = self._learning_rate * self._profile.table_rate_multiple
        state.table_optimiser.step(for_rows, table_rate, state.step, self._workers)
        state.optimiser.step(for_weights)

    def _passes(
        self, feed: Feed, rows: Array, scale: float, moment: Moment, weights: Sequence[Tensor]
    ) -> list[Gradients]:
        """Gradients for the weights and, on training rows, for the table."""
        model, workers, is_training = self.state.model, self._workers, feed is self._training
        rounds = -(-len(rows) // (self._device.pass_rows * workers.count))
        count = max(min(rounds * workers.count, len(rows) // self._min_pass_rows), min(len(rows), 1))
        cuts, randoms = (
            list(pairwise(len(rows) * n // max(count, 1) for n in range(count + 1))),
            moment.random.spawn(count),
        )

        def gradients(number: int) -> Gradients:
            batch, labels, row_weights, offsets = feed.examples(rows[slice(*cuts[number])], randoms[number])
            vectors = gather_rows(model.table, batch.ids).requires_grad_(is_training)
            with self._device.autocast():
                own = moment._replace(random=randoms[number], leads=is_training and number == 0)
                logits = model.logits(vectors, batch, own)
            predicted = logits.detach() if offsets is None else logits.detach() + offsets
            # The gradient of the logloss for each logit.
            errors = (predicted.sigmoid() - labels) * (scale if row_weights is None else scale * row_weights)
            # Passing `errors` as the outputs' gradient would import SymPy, for a check of shapes.
            found = torch.autograd.grad(
                logits.dot(errors), [*weights, *[vectors] * is_training], materialize_grads=True
            )
            return Gradients(found[: len(weights)], [RowGradients(batch.ids, own) for own in found[len(weights) :]])

        return workers.run(gradients, range(count))
