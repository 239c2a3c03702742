"""What a trained model's rows say about each value: one backward pass, summed by id."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from effselect import progress, ranks
from effselect.dataset import Split
from effselect.kernels import kernel
from effselect.models.click_model import ClickModel, gather_rows
from effselect.training.device import Device


class LossTerms(NamedTuple):
    """Sums over each id's rows. h is p(1 - p), and d the logit's change from OOV to the id's row."""

    residual: np.ndarray
    """y - p"""
    curvature: np.ndarray
    """h"""
    residual_change: np.ndarray
    """(y - p) d"""
    change: np.ndarray
    """h d"""
    squared_change: np.ndarray
    """h d^2"""


def loss_terms(
    model: ClickModel,
    split: Split,
    device: Device,
    *,
    offsets: np.ndarray | None = None,
    remap: np.ndarray | None = None,
) -> LossTerms:
    """`offsets` are added to the logits. `remap` gives the model's id for each of the split's, where they differ."""
    layout = model.layout
    oov = model.table[model.tensor(layout.starts[layout.field_vocabularies])]
    mean_weight = 1.0 if split.weights is None else split.weights.mean()

    def terms(rows: np.ndarray) -> tuple[np.ndarray, ...]:
        own = split.batch(rows)
        batch = own if remap is None else replace(own, ids=remap[own.ids])
        vectors = model.look_up(batch).requires_grad_()
        with device.autocast():
            logits = model.backbone(vectors) * model.calibration[0] + model.calibration[1]
        (gradients,) = torch.autograd.grad(logits.sum(), vectors)
        if batch.cells is None:
            distances = (vectors.detach() - oov).flatten(0, 1)
        else:
            distances = gather_rows(model.table, batch.ids) - oov[model.tensor(batch.cells % batch.fields)]
        products = model.per_occurrence(batch, gradients) * distances
        # A product with ones is several times faster than a sum along so short an axis.
        changes = (products @ products.new_ones(products.shape[1])).cpu().numpy()
        predicted = (logits.detach() + (0 if offsets is None else model.tensor(offsets[rows]))).sigmoid().cpu().numpy()
        weights = 1 if split.weights is None else split.weights[rows] / mean_weight
        residuals, curvatures = (split.labels[rows] - predicted) * weights, predicted * (1 - predicted) * weights
        shares = np.ones_like(changes) if batch.shares is None else batch.shares
        return own.ids, batch.per_occurrence(residuals), batch.per_occurrence(curvatures), changes, shares

    sums = np.zeros((split.layout.table_rows, len(LossTerms._fields)))
    with device.workers() as workers, progress.task("Measuring each value's effect", len(split)) as advance:
        for parts in workers.map(terms, split.held_rows(device.pass_rows)):
            _add(sums, *parts)
            advance(device.pass_rows)
    return LossTerms(*ranks.summed(sums).T)


@kernel()
def _add(
    sums: np.ndarray,
    ids: np.ndarray,
    residuals: np.ndarray,
    curvatures: np.ndarray,
    changes: np.ndarray,
    shares: np.ndarray,
) -> None:
    """An element of a list moves the logit by its share of a weight; `changes` include that already."""
    for i in range(len(ids)):
        own = np.uint32(ids[i])
        sums[own, 0] += residuals[i] * shares[i]
        sums[own, 1] += curvatures[i] * shares[i] ** 2
        sums[own, 2] += residuals[i] * changes[i]
        sums[own, 3] += curvatures[i] * changes[i] * shares[i]
        sums[own, 4] += curvatures[i] * changes[i] ** 2
