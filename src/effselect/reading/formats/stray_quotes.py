"""Tells a quoted cell with line breaks from two stray quotes that enclose whole rows."""

import re
from collections.abc import Sequence

import numpy as np

from effselect.reading.formats.tokenizer import TokenizedRows

_LF, _CR = b"\n\r"
_LABEL = re.compile(rb"[-+]?[0-9.,]+|true|false|yes|no", re.IGNORECASE)
# Text, such as an address, may have a row's separators in each of a few lines by chance, but not in many.
FEW_LINES, MANY_LINES = 3, 10


def enclosed_rows(text: bytes, rows: TokenizedRows, separator: str, targets: Sequence[int]) -> tuple[int, int] | None:
    """The first and last line of the first row whose lines would each be a row if quotes were plain text.

    `rows` were cut from `text`. `targets` are the positions of columns of which every row fills at least one.
    """
    data = np.frombuffer(text[: rows.end].removesuffix(b"\n").removesuffix(b"\r") + b"\n", np.uint8)
    is_break = data == _LF
    is_break[:-1] |= (data[:-1] == _CR) & ~is_break[1:]
    ends = np.flatnonzero(is_break)
    starts = np.concatenate([[0], ends[:-1] + 1])
    cells = 1 + np.diff(np.searchsorted(np.flatnonzero(data == ord(separator)), ends), prepend=0)
    heights = np.diff(rows.lines, append=len(ends))
    is_filled = ends - starts > (data[ends - 1] == _CR)
    is_whole = is_filled & (cells == np.repeat(rows.cells, heights))
    filled, whole = (np.add.reduceat(flags, rows.lines, dtype=np.int64) for flags in (is_filled, is_whole))
    # Where quotes protect separators or line breaks in other rows, the writer is known to use them.
    least = FEW_LINES + 1 if (whole < filled).any() else 2
    needed = np.clip(filled, least, MANY_LINES)
    # Stray quotes stand in rows of their own, so the lines where they open and close are whole.
    has_whole_ends = is_whole[rows.lines] & is_whole[rows.lines + heights - 1]
    for row in np.flatnonzero(has_whole_ends & (whole >= needed)):
        first, height = int(rows.lines[row]), int(heights[row])
        if targets and max(targets) < rows.cells[row]:
            lines = (text[starts[n] : ends[n]] for n in range(first, first + height) if is_whole[n])
            split_lines = (line.split(separator.encode()) for line in lines)
            if sum(any(_LABEL.fullmatch(line[at].strip()) for at in targets) for line in split_lines) < needed[row]:
                continue
        return first, first + height - 1
    return None
