"""`gain` for a user's model: what the ids that it looks up are worth, plus how much it relies on each."""

from dataclasses import replace

import numpy as np

from effselect.dataset import Dataset, Field, IdLists, RowMap, Shard, Split
from effselect.dataset.folds import rows_by_class, stratified_parts
from effselect.errors import require
from effselect.learners.module.learner import Batches, ModuleLearner
from effselect.learners.module.table_usage import TableUsage
from effselect.learners.protocol import LEAST_TRAFFIC, baseline_of
from effselect.scoring.interaction_effect import trusted_share
from effselect.scoring.loss_terms import loss_terms
from effselect.scoring.methods import score
from effselect.training.device import Device
from effselect.training.trainer import Trainer

VALIDATION_PARTS = 10
# A value seen this often gets half the credit for what the model has made of it; the rest may be memorised.
HALF_CREDIT_COUNT = 10


def module_gain(learner: ModuleLearner, usage: TableUsage, batches: Batches, seed: int) -> np.ndarray:
    """`[ids, heads]`, in log-likelihood per example. The model's reliance counts where the labels bear it out."""
    ids, device = learner.ids, learner.tables()[0].weights.device
    trainer = Trainer(device=Device.choose(str(device) if device.type == "cuda" else "cpu"), seed=seed)
    baseline = baseline_of(learner, (ids.counts + LEAST_TRAFFIC) * ~ids.is_padding)
    credit, scores = ids.counts / (ids.counts + HALF_CREDIT_COUNT), []
    split, rows = _looked_up_ids(usage), len(usage.targets) * usage.targets.known_shares()
    for head, terms in enumerate(loss_terms(learner, batches, baseline)):
        reliance = trusted_share(terms, ids.layout.vocabulary_of_ids()) * terms.squared_change / 2
        scores.append(credit * reliance / rows[head] + (_gain_of_ids(split.for_head(head), trainer) if split else 0))
    return np.column_stack(scores)


def _gain_of_ids(split: Split, trainer: Trainer) -> np.ndarray:
    """What the built-in `gain` finds for one head, with the model's look-ups as its fields."""
    fewest, gains = min(map(len, rows_by_class(split))), np.zeros(split.layout.table_rows)
    require(
        fewest >= VALIDATION_PARTS,
        f"The rarer label occurs {fewest} times, and gain needs {VALIDATION_PARTS}. Give more batches.",
    )
    train, valid = next(stratified_parts(split, VALIDATION_PARTS, trainer.seed))
    nothing = np.zeros(len(gains), np.int32)
    dataset = Dataset(train, valid, valid, nothing, nothing, nothing).with_training_rows(train)
    # Rows that no batch holds are no candidates, and would dilute the shares that gain's rounds go by.
    seen = RowMap.keeping(split.layout, split.layout.value_mask() & (dataset.occurrences > 0))
    gains[seen.kept] = score(seen.apply(dataset), trainer=trainer).values[seen.layout.value_mask()]
    return gains


def _looked_up_ids(usage: TableUsage) -> Split | None:
    """With a field for each look-up that can be matched to the examples, if any can. Padding counts as OOV."""
    layout, fields, singles, lists = usage.ids.layout, list[Field](), [], []
    for column in usage.columns():
        id_of_row = usage.ids.of_rows[column.table]
        vocabulary = int(layout.starts.searchsorted(id_of_row[column.ids.max(initial=0)])) - 1
        ids, oov = id_of_row[column.ids], layout.starts[vocabulary]
        is_value = ~usage.ids.is_padding[ids]
        fields.append(Field(str(len(fields)), vocabulary, column.lengths is not None))
        if column.lengths is None:
            singles.append(np.where(is_value, ids, oov))
        else:
            ends = np.append(0, is_value.cumsum())[column.lengths.cumsum()]
            lengths = np.diff(ends, prepend=0)
            filled = np.insert(ids[is_value], ends[lengths == 0], oov)  # an empty list is OOV
            lists.append(IdLists(np.append(0, np.maximum(lengths, 1).cumsum()), filled.astype(np.int32)))
    ids = np.array(singles, np.int32).reshape(len(singles), len(usage.targets)).T.copy()
    split = Split(replace(layout, fields=tuple(fields)), (Shard(ids, tuple(lists)),))
    return split.with_targets(usage.targets) if fields else None
