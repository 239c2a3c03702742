"""Retraining on the best combinations, with their number chosen on validation rows."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from effselect.dataset import Dataset
from effselect.dataset.metrics import Outcomes, loss_rise
from effselect.profit.kept import InteractionModel
from effselect.profit.options import InteractionOptions
from effselect.profit.ranking import Ranked
from effselect.profit.search import base_logit
from effselect.training.evaluation import evaluate
from effselect.training.history import Check
from effselect.training.hooks import Hooks, ValidationSteps
from effselect.training.trainer import Trained, Trainer

logger = logging.getLogger(__name__)

COUNTS = (1, 2, 4, 8, 16, 32, 64, 128)
PATIENCE = 2
# Click logs often hold many weak pairs, which pay only together.
FEWEST_TRIED = {2: 16}
# An order is the best of several tries, so its first terms need more proof than further ones.
ERRORS_FOR_ORDER, ERRORS_FOR_MORE = 2.0, 1.0
MIN_GAIN = 2e-4
# Nothing else restrains a product of embeddings, so it needs more than a backbone on large data does.
MIN_WEIGHT_DECAY = 1.2
FIELD_RATE, FIELD_STEPS_PER_EPOCH = 0.04, 30


@dataclass(frozen=True)
class Retrained:
    counts: tuple[int, ...]
    """For each order from 2."""
    trained: Trained
    outcomes: Outcomes

    def beats(self, other: "Retrained", errors: float) -> bool:
        """Whether its logloss is lower by this many standard errors, and by more than a trifle."""
        gain = loss_rise(self.outcomes, other.outcomes)
        return gain.value > max(errors * gain.error, MIN_GAIN * other.outcomes.loss())


def retrain(dataset: Dataset, kept: Sequence[Ranked], trainer: Trainer, options: InteractionOptions) -> Retrained:
    """From a new start. `kept` has an entry for each order from 2."""
    weights = [order.weights / max(np.abs(order.weights).max(initial=0), 1e-300) for order in kept]
    model = InteractionModel(
        dim=trainer.model.dim,
        sets=[members for order in kept for members in order.sets.tolist()],
        weights=[weight for order in weights for weight in order.tolist()],
        bias=base_logit(dataset),
        linear=options.count(1) != 0,
        output=options.output,
    )
    counts = tuple(map(len, kept))
    if trainer.options.weight_decay is None:
        decay = max(trainer.options.weight_decay_for(len(dataset.train)), MIN_WEIGHT_DECAY)
        trainer = replace(trainer, options=replace(trainer.options, weight_decay=decay))
    trainer = replace(trainer, model=model)
    start = trainer.build(dataset.layout)
    # Learned on validation rows, a field's weight sets how far its values are trusted. With
    # one fixed weight for all, interactions would be kept just to make up for the linear term.
    every = max(trainer.options.steps_per_epoch(len(dataset.train)) // FIELD_STEPS_PER_EPOCH, 1)
    steps = ValidationSteps([start.get_parameter("backbone.field_weights")], FIELD_RATE, every)
    name = f"model of {'+'.join(map(str, counts)) or 0} interactions"
    trained = trainer.fit(dataset, name, start=start, hooks=Hooks(validation_steps=steps if model.linear else None))
    return Retrained(counts, trained, evaluate(trained.model, dataset.valid, trainer.device).only)


def choose(
    dataset: Dataset, ranked: Sequence[Ranked], trainer: Trainer, options: InteractionOptions
) -> tuple[Retrained, dict[tuple[int, ...], Check]]:
    """Order by order, double the number kept while that pays. Also how each choice that was tried did."""
    trials = {}

    def tried(counts: Sequence[int]) -> Retrained:
        result = retrain(
            dataset, [order.take(slice(n)) for order, n in zip(ranked, counts, strict=True)], trainer, options
        )
        trials[result.counts] = check = result.trained.history.best
        logger.info("With %s interactions, the validation AUC is %.4f.", " + ".join(map(str, result.counts)), check.auc)
        return result

    fixed = [options.count(order) for order in range(2, len(ranked) + 2)]
    best = tried([count or 0 for count in fixed])
    for place in (place for place, count in enumerate(fixed) if count is None):
        without, lowest, misses = best, best, 0
        for count in dict.fromkeys(min(count, len(ranked[place])) for count in COUNTS):
            larger = tried([*best.counts[:place], count, *best.counts[place + 1 :]])
            lowest, misses = (larger, 0) if larger.beats(lowest, 0) else (lowest, misses + 1)
            is_empty = options.count(1) == 0 and not any(best.counts)
            if is_empty or (larger.beats(without, ERRORS_FOR_ORDER) and larger.beats(best, ERRORS_FOR_MORE)):
                best = larger
            if misses >= PATIENCE and count >= FEWEST_TRIED.get(place + 2, 0):
                break
    return best, trials
