"""The rows at the end of a lookup of the form `rows`."""

import numpy as np

from effselect.lookup.varints import ByteReader, varints

_TYPES = {1: "i1", 2: "<f2", 4: "<f4"}


def stored_rows(table: np.ndarray) -> bytes:
    """In float16 if that changes none of them."""
    table = table.astype("<f4", copy=False)
    with np.errstate(over="ignore"):
        table = halves if np.array_equal(halves := table.astype("<f2"), table) else table
    return varints([table.shape[1], table.itemsize]) + table.tobytes()


def stored_int8_rows(codes: np.ndarray, scales: np.ndarray) -> bytes:
    return varints([codes.shape[1], 1]) + scales.astype("<f4").tobytes() + codes.astype(np.int8).tobytes()


class RowTable:
    """It keeps a view of the reader's bytes, and raises ValueError or KeyError if they make no sense."""

    def __init__(self, reader: ByteReader, counts: np.ndarray) -> None:
        """`counts` are the vocabularies' numbers of rows."""
        self.columns, item_bytes = reader.numbers(2)
        self._type, self._scales = np.dtype(_TYPES[item_bytes]), None
        if item_bytes == 1:
            self._scales = reader.take(4 * len(counts) * self.columns).view("<f4").reshape(-1, self.columns).copy()
        # As opaque bytes, since the rows are not aligned, and `take` would copy all of an unaligned array.
        self._rows = reader.rest.view(f"V{self.columns * item_bytes}").reshape(counts.sum())
        self._counts, self._starts = counts, counts.cumsum() - counts

    def of_vocabulary(self, number: int) -> np.ndarray:
        """Floats as they are stored."""
        rows = self._rows[self._starts[number] :][: self._counts[number]].view(self._type).reshape(-1, self.columns)
        return rows if self._scales is None else rows * self._scales[number]

    def take(self, vocabularies: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """float32, for rows within their vocabularies."""
        found = self._rows.take(self._starts.take(vocabularies) + rows).view(self._type).reshape(-1, self.columns)
        return found.astype(np.float32, copy=False) if self._scales is None else found * self._scales[vocabularies]
