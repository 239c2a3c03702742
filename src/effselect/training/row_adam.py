"""Adam for an embedding table, at a cost that follows the batch and not the table."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from effselect.kernels import kernel
from effselect.models.tensors import Array, on_device
from effselect.training.workers import Workers

BETAS = (0.9, 0.999)
BLOCK_ROWS = 256
# Threads own runs of 64 ids, so that no two write to one cache line.
OWNED_RUN_BITS = 6
MIN_IDS_TO_SHARE = 30_000


class RowGradients(NamedTuple):
    """Gradients for looked-up rows. Ids may repeat."""

    ids: Array  # int32 [occurrences]
    values: Tensor  # [occurrences, dim]


class RowAdam:
    """`torch.optim.SparseAdam`, without sorting the ids or building a sparse tensor."""

    def __init__(self, table: Tensor, epsilon: float = 1e-8) -> None:
        self.table, self.epsilon = table, epsilon
        # Both moments of a row lie together, so that one fetch from memory brings them.
        self.moments = table.new_zeros(len(table), 2, table.shape[1])
        # A tuple's length is part of its type, so the loops are compiled for this width and unrolled.
        self._axes = (0,) * table.shape[1]

    def step(self, gradients: Sequence[RowGradients], learning_rate: float, number: int, workers: Workers) -> None:
        """Update the rows that have gradients. Steps are numbered from 1."""
        size = learning_rate * (1 - BETAS[1] ** number) ** 0.5 / (1 - BETAS[0] ** number)
        if self.uses_compiled_loops():
            self._step_compiled(gradients, size, workers)
        else:
            self._step_with_tensors(gradients, size)

    def uses_compiled_loops(self) -> bool:
        """On any other device, a step is made of PyTorch's operators."""
        return self.table.is_cpu

    @cached_property
    def _slot_of_id(self) -> np.ndarray:
        return np.full(len(self.table), -1, np.int32)

    @cached_property
    def _dense_sums(self) -> Tensor:
        return torch.zeros_like(self.table)

    def compacted(self, gradients: Sequence[RowGradients]) -> RowGradients:
        """The parts as one. On the processor each id's are summed; on a GPU, counting the ids would mean a wait."""
        if not self.table.is_cpu:
            return self._joined(gradients)
        ids, sums = self._summer(gradients, 1)(0)
        return RowGradients(ids.view(np.int32), torch.from_numpy(sums))

    def _joined(self, gradients: Sequence[RowGradients]) -> RowGradients:
        ids = [
            self.table.new_empty(0, dtype=torch.int32),
            *(on_device(part.ids, self.table.device) for part in gradients),
        ]
        return RowGradients(torch.cat(ids), torch.cat([self.table[:0], *(part.values for part in gradients)]))

    def _summer(self, gradients: Sequence[RowGradients], owners: int) -> Callable[[int], tuple[np.ndarray, np.ndarray]]:
        """Gives an owner its distinct ids, and their summed gradients in a compact array."""
        ids = np.concatenate([np.empty(0, np.int32), *(np.asarray(part.ids) for part in gradients)])
        values, slot_of_id = [part.values.contiguous().numpy() for part in gradients], self._slot_of_id

        def sums_of(owner: int) -> tuple[np.ndarray, np.ndarray]:
            places, slots, distinct = _assign_slots(ids, owner, owners, slot_of_id)
            sums = np.zeros((len(distinct), len(self._axes)), np.float32)
            start = done = 0
            for part in values:
                done = _add_to_slots(part, start, places, slots, done, sums, self._axes)
                start += len(part)
            return distinct, sums

        return sums_of

    def _step_compiled(self, gradients: Sequence[RowGradients], size: float, workers: Workers) -> None:
        """Each thread owns some rows."""
        is_large = sum(len(part.ids) for part in gradients) >= MIN_IDS_TO_SHARE
        owners = 1 << (workers.count.bit_length() - 1) if is_large else 1
        table, moments, sums_of = self.table.numpy(), self.moments.numpy(), self._summer(gradients, owners)
        workers.run(
            lambda owner: _update_rows(table, moments, *sums_of(owner), size, self.epsilon, self._axes), range(owners)
        )

    def _step_with_tensors(self, gradients: Sequence[RowGradients], size: float) -> None:
        """A repeated id writes the same result again, so the host never waits for a count of distinct ids."""
        joined = self._joined(gradients)
        ids = torch.as_tensor(joined.ids).long()
        # Unlike index_add_, this is deterministic on CUDA.
        self._dense_sums.index_put_((ids,), joined.values, accumulate=True)
        sums, touched = self._dense_sums[ids], self.moments[ids]
        first = touched[:, 0].lerp_(sums, 1 - BETAS[0])
        second = touched[:, 1].lerp_(sums.square(), 1 - BETAS[1])
        self.moments[ids] = touched
        self.table[ids] -= size * first / (second.sqrt() + self.epsilon)
        self._dense_sums.index_fill_(0, ids, 0)


# The loops below avoid branches on ids, which cannot be predicted, and index
# with unsigned numbers, which Numba does not check for being negative.


@kernel()
def _assign_slots(
    ids: np.ndarray, owner: int, owners: int, slot_of_id: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The places of the owner's ids, the slot of each, and the id in each slot."""
    places, count = np.empty(len(ids) + 1, np.uint32), 0
    for i in range(len(ids)):
        places[np.uint32(count)] = i
        count += (ids[i] >> OWNED_RUN_BITS) & (owners - 1) == owner
    slots, distinct, used = np.empty(count, np.uint32), np.empty(count + 1, np.uint32), 0
    for i in range(count):
        row = np.uint32(ids[places[i]])
        slot = slot_of_id[row]
        is_new = slot < 0
        slots[i] = slot_of_id[row] = slot + is_new * (used + 1)
        distinct[np.uint32(used)] = row
        used += is_new
    for slot in range(used):
        slot_of_id[distinct[slot]] = -1
    return places[:count], slots, distinct[:used]


@kernel()
def _add_to_slots(
    values: np.ndarray,
    start: int,
    places: np.ndarray,
    slots: np.ndarray,
    done: int,
    sums: np.ndarray,
    axes: tuple[int, ...],
) -> int:
    """Add the part of the gradients that begins at place `start`; return how many places are done."""
    while done < len(places) and places[done] < start + len(values):
        slot, place = slots[done], np.uint32(places[done] - start)
        for axis in range(len(axes)):
            sums[slot, axis] += values[place, axis]
        done += 1
    return done


@kernel(fastmath={"arcp", "contract"}, error_model="numpy")
def _update_rows(
    table: np.ndarray,
    moments: np.ndarray,
    ids: np.ndarray,
    sums: np.ndarray,
    size: float,
    epsilon: float,
    axes: tuple[int, ...],
) -> None:
    first_rate, second_rate = np.float32(1 - BETAS[0]), np.float32(1 - BETAS[1])
    # Scattered rows are copied to flat arrays a block at a time, where the arithmetic vectorises.
    first, second = np.empty((2, BLOCK_ROWS * len(axes)), np.float32)
    steps = np.empty_like(first)
    for start in range(0, len(ids), BLOCK_ROWS):
        block = ids[start : start + BLOCK_ROWS]
        gradients = sums[start : start + len(block)].reshape(-1)
        for i in range(len(block)):
            row = block[i]
            for axis in range(len(axes)):
                first[i * len(axes) + axis] = moments[row, 0, axis]
                second[i * len(axes) + axis] = moments[row, 1, axis]
        for i in range(len(gradients)):
            first[i] += first_rate * (gradients[i] - first[i])
            second[i] += second_rate * (gradients[i] * gradients[i] - second[i])
            steps[i] = np.float32(size) * first[i] / (np.sqrt(second[i]) + np.float32(epsilon))
        for i in range(len(block)):
            row = block[i]
            for axis in range(len(axes)):
                moments[row, 0, axis] = first[i * len(axes) + axis]
                moments[row, 1, axis] = second[i * len(axes) + axis]
                table[row, axis] -= steps[i * len(axes) + axis]
