"""What a trained model's rows say about each value: one backward pass, summed by id."""

from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from effselect import ranks
from effselect.kernels import kernel
from effselect.learners.protocol import Baseline, Learner, Trace, Tracer

E = TypeVar("E")


class LossTerms(NamedTuple):
    """One head's sums over each id's examples.

    y - p is the residual, h the loss's curvature (p(1 - p) for a label), and d the change in the output from the
    baseline to the id's vector. A user's model gives only `residual_change` and `squared_change`.
    """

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


def loss_terms(learner: Learner[E], examples: E, baseline: Baseline) -> list[LossTerms]:
    """One for each head. The examples' weights are scaled to a mean of 1."""
    heads = range(len(learner.task))

    def terms_of_batch(trace_at: Tracer) -> tuple[np.ndarray, list[list[tuple[np.ndarray, ...]]]]:
        trace = trace_at(baseline, 1)
        return np.append(len(trace.targets), trace.total_weights()), [list(_terms(trace, head)) for head in heads]

    sums, totals = np.zeros((len(heads), learner.layout.table_rows, len(LossTerms._fields))), np.zeros(1 + len(heads))
    for sizes, by_head in learner.map_batches(terms_of_batch, examples, "Measuring each value's effect"):
        totals += sizes
        for head, by_table in enumerate(by_head):
            for terms in by_table:
                _add(sums[head], *terms)
    rows, *weights = ranks.summed(totals)
    sums *= rows / max(weights)
    return [LossTerms(*of_head.T) for of_head in ranks.summed(sums)]


def _terms(trace: Trace, head: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Per table, what `_add` takes."""

    def changes(factors: Tensor) -> Iterator[np.ndarray]:
        for gradients, table in zip(trace.gradients(head, factors), trace.tables, strict=True):
            products = gradients * table.distances
            # A product with ones is several times faster than a sum along so short an axis.
            yield (products @ products.new_ones(products.shape[1])).cpu().numpy()

    outputs = trace.outputs.detach()
    residuals, curvatures = -trace.targets.slopes(outputs), trace.targets.curvatures(outputs)
    if trace.tables and (batch := trace.tables[0].batch) is not None:
        (change,) = changes(torch.ones_like(outputs))
        residual, curvature = (batch.per_occurrence(each[:, head].cpu().numpy()) for each in (residuals, curvatures))
        yield batch.ids, residual, curvature, change, np.ones_like(change) if batch.shares is None else batch.shares
        return
    # Where occurrences cannot be matched to examples, each example's factor goes in through the output instead.
    # That gives (y - p) d and sqrt(h) d. They are passed on as a residual and a change, with curvature 1 and share 0.
    for table, pulled, change in zip(trace.tables, changes(residuals), changes(curvatures.sqrt()), strict=True):
        residual = np.divide(pulled, change, out=np.zeros_like(change), where=change != 0)
        yield table.ids, residual, np.ones_like(change), change, np.zeros_like(change)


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
        value = np.uint32(ids[i])
        sums[value, 0] += residuals[i] * shares[i]
        sums[value, 1] += curvatures[i] * shares[i] ** 2
        sums[value, 2] += residuals[i] * changes[i]
        sums[value, 3] += curvatures[i] * changes[i] * shares[i]
        sums[value, 4] += curvatures[i] * changes[i] ** 2
