"""Delimited text files: where the header is, and rows that are each accounted for."""

import codecs
import copy
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from effselect.errors import InputError, require
from effselect.reading.cells.chunks import Chunk, Column, Header, require_few_columns
from effselect.reading.cells.texts import Texts, buffer_of
from effselect.reading.formats.header_line import first_full_line, line_with_names, sniff_separator
from effselect.reading.formats.stray_quotes import enclosed_rows
from effselect.reading.formats.structs import Nesting
from effselect.reading.formats.text_blocks import DECOMPRESSORS, UndecodableError, line_start, text_blocks
from effselect.reading.formats.tokenizer import OPEN_QUOTE, TEXT_AFTER_QUOTE, TokenizedRows, Tokenizer
from effselect.reading.limits import FORMATS, LONG_CELL, MAX_CELL_BYTES, MAX_ROW_BYTES, MAX_TITLE_LINES

logger = logging.getLogger(__name__)

# These can be decoded from any line on.
STATELESS_ENCODINGS = ("utf-8", "ascii", "iso8859", "cp125")
# Text that is tokenized at a time: thousands of rows, so that the calls per column and block cost little.
BLOCK_BYTES = 8 << 20
# Where the header is looked for: room for the most columns that are allowed, with names of 100 bytes.
HEAD_BYTES = 1 << 20
QUOTE_FAULTS = {
    OPEN_QUOTE: "a quote is opened and never closed. The file is cut off, or the quote is a stray one.",
    TEXT_AFTER_QUOTE: "a quoted cell goes on after its closing quote.",
}
QUOTING_ADVICE = 'Give --quoting none if quotes are plain text, or --quoting backslash if they are written as \\".'
_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")


@dataclass(frozen=True)
class TextFormat:
    """What is known of a file or table before it is opened."""

    encoding: str
    separator: str | None = None
    expected: Sequence[str] = ()
    """Names that mark the header line."""
    targets: Sequence[str] = ()
    headerless: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """For a file without a header, its names by its number of columns."""
    quoting: str | None = None
    ignored: Sequence[str] = ()
    """The columns in `--ignore`."""
    training: bool = True
    """Whether every row must have one of the targets."""

    @property
    def nesting(self) -> Nesting:
        return Nesting(self.expected, self.ignored)


class _Piece(NamedTuple):
    """A block of text, cut into cells. `line` is the number of its first line in the file."""

    data: np.ndarray
    rows: TokenizedRows
    line: int
    progress: float
    ends_in_line_break: bool
    text: tuple[bytes, bytes]
    """What `data` was made of, with its quotes as they were."""


class DelimitedFile:
    """A source for CSV and its kin."""

    def __init__(self, path: Path, form: TextFormat) -> None:
        self._path, self._encoding, self._noted = path, form.encoding, False
        self._quoting = form.quoting
        self._span: tuple[int, int] | None = None
        lines = self._first_lines()
        start = line_with_names(lines, form.expected, form.separator)
        self._has_header = start is not None or not form.headerless
        if start is None:
            start = first_full_line(lines, form.separator) if self._has_header else 0
        require(
            "\0" not in lines[start],
            f"{path}, line {start + 1}: NUL bytes stand where the first row belongs. If this is UTF-16 text, give "
            f"--encoding utf-16-le. {FORMATS}",
        )
        self._titles, self._head = lines[:start], "".join(lines[: start + 1])
        self._separator = form.separator or sniff_separator(lines[start:])
        names = self._names(form)
        hint = f" If its columns were not told apart, name --separator. {FORMATS}" if len(names) < 2 else ""
        self.header = Header.of_columns(str(path), names, hint)
        self._named = len(names)
        self._unnamed = [n for n, name in enumerate(names, 1) if self._has_header and not name.strip()]
        targets = filter(None, map(self.header.match, form.targets if form.training else ()))
        self._target_positions = self.header.positions(list(targets))

    def part(self, start: float, end: float) -> Self | None:
        """The lines between two shares of the file. A cut inside quotes leaves an open quote, which is refused."""
        path, encoding = self._path, self._encoding
        with path.open("rb") as file:
            mark = file.read(3)
        is_overruled = mark[:2] in (b"\xff\xfe", b"\xfe\xff") or (mark == codecs.BOM_UTF8 and encoding != "utf-8")
        if path.suffix.lower() in DECOMPRESSORS or is_overruled or not encoding.startswith(STATELESS_ENCODINGS):
            return None
        size, head = path.stat().st_size, len(mark) + len(self._head.encode(encoding))
        first, last = (line_start(path, max(round(share * size), head)) if share else 0 for share in (start, end))
        part = copy.copy(self)
        part._span = first, last
        if first:
            part._titles, part._has_header, part._unnamed = [], False, []
        return part

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        positions = np.array(self.header.positions(names), np.int64)
        skip, width, total, blank = int(self._has_header), 0, 0, 0
        for piece in self._pieces(BLOCK_BYTES):
            rows = piece.rows
            if self._quoting is None and rows.end_line > len(rows.cells):
                self._refuse_stray_quotes(piece)
            # Where no label is needed, a full row of empty cells is a row of missing values, and wants its prediction.
            empty = (rows.filled == 0) & (bool(self._target_positions) | (rows.cells < self._named))
            kept = skip + np.flatnonzero(~empty[skip:])
            blank, skip = blank + int(empty[skip:].sum()), 0
            if not len(kept):
                continue
            place = partial(self._place, rows.lines[kept].astype(np.int64) + piece.line)
            cells, filled = rows.cells[kept], rows.filled[kept]
            # Trailing separators are allowed where they are in most rows. In one row they mean shifted cells.
            width = width or max(self._named, int(np.bincount(cells[:100]).argmax()))
            if len(wrong := np.flatnonzero(((cells != width) & (filled > 0)) | (filled > self._named))):
                found = cells[wrong[0]]
                advice = f" {QUOTING_ADVICE}" if any(b'"' in text for text in piece.text) else ""
                raise self._ragged(place(wrong[0]), found, self._named if found == width else width, advice)
            spans = rows.columns(kept, positions)
            columns = {name: Column(Texts(piece.data, cells)) for name, cells in zip(names, spans, strict=True)}
            total += len(kept)
            yield Chunk(columns, len(kept), place, piece.progress)
        require(total > 0 or self._span is not None, f"{self._path} has {'a header but ' * self._has_header}no rows.")
        self._note(blank, not total or piece.ends_in_line_break)

    def _first_lines(self) -> list[str]:
        try:
            head = next(text_blocks(self._path, self._encoding, HEAD_BYTES)).text
        except UndecodableError as error:
            raise error.refusal(self._path, 1) from None
        require(bool(head.strip()), f"{self._path} is empty.")
        return [match[0] for match in islice(_LINE.finditer(head), MAX_TITLE_LINES + 1)]

    def _names(self, form: TextFormat) -> list[str]:
        data, rows, *_ = next(self._pieces(HEAD_BYTES))
        if not self._has_header:
            found = rows.cells[np.argmax(rows.filled > 0)]
            fitting = [width for width in form.headerless if width <= found]
            return list(form.headerless[max(fitting, default=min(form.headerless))])
        require_few_columns(str(self._path), rows.filled[0])
        cells = Texts(data, rows.spans)
        return [cells[position] for position in range(rows.filled[0])]

    def _pieces(self, block_bytes: int) -> Iterator[_Piece]:
        """Runs of whole rows, from the header on."""
        tokenizer, unfinished, closed = Tokenizer(self._separator, self._quoting), b"", True
        line, titles = 1 + len(self._titles), sum(map(len, self._titles))
        try:
            for text, final, progress in text_blocks(self._path, self._encoding, block_bytes, self._span):
                block, titles = text[titles:].encode(), max(0, titles - len(text))
                closed = block.endswith((b"\n", b"\r")) if block else closed
                data = buffer_of(unfinished, block)
                rows = tokenizer.rows(data, final)
                self._check(rows, line)
                if len(rows.cells):
                    yield _Piece(data, rows, line, progress, closed, (unfinished, block))
                unfinished = unfinished[rows.end :] + block[max(0, rows.end - len(unfinished)) :]
                line += rows.end_line
                require(
                    len(unfinished) <= MAX_ROW_BYTES,
                    f"{self._path}, line {line}: the row is longer than the limit of {MAX_ROW_BYTES:,} "
                    f"bytes. Look for a quote that is never closed. {QUOTING_ADVICE}",
                )
        except UndecodableError as error:
            raise error.refusal(self._path, line, unfinished.decode()) from None

    def _check(self, rows: TokenizedRows, line: int) -> None:
        if rows.fault:
            raise InputError(f"{self._path}, line {line + rows.end_line}: {QUOTE_FAULTS[rows.fault]} {QUOTING_ADVICE}")
        if rows.longest_cell > MAX_CELL_BYTES:
            spans = rows.spans[: rows.cells.sum()]
            if len(long := np.flatnonzero(spans[:, 1] - spans[:, 0] > MAX_CELL_BYTES)):
                row = np.searchsorted(rows.first_cell, long[0], side="right") - 1
                raise InputError(f"{self._path}, line {line + int(rows.lines[row])}: {LONG_CELL} {QUOTING_ADVICE}")

    def _refuse_stray_quotes(self, piece: _Piece) -> None:
        if lines := enclosed_rows(b"".join(piece.text), piece.rows, self._separator, self._target_positions):
            first, last = (piece.line + line for line in lines)
            raise InputError(
                f"{self._path}, line {first}: quotes enclose everything up to line {last}, yet those lines look like "
                f"rows. {QUOTING_ADVICE} If they are one cell, give --quoting doubled."
            )

    def _place(self, lines: np.ndarray, row: int) -> str:
        return f"{self._path}, line {lines[row]}"

    def _ragged(self, place: str, found: int, expected: int, advice: str) -> InputError:
        cause = (
            "The file is cut off, or the row is broken: complete or remove it."
            if found < expected
            else f"Put quotes around any cell that holds {self._separator!r}, or name the right --separator."
        )
        return InputError(f"{place}: expected {expected} cells but found {found}. {cause}{advice}")

    def _note(self, blank: int, ends_in_line_break: bool) -> None:
        """Log, once, everything in the file that did not become a row."""
        if self._noted:
            return
        self._noted = True
        if self._titles:
            logger.info("%s: skipped the lines above the header in line %d.", self._path, len(self._titles) + 1)
        if blank:
            logger.info("%s: skipped blank rows: %d.", self._path, blank)
        if self._unnamed:
            logger.info("%s: left out columns without a name: %s.", self._path, str(self._unnamed)[1:-1])
        if not ends_in_line_break:
            logger.warning("%s does not end in a line break. Check that its last row is whole.", self._path)
