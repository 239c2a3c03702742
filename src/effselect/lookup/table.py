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
_CHUNK = 2048
"""Keys decoded at once. Their temporaries then stay in the processor's cache."""
_SORTED = 1 << 15
"""Keys sorted by vocabulary at once, so that a chunk needs only a few codebooks."""
_FEW = 256
"""Up to this many keys, the number of NumPy calls counts for more than the work that they do."""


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

    def _codes(self, vocabularies: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The keys' tiers, numbered through all vocabularies, and their `[keys, axes]` numbers."""
        function, layout = self._map.function, self._map.layout
        hashes = Hashes.of(keys, self._map.salts.take(vocabularies, 1))
        words = function.words(hashes, self._places if len(keys) <= _FEW else self._places[:1])
        tiers = layout.tiers(vocabularies, words[0])
        if len(words) < len(self._places):
            counts = layout.word_counts[tiers]
            longer, places = np.flatnonzero(counts > 1), self._places[1 : counts.max()]
            words = np.pad(words, [(0, len(places)), (0, 0)])
            words[1:, longer] = function.words(Hashes(*(part.take(longer, 1) for part in hashes)), places)
        return tiers, layout.numbers(tiers, words)

    def _own_tiers(self, vocabularies: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self._codes(vocabularies, keys)[0] - self._map.layout.first_tiers[vocabularies]

    def _rows(self, vocabularies: np.ndarray, keys: np.ndarray) -> np.ndarray:
        arrays, (tiers, numbers) = self._row_arrays(), self._codes(vocabularies, keys)
        rows = arrays.first_rows[tiers] + numbers[:, 0]
        return rows * (rows < arrays.counts[vocabularies])

    def _row_vectors(self, vocabularies: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self._table[self.row_starts[vocabularies] + self._rows(vocabularies, keys)].astype(np.float32)

    def _axis_vectors(self, vocabularies: np.ndarray, keys: np.ndarray) -> np.ndarray:
        arrays = self._map.arrays
        assert isinstance(arrays, AxisArrays)
        tiers, numbers = self._codes(vocabularies, keys)
        vectors, lengths = arrays.corners.take(tiers, 0), numbers.astype(np.float32)
        lengths *= arrays.steps.take(tiers, 0)
        if len(keys) <= _FEW:
            return vectors + (lengths[:, None] @ arrays.bases.take(vocabularies, 0))[:, 0]
        # Products of `_FEW` rows are too small for BLAS to start threads, which would cost more than they save.
        cuts = np.union1d(np.flatnonzero(np.diff(vocabularies)) + 1, np.arange(0, len(keys), _FEW))
        for start, end in pairwise([*cuts.tolist(), len(keys)]):
            vectors[start:end] += lengths[start:end] @ arrays.bases[vocabularies[start]]
        return vectors


def _in_chunks(
    decode: Callable[[np.ndarray, np.ndarray], np.ndarray], vocabularies: ArrayLike, keys: ArrayLike
) -> np.ndarray:
    """`decode` gets flat arrays. More than `_FEW` keys come in the order of their vocabularies."""
    vocabularies, keys = np.asarray(vocabularies, np.int64), np.asarray(keys, np.uint64)
    if vocabularies.shape != keys.shape:
        vocabularies, keys = np.broadcast_arrays(vocabularies, keys)
    if keys.size <= _FEW:
        found = decode(vocabularies.ravel(), keys.ravel())
    else:
        empty = decode(vocabularies.flat[:0], keys.flat[:0])
        found = np.empty((keys.size, *empty.shape[1:]), empty.dtype)
        for start in range(0, keys.size, _SORTED):
            some_vocabularies, some_keys = (array.flat[start : start + _SORTED] for array in (vocabularies, keys))
            order = np.argsort(some_vocabularies.astype(np.uint16), kind="stable")  # a radix sort
            for chunk in np.array_split(order, -(-len(order) // _CHUNK)):
                found[start + chunk] = decode(some_vocabularies[chunk], some_keys[chunk])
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
