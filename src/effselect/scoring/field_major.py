"""Training rows turned field-major, for fitting one field at a time."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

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

    def add_derivatives(self, odds: np.ndarray, labels: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
        """Add to `sums[id]` the log-likelihood's slope and curvature for the id's weight, and a margin.

        The margin is the further curvature that makes it safe to move all of a list's weights at once.
        """
        if self.rows is None:
            _add_single(self.ids, odds, labels, weights, sums)
        else:
            _add_listed(self.ids, self.rows, self.shares, odds, labels, weights, sums)

    def scale_odds(self, odds: np.ndarray, factors: np.ndarray) -> None:
        """Follow a change of `log(factors[id])` in each id's weight."""
        if self.rows is None:
            _scale_single(self.ids, odds, factors)
        else:
            _scale_listed(self.ids, self.rows, self.shares, odds, factors)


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


@_kernel
def _add_single(ids: np.ndarray, odds: np.ndarray, labels: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(ids)):
        miss = np.float32(1) / (np.float32(1) + odds[row])
        slope, curvature = (
            (miss - np.float32(1 - labels[row])) * weights[row],
            odds[row] * miss * miss * weights[row],
        )
        own = ids[row]
        sums[own, 0] += slope
        sums[own, 1] += curvature


@_kernel
def _add_listed(
    ids: np.ndarray,
    rows: np.ndarray,
    shares: np.ndarray,
    odds: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    for i in range(len(ids)):
        row, own, share = rows[i], ids[i], shares[i]
        miss = 1 / (1 + odds[row])
        curvature = odds[row] * miss * miss * weights[row]
        sums[own, 0] += (miss - (1 - labels[row])) * weights[row] * share
        sums[own, 1] += curvature * share * share
        sums[own, 2] += curvature * share * (1 - share)


@_kernel
def _scale_single(ids: np.ndarray, odds: np.ndarray, factors: np.ndarray) -> None:
    for row in range(len(ids)):
        odds[row] *= factors[ids[row]]


@_kernel
def _scale_listed(ids: np.ndarray, rows: np.ndarray, shares: np.ndarray, odds: np.ndarray, factors: np.ndarray) -> None:
    for i in range(len(ids)):
        odds[rows[i]] *= factors[ids[i]] ** shares[i]
