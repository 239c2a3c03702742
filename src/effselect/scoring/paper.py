"""The method of the EffSelect paper: warm a model up on MFCS's batches, then score with FeatIS."""

import math

import numpy as np
import torch

from effselect.dataset import Dataset
from effselect.scoring.featis import featis, field_means
from effselect.scoring.mfcs import most_covering, share_for_error
from effselect.scoring.options import ScoringOptions
from effselect.scoring.protocol import Scores
from effselect.training.trainer import Trainer

PAPER_SHARE = 0.05
MIN_WARMUP_ROWS = 10_000


def from_field_means(dataset: Dataset, trainer: Trainer, options: ScoringOptions) -> Scores:
    return _score(dataset, trainer, options, from_zero=False)


def from_zero(dataset: Dataset, trainer: Trainer, options: ScoringOptions) -> Scores:
    return _score(dataset, trainer, options, from_zero=True)


def warmup_rows(dataset: Dataset, batch_size: int, options: ScoringOptions, seed: int) -> np.ndarray:
    train = dataset.train
    batches = list(train.shuffled_rows(batch_size, np.random.default_rng(seed)))
    if options.warmup_error:
        count = math.ceil(share_for_error(len(train), options.warmup_error) * len(batches))
    elif options.warmup_share:
        count = int(options.warmup_share * len(batches))
    else:
        count = max(int(PAPER_SHARE * len(batches)), math.ceil(MIN_WARMUP_ROWS / batch_size))
    picked = most_covering(train, batches, min(max(count, 1), len(batches)))
    return np.concatenate([batches[batch] for batch in picked])


def _score(dataset: Dataset, trainer: Trainer, options: ScoringOptions, *, from_zero: bool) -> Scores:
    batch_size = trainer.options.batch_size_for(len(dataset.train))
    rows = warmup_rows(dataset, batch_size, options, trainer.seed)
    model = trainer.fit(dataset.with_training_rows(dataset.train.subset(rows)), "warm-up model").model
    start = torch.zeros_like(field_means(model)) if from_zero else field_means(model)
    return Scores(featis(model, dataset.valid, start, options, batch_size, trainer.device))
