"""The file `lookup.safetensors`: everything that turns the keys of a log's values into vectors."""

import json
import mmap
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike
from xxhash import xxh32_digest

from effselect.errors import InputError, require
from effselect.lookup.code_map import AxisArrays, CodeMap, RowArrays
from effselect.lookup.codebooks import Codebook, RowCodebook
from effselect.lookup.static_function import Hashes
from effselect.lookup.varints import ByteReader, varints

FORMAT = 1
_CHECKSUM_BYTES = 4
_CHUNK = 8192
"""Keys decoded at once. Their temporaries then stay in the processor's cache."""
_FEW = 256
"""Up to this many keys, the number of NumPy calls counts for more than the work that they do."""
_FIRST_PLACE = np.zeros((1, 1), np.int64)


class Lookup:
    """It never changes, so threads and forks can share it.

    `vocabularies` are numbers, and broadcast against `keys`, which come from `value_keys`.
    """

    def __init__(self, content: bytes | mmap.mmap, name: str = "The lookup") -> None:
        self._content = content
        try:
            reader = ByteReader(_checked_tensor(content, name))
            self._map = CodeMap(reader)
            self.form, self.codebooks = self._map.form, self._map.codebooks
            if isinstance(arrays := self._map.arrays, RowArrays):
                self.columns, item_bytes = reader.numbers(2)
                self._table = reader.rest.view(f"<f{item_bytes}").reshape(arrays.counts.sum(), self.columns)
                self.row_starts = arrays.row_starts
                """Of the form `rows`: where each vocabulary begins in `table`."""
                parts = zip(self.codebooks, np.split(self._table, self.row_starts[1:]), strict=True)
                self.codebooks = [RowCodebook(book.prefix_bits, book.widths, rows) for book, rows in parts]
            else:
                self.columns = arrays.corners.shape[1]
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{name} is damaged: {error}. Copy or export it again.") from error
        self._places = np.arange(self._map.layout.word_counts.max())[:, None]

    @classmethod
    def of(cls, code_map: bytes, codebooks: Sequence[Codebook]) -> Self:
        """From a stored `CodeMap`, and the codebooks that it was built with."""
        if rows := [book.rows for book in codebooks if isinstance(book, RowCodebook)]:
            table = np.vstack(rows).astype("<f4")
            with np.errstate(over="ignore"):
                table = halves if np.array_equal(halves := table.astype("<f2"), table) else table
            code_map += varints([table.shape[1], table.itemsize]) + table.tobytes()
        return cls(safetensors.numpy.save({str(FORMAT): np.frombuffer(code_map + xxh32_digest(code_map), np.uint8)}))

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        return cls(bytes(stored))

    @classmethod
    def open(cls, path: str | Path) -> Self:
        """Memory-mapped. While it is in use, replace the file by renaming another over it, never by writing to it."""
        try:
            with Path(path).open("rb") as file:
                content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (OSError, ValueError) as error:
            raise InputError(f"{path} cannot be read: {error}. Copy or export it again.") from error
        return cls(content, str(path))

    def to_bytes(self) -> bytes:
        return self._content[:]

    def __reduce__(self) -> tuple[type[Self], tuple[bytes]]:
        return type(self), (self.to_bytes(),)

    @property
    def nbytes(self) -> int:
        return len(self._content)

    @property
    def table(self) -> np.ndarray:
        """Of the form `rows`: float32 `[rows, columns]`, the rows of each vocabulary in turn."""
        self._row_arrays()
        return self._table.astype(np.float32)

    def tiers(self, vocabularies: ArrayLike, keys: ArrayLike) -> np.ndarray:
        """Each key's tier within its vocabulary. Tier 0 means that it has no code."""
        return _in_chunks(self._own_tiers, vocabularies, keys)

    def rows(self, vocabularies: ArrayLike, keys: ArrayLike) -> np.ndarray:
        """Of the form `rows`: each key's row within its vocabulary."""
        return _in_chunks(self._rows, vocabularies, keys)

    def vectors(self, vocabularies: ArrayLike, keys: ArrayLike) -> np.ndarray:
        """float32 `[*keys.shape, columns]`"""
        return _in_chunks(self._row_vectors if self.form == "rows" else self._axis_vectors, vocabularies, keys)

    def _row_arrays(self) -> RowArrays:
        arrays = self._map.arrays
        require(isinstance(arrays, RowArrays), "This table has codes and no rows. Compress with --form rows.")
        assert isinstance(arrays, RowArrays)
        return arrays

    def _read(self, vocabularies: np.ndarray, keys: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The keys' tiers, numbered through all vocabularies, and their words."""
        words = self._map.function.words(Hashes.of(keys, self._map.salts.take(vocabularies, 1)), places)
        return self._map.layout.tiers(vocabularies, words[0]), words

    def _own_tiers(self, vocabularies: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self._read(vocabularies, keys, _FIRST_PLACE)[0] - self._map.layout.first_tiers[vocabularies]

    def _rows(self, vocabularies: np.ndarray, keys: np.ndarray) -> np.ndarray:
        arrays, (tiers, words) = self._row_arrays(), self._read(vocabularies, keys, self._places)
        rows = arrays.first_rows[tiers] + self._map.layout.numbers(tiers, words)[:, 0]
        return rows * (rows < arrays.counts[vocabularies])

    def _row_vectors(self, vocabularies: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self._table[self.row_starts[vocabularies] + self._rows(vocabularies, keys)].astype(np.float32)

    def _axis_vectors(self, vocabularies: np.ndarray, keys: np.ndarray) -> np.ndarray:
        arrays, layout = self._map.arrays, self._map.layout
        assert isinstance(arrays, AxisArrays)
        tiers, words = self._read(vocabularies, keys, self._places)
        vectors = arrays.corners.take(tiers, 0)
        lengths = layout.numbers(tiers, words).astype(np.float32) * arrays.steps.take(tiers, 0)
        if len(keys) <= _FEW:
            return vectors + (lengths[:, None] @ arrays.bases.take(vocabularies, 0))[:, 0]
        order = np.argsort(vocabularies, kind="stable")
        for vocabulary, (start, end) in enumerate(pairwise([0, *np.bincount(vocabularies).cumsum()])):
            vectors[order[start:end]] += lengths[order[start:end]] @ arrays.bases[vocabulary]
        return vectors


def _in_chunks(
    decode: Callable[[np.ndarray, np.ndarray], np.ndarray], vocabularies: ArrayLike, keys: ArrayLike
) -> np.ndarray:
    vocabularies, keys = np.asarray(vocabularies, np.int64), np.asarray(keys, np.uint64)
    if vocabularies.shape != keys.shape:
        vocabularies, keys = np.broadcast_arrays(vocabularies, keys)
    found = decode(vocabularies.flat[:_CHUNK], keys.flat[:_CHUNK])
    if keys.size > _CHUNK:
        first, found = found, np.empty((keys.size, *found.shape[1:]), found.dtype)
        found[:_CHUNK] = first
        for start in range(_CHUNK, keys.size, _CHUNK):
            chunk = slice(start, start + _CHUNK)
            found[chunk] = decode(vocabularies.flat[chunk], keys.flat[chunk])
    return found.reshape(keys.shape + found.shape[1:])


def _checked_tensor(content: bytes | mmap.mmap, name: str) -> np.ndarray:
    """The file's one tensor, whose name is the format's number. The safetensors library would copy it."""
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    newest = max(int(key) for key in header if key.isdecimal())
    require(newest <= FORMAT, f"{name} has format {newest}, and this effselect reads {FORMAT}. Upgrade effselect.")
    stored = np.frombuffer(content, np.uint8, offset=start)
    if header != {str(FORMAT): {"dtype": "U8", "shape": [len(stored)], "data_offsets": [0, len(stored)]}}:
        raise ValueError("its header does not describe its content")
    if xxh32_digest(stored[:-_CHECKSUM_BYTES].data) != content[-_CHECKSUM_BYTES:]:
        raise ValueError("its checksum does not match")
    return stored[:-_CHECKSUM_BYTES]
