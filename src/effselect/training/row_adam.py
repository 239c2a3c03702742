"""Adam for an embedding table, at a cost that follows the batch and not the table."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from effselect.training.workers import Workers

BETAS = (0.9, 0.999)
BLOCK_ROWS = 256
# Threads own runs of 64 ids, so that no two write to one cache line.
OWNED_RUN_BITS = 6
MIN_IDS_TO_SHARE = 30_000


class RowGradients(NamedTuple):
    """Gradients for looked-up rows. Ids may repeat."""

    ids: np.ndarray  # int32 [occurrences]
    values: Tensor  # [occurrences, dim]


class RowAdam:
    """`torch.optim.SparseAdam`, without sorting the ids or building a sparse tensor."""

    def __init__(self, table: Tensor, epsilon: float = 1e-8) -> None:
        self.table, self.epsilon = table, epsilon
        # Both moments of a row lie together, so that one fetch from memory brings them.
        self.moments = table.new_zeros(len(table), 2, table.shape[1])

    def step(self, gradients: Sequence[RowGradients], learning_rate: float, number: int, workers: Workers) -> None:
        """Update the rows that have gradients. Steps are numbered from 1."""
        size = learning_rate * (1 - BETAS[1] ** number) ** 0.5 / (1 - BETAS[0] ** number)
        if self.table.is_cpu:
            self._step_compiled(gradients, size, workers)
        else:
            self._step_with_tensors(gradients, size)

    @cached_property
    def _slot_of_id(self) -> np.ndarray:
        return np.full(len(self.table), -1, np.int32)

    @cached_property
    def _dense_sums(self) -> Tensor:
        return torch.zeros_like(self.table)

    def _step_compiled(self, gradients: Sequence[RowGradients], size: float, workers: Workers) -> None:
        """Each thread owns some rows, and sums their gradients in a compact array with a slot per distinct id."""
        ids = np.concatenate([part.ids for part in gradients])
        values = [part.values.contiguous().numpy() for part in gradients]
        table, moments, slot_of_id = self.table.numpy(), self.moments.numpy(), self._slot_of_id
        owners = 1 << (workers.count.bit_length() - 1) if len(ids) >= MIN_IDS_TO_SHARE else 1
        # A tuple's length is part of its type, so the loops are compiled for this width and unrolled.
        axes = (0,) * table.shape[1]

        def update(owner: int) -> None:
            places, slots, distinct = _assign_slots(ids, owner, owners, slot_of_id)
            sums = np.zeros((len(distinct), len(axes)), np.float32)
            start = done = 0
            for part in values:
                done = _add_to_slots(part, start, places, slots, done, sums, axes)
                start += len(part)
            _update_rows(table, moments, distinct, sums, size, self.epsilon, axes)

        workers.run(update, range(owners))

    def _step_with_tensors(self, gradients: Sequence[RowGradients], size: float) -> None:
        """A repeated id writes the same result again, so the host never waits for a count of distinct ids."""
        ids = torch.as_tensor(np.concatenate([part.ids for part in gradients]), device=self.table.device).long()
        # Unlike index_add_, this is deterministic on CUDA.
        self._dense_sums.index_put_((ids,), torch.cat([part.values for part in gradients]), accumulate=True)
        sums, touched = self._dense_sums[ids], self.moments[ids]
        first = touched[:, 0].lerp_(sums, 1 - BETAS[0])
        second = touched[:, 1].lerp_(sums.square(), 1 - BETAS[1])
        self.moments[ids] = touched
        self.table[ids] -= size * first / (second.sqrt() + self.epsilon)
        self._dense_sums.index_fill_(0, ids, 0)


# The loops below avoid branches on ids, which cannot be predicted, and index
# with unsigned numbers, which Numba does not check for being negative.


@numba.njit(cache=True, nogil=True)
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


@numba.njit(cache=True, nogil=True)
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


@numba.njit(cache=True, nogil=True, fastmath={"arcp", "contract"}, error_model="numpy")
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
