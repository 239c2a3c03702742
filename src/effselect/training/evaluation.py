"""Running a model over rows without training it."""

from dataclasses import replace

import numpy as np
import torch

from effselect.dataset import Batch, Split
from effselect.errors import DivergedError
from effselect.models.click_model import ClickModel
from effselect.training.device import Device
from effselect.training.metrics import Outcomes
from effselect.training.workers import Workers


def batch_logits(model: ClickModel, batch: Batch, device: Device) -> np.ndarray:
    with torch.no_grad(), device.autocast():
        return model(batch).cpu().numpy()


def finite(logits: np.ndarray) -> np.ndarray:
    if not np.isfinite(logits).all():
        raise DivergedError(
            "Training diverged: the loss is not finite. Lower --learning-rate, or try --precision fp32."
        )
    return logits


def split_logits(model: ClickModel, split: Split, device: Device, workers: Workers) -> np.ndarray:
    parts = workers.map(lambda rows: batch_logits(model, split.batch(rows), device), split.held_rows(device.pass_rows))
    return finite(split.completed(parts))


def evaluate(model: ClickModel, split: Split, device: Device, *, rough: bool = False) -> Outcomes:
    """In fp32, as a stored run predicts, unless `rough` allows the device's faster precision."""
    with device.workers() as workers:
        logits = split_logits(model, split, device if rough else replace(device, bf16=False), workers)
    return Outcomes(logits, split.labels, split.weights)
