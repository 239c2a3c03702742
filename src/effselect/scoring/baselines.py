"""What teams use today: counts, mutual information with the label, and hashing."""

import numpy as np

from effselect import ranks
from effselect.dataset import Dataset, Split
from effselect.scoring.options import ScoringOptions
from effselect.scoring.protocol import Scores
from effselect.training.trainer import Trainer

FREQUENCY_HASHING_SHARE = 0.25


def frequency(dataset: Dataset, trainer: Trainer, options: ScoringOptions) -> Scores:
    return Scores(dataset.counts)


def hashing(dataset: Dataset, trainer: Trainer, options: ScoringOptions) -> Scores:
    return Scores(dataset.counts, hashed_share=1.0)


def frequency_hashing(dataset: Dataset, trainer: Trainer, options: ScoringOptions) -> Scores:
    return Scores(dataset.counts, hashed_share=FREQUENCY_HASHING_SHARE)


def random(dataset: Dataset, trainer: Trainer, options: ScoringOptions) -> Scores:
    return Scores(np.random.default_rng(trainer.seed).random(len(dataset.counts)))


def mutual_information(dataset: Dataset, trainer: Trainer, options: ScoringOptions) -> Scores:
    """In nats, between each target and whether a row holds the value."""
    return Scores(dataset.train.targets.combined(np.column_stack([*map(_information, dataset.by_head())])))


def _information(dataset: Dataset) -> np.ndarray:
    train = dataset.train
    weights, clicks = train.row_weights(), click_counts(train)
    total, rate = weights.sum(dtype=float), np.average(train.labels, weights=weights)
    if not dataset.task.heads[0].is_label:
        # For a normal target, it follows from the share of the variance that holding the value explains.
        shares, variance = (
            np.minimum(dataset.counts / total, 1),
            np.average((train.labels - rate) ** 2, weights=weights),
        )
        explained = (clicks / total - rate * dataset.counts / total) ** 2 / np.maximum(
            shares * (1 - shares) * variance, 1e-12
        )
        return -np.log1p(-np.minimum(explained, 1 - 1e-9)) / 2
    information = np.zeros(len(clicks))
    # A value that repeats within lists can occur more often than there are rows.
    clicked, skipped = (
        np.minimum(clicks / total, rate),
        np.minimum((dataset.counts - clicks) / total, 1 - rate),
    )
    for joint_with, label_share in ((clicked, rate), (skipped, 1 - rate)):
        information += _term(joint_with, (clicked + skipped) * label_share)
        information += _term(label_share - joint_with, (1 - clicked - skipped) * label_share)
    return information


def click_counts(split: Split) -> np.ndarray:
    """Per id, the weighted sum of its rows' targets: for a label, the weight of those that were clicked."""
    weights, clicks = split.row_weights(), np.zeros(split.layout.table_rows)
    for batch in split.batches(65_536):
        np.add.at(clicks, batch.ids, batch.per_occurrence(weights[batch.rows] * split.labels[batch.rows].astype(float)))
    return ranks.summed(clicks)


def _term(joint: np.ndarray, independent: np.ndarray) -> np.ndarray:
    return joint * np.log(np.divide(joint, independent, np.ones_like(joint), where=(joint > 0) & (independent > 0)))
