"""Yesterday's weights, carried to today's table and brought up to date."""

import math
from dataclasses import replace

import numpy as np
import polars as pl
import torch

from effselect.dataset import Dataset, Layout, RowMap
from effselect.learners.built_in import BuiltInLearner
from effselect.models.click_model import ClickModel
from effselect.models.tensors import mean_by_place
from effselect.refresh.ledger import column_name
from effselect.scoring.loss_terms import loss_terms
from effselect.training.calibration import fit_calibration
from effselect.training.evaluation import evaluate
from effselect.training.hooks import Schedule

SCHEDULE = Schedule(epochs=2, early_stopping=False)
# Today's labels count for more than their share of the evidence, since two epochs fit only part of them.
LABEL_EMPHASIS = 2.4
LABEL_SHARES = (0.15, 0.4)
GRADIENT_SAMPLE_ROWS = 20_000
# Rows move only part of the way, since the logit is not linear in them.
STEP_SHARE = 0.7
# Keeps rows in place where the backbone hardly listens to their field.
MIN_SLOPE = 0.1


def carried_model(old: ClickModel, layout: Layout, ids: np.ndarray, old_rows: np.ndarray) -> ClickModel:
    """A model with the new layout, in which `ids` had `old_rows` in their vocabularies.

    A newcomer, and a row left free, start as OOV: never with what the row's last owner learned.
    """
    sources = old.layout.starts[layout.vocabulary_of_ids()]
    sources[ids] += old_rows
    if any(layout.hashed):
        sources[layout.hashed_ids()] = old.layout.hashed_ids()
    return old.with_table(layout, old.table[old.tensor(sources)])


def bring_up_to_date(carried: BuiltInLearner, ids: np.ndarray, evidence: pl.DataFrame, ageing: float) -> BuiltInLearner:
    """Train on today's rows, and give the table's rows `ids` the main effects that all days' `evidence` supports.

    Today's labels alone would overwrite what earlier days showed. So each is mixed with the model's
    own prediction, which stands for those days' rows.
    """
    model, trainer, dataset = carried.model, carried.trainer, carried.row_map.apply(carried.dataset)
    occurrences = dataset.occurrences.copy()
    effects = evidence.select(column_name("effect", head) for head in range(model.heads)).to_numpy()
    occurrences[ids] = evidence["occurrences"].to_numpy().round()
    todays_share = dataset.occurrences[ids].sum() / max(occurrences[ids].sum(), 1)
    label_share = np.clip(LABEL_EMPHASIS * todays_share, *LABEL_SHARES)
    _set_effects(BuiltInLearner(model, RowMap.full(dataset.layout), dataset, trainer), ids, effects)
    targets = dataset.train.targets
    believed = targets.expected(carried.predict(carried.dataset.train, rough=True).outputs)
    mixed = replace(targets, values=(believed + label_share * (targets.values - believed)).astype(np.float32))
    trainer = replace(trainer, options=replace(trainer.options, weight_decay=-math.log(ageing) / SCHEDULE.epochs))
    dataset = replace(dataset, train=dataset.train.with_targets(mixed), occurrences=occurrences)
    trained = trainer.fit(dataset, "refreshed model", start=model, schedule=SCHEDULE)
    scale, shift = model.tensor(fit_calibration(evaluate(model, dataset.valid, trainer.device)))
    model.calibration.mul_(scale)[1] += shift
    return replace(carried, history=trained.history)


def _set_effects(learner: BuiltInLearner, ids: np.ndarray, effects: np.ndarray) -> None:
    """Move each row along the directions in which its vocabulary raises the heads' outputs on average.

    `effects` is `[ids, heads]`. The move is the least that gives all heads theirs. Where heads share a direction and
    disagree, the one whose rows say more prevails.
    """
    model, dataset, layout = learner.model, learner.dataset, learner.layout
    by_head = loss_terms(learner, dataset.train, learner.oov_baseline())
    vocabulary = layout.vocabulary_of_ids()[ids]
    directions = _mean_gradients(model, dataset)[model.tensor(vocabulary)]
    distances = model.table[model.tensor(ids)] - model.table[model.tensor(layout.starts[vocabulary])]
    along, changes = (directions * distances[:, None]).sum(2).cpu().numpy(), np.empty(effects.shape, np.float32)
    for head, terms in enumerate(by_head):
        curvature = terms.curvature[ids]
        # Measured on the value's rows where it has some today, and otherwise from the mean gradient.
        change = effects[:, head] - (terms.change[ids] + along[:, head]) / (curvature + 1)
        common = np.bincount(vocabulary, change * curvature) / (np.bincount(vocabulary, curvature) + 1)
        changes[:, head] = change - common[vocabulary]
    precisions = np.array([terms.curvature.sum() for terms in by_head])
    damping = np.diag(MIN_SLOPE**2 * (precisions.max() / precisions)).astype(np.float32)
    products = (directions[:, :, None] * directions[:, None]).sum(3).cpu().numpy()
    steps = model.tensor(np.linalg.solve(products + damping, changes[:, :, None]))
    model.table[model.tensor(ids)] += (STEP_SHARE * directions * steps).sum(1)


def _mean_gradients(model: ClickModel, dataset: Dataset) -> torch.Tensor:
    """`[vocabularies, heads, dim]`, averaged over the fields that share one."""
    batch = dataset.train.fetched(dataset.train.spread_rows(GRADIENT_SAMPLE_ROWS))
    vectors, layout, by_head = model.look_up(batch).requires_grad_(), model.layout, []
    for output in model.backbone(vectors).mean(0) * model.calibration[0]:
        gradients = torch.autograd.grad(output, vectors, retain_graph=True)[0].sum(0)
        by_head.append(mean_by_place(gradients, np.ones(len(gradients)), layout.field_vocabularies, len(layout.sizes)))
    return torch.stack(by_head, 1)
