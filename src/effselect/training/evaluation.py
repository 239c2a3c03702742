"""Running a model over rows without training it."""

from dataclasses import replace

import numpy as np
import torch

from effselect.dataset import Batch, Split
from effselect.dataset.metrics import Predictions
from effselect.errors import DivergedError
from effselect.models.click_model import ClickModel
from effselect.training.device import Device
from effselect.training.workers import Workers


def batch_outputs(model: ClickModel, batch: Batch, device: Device) -> np.ndarray:
    with torch.no_grad(), device.autocast():
        return model(batch).cpu().numpy()


def finite(outputs: np.ndarray) -> np.ndarray:
    if not np.isfinite(outputs).all():
        raise DivergedError(
            "Training diverged: the loss is not finite. Lower --learning-rate, or try --precision fp32."
        )
    return outputs


def split_outputs(model: ClickModel, split: Split, device: Device, workers: Workers) -> np.ndarray:
    parts = workers.map(
        lambda rows: batch_outputs(model, split.batch(rows), device), split.held_rows(device.micro_batch_rows)
    )
    return finite(split.completed(parts))


def evaluate(model: ClickModel, split: Split, device: Device, *, rough: bool = False) -> Predictions:
    """In fp32, as a stored run predicts, unless `rough` allows the device's faster precision."""
    with device.workers() as workers:
        outputs = split_outputs(model, split, device if rough else replace(device, bf16=False), workers)
    return Predictions(outputs, split.targets)
