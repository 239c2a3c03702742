"""Training rows turned field-major, for fitting one field at a time."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from effselect.dataset import Split
from effselect.kernels import kernel
from effselect.training.workers import Workers

CHUNK_ROWS = 131_072


@dataclass(frozen=True)
class FieldIds:
    """One field of a chunk of rows. A multi-valued field also has each id's row and its share of the row."""

    ids: np.ndarray
    rows: np.ndarray | None = None
    shares: np.ndarray | None = None

    def add_derivatives(self, fit: "RowFit", sums: np.ndarray) -> None:
        """Add to `sums[id]` the log-likelihood's slope and curvature for the id's weight, and a margin.

        The margin is the further curvature that makes it safe to move all of a list's weights at once.
        """
        if self.rows is None:
            _add_single(self.ids, *fit, sums)
        else:
            _add_listed(self.ids, self.rows, self.shares, *fit, sums)

    def follow(self, fit: "RowFit", steps: np.ndarray) -> None:
        """Move the rows' predictions, after each id's weight has changed. `steps` come from `fit.state_of`."""
        if self.rows is None:
            _follow_single(self.ids, fit.is_label, fit.states, steps)
        else:
            _follow_listed(self.ids, self.rows, self.shares, fit.is_label, fit.states, steps)


class RowFit(NamedTuple):
    """An additive model's predictions for some rows of one head, beside their targets."""

    is_label: bool
    states: np.ndarray
    """The outputs or, for a label, the odds: a step then multiplies them, and no pass needs an exponential."""
    targets: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, split: Split, outputs: np.ndarray | float) -> "RowFit":
        """The weights get a mean of 1, so that a prior weighs the same whatever their unit."""
        weights = split.row_weights() / split.row_weights().mean()
        fit = cls(
            split.task.heads[0].is_label, np.empty(len(split), np.float32), np.ascontiguousarray(split.labels), weights
        )
        fit.states[:] = fit.state_of(outputs)
        return fit

    def state_of(self, outputs: np.ndarray | float) -> np.ndarray:
        return np.exp(outputs) if self.is_label else np.asarray(outputs)

    def outputs(self) -> np.ndarray:
        return np.log(self.states) if self.is_label else self.states

    def take(self, rows: slice) -> "RowFit":
        """A view, through which the states can be changed."""
        return RowFit(self.is_label, self.states[rows], self.targets[rows], self.weights[rows])


@dataclass(frozen=True)
class RowRange:
    rows: slice
    columns: dict[int, FieldIds]
    """By field."""


def field_major(split: Split, folder: Path | None, workers: Workers) -> list[RowRange]:
    """A copy of this rank's ids in a nameless file, which the system frees however the process ends."""
    layout = split.layout

    def transpose(rows: np.ndarray) -> dict[int, list[np.ndarray]]:
        batch = split.batch(rows)
        singles = _transposed(batch.single_ids(len(layout.single_fields)))
        arrays = {field: [ids] for field, ids in zip(layout.single_fields, singles, strict=True)}
        return arrays | {field: list(batch.list_ids(field)) for field in layout.list_fields}

    # A rank's rows lie together, as long as the split keeps the order in which they were read.
    spans = [slice(rows[0], rows[-1] + 1) for rows in split.held_rows(CHUNK_ROWS)]
    if not spans:
        return []
    with tempfile.TemporaryFile(dir=folder) as file:

        def write(array: np.ndarray) -> slice:
            start = file.tell()
            return slice(start, start + file.write(array.data))

        places = [
            {field: [write(array) for array in arrays] for field, arrays in chunk.items()}
            for chunk in workers.map(transpose, split.held_rows(CHUNK_ROWS))
        ]
        file.flush()
        stored = np.asarray(np.memmap(file, np.uint8, "r"))

    def column(parts: list[slice]) -> FieldIds:
        return FieldIds(*(stored[part].view(kind) for part, kind in zip(parts, ("u4", "u4", "f4"), strict=False)))

    return [
        RowRange(
            span,
            {field: column(parts) for field, parts in chunk.items()},
        )
        for span, chunk in zip(spans, places, strict=True)
    ]


def _transposed(ids: np.ndarray) -> np.ndarray:
    """In blocks that fit the cache."""
    columns = np.empty(ids.shape[::-1], ids.dtype)
    for start in range(0, len(ids), 2048):
        columns[:, start : start + 2048] = ids[start : start + 2048].T
    return columns


_kernel = kernel(error_model="numpy")


@kernel(error_model="numpy", inline="always")
def _derivatives(is_label: bool, state: float, target: float) -> tuple[float, float]:
    """A row's log-likelihood slope and curvature: those of `Head` and `NumericHead`, for compiled loops."""
    if is_label:
        miss = np.float32(1) / (np.float32(1) + state)
        return miss - np.float32(1 - target), state * miss * miss  # type: ignore[return-value]
    return np.float32(target) - state / np.float32(4), np.float32(1 / 4)  # type: ignore[return-value]


@_kernel
def _add_single(
    ids: np.ndarray, is_label: bool, states: np.ndarray, targets: np.ndarray, weights: np.ndarray, sums: np.ndarray
) -> None:
    for row in range(len(ids)):
        slope, curvature = _derivatives(is_label, states[row], targets[row])
        value = ids[row]
        sums[value, 0] += slope * weights[row]
        sums[value, 1] += curvature * weights[row]


@_kernel
def _add_listed(
    ids: np.ndarray,
    rows: np.ndarray,
    shares: np.ndarray,
    is_label: bool,
    states: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    for i in range(len(ids)):
        row, value, share = rows[i], ids[i], shares[i]
        slope, curvature = _derivatives(is_label, states[row], targets[row])
        sums[value, 0] += slope * weights[row] * share
        sums[value, 1] += curvature * weights[row] * share * share
        sums[value, 2] += curvature * weights[row] * share * (1 - share)


@_kernel
def _follow_single(ids: np.ndarray, is_label: bool, states: np.ndarray, steps: np.ndarray) -> None:
    for row in range(len(ids)):
        states[row] = states[row] * steps[ids[row]] if is_label else states[row] + steps[ids[row]]


@_kernel
def _follow_listed(
    ids: np.ndarray, rows: np.ndarray, shares: np.ndarray, is_label: bool, states: np.ndarray, steps: np.ndarray
) -> None:
    for i in range(len(ids)):
        state, step = states[rows[i]], steps[ids[i]]
        states[rows[i]] = state * step ** shares[i] if is_label else state + step * shares[i]
