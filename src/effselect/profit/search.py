"""Fitting the search space: factors step on validation batches, and embeddings on training batches."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from effselect import ranks
from effselect.dataset import Dataset
from effselect.models.tensors import mean_by_place
from effselect.profit.options import InteractionOptions
from effselect.profit.ranking import Ranked, promising, rank
from effselect.profit.space import EMBEDDING_SPREAD, FACTOR_SPREAD, LowRankSpace, SearchModel
from effselect.training.history import History
from effselect.training.hooks import Hooks, ValidationSteps
from effselect.training.trainer import Trainer

FACTOR_RATE = 0.03
LINEAR_STEPS = 100
STEPS_PER_ORDER = 600
# The usual decay empties embeddings faster than a product of three can start to grow.
WEIGHT_DECAY = 0.5
# Factors wait for this share of a stage: before the embeddings have learned, they could only shrink to 0.
WAITING_SHARE = 0.25
# The most that a new order adds to the logits' standard deviation.
OPENING_SPREAD = 0.3
CARRIED_SPREAD = 0.2
FAVOURED_FACTOR = 3.0
OUTSIDER_SHARE = 0.2
# A field is idle while its best pair has less than this share of the best score.
IDLE_SHARE = 0.15
SAMPLE_ROWS = 4096


class Searched(NamedTuple):
    ranked: list[Ranked]
    """One for each order from 1."""
    stages: list[tuple[list[int], History]]
    """The orders whose factors each stage learned."""


def search(dataset: Dataset, trainer: Trainer, options: InteractionOptions) -> Searched:
    """Progressively, each order's factors are learned and then frozen. In one step, all are learned for as long."""
    state = _Search(dataset, trainer, options)
    orders = list(range(1, len(state.space.factors) + 1))
    if options.search == "one-step":
        state.open(orders)
        state.learn(orders, "search")
    else:
        for order in orders:
            state.progress_to(order)
    return Searched([state.ranked(order) for order in orders], state.stages)


def base_logit(dataset: Dataset) -> float:
    return dataset.task.heads[0].output_for(dataset.train.targets.means()[0])


class _Search:
    def __init__(self, dataset: Dataset, trainer: Trainer, options: InteractionOptions) -> None:
        layout, train = dataset.layout, dataset.train
        space = SearchModel(dim=trainer.model.dim, order=min(options.order, len(layout.fields)), rank=options.rank)
        if trainer.options.weight_decay is None:
            trainer = replace(trainer, options=replace(trainer.options, weight_decay=WEIGHT_DECAY))
        self.dataset, self.trainer, self.options = dataset, replace(trainer, model=space), options
        self.model = self.trainer.build(layout)
        assert isinstance(self.model.backbone, LowRankSpace)
        self.space = self.model.backbone
        self.space.bias.data.fill_(base_logit(dataset))
        self.sample = train.fetched(train.spread_rows(SAMPLE_ROWS))
        self.stages: list[tuple[list[int], History]] = []
        self._random = torch.Generator().manual_seed(trainer.seed + 1)

    def progress_to(self, order: int) -> None:
        factors = self.space.factors[order - 1].data
        reserved = factors[len(factors) - len(factors) // 2 :] if order == 2 else factors[:0]
        reserved.zero_()
        if order > 2:
            self._build_on(order - 1)
        self.open([order])
        self.learn([order], f"search of order {order}", waits=order > 2)
        if len(reserved):
            self._revive(reserved)
            self.learn([order], "search for weaker pairs", waits=True)

    @torch.no_grad()
    def open(self, orders: Sequence[int]) -> None:
        space = self.space
        space.active = orders[-1]
        for order, factors in enumerate(space.factors, 1):
            factors.requires_grad_(order in orders)
        for order in (order for order in orders if order > 1):
            self._columns(order).add_(self._noise(self._columns(order), EMBEDDING_SPREAD))
            spread = float(space.terms(self.model.look_up(self.sample))[order - 1].std(correction=0))
            space.scales[order - 1] = min(OPENING_SPREAD / max(spread, 1e-9), 1)

    def learn(self, orders: list[int], name: str, *, waits: bool = False) -> None:
        trainer, dataset = self.trainer, self.dataset
        epochs = sum(
            self.options.search_epochs or trainer.epochs_for(STEPS_PER_ORDER if order > 1 else LINEAR_STEPS, dataset)
            for order in orders
        )
        factors = [self.space.factors[order - 1] for order in orders]
        steps = ValidationSteps(factors, FACTOR_RATE, from_epoch=WAITING_SHARE * epochs * waits)
        trained = trainer.fit_for(epochs, dataset, name, self.model, Hooks(validation_steps=steps))
        self.stages.append((orders, trained.history))

    def ranked(self, order: int) -> Ranked:
        return ranks.on_first(lambda: rank(self.space, self.model.look_up(self.sample), order))

    def _revive(self, reserved: Tensor) -> None:
        """Open the reserved components on the idle fields alone, where strong pairs cannot drown weak ones."""
        pairs, best = self.ranked(2), np.zeros(len(self.dataset.layout.fields))
        np.maximum.at(best, pairs.sets, pairs.scores[:, None])
        idle = self.model.tensor(best < IDLE_SHARE * best.max()).float()
        reserved.copy_(self._noise(reserved, FACTOR_SPREAD) * idle)
        self._columns(2).add_(self._noise(self._columns(2), EMBEDDING_SPREAD) * self._per_id(idle))

    def _build_on(self, lower: int) -> None:
        """Start all but one component on a promising set: spread over all sets, a term's gradient drowns in noise.

        The embeddings start as the lower order's, at one length in all fields.
        """
        factors = self.space.factors[lower].data
        sets = promising(self.ranked(lower), factors.shape[1], max(len(factors) - 1, 1))
        for component, members in zip(factors, sets, strict=False):
            component.mul_(OUTSIDER_SHARE)[list(members)] = FAVOURED_FACTOR
        squares = self.space.by_order(self.model.look_up(self.sample))[lower - 1].square().mean((0, 2))
        self._columns(lower + 1).copy_(
            self._columns(lower) * CARRIED_SPREAD / self._per_id(squares).sqrt().clamp_min(1e-6)
        )

    def _columns(self, order: int) -> Tensor:
        return self.space.by_order(self.model.table)[order - 1]

    def _noise(self, like: Tensor, spread: float) -> Tensor:
        return self.model.tensor(torch.randn(like.shape, generator=self._random) * spread)

    def _per_id(self, per_field: Tensor) -> Tensor:
        """`[ids, 1]`: the mean over the fields of each id's vocabulary."""
        layout = self.dataset.layout
        means = mean_by_place(per_field[:, None], np.ones(len(per_field)), layout.field_vocabularies, len(layout.sizes))
        return means[self.model.tensor(layout.vocabulary_of_ids())]
