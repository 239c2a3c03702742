"""What a value is worth through its interactions, measured on a small model of what the regression misses."""

from dataclasses import replace

import numpy as np

from effselect.dataset import Dataset
from effselect.models.options import ModelOptions
from effselect.scoring.loss_terms import loss_terms
from effselect.training.hooks import Hooks
from effselect.training.options import TrainingOptions
from effselect.training.trainer import Trainer

PROBE = ModelOptions(model="field-pairs", dim=8, hidden=(32,))
# The probe trains on about this many cells, within one epoch and its usual early stop.
PROBE_CELLS = 40_000_000
# A vocabulary's interactions count by what is left of their held-out gain after this many standard errors.
DOUBT = 3.0


def interaction_effect(dataset: Dataset, trainer: Trainer, offsets: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Per id, twice the log-likelihood that the training rows would lose if it became OOV.

    `offsets` are the regression's logits for the training and the validation rows.
    """
    cells = len(dataset.train) * len(dataset.layout.fields)
    options = TrainingOptions(epochs=min(max(round(PROBE_CELLS / cells), 1), TrainingOptions.epochs))
    trainer = replace(trainer, model=PROBE, options=options)
    probe = trainer.fit(dataset, "interaction probe", hooks=Hooks(offsets=offsets)).model

    vocabulary = dataset.layout.vocabulary_of_ids()
    held_out = loss_terms(probe, dataset.valid, trainer.device, offsets=offsets[1])
    trust = trusted_share(
        *(np.bincount(vocabulary, each) for each in (held_out.residual_change, held_out.squared_change))
    )
    if not trust.any():
        return np.zeros(len(vocabulary))
    return trust[vocabulary] * loss_terms(probe, dataset.train, trainer.device, offsets=offsets[0]).squared_change


def trusted_share(slope: np.ndarray, claimed: np.ndarray) -> np.ndarray:
    """A real effect leaves no slope on new rows; an imagined one leaves minus what it claims."""
    return np.clip(1 + 2 * (slope - DOUBT * np.sqrt(claimed)) / np.maximum(claimed, 1e-12), 0, 1)
