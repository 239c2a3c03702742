"""Cuts delimited text into rows and cells.

Polars pads a short row with nulls and names no lines. Accounting for every row therefore takes a pass
that finds every cell, and that pass is all the parsing that ids need.
"""

from dataclasses import dataclass

import numpy as np

from effselect.kernels import kernel
from effselect.reading.cells.texts import PADDING, byte_at, value_span

_QUOTE, _BACKSLASH, _SPACE, _LF, _CR = b'"\\ \n\r'
_NO_QUOTE = 0xFF  # a byte that UTF-8 never holds
OPEN_QUOTE, TEXT_AFTER_QUOTE = 1, 2
_FIRST_CELL, _CELLS, _FILLED, _LINE = range(4)


@dataclass(frozen=True)
class TokenizedRows:
    """The whole rows in a buffer. They are valid until the tokenizer's next call."""

    spans: np.ndarray  # uint32 [cells, 2]
    first_cell: np.ndarray
    cells: np.ndarray
    filled: np.ndarray
    """Per row, the number of cells up to its last one that is not blank."""
    lines: np.ndarray
    """Per row, the line breaks in the buffer before it."""
    end: int
    """Where the first row that is unfinished or faulty begins."""
    end_line: int
    fault: int
    longest_cell: int

    def columns(self, rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Spans `[positions, rows, 2]` of some cells of some rows."""
        picked = np.empty((len(positions), len(rows)), np.uint64)
        _pick(self.spans.view(np.uint64).ravel(), self.first_cell[rows], positions, picked)
        return picked.view(np.uint32).reshape(len(positions), len(rows), 2)


class Tokenizer:
    """Follows RFC 4180, and also allows any line ending, spaces around quotes and quotes inside bare cells."""

    def __init__(self, separator: str, quoting: str | None = None) -> None:
        """`quoting` is `backslash` where that escapes a quote, and `none` where quotes are plain text."""
        self._separator = ord(separator)
        self._quote = _NO_QUOTE if quoting == "none" else _QUOTE
        self._escape = _BACKSLASH if quoting == "backslash" else _QUOTE
        self._spans, self._rows = np.empty((0, 2), np.uint32), np.empty((0, 4), np.int32)

    def rows(self, data: np.ndarray, final: bool) -> TokenizedRows:
        """Escaped quotes are undone in `data`. Unless `final`, a last row without its line break is left."""
        size = len(data) - PADDING
        if len(self._spans) <= size:
            # Room for the worst case. Pages that stay untouched cost nothing.
            room = size + size // 4 + 1
            self._spans, self._rows = np.empty((room, 2), np.uint32), np.empty((room, 4), np.int32)
        data[size] = _LF  # ends every scan without a test for the buffer's end
        count, *outcome = _tokenize(
            data, size, self._separator, self._quote, self._escape, final, self._spans, self._rows
        )
        first_cell, cells, filled, lines = self._rows[:count].T
        return TokenizedRows(self._spans, first_cell, cells, filled, lines, *outcome)


@kernel(_nrt=False)
def _tokenize(
    data: np.ndarray,
    size: int,
    separator: int,
    quote: int,
    escape: int,
    final: bool,
    spans: np.ndarray,
    rows: np.ndarray,
) -> tuple[int, int, int, int, int]:
    at = row = cell = line = longest = 0
    while at < size:
        row_start, row_line, first_cell = at, line, cell
        while True:
            start = at
            while byte_at(data, at) == _SPACE and separator != _SPACE:
                at += 1
            if byte_at(data, at) == quote:
                start = at + 1
                end, at, line = _unquote(data, start, size, escape, line)
                if at > size:
                    return row, row_start, row_line, OPEN_QUOTE if final else 0, longest
                while data[at] == _SPACE and separator != _SPACE:
                    at += 1
                byte = data[at]
                if byte != separator and byte != _LF and byte != _CR:
                    return row, row_start, row_line, TEXT_AFTER_QUOTE, longest
            else:
                byte = byte_at(data, at)
                while byte != separator and (byte > _CR or (byte != _LF and byte != _CR)):
                    at += 1
                    byte = byte_at(data, at)
                end = at
            spans[np.uint64(cell), 0], spans[np.uint64(cell), 1] = start, end
            longest = max(longest, end - start)
            cell += 1
            at += 1
            if byte != separator:
                break
        if byte == _CR and data[at] == _LF:
            at += 1
        if at > size and not final:
            return row, row_start, row_line, 0, longest
        filled = cell
        while filled > first_cell:
            start, end = value_span(data, np.int64(spans[filled - 1, 0]), np.int64(spans[filled - 1, 1]))
            if start < end:
                break
            filled -= 1
        rows[row, _FIRST_CELL], rows[row, _CELLS] = first_cell, cell - first_cell
        rows[row, _FILLED], rows[row, _LINE] = filled - first_cell, row_line
        row += 1
        line += 1
    return row, size, line, 0, longest


@kernel(_nrt=False)
def _unquote(data: np.ndarray, start: int, size: int, escape: int, line: int) -> tuple[int, int, int]:
    """The end of a quoted cell's text, the position after its closing quote, and the line there."""
    at = end = start
    while at < size:
        byte = data[at]
        if byte == escape and (data[at + 1] == _QUOTE or data[at + 1] == escape):
            at += 1
            byte = data[at]
        elif byte == _QUOTE:
            break
        line += byte == _LF or (byte == _CR and data[at + 1] != _LF)
        data[end] = byte
        at += 1
        end += 1
    return end, at + 1, line


@kernel(_nrt=False)
def _pick(spans: np.ndarray, first_cells: np.ndarray, positions: np.ndarray, picked: np.ndarray) -> None:
    # A few rows at a time, so that what is read and what is written both stay in the nearest cache.
    for first in range(0, len(first_cells), 64):
        for column in range(len(positions)):
            for row in range(first, min(first + 64, len(first_cells))):
                picked[column, np.uint64(row)] = spans[np.uint64(first_cells[row] + positions[column])]
