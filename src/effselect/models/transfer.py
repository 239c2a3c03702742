"""From the host's arrays to a device."""

import numpy as np
import torch
from torch import Tensor

Array = np.ndarray | Tensor


def on_device(array: Array | None, device: torch.device) -> Tensor:
    tensor = torch.as_tensor(array)
    if device.type == "cuda" and tensor.is_cpu:
        # A copy from pageable memory would make the host wait for all queued work.
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
