"""Moving, gathering and summing tensors, so that a seed gives the same result on any device."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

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


def widened(values: Tensor) -> Tensor:
    """In at least fp32: a sum in half precision soon stops growing."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def gather_rows(table: Tensor, ids: Array) -> Tensor:
    """`table[ids]`."""
    if not table.is_cpu or isinstance(ids, Tensor) or table.dtype != torch.float32:
        return table.index_select(0, on_device(ids, table.device))
    # Twice as fast as index_select for rows this short.
    return torch.from_numpy(table.numpy().take(ids, axis=0))


def weighted_gradients(
    outputs: Tensor, factors: Tensor, inputs: Sequence[Tensor], *, again: bool = False
) -> Sequence[Tensor]:
    """The gradient of `sum(outputs * factors)` for each input. With `again`, the graph stays for another."""
    # Passing the factors as the outputs' gradient would import SymPy, for a check of shapes.
    total = outputs.flatten().dot(factors.flatten())
    return torch.autograd.grad(total, inputs, retain_graph=again, materialize_grads=True)


def sum_by_place(values: Tensor, places: np.ndarray, count: int) -> Tensor:
    """`[count, dim]`: the sum of the rows of `values` at each place, in a repeatable order."""
    sums, index = values.new_zeros(count, values.shape[1]), on_device(places, values.device).long()
    if values.is_cpu:
        return sums.scatter_add_(0, index[:, None].expand_as(values), values)
    return sums.index_put_((index,), values, accumulate=True)


def mean_by_place(values: Tensor, weights: np.ndarray, places: np.ndarray, count: int) -> Tensor:
    """The same as a weighted mean, in at least fp32; zeros at a place with no weight."""
    values = widened(values)
    shares = weights / np.maximum(np.bincount(places, weights, count), 1e-12)[places]
    return sum_by_place(values * torch.as_tensor(shares).to(values)[:, None], places, count)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw weights from this seed, and leave the caller's generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
