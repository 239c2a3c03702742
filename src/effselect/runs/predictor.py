"""A stored model, ready to predict."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain, islice

import numpy as np
import safetensors.torch

from effselect.dataset import Batch, Task
from effselect.models.click_model import ClickModel
from effselect.models.options import ModelOptions
from effselect.options import picked
from effselect.profit.kept import InteractionModel
from effselect.runs.record_types import (
    InteractionsRecord,
    TableRecord,
)
from effselect.training.device import Device
from effselect.training.evaluation import batch_outputs, finite
from effselect.training.workers import Workers


class Predictor:
    def __init__(self, record: TableRecord, task: Task, weights: bytes, device: str, precision: str) -> None:
        self.task, self.device = task, Device.choose(device, precision)
        if isinstance(record, InteractionsRecord):
            options: ModelOptions = InteractionModel(**record.architecture)
        else:
            options = picked(ModelOptions, record.settings)
        self.model = ClickModel(record.layout, options, heads=len(task)).to(self.device.place)
        self.model.load_state_dict(safetensors.torch.load(weights))

    def predictions(self, batches: Iterable[Batch]) -> Iterator[np.ndarray]:
        """`[rows, heads]` for each batch in turn. Later batches are read while earlier ones are in the model."""
        waiting = iter(batches)
        first = list(islice(waiting, 2))
        with self.device.workers() if len(first) > 1 else nullcontext(Workers()) as workers:
            yield from workers.map(self._predictions, chain(first, waiting))

    def _predictions(self, batch: Batch) -> np.ndarray:
        return self.task.predictions(finite(batch_outputs(self.model, batch, self.device)))
