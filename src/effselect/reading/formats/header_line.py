"""Which of a text file's first lines is the header, and which separator it uses."""

import re
from collections.abc import Sequence
from statistics import median

import clevercsv

from effselect.reading.cells.chunks import folded, untyped

SEPARATORS = ",\t;|"
# The sniffer tries every dialect on its sample, so that is kept short.
SAMPLE_LINES, SAMPLE_CHARACTERS = 20, 8192


def _rough_cells(line: str, separators: str) -> list[str]:
    """The filled cells under any of the separators. Good enough to tell a header from a title."""
    cells = re.split(f"[{re.escape(separators)}]", line) if separators else [line]
    return [text for cell in cells if (text := cell.strip().strip('"').strip())]


def _is_full(line: str, lines: Sequence[str], separator: str | None) -> bool:
    """Whether a line has most of the cells that its separators give the other lines."""
    separators = separator or "".join(mark for mark in SEPARATORS if mark in line) or SEPARATORS
    usual = median([len(_rough_cells(other, separators)) for other in lines if other.strip()] or [0])
    return 2 * len(_rough_cells(line, separators)) > usual


def line_with_names(lines: Sequence[str], names: Sequence[str], separator: str | None) -> int | None:
    """The number of the line that holds the most of these names, or None if none holds any."""
    expected, separators = {untyped(folded(name)) for name in names}, separator or SEPARATORS
    cells = [_rough_cells(folded(line), separators) for line in lines]
    hits = [len(expected.intersection(map(untyped, row))) for row in cells]
    best = [number for number, count in enumerate(hits) if count == max(hits) > 0]
    full = (number for number in best if len(cells[number]) > 1 and _is_full(lines[number], lines, separator))
    return next(full, best[0]) if best else None


def first_full_line(lines: Sequence[str], separator: str | None) -> int:
    return next((number for number, line in enumerate(lines) if _is_full(line, lines, separator)), 0)


def sniff_separator(lines: Sequence[str]) -> str:
    """The separator, which must be one that the first line uses."""
    first = next((line for line in lines if line.strip()), "")
    offered = [mark for mark in SEPARATORS if mark in first] or [","]
    sample = "".join(lines[:SAMPLE_LINES])[:SAMPLE_CHARACTERS].replace("\0", "")  # the sniffer refuses NUL
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=offered)
    return dialect.delimiter if dialect and dialect.delimiter in offered else offered[0]
