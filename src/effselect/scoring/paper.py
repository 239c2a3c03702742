"""The method of the EffSelect paper: warm a model up on MFCS's batches, then score with FeatIS."""

import math
from dataclasses import replace

import numpy as np

from effselect.dataset import Dataset, RowMap
from effselect.learners.built_in import BuiltInLearner
from effselect.learners.protocol import baseline_of
from effselect.scoring.featis import featis
from effselect.scoring.mfcs import most_covering, share_for_error
from effselect.scoring.options import ScoringOptions
from effselect.scoring.protocol import Scores
from effselect.training.trainer import Trained, Trainer

PAPER_SHARE = 0.05
MIN_WARMUP_ROWS = 10_000


def from_field_means(dataset: Dataset, trainer: Trainer, options: ScoringOptions) -> Scores:
    """The path starts at the mean of each vocabulary's rows (Equation 14)."""
    return _score(dataset, trainer, options, row_weight=1)


def from_zero(dataset: Dataset, trainer: Trainer, options: ScoringOptions) -> Scores:
    return _score(dataset, trainer, options, row_weight=0)


def from_gradients(dataset: Dataset, trainer: Trainer, options: ScoringOptions) -> Scores:
    """The paper's third ablation: the gradients' size, without the embeddings' change."""
    return _score(dataset, trainer, replace(options, absolute="coordinate"), row_weight=1, times_distance=False)


def warmed_up(dataset: Dataset, trainer: Trainer, options: ScoringOptions, share: float = 1.0) -> Trained:
    """As a method of its own, this is the paper's second ablation."""
    rows = warmup_rows(dataset, trainer.options.batch_size_for(len(dataset.train)), options, trainer.seed)
    name = f"warm-up model on {len(rows)} {options.warmup_batches} rows"
    return trainer.fit(dataset.with_training_rows(dataset.train.subset(rows)), name)


def warmup_rows(dataset: Dataset, batch_size: int, options: ScoringOptions, seed: int) -> np.ndarray:
    train = dataset.train
    batches = list(train.shuffled_rows(batch_size, np.random.default_rng(seed)))
    if options.warmup_error:
        count = math.ceil(min(share_for_error(len(train), options.warmup_error), 1) * len(batches))
    elif options.warmup_share:
        count = int(options.warmup_share * len(batches))
    else:
        count = max(int(PAPER_SHARE * len(batches)), math.ceil(MIN_WARMUP_ROWS / batch_size))
    count = min(max(count, 1), len(batches))
    picked = most_covering(train, batches, count) if options.warmup_batches == "mfcs" else range(count)
    return np.concatenate([batches[batch] for batch in picked])


def _score(
    dataset: Dataset, trainer: Trainer, options: ScoringOptions, *, row_weight: int, times_distance: bool = True
) -> Scores:
    model, batch_size = warmed_up(dataset, trainer, options).model, trainer.options.batch_size_for(len(dataset.train))
    model.forget_calibration()  # the paper has none
    learner = BuiltInLearner(model, RowMap.full(dataset.layout), dataset, trainer, batch_rows=batch_size)
    baseline = baseline_of(learner, np.full(dataset.layout.table_rows, row_weight))
    by_head = featis(learner, dataset.valid, baseline, options, times_distance=times_distance)
    return Scores(dataset.train.targets.combined(by_head))
