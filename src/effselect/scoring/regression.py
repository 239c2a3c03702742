"""A regression of one head with a weight per value, and a Gaussian prior whose variance each vocabulary learns."""

from collections.abc import Sequence

import numpy as np

from effselect import ranks
from effselect.dataset import Dataset, Split
from effselect.progress import Advance
from effselect.scoring.field_major import RowFit, RowRange, field_major
from effselect.training.workers import Workers, cpu_workers

INITIAL_VARIANCE = 0.03
VARIANCE_RANGE = (0.001, 4.0)
# Newton steps overshoot where positives are rare.
MAX_STEP = 1.5


def learned_variance(squared_weights: np.ndarray, certainties: np.ndarray) -> np.ndarray:
    """MacKay's update of a prior's variance from a vocabulary's sums, with one imagined value for safety."""
    return np.clip((squared_weights + INITIAL_VARIANCE) / (certainties + 1), *VARIANCE_RANGE)


class Regression:
    """Fitted by damped Newton steps, one vocabulary at a time. Values not `kept` share the OOV weight."""

    def __init__(self, dataset: Dataset) -> None:
        train = dataset.train
        self.layout, self._held = dataset.layout, train.held
        with cpu_workers() as workers:
            chunks = field_major(train, dataset.folder, workers)
        self._portions = [chunks[n :: workers.count] for n in range(min(workers.count, len(chunks)))]
        self.intercept = self._base_output = dataset.task.heads[0].output_for(train.targets.means()[0])
        self._fit = RowFit.of(train, self.intercept)
        ids = self.layout.table_rows
        self.kept = ~np.isin(np.arange(ids), self.layout.starts)
        self.weights, self.slopes, self.curvatures = np.zeros((3, ids))
        self.variances = np.full(len(self.layout.sizes), INITIAL_VARIANCE)
        self._learns_variances = True
        self._sums, self._steps = np.zeros((len(self._portions), ids, 3)), np.ones(ids, np.float32)

    def fit(self, dampings: Sequence[float], advance: Advance) -> None:
        """One pass over the vocabularies for each damping."""
        with cpu_workers() as workers:
            for damping in dampings:
                for vocabulary in range(len(self.variances)):
                    self._step(vocabulary, damping, workers)
                advance(1)

    def restart_without_values(self) -> None:
        """Keep only the variances, and stop learning them: values chosen for their weights would inflate them."""
        self.kept[:], self.weights[:], self._learns_variances = False, 0, False
        self.intercept, self._fit.states[:] = self._base_output, self._fit.state_of(self._base_output)

    def training_outputs(self, rows: slice = slice(None)) -> np.ndarray:
        held = self._held
        return ranks.summed(self._fit.take(rows).outputs() * (True if held is None else held[rows]))

    def outputs(self, split: Split) -> np.ndarray:
        outputs = np.zeros(len(split), np.float32)
        for batch in split.batches(16_384):
            terms = self.weights[batch.ids]
            cells = terms if batch.cells is None else np.bincount(batch.cells, terms * batch.shares)
            outputs[batch.rows] = self.intercept + cells.reshape(len(batch), -1).sum(1)
        return ranks.summed(outputs)

    def _step(self, vocabulary: int, damping: float, workers: Workers) -> None:
        start = self.layout.starts[vocabulary]
        ids = slice(start, start + self.layout.sizes[vocabulary])
        fields = np.flatnonzero(self.layout.field_vocabularies == vocabulary)
        slopes, curvatures, margins = self._derivatives(fields, ids, workers)
        self.slopes[ids], self.curvatures[ids] = slopes, curvatures

        # Entry 0 stands for OOV and every dropped value together.
        old, kept = self.weights[ids], self.kept[ids]
        with_row = np.flatnonzero(kept)
        stiffness = (curvatures + margins) * len(fields)
        pull, stiffness = (
            np.append(each.sum(where=~kept), each[with_row]) for each in (slopes + stiffness * old, stiffness)
        )
        posterior = 1 / (stiffness + 1 / self.variances[vocabulary])
        evidence = (stiffness * posterior).sum()
        # The intercept moves in the same step, since it and the vocabulary's mean weight can stand in for each other.
        shift = np.clip((pull * posterior).sum() / max(evidence, 1e-12), -MAX_STEP, MAX_STEP)
        current = np.append(old[0], old[with_row])
        moved = current + np.clip(damping * ((pull - stiffness * shift) * posterior - current), -MAX_STEP, MAX_STEP)
        if self._learns_variances:
            self.variances[vocabulary] = learned_variance(np.square(moved).sum(), evidence)

        new = np.full(len(old), moved[0])
        new[with_row] = moved[1:]
        self._steps[ids] = self._fit.state_of(new - old + damping * shift)
        self.weights[ids] = new
        self.intercept += damping * shift * len(fields)
        self._follow(fields, workers)

    def _derivatives(self, fields: np.ndarray, ids: slice, workers: Workers) -> np.ndarray:
        def add(portion: int) -> None:
            self._sums[portion, ids] = 0
            for chunk in self._portions[portion]:
                for field in fields:
                    chunk.columns[field].add_derivatives(self._fit.take(chunk.rows), self._sums[portion])

        workers.run(add, range(len(self._portions)))
        return ranks.summed(self._sums[:, ids].sum(0)).T

    def _follow(self, fields: np.ndarray, workers: Workers) -> None:
        def scale(chunks: list[RowRange]) -> None:
            for chunk in chunks:
                for field in fields:
                    chunk.columns[field].follow(self._fit.take(chunk.rows), self._steps)

        workers.run(scale, self._portions)
