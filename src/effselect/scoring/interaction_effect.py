"""What a value is worth through its interactions, measured on a small model of what the regression misses."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from effselect.checkpoints import Saved
from effselect.dataset import Dataset
from effselect.learners.built_in import BuiltInLearner
from effselect.models.options import ModelOptions
from effselect.scoring.loss_terms import LossTerms, loss_terms
from effselect.scoring.regression import Regression
from effselect.training.options import TrainingOptions
from effselect.training.trainer import Trainer

PROBE = ModelOptions(model="field-pairs", dim=8, hidden=(32,))
# The probe trains on about this many cells, within one epoch and its usual early stop.
PROBE_CELLS = 40_000_000
# A vocabulary's interactions count by what is left of their held-out gain after this many standard errors.
DOUBT = 3.0


def fit_probe(dataset: Dataset, trainer: Trainer, regression: Callable[[], Regression]) -> BuiltInLearner:
    """A small model of what the regression misses. Its dataset carries the regression's outputs as offsets.

    Both are kept with the trainer's checkpoints, and `regression` is called only if they are not there yet.
    """

    def outputs() -> Saved:
        fitted = regression()
        return {
            "train": torch.tensor(fitted.training_outputs()),
            "valid": torch.tensor(fitted.outputs(dataset.valid)),
        }, None

    offsets, _ = trainer.checkpoints.once("regression outputs", outputs)
    cells = len(dataset.train) * len(dataset.layout.fields)
    options = TrainingOptions(epochs=min(max(round(PROBE_CELLS / cells), 1), TrainingOptions.epochs))
    train, valid = (
        split.with_targets(replace(split.targets, offsets=offsets[name].numpy()[:, None]))
        for name, split in (("train", dataset.train), ("valid", dataset.valid))
    )
    trainer = replace(trainer, model=PROBE, options=options)
    return BuiltInLearner.trained(replace(dataset, train=train, valid=valid), trainer, "interaction probe")


def interaction_effect(probe: BuiltInLearner) -> np.ndarray:
    """Per id, twice the log-likelihood that the training rows would lose if it became OOV."""
    vocabulary = probe.layout.vocabulary_of_ids()
    (held_out,) = loss_terms(probe, probe.dataset.valid, probe.oov_baseline())
    if not (trust := trusted_share(held_out, vocabulary)).any():
        return np.zeros(len(vocabulary))
    return trust * loss_terms(probe, probe.dataset.train, probe.oov_baseline())[0].squared_change


def trusted_share(terms: LossTerms, vocabulary: np.ndarray) -> np.ndarray:
    """Per id, how much of what a model claims for its vocabulary the labels bear out.

    A real effect leaves no slope on new rows; an imagined one leaves minus what it claims.
    """
    slope, claimed = np.bincount(vocabulary, terms.residual_change), np.bincount(vocabulary, terms.squared_change)
    return np.clip(1 + 2 * (slope - DOUBT * np.sqrt(claimed)) / np.maximum(claimed, 1e-12), 0, 1)[vocabulary]
