"""Many texts as spans of one byte buffer, and the rule that makes a text a value.

The loops over texts, here and elsewhere, are compiled with `_nrt=False`. That turns off Numba's atomic reference counts
on the arrays that one loop passes to another, which saves a tenth of reading's time. Such a loop cannot allocate.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from effselect.errors import require
from effselect.kernels import kernel
from effselect.reading.limits import MAX_TEXT_BYTES

PADDING = 8
"""Spare bytes at the end of every buffer, so that eight can be loaded at once from anywhere in it."""

_DOT, _MINUS, _ZERO, _NINE = b".-09"


@dataclass(slots=True)
class Texts:
    """Text i is the UTF-8 in `data[spans[i, 0] : spans[i, 1]]`. An empty one is the missing value."""

    data: np.ndarray  # uint8
    spans: np.ndarray  # uint32 [texts, 2]

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, position: int) -> str:
        start, end = self.spans[position]
        return self.data[start:end].tobytes().decode()

    def take(self, positions: np.ndarray | slice) -> "Texts":
        if isinstance(positions, slice) or positions.dtype == bool:
            return Texts(self.data, self.spans[positions])
        return Texts(self.data, self.spans.take(positions, axis=0))  # quicker than indexing, for such short rows

    def lengths(self) -> np.ndarray:
        return self.spans[:, 1] - self.spans[:, 0]

    def values(self) -> "Texts":
        """The same texts as values: without the space around them, and `7.0` as `7`."""
        spans = np.empty_like(self.spans)
        _value_spans(self.data, self.spans, spans)
        return Texts(self.data, spans)

    def split(self, separator: str) -> tuple["Texts", np.ndarray]:
        """All parts, and how many each text has."""
        mark, counts = buffer_of(separator.encode())[:-PADDING], np.empty(len(self), np.int64)
        _split(self.data, self.spans, mark, counts, np.empty((0, 2), np.uint32))
        parts = np.empty((counts.sum(), 2), np.uint32)
        _split(self.data, self.spans, mark, counts, parts)
        return Texts(self.data, parts), counts

    def to_strings(self) -> list[str]:
        """Without Polars, which a forked process cannot use."""
        data = self.data.tobytes()
        return [data[start:end].decode() for start, end in zip(*self.spans.T.tolist(), strict=True)]

    def to_series(self) -> pl.Series:
        """As Polars strings, with null for the missing value."""
        if not len(self):
            return pl.Series(dtype=pl.String)
        starts, lengths = pl.Series(self.spans[:, 0]), pl.Series(self.lengths())
        cut = pl.lit(self.data[: self.spans[:, 1].max()].tobytes()).bin.slice(starts, lengths)
        return pl.select(pl.when(lengths > 0).then(cut.cast(pl.String))).to_series()

    @classmethod
    def from_series(cls, strings: pl.Series) -> Self:
        lengths = strings.str.len_bytes().fill_null(0).to_numpy()
        return cls._end_to_end(strings.str.join("").cast(pl.Binary).item(), lengths)

    @classmethod
    def from_strings(cls, strings: Sequence[str]) -> Self:
        encoded = [text.encode() for text in strings]
        return cls._end_to_end(b"".join(encoded), np.array([len(text) for text in encoded], np.uint32))

    @classmethod
    def _end_to_end(cls, joined: bytes, lengths: np.ndarray) -> Self:
        require(
            len(joined) <= MAX_TEXT_BYTES,
            "One run of rows holds more than 4 GB of text. Name the longest columns in --ignore.",
        )
        spans = np.empty((len(lengths), 2), np.uint32)
        np.cumsum(lengths, dtype=np.uint32, out=spans[:, 1])
        spans[:1, 0], spans[1:, 0] = 0, spans[:-1, 1]
        return cls(buffer_of(joined), spans)


def buffer_of(*parts: bytes) -> np.ndarray:
    """A padded copy. It is writable, as Numba would compile every loop again for a read-only array."""
    return np.concatenate([np.frombuffer(part, np.uint8) for part in (*parts, bytes(PADDING))])


@kernel(_nrt=False, forceinline=True)
def byte_at(data: np.ndarray, position: int) -> int:
    """An unsigned index spares Numba its check for negative ones."""
    return data[np.uint64(position)]


@kernel(_nrt=False, forceinline=True)
def value_span(data: np.ndarray, start: int, end: int) -> tuple[int, int]:
    """A text without the white space around it and, if it is a plain integer, without a trailing `.0`."""
    if start < end:
        first, last = byte_at(data, start), byte_at(data, end - 1)
        if not (32 < first < 128 and 32 < last < 128) or byte_at(data, max(start, end - 2)) == _DOT:
            return _tidy_span(data, start, end)
    return start, end


@kernel(_nrt=False)
def space_length(data: np.ndarray, at: int) -> int:
    """How many bytes the character here takes if Unicode calls it white space, and otherwise 0."""
    lead = data[at]
    if lead == 32 or 9 <= lead <= 13:
        return 1
    if lead == 0xC2:
        return 2 if data[at + 1] == 0x85 or data[at + 1] == 0xA0 else 0
    if 0xE1 <= lead <= 0xE3:
        code = (lead & 15) << 12 | (data[at + 1] & 63) << 6 | data[at + 2] & 63
        if 0x2000 <= code <= 0x200A or code in (0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000):
            return 3
    return 0


@kernel(_nrt=False)
def _tidy_span(data: np.ndarray, start: int, end: int) -> tuple[int, int]:
    while start < end and space_length(data, start):
        start += space_length(data, start)
    while start < end:
        last = end - 1
        while last > start and data[last] & 0xC0 == 0x80:
            last -= 1
        if not space_length(data, last):
            break
        end = last
    digits = start + (data[start] == _MINUS)
    if end - digits < 3 or data[end - 2] != _DOT or data[end - 1] != _ZERO:
        return start, end
    for at in range(digits, end - 2):
        if not _ZERO <= data[at] <= _NINE:
            return start, end
    return start, end - 2


@kernel(_nrt=False)
def _value_spans(data: np.ndarray, spans: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(spans)):
        out[i, 0], out[i, 1] = value_span(data, np.int64(spans[i, 0]), np.int64(spans[i, 1]))


@kernel(_nrt=False)
def _split(data: np.ndarray, spans: np.ndarray, mark: np.ndarray, counts: np.ndarray, parts: np.ndarray) -> None:
    """Count each text's parts, and note their spans if `parts` has room."""
    found = 0
    for i in range(len(spans)):
        before, start, end = found, np.int64(spans[i, 0]), np.int64(spans[i, 1])
        at = start
        while at <= end:
            same = 0
            while same < len(mark) and at + same < end and data[at + same] == mark[same]:
                same += 1
            if same == len(mark) or at == end:
                if found < len(parts):
                    parts[found, 0], parts[found, 1] = start, at
                found += 1
                at += len(mark)
                start = at
            else:
                at += 1
        counts[i] = found - before
