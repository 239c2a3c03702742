"""Permutation importance (Fisher et al., 2019): the AUC that the full model loses when a field is shuffled."""

import numpy as np
import torch

from effselect import progress, ranks
from effselect.dataset import Batch, Dataset
from effselect.dataset.metrics import Outcomes
from effselect.scoring.options import ScoringOptions
from effselect.scoring.protocol import Scores
from effselect.training.trainer import Trainer

MAX_ROWS = 200_000


def pfi(dataset: Dataset, trainer: Trainer, options: ScoringOptions) -> Scores:
    model, device, fields = trainer.fit(dataset, "full model").model, trainer.device, len(dataset.layout.fields)
    valid = dataset.valid.subset(dataset.valid.spread_rows(MAX_ROWS))
    # Rows that lie together in a log, or on a rank, are alike. So each batch has rows from all over it.
    random = np.random.default_rng(trainer.seed)
    parts = np.array_split(random.permutation(len(valid)), -(-len(valid) // device.micro_batch_rows))
    batches = [(valid.fetched(np.sort(rows)), random.permutation(len(rows))) for rows in parts][
        ranks.own() :: ranks.count()
    ]

    def logits(work: tuple[Batch, np.ndarray]) -> np.ndarray:
        """`[1 + fields, rows]`: as they are, and then with each field taken from the donor rows."""
        with torch.no_grad(), device.autocast():
            vectors, donors = model.look_up(work[0]), model.tensor(work[1])
            found = [model.backbone(vectors)]
            for column in vectors.unbind(1):
                original = column.clone()
                column.copy_(original[donors])
                found.append(model.backbone(vectors))
                column.copy_(original)
        return torch.stack(found).flatten(1).cpu().numpy()

    found = np.zeros((1 + fields, len(valid)), np.float32)
    with device.workers() as workers, progress.task("Shuffling each field", len(batches)) as advance:
        for (batch, _), outputs in zip(batches, workers.map(logits, batches), strict=True):
            found[:, batch.rows] = outputs
            advance(1)
    whole, *shuffled = (Outcomes(outputs, valid.labels, valid.weights).auc() for outputs in ranks.summed(found))
    return Scores.of_fields(dataset.layout, whole - np.array(shuffled), "importance")
