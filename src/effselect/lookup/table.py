"""The file `lookup.safetensors`: everything that turns the keys of a log's values into vectors."""

import json
import mmap
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from xxhash import xxh32_digest

from effselect.errors import InputError, require
from effselect.lookup.code_map import AxisArrays, CodeMap, RowArrays
from effselect.lookup.codebooks import Codebook, RowCodebook, Tiers
from effselect.lookup.row_table import RowTable, stored_int8_rows, stored_rows
from effselect.lookup.static_function import Hashes
from effselect.lookup.varints import ByteReader

FORMAT = 1
_CHECKSUM_BYTES = 4
_CHUNK_KEYS, _CHUNK_NUMBERS = 2048, 1 << 15
"""The most that are decoded at once. Their temporaries then stay in the processor's cache."""
_SORTED = 1 << 15
"""Keys sorted by vocabulary at once, so that a chunk needs only a few codebooks."""
_FEW = 256
"""Up to this many keys, the number of NumPy calls counts for more than the work that they do."""


class Lookup:
    """It never changes, so threads and forks can share it.

    `vocabularies` are numbers, and broadcast against `keys`, which come from `value_keys`.
    """

    def __init__(self, content: bytes | mmap.mmap, name: str = "The lookup", *, is_checked: bool = False) -> None:
        """`is_checked` says that the caller has compared a checksum of its own, which spares reading every page."""
        self._content = content
        try:
            reader = ByteReader(stored := _tensor(content, name, is_checked))
            self.code_map = CodeMap(reader)
            self._stored_map = stored[: len(stored) - len(reader.rest)]
            self.form = self.code_map.form
            if isinstance(arrays := self.code_map.arrays, RowArrays):
                self._table = RowTable(reader, arrays.counts)
                self.columns, self.row_starts, self.row_counts = self._table.columns, arrays.row_starts, arrays.counts
                """Of the form `rows`: where each vocabulary begins in `table`, and how many rows it has."""
            else:
                self.columns = arrays.corners.shape[1]
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{name} is damaged: {error}. Copy or export it again.") from error
        self._places = np.arange(self.code_map.layout.word_counts.max())[:, None]
        self._chunk_keys = min(_CHUNK_KEYS, _CHUNK_NUMBERS // self.code_map.layout.widths.shape[1] + 1)

    @classmethod
    def of(cls, code_map: bytes, codebooks: Sequence[Codebook]) -> Self:
        """From a stored `CodeMap`, and the codebooks that it was built with."""
        rows = [book.rows for book in codebooks if isinstance(book, RowCodebook)]
        return cls(_file_of(code_map, stored_rows(np.vstack(rows)) if rows else b""))

    def with_int8_rows(self, codes: np.ndarray, scales: np.ndarray) -> Self:
        """The same map to other rows: int8 `[rows, columns]`, times `[vocabularies, columns]` scales."""
        self._row_arrays()
        return type(self)(_file_of(self._stored_map.tobytes(), stored_int8_rows(codes, scales)))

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
        return np.vstack([self._table.of_vocabulary(number) for number in range(len(self.row_counts))], dtype="f4")

    @cached_property
    def codebooks(self) -> Sequence[Tiers]:
        books = self.code_map.codebooks
        if self.form != "rows":
            return books
        return [
            RowCodebook(book.prefix_bits, book.widths, self._table.of_vocabulary(n)) for n, book in enumerate(books)
        ]

    def table_rows(self, vocabularies: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Of the form `rows`: float32 `[rows, columns]`, for flat arrays of rows within their vocabularies."""
        return self._table.take(vocabularies, rows)

    def tiers(self, vocabularies: ArrayLike, keys: ArrayLike) -> np.ndarray:
        """Each key's tier within its vocabulary. Tier 0 means that it has no code."""
        return _in_chunks(self._own_tiers, vocabularies, keys, self._chunk_keys)

    def rows(self, vocabularies: ArrayLike, keys: ArrayLike) -> np.ndarray:
        """Of the form `rows`: each key's row within its vocabulary."""
        return _in_chunks(self._rows, vocabularies, keys, self._chunk_keys)

    def vectors(self, vocabularies: ArrayLike, keys: ArrayLike) -> np.ndarray:
        """float32 `[*keys.shape, columns]`"""
        decode = self._row_vectors if self.form == "rows" else self._axis_vectors
        return _in_chunks(decode, vocabularies, keys, self._chunk_keys)

    def _row_arrays(self) -> RowArrays:
        arrays = self.code_map.arrays
        require(isinstance(arrays, RowArrays), "This table has codes and no rows. Compress with --form rows.")
        assert isinstance(arrays, RowArrays)
        return arrays

    def _codes(self, vocabularies: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The keys' tiers, numbered through all vocabularies, and their `[keys, axes]` numbers."""
        function, layout = self.code_map.function, self.code_map.layout
        hashes = Hashes.of(keys, self.code_map.salts.take(vocabularies, 1))
        words = function.words(hashes, self._places if len(keys) <= _FEW else self._places[:1])
        tiers = layout.tiers(vocabularies, words[0])
        if len(words) < len(self._places):
            is_stored = self._places[1:] < layout.word_counts.take(tiers)
            places, longer = is_stored.nonzero()
            if len(longer):
                words = np.concatenate([words, np.zeros(is_stored.shape, np.int64)])
                further = Hashes(*(part.take(longer, 1) for part in hashes))
                words[1:][is_stored] = function.words(further, places[None] + 1)[0]
        return tiers, layout.numbers(tiers, words)

    def _own_tiers(self, vocabularies: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self._codes(vocabularies, keys)[0] - self.code_map.layout.first_tiers[vocabularies]

    def _rows(self, vocabularies: np.ndarray, keys: np.ndarray) -> np.ndarray:
        arrays, (tiers, numbers) = self._row_arrays(), self._codes(vocabularies, keys)
        rows = arrays.first_rows[tiers] + numbers[:, 0]
        return rows * (rows < arrays.counts[vocabularies])

    def _row_vectors(self, vocabularies: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self._table.take(vocabularies, self._rows(vocabularies, keys))

    def _axis_vectors(self, vocabularies: np.ndarray, keys: np.ndarray) -> np.ndarray:
        arrays = self.code_map.arrays
        assert isinstance(arrays, AxisArrays)
        tiers, numbers = self._codes(vocabularies, keys)
        vectors, lengths = arrays.corners.take(tiers, 0), numbers.astype(np.float32)
        lengths *= arrays.steps.take(tiers, 0)
        if len(keys) <= _FEW:
            return vectors + (lengths[:, None] @ arrays.bases.take(vocabularies, 0))[:, 0]
        # Products of `_FEW` rows are too small for BLAS to start threads, which would cost more than they save.
        cuts = {*(np.flatnonzero(np.diff(vocabularies)) + 1).tolist(), *range(0, len(keys), _FEW), len(keys)}
        for start, end in pairwise(sorted(cuts)):
            vectors[start:end] += lengths[start:end] @ arrays.bases[vocabularies[start]]
        return vectors


def _in_chunks(
    decode: Callable[[np.ndarray, np.ndarray], np.ndarray], vocabularies: ArrayLike, keys: ArrayLike, chunk_keys: int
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
            for chunk in np.array_split(order, -(-len(order) // chunk_keys)):
                found[start + chunk] = decode(some_vocabularies[chunk], some_keys[chunk])
    return found.reshape(keys.shape + found.shape[1:])


def _file_of(code_map: bytes, rows: bytes) -> bytes:
    import safetensors.numpy  # a server only reads, and need not have it

    stored = code_map + rows
    return safetensors.numpy.save({str(FORMAT): np.frombuffer(stored + xxh32_digest(stored), np.uint8)})


def _tensor(content: bytes | mmap.mmap, name: str, is_checked: bool) -> np.ndarray:
    """The file's one tensor, whose name is the format's number. The safetensors library would copy it."""
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    newest = max(int(key) for key in header if key.isdecimal())
    require(newest <= FORMAT, f"{name} has format {newest}, and this effselect reads {FORMAT}. Upgrade effselect.")
    stored = np.frombuffer(content, np.uint8, offset=start)
    if header != {str(FORMAT): {"dtype": "U8", "shape": [len(stored)], "data_offsets": [0, len(stored)]}}:
        raise ValueError("its header does not describe its content")
    if not is_checked and xxh32_digest(stored[:-_CHECKSUM_BYTES].data) != content[-_CHECKSUM_BYTES:]:
        raise ValueError("its checksum does not match")
    return stored[:-_CHECKSUM_BYTES]
