"""FeatIS (EffSelect, Algorithm 2): each value's share of the loss along a path to the trained table."""

from typing import TypeVar

import numpy as np
from torch import Tensor

from effselect import ranks
from effselect.learners.protocol import Baseline, Learner, Tracer
from effselect.models.tensors import gather_rows, sum_by_place
from effselect.scoring.options import ScoringOptions

E = TypeVar("E")


def featis(
    learner: Learner[E], examples: E, baseline: Baseline, options: ScoringOptions, *, times_distance: bool = True
) -> np.ndarray:
    """`[ids, heads]` scores. Without `times_distance`, they are the gradients alone.

    Each batch counts by its share of the rows, so that without an absolute value the scores
    add up to the mean loss at the trained table minus that at the baseline.
    """
    points, heads = _path_points(options), range(len(learner.task))

    def score_batch(trace_at: Tracer) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        """Each head's weight in the batch and, per table, its distinct ids with their scores."""
        by_table: list[tuple[np.ndarray, np.ndarray, Tensor, Tensor]] = []
        for point in points:
            trace = trace_at(baseline, point)
            for table in trace.tables[len(by_table) :]:
                ids, first, places = np.unique(table.ids, return_index=True, return_inverse=True)
                distances = gather_rows(table.distances, first)
                steps = (distances if times_distance else distances.fill_(1)) / len(points)
                by_table.append((ids, places, steps, steps.new_zeros(len(ids), len(heads))))
            slopes = trace.targets.slopes(trace.outputs.detach())
            for head in heads:
                for gradients, (ids, places, steps, scores) in zip(
                    trace.gradients(head, slopes), by_table, strict=True
                ):
                    scores[:, head] += _absolute_terms(steps * sum_by_place(gradients, places, len(ids)), options)
        return trace.total_weights(), [(ids, scores.cpu().numpy()) for ids, _, _, scores in by_table]

    totals, total_weights = np.zeros((learner.layout.table_rows, len(heads))), np.zeros(len(heads))
    for weights, by_table in learner.map_batches(score_batch, examples, "Scoring values"):
        total_weights += weights
        for ids, scores in by_table:
            totals[ids] += scores
    return ranks.summed(totals) / ranks.summed(total_weights)


def _path_points(options: ScoringOptions) -> list[float]:
    """Where gradients are taken: 0 is the starting point, 1 the trained table."""
    if options.rule == "taylor":
        return [0.0]
    shift = 0.5 if options.rule == "midpoint" else 0.0
    return [(k - shift) / options.points for k in range(1, options.points + 1)]


def _absolute_terms(terms: Tensor, options: ScoringOptions) -> Tensor:
    """From `[values, dim]` products of gradient and step to one number per value."""
    sums = (terms.abs() if options.absolute == "coordinate" else terms).sum(1)
    return sums.abs() if options.absolute == "value" else sums
