"""From the host's arrays to a device, and indexing that repeats its results there."""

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


def select_repeatably(values: Tensor, indices: Tensor) -> Tensor:
    """`values[indices]`, with a gradient that sums repeated indices in a fixed order.

    `torch.use_deterministic_algorithms` lists the gradient of `index_select` as nondeterministic on CUDA,
    and that of indexing as nondeterministic on the CPU.
    """
    return values.index_select(0, indices) if values.is_cpu else values[indices]
