"""A stored model, ready to predict."""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import safetensors.torch

from effselect.dataset import Batch, Layout
from effselect.models.click_model import ClickModel
from effselect.models.options import ModelOptions
from effselect.runs.record import Record
from effselect.training.device import Device
from effselect.training.evaluation import batch_logits
from effselect.training.metrics import sigmoid
from effselect.training.workers import Workers


class Predictor:
    """It works in fp32, so that a row's prediction depends on neither the hardware nor its neighbours."""

    def __init__(self, layout: Layout, settings: Record, weights: bytes, device: str) -> None:
        self.device = Device.choose(device, "fp32")
        options = ModelOptions(model=settings["model"], dim=settings["dim"], hidden=settings["hidden"])
        self.model = ClickModel(layout, options).to(self.device.place)
        self.model.load_state_dict(safetensors.torch.load(weights))

    def probabilities(self, batches: Sequence[Batch]) -> np.ndarray:
        with self.device.workers() if len(batches) > 1 else nullcontext(Workers()) as workers:
            logits = workers.run(lambda batch: batch_logits(self.model, batch, self.device), batches)
        return sigmoid(np.concatenate([np.empty(0), *logits]))
