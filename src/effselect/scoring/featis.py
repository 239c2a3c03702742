"""FeatIS (EffSelect, Algorithm 2): each value's share of the loss along a path to the trained table."""

import numpy as np
import torch
from torch import Tensor

from effselect import progress, ranks
from effselect.dataset import Split
from effselect.models.click_model import ClickModel, gather_rows, sum_by_place
from effselect.scoring.options import ScoringOptions
from effselect.training.device import Device


def field_means(model: ClickModel) -> Tensor:
    """`[vocabularies, dim]`: the mean of each vocabulary's rows (Equation 14)."""
    return torch.stack([rows.mean(0) for rows in model.table.split(model.layout.sizes.tolist())])


def path_points(options: ScoringOptions) -> list[float]:
    """Where gradients are taken: 0 is the starting point, 1 the trained table."""
    if options.rule == "taylor":
        return [0.0]
    shift = 0.5 if options.rule == "midpoint" else 0.0
    return [(k - shift) / options.points for k in range(1, options.points + 1)]


def absolute_terms(terms: Tensor, options: ScoringOptions) -> Tensor:
    """From `[values, dim]` products of gradient and step to one number per value."""
    sums = (terms.abs() if options.absolute == "coordinate" else terms).sum(1)
    return sums.abs() if options.absolute == "value" else sums


def featis(
    model: ClickModel,
    split: Split,
    start: Tensor,
    options: ScoringOptions,
    batch_size: int,
    device: Device,
    times_change: bool = True,
) -> np.ndarray:
    """A score per id. `start` is `[vocabularies, dim]`.

    Each batch counts by its share of the rows, so that without an absolute value the scores
    add up to the mean loss at the trained table minus that at the start.
    """
    points, vocabulary_of_id = path_points(options), model.layout.vocabulary_of_ids()
    field_starts = start[model.tensor(model.layout.field_vocabularies)]
    total_weight = len(split) if split.weights is None else split.weights.sum(dtype=float)

    def score_batch(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        batch = straddling.get(rows[0]) or split.batch(rows)
        ids, places = np.unique(batch.ids, return_inverse=True)
        steps = (gather_rows(model.table, ids) - gather_rows(start, vocabulary_of_id[ids])) / len(points)
        if not times_change:
            steps.fill_(1 / len(points))
        trained, labels = model.look_up(batch), model.tensor(split.labels[rows])
        weights = 1.0 if split.weights is None else model.tensor(split.weights[rows])
        scores = steps.new_zeros(len(ids))
        for point in points:
            vectors = torch.lerp(field_starts, trained, point).requires_grad_()
            with device.autocast():
                logits = model.backbone(vectors)
            errors = (logits.detach().sigmoid() - labels) * weights
            (gradients,) = torch.autograd.grad(logits.dot(errors), vectors)
            terms = steps * sum_by_place(model.per_occurrence(batch, gradients), places, len(ids))
            scores += absolute_terms(terms, options)
        return ids, scores.cpu().numpy()

    # The absolute value is of a whole batch's sum, so the rank with a batch's first row takes all of it.
    batches = [rows for rows in split.ordered_rows(batch_size) if len(split.held_among(rows[:1]))]
    incomplete = ranks.gathered([rows for rows in batches if len(split.held_among(rows)) < len(rows)])
    straddling = {rows[0]: split.fetched(rows) for own in incomplete for rows in own}
    totals = np.zeros(model.layout.table_rows)
    with (
        device.workers() as workers,
        progress.task("Scoring values", len(batches)) as advance,
    ):
        for ids, scores in workers.map(score_batch, batches):
            totals[ids] += scores
            advance(1)
    return ranks.summed(totals) / total_weight
