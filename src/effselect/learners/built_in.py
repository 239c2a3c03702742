"""The built-in click model as a `Learner`. Its examples are a dataset's splits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from effselect import progress, ranks
from effselect.dataset import Batch, Dataset, Layout, RowMap, Split, Targets, Task
from effselect.dataset.metrics import Predictions
from effselect.learners.protocol import LEAST_TRAFFIC, Baseline, EmbeddingTable, LookUps, Trace, Tracer
from effselect.models.click_model import ClickModel
from effselect.models.tensors import gather_rows
from effselect.training.evaluation import evaluate
from effselect.training.history import History
from effselect.training.hooks import Schedule
from effselect.training.trainer import Trainer

R = TypeVar("R")


@dataclass(frozen=True)
class BuiltInLearner:
    """A model together with the map that its table was made for, so that neither is ever used with another."""

    model: ClickModel
    row_map: RowMap
    dataset: Dataset
    """In the map's source ids, as all examples are."""
    trainer: Trainer
    history: History = field(default_factory=History)
    """Of its latest training."""
    batch_rows: int | None = None
    """Where set, `map_batches` uses batches of this size, and never cuts one between ranks."""

    @classmethod
    def trained(
        cls,
        dataset: Dataset,
        trainer: Trainer,
        name: str,
        row_map: RowMap | None = None,
        start: ClickModel | None = None,
    ) -> Self:
        """Trained anew, or from `start`. Without a map, every value has a row."""
        trained = trainer.fit(row_map.apply(dataset) if row_map else dataset, name, start=start)
        return cls(trained.model, row_map or RowMap.full(dataset.layout), dataset, trainer, trained.history)

    @property
    def layout(self) -> Layout:
        return self.row_map.source

    @property
    def task(self) -> Task:
        return self.dataset.task

    @cached_property
    def table_ids(self) -> np.ndarray:
        return self.row_map.table_ids(self.dataset.hashes)

    def tables(self) -> Sequence[EmbeddingTable]:
        return [EmbeddingTable(self.model.table, np.arange(self.layout.table_rows), self.table_ids)]

    def oov_baseline(self) -> Baseline:
        return [gather_rows(self.model.table, self.model.layout.starts)]

    def predict(self, examples: Split, *, rough: bool = False) -> Predictions:
        """In fp32, as a stored run predicts, unless `rough` allows the device's faster precision."""
        return evaluate(
            self.model, examples.remapped(self.model.layout, self.table_ids), self.trainer.device, rough=rough
        )

    def map_batches(self, work: Callable[[Tracer], R], examples: Split, description: str) -> Iterator[R]:
        device, straddling = self.trainer.device, dict[int, Batch]()
        batches = examples.held_rows(device.micro_batch_rows)
        if self.batch_rows:
            # The rank that holds a batch's first row takes all of it.
            first_held = [rows for rows in examples.ordered_rows(self.batch_rows) if len(examples.held_among(rows[:1]))]
            incomplete = ranks.gathered([rows for rows in first_held if len(examples.held_among(rows)) < len(rows)])
            straddling = {rows[0]: examples.fetched(rows) for of_rank in incomplete for rows in of_rank}
            batches = iter(first_held)

        def result_for(rows: np.ndarray) -> tuple[int, R]:
            targets = examples.targets.map(lambda array: self.model.tensor(array[rows]))
            return len(rows), work(partial(self._trace, straddling.get(rows[0]) or examples.batch(rows), targets))

        with device.workers() as workers, progress.task(description, len(examples) / ranks.count()) as advance:
            for rows, result in workers.map(result_for, batches):
                yield result
                advance(rows)

    def under(self, row_map: RowMap, traffic: np.ndarray) -> Self:
        (table,) = self.tables()
        weights = table.means(
            traffic + LEAST_TRAFFIC, row_map.table_ids(self.dataset.hashes), row_map.layout.table_rows
        )
        return replace(self, model=self.model.with_table(row_map.layout, weights), row_map=row_map)

    def with_vectors(self, vectors: Sequence[Tensor]) -> Self:
        return replace(self, model=self.model.with_table(self.layout, vectors[0]), row_map=RowMap.full(self.layout))

    def tuned(self, examples: Split, targets: Targets, schedule: Schedule) -> Self:
        dataset = self.row_map.apply(replace(self.dataset, train=examples.with_targets(targets)))
        name = f"tuned model of {self.row_map.size} rows"
        trained = self.trainer.fit(dataset, name, start=self.model, schedule=schedule)
        return replace(self, model=trained.model, history=trained.history)

    def _trace(self, batch: Batch, targets: Targets, baseline: Baseline | None, point: float) -> Trace:
        model, vocabularies = self.model, self.layout.field_vocabularies
        vectors = gather_rows(model.table, self.table_ids.take(batch.ids))
        distances = vectors[:0]
        if baseline is not None:
            if batch.cells is None:
                vectors, starts = vectors.view(len(batch), batch.fields, -1), gather_rows(baseline[0], vocabularies)
            else:
                starts = gather_rows(baseline[0], vocabularies[batch.cells % batch.fields])
            distances = (vectors - starts).flatten(0, -2)
            vectors = (vectors if point == 1 else torch.lerp(starts, vectors, point)).flatten(0, -2)
        with self.trainer.device.autocast():
            outputs = model.calibrated(model.raw_outputs(vectors.requires_grad_(), batch))
        return Trace(outputs, targets, [LookUps(batch.ids, [vectors], distances, batch)])
