"""What the paper's warm-up rests on: where fields' embeddings lie, and how well few batches stand for all."""

from typing import Any

import numpy as np

from effselect.dataset import Dataset
from effselect.scoring.options import ScoringOptions
from effselect.scoring.paper import warmed_up, warmup_rows
from effselect.training.trainer import Trainer

MAPPED_FIELDS = 8
MAPPED_VALUES = 150
SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)


def embedding_map(dataset: Dataset, trainer: Trainer, options: ScoringOptions) -> list[dict[str, Any]]:
    """The warmed-up embeddings of the largest vocabularies' most frequent values, in two dimensions by t-SNE."""
    from sklearn.manifold import TSNE

    layout, table = (
        dataset.layout,
        warmed_up(dataset, trainer, options).model.table[:, : trainer.model.dim].cpu().numpy(),
    )
    largest = [
        vocabulary
        for vocabulary in np.argsort(np.negative(layout.values), kind="stable")[:MAPPED_FIELDS]
        if layout.values[vocabulary]
    ]
    # A vocabulary's values are in the order of their counts.
    groups = [
        table[layout.starts[vocabulary] + 1 :][: min(layout.values[vocabulary], MAPPED_VALUES)]
        for vocabulary in largest
    ]
    vectors = np.concatenate(groups)
    points = np.zeros((len(vectors), 2))
    if len(vectors) > 1:
        tsne = TSNE(perplexity=min(30, len(vectors) / 3), init="random", random_state=trainer.seed)
        points = tsne.fit_transform(vectors).astype(float)
    return [
        {"field": layout.vocabularies[vocabulary], "points": placed.round(2).tolist()}
        for vocabulary, placed in zip(
            largest, np.split(points, np.cumsum([len(group) for group in groups])), strict=False
        )
    ]


def warmup_samples(dataset: Dataset, trainer: Trainer) -> list[dict[str, Any]]:
    """For MFCS's and for random batches: the values covered, and the largest gap in a vocabulary's distribution."""
    layout, batch_size, samples = dataset.layout, trainer.options.batch_size_for(len(dataset.train)), {}

    def distributions(occurrences: np.ndarray) -> np.ndarray:
        return np.concatenate([counts.cumsum() / counts.sum() for counts in np.split(occurrences, layout.starts[1:])])

    for batches in ("mfcs", "random"):
        for share in SHARES:
            rows = warmup_rows(
                dataset, batch_size, ScoringOptions(warmup_share=share, warmup_batches=batches), trainer.seed
            )
            seen = dataset.with_training_rows(dataset.train.subset(rows)).occurrences
            samples[batches, len(rows)] = {
                "batches": batches,
                "share": len(rows) / len(dataset.train),
                "coverage": float((seen[layout.value_mask()] > 0).mean()),
                "deviation": float(np.abs(distributions(seen) - distributions(dataset.occurrences)).max()),
            }
    return list(samples.values())
