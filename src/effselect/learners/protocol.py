"""What scoring and selection need of a model, whoever wrote it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from effselect.dataset import Batch, Layout, RowMap, Targets, Task
from effselect.dataset.metrics import Predictions
from effselect.models.tensors import gather_rows, mean_by_place, weighted_gradients
from effselect.training.hooks import Schedule

Examples_contra = TypeVar("Examples_contra", contravariant=True)
R = TypeVar("R")

# Keeps the mean of a shared row defined where none of its values has any traffic.
LEAST_TRAFFIC = 1e-3

Baseline = Sequence[Tensor]
"""Per table, `[vocabularies, columns]`: the vector that stands for knowing nothing about a value."""


class EmbeddingTable(NamedTuple):
    weights: Tensor
    ids: np.ndarray
    """The ids of the learner's layout that this table has a vector for."""
    rows: np.ndarray
    """Where in `weights` each of those vectors lies."""

    def means(self, traffic: np.ndarray, places: np.ndarray, count: int) -> Tensor:
        """`[count, columns]`: the weighted mean of the vectors at each place. Both arrays are per id of the layout."""
        used = traffic[self.ids] > 0
        ids, vectors = self.ids[used], gather_rows(self.weights, self.rows[used])
        return mean_by_place(vectors, traffic[ids], places[ids], count)


class LookUps(NamedTuple):
    """All that one forward pass has taken from one table."""

    ids: np.ndarray
    """`[occurrences]`, in the learner's layout."""
    leaves: Sequence[Tensor]
    """The vectors as the model was given them, in pieces that are `[occurrences, columns]` together."""
    distances: Tensor
    """`[occurrences, columns]`, from the baseline to each trained vector. Empty without a baseline."""
    batch: Batch | None = None
    """Tells which example each occurrence belongs to. A user's model does not show that for sure."""
    likely_examples: Sequence[np.ndarray | None] = ()
    """For a user's model, per leaf: each occurrence's example, where the shape of the ids suggests one."""
    table: int = 0
    """Its place among the learner's tables."""


@dataclass(frozen=True)
class Trace:
    """One forward pass, whose outputs can be differentiated for the looked-up vectors."""

    outputs: Tensor
    targets: Targets
    tables: Sequence[LookUps]

    def total_weights(self) -> np.ndarray:
        """Per head, the sum over the batch."""
        weights, (rows, heads) = self.targets.weights, self.outputs.shape
        return np.full(heads, rows) if weights is None else weights.double().sum(0).cpu().numpy()

    def gradients(self, head: int, factors: Tensor) -> list[Tensor]:
        """Per table, `[occurrences, columns]`: the gradient of that head's column of `outputs * factors`, summed."""
        leaves = [leaf for table in self.tables for leaf in table.leaves]
        found = iter(weighted_gradients(self.outputs[:, head], factors[:, head], leaves, again=True))
        pieces = ([next(found) for _ in table.leaves] for table in self.tables)
        return [torch.cat(parts) if len(parts) > 1 else parts[0] for parts in pieces]


Tracer = Callable[[Baseline | None, float], Trace]
"""Runs one batch with each vector at a point on the line from the baseline (0) to its trained value (1).

The trained values need no baseline.
"""


class Learner(Protocol[Examples_contra]):
    """A trained model. It takes its own kind of examples, and always in the ids of `layout`."""

    @property
    def layout(self) -> Layout: ...

    @property
    def task(self) -> Task: ...

    def tables(self) -> Sequence[EmbeddingTable]: ...

    def predict(self, examples: Examples_contra) -> Predictions:
        """For all the examples, in order."""
        ...

    def map_batches(self, work: Callable[[Tracer], R], examples: Examples_contra, description: str) -> Iterator[R]:
        """The result of `work` for each of this rank's batches. It may be called from several threads."""
        ...

    def under(self, row_map: RowMap, traffic: np.ndarray) -> Self:
        """A copy with the map's smaller tables. A row that values now share starts at their mean by `traffic`."""
        ...

    def with_vectors(self, vectors: Sequence[Tensor]) -> Self:
        """A copy in which each table has these vectors, one for each of its `ids`."""
        ...

    def tuned(self, examples: Examples_contra, targets: Targets, schedule: Schedule) -> Self:
        """The result of `under`, trained further towards these targets. It may be changed in place."""
        ...


def baseline_of(learner: Learner[Examples_contra], traffic: np.ndarray) -> Baseline:
    """Each vocabulary's mean vector, where each id counts by its `traffic`; zeros where none has any."""
    layout = learner.layout
    return [table.means(traffic, layout.vocabulary_of_ids(), len(layout.sizes)) for table in learner.tables()]
