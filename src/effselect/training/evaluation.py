"""Running a model over rows without training it."""

from contextlib import nullcontext

import numpy as np
import torch

from effselect.dataset import Split
from effselect.errors import DivergedError
from effselect.models.click_model import ClickModel
from effselect.training.device import Device
from effselect.training.metrics import Outcomes
from effselect.training.workers import Workers


def predict_logits(
    model: ClickModel, split: Split, device: Device, workers: Workers, *, rough: bool = False
) -> np.ndarray:
    """One logit per row, in fp32 throughout unless `rough` allows the device's faster precision."""

    def predict(rows: np.ndarray) -> np.ndarray:
        with torch.no_grad(), device.autocast() if rough else nullcontext():
            return model(split.batch(rows)).cpu().numpy()

    logits = np.concatenate(list(workers.map(predict, split.ordered_rows(device.pass_rows))))
    if not np.isfinite(logits).all():
        raise DivergedError(
            "The model's predictions are not finite: training diverged. Lower --learning-rate."
        )
    return logits


def evaluate(model: ClickModel, split: Split, device: Device, *, rough: bool = False) -> Outcomes:
    with device.workers() as workers:
        return Outcomes(
            predict_logits(model, split, device, workers, rough=rough), split.labels, split.weights
        )
