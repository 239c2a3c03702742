"""`tune="all"`: the weights outside the tables learn to make up for what the tables lost."""

import logging
from collections.abc import Iterator
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from effselect.dataset import Targets
from effselect.jobs.own_model.examples import Examples
from effselect.learners.module.batch_samples import copied
from effselect.learners.module.learner import ModuleLearner
from effselect.learners.module.tables import all_tables
from effselect.models.tensors import weighted_gradients, widened

logger = logging.getLogger(__name__)

# Each size that is judged is tuned, in about one pass over so many rows, but in no fewer or more steps than these.
TUNING_ROWS = 100_000
FEWEST_STEPS, MOST_STEPS = 30, 200
# One batch in so many tunes nothing, and decides whether the tuned weights are kept.
CHECKED_ONE_IN = 5
# Adam's first step, as a share of the parameter's root mean square. It falls to 0 in a straight line.
# From 0.002 to 0.01 all do about as well on ordinary models, and 0.04 costs AUC.
RELATIVE_STEP = 0.004


class Distillation:
    """A sample of the training batches, with the original's predictions as their targets."""

    def __init__(self, original: nn.Module, full: ModuleLearner, examples: Examples) -> None:
        self._full, self._examples = full, examples
        in_tables = {id(weight) for _, table in all_tables(original) for weight in table.parameters()}
        self._names = {
            name
            for name, weight in original.named_parameters()
            if weight.requires_grad and id(weight) not in in_tables and name not in full.hooked.unscored
        }
        batches = examples.training_sample(TUNING_ROWS).batches
        pairs = [(batch, targets) for batch in batches if len(targets := self._targets(batch))]
        self._checking = pairs[::CHECKED_ONE_IN]
        self._tuning = [pair for place, pair in enumerate(pairs) if place % CHECKED_ONE_IN]
        if not self._names:
            logger.warning('tune="all" changes nothing: no weight outside the tables requires a gradient.')
        elif not self._tuning:
            logger.warning('tune="all" changes nothing: it needs two training batches, one to tune and one to check.')
        means = np.concatenate([targets.values for _, targets in pairs])
        self._head_weights = Targets(full.task, means).head_weights()

    def tuned_weights(self, model: nn.Module) -> dict[str, Tensor]:
        """By name. It changes `model`, a copy in evaluation mode. Empty unless they come nearer the original."""
        if not self._names or not self._tuning:
            return {}
        before = self._loss(model)
        weights = {name: weight for name, weight in model.named_parameters() if name in self._names}
        self._tune(model, list(weights.values()))
        return {name: weight.detach() for name, weight in weights.items()} if self._loss(model) < before else {}

    @torch.enable_grad()
    def _tune(self, model: nn.Module, weights: list[nn.Parameter]) -> None:
        # Half precision would round such small steps away.
        masters = [widened(weight.requires_grad_().detach()) for weight in weights]
        rates = [RELATIVE_STEP * float(master.square().mean().sqrt()) for master in masters]
        # The default epsilon would stall the weights whose gradients are small, such as those that small vectors enter.
        optimiser = torch.optim.Adam([{"params": [master]} for master in masters], eps=1e-12)
        steps = min(max(TUNING_ROWS // len(self._tuning[0][1]), FEWEST_STEPS), MOST_STEPS)
        passes = chain.from_iterable(self._outputs(model, pairs) for pairs in repeat(self._tuning))
        for step, (outputs, targets) in enumerate(islice(passes, steps)):
            if not outputs.requires_grad:
                continue
            slopes = targets.map(outputs.new_tensor).slopes(outputs.detach()) * outputs.new_tensor(self._head_weights)
            gradients = weighted_gradients(outputs, slopes, weights)
            for group, master, gradient, rate in zip(optimiser.param_groups, masters, gradients, rates, strict=True):
                master.grad, group["lr"] = gradient.to_dense().to(master), rate * (1 - step / steps)
            optimiser.step()
            for weight, master in zip(weights, masters, strict=True):
                weight.data.copy_(master)

    @torch.no_grad()
    def _loss(self, model: nn.Module) -> float:
        total = 0.0
        for outputs, targets in self._outputs(model, self._checking):
            for number, head in enumerate(targets.task.heads):
                with np.errstate(invalid="ignore"):  # a loss of NaN is never the lower one
                    losses = head.losses(outputs[:, number].cpu().numpy(), targets.values[:, number])
                total += self._head_weights[number] * float(losses @ np.asarray(targets.weights)[:, number])
        return total

    def _outputs(self, model: nn.Module, pairs: list[tuple[Any, Targets]]) -> Iterator[tuple[Tensor, Targets]]:
        for batch, targets in pairs:
            yield self._examples.outputs(model, copied(batch), self._full.task)[0], targets

    @torch.no_grad()
    def _targets(self, batch: Any) -> Targets:
        outputs, weights = self._examples.outputs(self._full.hooked.model, copied(batch), self._full.task)
        return Targets(self._full.task, self._full.task.expected(outputs.cpu().numpy()), weights)
