"""What a value is worth through its interactions, measured on a small model of what the regression misses."""

from dataclasses import replace

import numpy as np
import torch

from effselect import progress
from effselect.dataset import Batch, Dataset, Split
from effselect.models.click_model import ClickModel, gather_rows
from effselect.models.options import ModelOptions
from effselect.training.loop import Hooks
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
    held_out = _loss_terms(probe, dataset.valid, offsets[1], trainer)
    slope, claimed = (np.bincount(vocabulary, per_id) for per_id in held_out)
    # A real effect leaves no slope on new rows; an imagined one leaves minus what it claims.
    trust = np.clip(1 + 2 * (slope - DOUBT * np.sqrt(claimed)) / np.maximum(claimed, 1e-12), 0, 1)
    if not trust.any():
        return np.zeros(len(vocabulary))
    return trust[vocabulary] * _loss_terms(probe, dataset.train, offsets[0], trainer)[1]


def _loss_terms(probe: ClickModel, split: Split, offsets: np.ndarray, trainer: Trainer) -> np.ndarray:
    """`[2, ids]`: the sums of `(y - p) d` and `p (1 - p) d^2`, where d is the logit's change from OOV to the id."""
    layout, device = probe.layout, trainer.device
    oov = probe.table[probe.tensor(layout.starts[layout.field_vocabularies])]
    mean_weight = 1.0 if split.weights is None else split.weights.mean()

    def terms(rows: np.ndarray) -> tuple[Batch, np.ndarray, np.ndarray]:
        batch = split.batch(rows)
        vectors = probe.look_up(batch).requires_grad_()
        with device.autocast():
            logits = probe.backbone(vectors)
        (gradients,) = torch.autograd.grad(logits.sum(), vectors)
        if batch.cells is None:
            distances = (vectors.detach() - oov).flatten(0, 1)
        else:
            distances = gather_rows(probe.table, batch.ids) - oov[probe.tensor(batch.cells % batch.fields)]
        products = probe.per_occurrence(batch, gradients) * distances
        # A product with ones is several times faster than a sum along so short an axis.
        changes = (products @ products.new_ones(PROBE.dim)).cpu().numpy()
        predicted = (logits.detach() + probe.tensor(offsets[rows])).sigmoid().cpu().numpy()
        weights = 1.0 if split.weights is None else split.weights[rows] / mean_weight
        slopes = batch.per_occurrence((split.labels[rows] - predicted) * weights) * changes
        curvatures = batch.per_occurrence(predicted * (1 - predicted) * weights) * changes**2
        return batch, slopes.astype(float), curvatures.astype(float)

    sums = np.zeros((2, layout.table_rows))
    with device.workers() as workers, progress.task("Measuring interactions", len(split)) as advance:
        for batch, slopes, curvatures in workers.map(terms, split.ordered_rows(device.pass_rows)):
            np.add.at(sums[0], batch.ids, slopes)
            np.add.at(sums[1], batch.ids, curvatures)
            advance(len(batch))
    return sums
