"""A stored model, ready to predict."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain, islice

import numpy as np
import safetensors.torch
import torch

from effselect.dataset import Batch, Task
from effselect.models.click_model import ClickModel
from effselect.models.options import ModelOptions
from effselect.options import picked
from effselect.profit.kept import InteractionModel
from effselect.runs.decoding import DecodedBatch
from effselect.runs.record_types import CompressRunRecord, InteractionsRecord, TableRecord
from effselect.training.device import Device
from effselect.training.evaluation import batch_outputs, finite
from effselect.training.workers import Workers


class Predictor:
    def __init__(
        self, record: TableRecord, task: Task, weights: bytes, table: np.ndarray | None, device: str, precision: str
    ) -> None:
        """`table` is given where `weights` hold none."""
        self.task, self.device = task, Device.choose(device, precision)
        self.model = ClickModel(record.layout, _model_options(record), heads=len(task)).to(self.device.place)
        given = {} if table is None else {"table": torch.from_numpy(table)}
        self.model.load_state_dict(safetensors.torch.load(weights) | given)

    def predictions(self, batches: Iterable[Batch]) -> Iterator[np.ndarray]:
        """`[rows, heads]` for each batch in turn. Later batches are read while earlier ones are in the model."""
        waiting = iter(batches)
        first = list(islice(waiting, 2))
        with self.device.workers() if len(first) > 1 else nullcontext(Workers()) as workers:
            yield from workers.map(self._predictions, chain(first, waiting))

    def _predictions(self, batch: Batch) -> np.ndarray:
        if not isinstance(batch, DecodedBatch):
            return self.task.predictions(finite(batch_outputs(self.model, batch, self.device)))
        with torch.no_grad(), self.device.autocast():
            vectors = self.model.tensor(batch.vectors.take(batch.ids, 0))
            outputs = self.model.calibrated(self.model.raw_outputs(vectors, batch))
        return self.task.predictions(finite(outputs.cpu().numpy()))


def _model_options(record: TableRecord) -> ModelOptions:
    stored = record.architecture if isinstance(record, InteractionsRecord | CompressRunRecord) else record.settings
    return InteractionModel(**stored) if stored["model"] == InteractionModel.model else picked(ModelOptions, stored)
