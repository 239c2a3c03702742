"""Arrays that grow on disk. They are written with write(), so that a full disk is an OSError."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.lib import format as npy
from numpy.typing import DTypeLike

BLOCK_ROWS = 1 << 18
"""Rows that are read back at a time: 1 MB of codes, which is little memory and yet few calls."""


class Spool:
    """A .npy file that is appended to. It is opened for each access, as there may be thousands."""

    def __init__(self, path: Path, dtype: DTypeLike, row_shape: tuple[int, ...] = ()) -> None:
        self._path, self._dtype, self._row_shape, self._rows = path, np.dtype(dtype), row_shape, 0
        path.touch()
        self._start = self.finish()

    def __len__(self) -> int:
        return self._rows

    def append(self, rows: np.ndarray) -> None:
        with self._path.open("ab") as file:
            file.write(np.ascontiguousarray(rows, self._dtype).reshape(-1).data)
        self._rows += len(rows)

    def finish(self) -> int:
        """Write the number of rows into the header, and return its length, which NumPy keeps constant."""
        shape = (self._rows, *self._row_shape)
        with self._path.open("r+b") as file:
            npy.write_array_header_1_0(file, {"descr": self._dtype.str, "fortran_order": False, "shape": shape})
            return file.tell()

    def read(self, start: int = 0, count: int = -1) -> np.ndarray:
        """Some entries of a flat array; by default, all."""
        return np.fromfile(self._path, self._dtype, count, offset=self._start + start * self._dtype.itemsize)

    def remove(self) -> None:
        self._path.unlink()


class CodeSpool:
    """Codes from a growing table, each stored as narrowly as the table's size at the time allows."""

    def __init__(self, folder: Path) -> None:
        self._stretches = [(np.iinfo(kind).max, Spool(folder / f"codes-{kind}", kind)) for kind in ("u1", "u2", "i4")]

    def __len__(self) -> int:
        return sum(len(spool) for _, spool in self._stretches)

    def append(self, codes: np.ndarray, table_size: int) -> None:
        next(spool for limit, spool in self._stretches if table_size <= limit).append(codes)

    def read(self, start: int, count: int) -> np.ndarray:
        """As int32."""
        parts = []
        for _, spool in self._stretches:
            if (taken := min(len(spool) - start, count)) > 0:
                parts.append(spool.read(start, taken))
                count -= taken
            start = max(start - len(spool), 0)
        return np.concatenate([np.empty(0, np.int32), *parts])


def blocks_of(spool: Spool | CodeSpool) -> Iterator[tuple[slice, np.ndarray]]:
    """Each run of rows, with its entries."""
    for start in range(0, len(spool), BLOCK_ROWS):
        block = spool.read(start, BLOCK_ROWS)
        yield slice(start, start + len(block)), block
