"""A user's `nn.Module` as a `Learner`. Its examples are the user's own batches."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from effselect import progress
from effselect.dataset import Layout, RowMap, Targets, Task
from effselect.dataset.metrics import Predictions
from effselect.errors import require
from effselect.learners.module.embedding_hooks import HookedModel, LookUp
from effselect.learners.module.forward_results import ForwardResult
from effselect.learners.module.id_map import IdMap
from effselect.learners.module.module_ids import ModuleIds
from effselect.learners.module.replacing import SmallerTable, smaller_tables, with_tables
from effselect.learners.module.shrunk import Table
from effselect.learners.protocol import Baseline, EmbeddingTable, LookUps, Trace, Tracer
from effselect.models.tensors import gather_rows, weighted_gradients, widened
from effselect.training.hooks import Schedule
from effselect.training.row_adam import RowAdam, RowGradients
from effselect.training.workers import Workers

M = TypeVar("M", bound=nn.Module)
R = TypeVar("R")
Batches = Iterable[Any]
"""Predictions and targets are matched by position, so those need batches that come in the same order each time."""

# A path never quite reaches its baseline, since some models take a vector of zeros for padding.
NEARLY_ZERO = 1e-6
# Adam's step at full pace, as a share of the table's standard deviation: users' tables come in any scale.
RELATIVE_STEP = 0.05


def original_table(table: Table, ids: np.ndarray) -> EmbeddingTable:
    return EmbeddingTable(table.weight.data, ids, np.arange(len(ids)))


@dataclass(frozen=True)
class ModuleLearner:
    """The user's model is never changed: `smaller` tables stand in for its own while it runs."""

    hooked: HookedModel
    ids: ModuleIds
    task: Task
    smaller: Mapping[str, SmallerTable] = field(default_factory=dict)

    @property
    def layout(self) -> Layout:
        return self.ids.layout

    def module(self, original: M) -> M:
        """A copy of the user's model that predicts as this learner does."""
        return with_tables(original, self.smaller)

    def tables(self) -> Sequence[EmbeddingTable]:
        return [
            EmbeddingTable(smaller.weights, ids, smaller.row_numbers())
            if (smaller := self.smaller.get(name))
            else original_table(self.hooked.tables[name], ids)
            for name, ids in self.ids.of_rows.items()
        ]

    def predict(self, examples: Batches) -> Predictions:
        with torch.no_grad():
            result = ForwardResult.joined([self.hooked.run(batch, self._trained_vectors)[0] for batch in examples])
        return Predictions(self._outputs(result).cpu().numpy(), result.targets(self.task))

    def map_batches(self, work: Callable[[Tracer], R], examples: Batches, description: str) -> Iterator[R]:
        with progress.task(description, len(examples) if isinstance(examples, Sized) else None) as advance:
            for batch in examples:
                yield work(partial(self._trace, batch))
                advance(1)

    def under(self, row_map: RowMap, traffic: np.ndarray) -> Self:
        tables = dict(zip(self.ids.of_rows, self.tables(), strict=True))
        return replace(self, smaller=smaller_tables(tables, self.ids, row_map, traffic))

    def with_vectors(self, vectors: Sequence[Tensor]) -> Self:
        tables = {}
        for name, weights in zip(self.ids.of_rows, vectors, strict=True):
            every_id = torch.arange(len(weights), dtype=torch.int32, device=weights.device)
            # The map has one more row, for ids that it does not keep.
            id_map = IdMap(every_id, every_id[:1], every_id[:0], len(weights))
            tables[name] = SmallerTable(torch.cat([weights, weights[:1]]), id_map)
        return replace(self, smaller=tables)

    def tuned(self, examples: Batches, targets: Targets, schedule: Schedule) -> Self:
        """Only the smaller tables change, and their padding stays."""
        optimisers = {name: RowAdam(table.weights) for name, table in self.smaller.items()}
        rates = {
            name: schedule.pace * RELATIVE_STEP * float(table.weights.std(correction=0))
            for name, table in self.smaller.items()
        }
        done = step = 0
        for batch in (batch for _ in range(math.ceil(schedule.epochs)) for batch in examples):
            if not self.smaller or done >= schedule.epochs * len(targets):
                break
            result, calls = self.hooked.run(batch, self._trained_vectors)
            outputs = self._outputs(result)
            calls, rows = (
                [call for call in calls if call.table in self.smaller],
                done % len(targets) + np.arange(len(outputs)),
            )
            slopes = targets.map(lambda array: outputs.new_tensor(array[rows])).slopes(outputs.detach())  # noqa: B023
            by_table: dict[str, list[RowGradients]] = defaultdict(list)
            for call, gradients in zip(
                calls, weighted_gradients(outputs, slopes, [call.vectors for call in calls]), strict=True
            ):
                moves = self._may_move(self._layout_ids(call.table, call.ids), gradients)
                table_rows = self.smaller[call.table].id_map(call.ids).reshape(-1).int()
                by_table[call.table].append(RowGradients(table_rows, gradients * moves))
            done, step = done + len(outputs), step + 1
            for name, gradients_of_table in by_table.items():
                optimisers[name].step(gradients_of_table, rates[name], step, Workers())
        return self

    def _outputs(self, result: ForwardResult) -> Tensor:
        return result.outputs(self.task, are_probabilities=self.hooked.gives_probabilities)

    def _trained_vectors(self, table: str, ids: Tensor) -> Tensor:
        if smaller := self.smaller.get(table):
            return smaller.weights.index_select(0, smaller.id_map(ids).reshape(-1))
        return widened(self.hooked.tables[table].weight.data.index_select(0, ids.reshape(-1)))

    def _layout_ids(self, table: str, ids: Tensor) -> np.ndarray:
        return self.ids.of_rows[table][ids.reshape(-1).cpu().numpy()]

    def _may_move(self, ids: np.ndarray, like: Tensor) -> Tensor:
        """`[ids, 1]`: 0 for padding, and otherwise 1."""
        return like.new_tensor(~self.ids.is_padding[ids, None])

    def _trace(self, batch: Any, baseline: Baseline | None, point: float) -> Trace:
        starts_of = {} if baseline is None else dict(zip(self.ids.of_rows, baseline, strict=True))
        calls: dict[str, list[tuple[np.ndarray, Tensor, Tensor]]] = defaultdict(list)

        def vectors_at_point(table: str, given_ids: Tensor) -> Tensor:
            ids, vectors = self._layout_ids(table, given_ids), self._trained_vectors(table, given_ids)
            distances = vectors.new_empty(0)
            if baseline is not None:
                starts = gather_rows(starts_of[table], self.layout.starts.searchsorted(ids) - 1)
                distances = (vectors - starts) * self._may_move(ids, vectors)
                vectors = vectors.sub(distances, alpha=1 - max(point, NEARLY_ZERO))
            calls[table].append((ids, vectors, distances))
            return vectors

        result, made = self.hooked.run(batch, vectors_at_point)
        outputs = self._outputs(result)
        require(
            outputs.requires_grad, "The predictions have no gradient. Take torch.no_grad and detach out of forward."
        )
        examples = defaultdict(list)
        for call in made:
            examples[call.table].append(_likely_examples(call, len(outputs)))
        tables, numbers = [], {name: number for number, name in enumerate(self.ids.of_rows)}
        for name, parts in calls.items():
            ids, leaves, distances = zip(*parts, strict=True)
            tables.append(
                LookUps(np.concatenate(ids), leaves, torch.cat(distances), None, examples[name], numbers[name])
            )
        return Trace(outputs, result.targets(self.task).map(outputs.new_tensor), tables)


def _likely_examples(call: LookUp, rows: int) -> np.ndarray | None:
    if call.offsets is not None:
        lengths = np.diff(call.offsets.cpu().numpy())
        fits = len(lengths) == rows and lengths.sum() == call.ids.numel()
        return np.arange(rows).repeat(lengths) if fits else None
    return np.arange(rows).repeat(call.ids.numel() // rows) if rows and call.ids.shape[:1] == (rows,) else None
