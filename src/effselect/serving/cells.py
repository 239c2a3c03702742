"""Python's cells as the text that a CSV file would hold, and the rule that makes a text a value."""

import datetime
import decimal
import enum
import re
import uuid
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np

from effselect.errors import InputError
from effselect.reading.limits import LONG_CELL, MAX_CELL_BYTES

SOURCE = "The input"
SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
"""What Unicode calls white space. Python's own `strip` and `\\s` take four control characters too."""

_UNTIDY = (*SPACES[:6], ".")
_FLOATS = (float, np.floating)
_WHOLE_FLOAT = re.compile(r"-?[0-9]+\.0")
_NO_TEXT = re.compile(r"[\x00-\x08\x0e-\x1f\udc80-\udcff]")
_PLAIN = (int, np.integer, decimal.Decimal, uuid.UUID, datetime.date, datetime.time)
_EXACT_BELOW = {2: 2.0**11, 4: 2.0**24, 8: 2.0**53}
"""By a float's size in bytes, the first whole number that may be a rounded neighbour."""


class Column:
    """One column of some rows. `first_row` counts from 0, and serves messages."""

    lengths: list[int] | None = None
    """For a column of lists, how many of `texts` each row holds."""
    from_floats = False
    """Some texts were written from floats, so that a point in any is a decimal point."""
    inexact: int | None = None
    """The first of `texts` that was a whole float too large for its type to tell it from its neighbours."""

    def __init__(self, name: str, cells: Sequence[Any], first_row: int = 0) -> None:
        self.name, self.cells, self.first_row = name, cells, first_row
        self.texts: Sequence[str] = cells
        if (joined := joined_texts(cells)) is None:
            self.texts = self._texts(cells)
        self._joined = joined or "".join(self.texts)
        if not self._joined.isascii() or len(self._joined) > MAX_CELL_BYTES:
            self._require_short_unicode()

    def values(self) -> Sequence[str]:
        """`value_of` each text. Most ids need no change, which is quicker to see in all of them at once."""
        joined = self._joined
        if joined.isascii() and not any(map(joined.__contains__, _UNTIDY)):
            return self.texts
        return list(map(value_of, self.texts))

    def may_hold_booleans(self) -> bool:
        """Every spelling has one of these letters, or an escape. Single letters are the quickest to search for."""
        return any(map(self._joined.__contains__, "uUlL\\"))

    def place(self, row: int) -> str:
        return f"{SOURCE}, row {self.first_row + row + 1}"

    def refusal(self, position: int, problem: str) -> InputError:
        """The error for one of the texts. `problem` continues a sentence about it."""
        text = self.texts[position].strip()
        holds = f"holds {text if len(text) <= 60 else text[:57] + '...'!r}" if text else "is empty"
        return InputError(f"{self._place_of_text(position)}: column {self.name!r} {holds}, {problem}")

    def require_single(self) -> None:
        if self.lengths is not None:
            raise InputError(f"{self.place(0)}: column {self.name!r} holds lists, where single values belong.")

    def require_exact(self) -> None:
        if self.inexact is not None:
            raise self.refusal(
                self.inexact,
                "a float too large to be an exact id: its last digits are already lost. "
                "Load the ids as text or integers, or name the column in --numeric if it is a quantity.",
            )

    def _place_of_text(self, position: int) -> str:
        return self.place(position if self.lengths is None else bisect_right([*accumulate(self.lengths)], position))

    def _texts(self, cells: Sequence[Any]) -> list[str]:
        kinds = set(map(type, cells))
        if any(map(_is_list, kinds)):
            lists = [cell if _is_list(type(cell)) else [cell] for cell in cells]
            self.lengths, cells = list(map(len, lists)), list(chain.from_iterable(lists))
            kinds = set(map(type, cells))
        if kinds <= {str, int}:
            return list(map(str, cells))
        texts = []
        for position, cell in enumerate(cells):
            if isinstance(cell, _FLOATS) and cell == cell:
                self.from_floats = True
                if self.inexact is None and _EXACT_BELOW[getattr(cell, "itemsize", 8)] <= abs(float(cell)) < np.inf:
                    self.inexact = position
            if (text := cell if type(cell) is str else cell_text(cell)) is None:
                raise InputError(
                    f"{self._place_of_text(position)}: column {self.name!r} holds a cell of the type "
                    f"{type(cell).__name__}. Convert it to text, or name it in --ignore."
                )
            texts.append(text)
        return texts

    def _require_short_unicode(self) -> None:
        try:
            sizes = list(map(len, map(str.encode, self.texts)))
        except UnicodeEncodeError as error:
            raise InputError(f"The text {error.object[:60]!a} is not valid Unicode. Decode it again.") from None
        if max(sizes) > MAX_CELL_BYTES:
            position = next(position for position, size in enumerate(sizes) if size > MAX_CELL_BYTES)
            raise InputError(f"{self._place_of_text(position)}: {LONG_CELL}")


def joined_texts(cells: Sequence[Any]) -> str | None:
    """None unless all cells are text. No other test of that is as quick."""
    try:
        return "".join(cells) if type(cells[0]) is str else None
    except TypeError:
        return None


def value_of(text: str) -> str:
    """Without the space around it, and `7.0` as `7`."""
    text = text.strip(SPACES)
    return text[:-2] if text[-2:] == ".0" and _WHOLE_FLOAT.fullmatch(text) else text


def cell_text(cell: Any) -> str | None:
    """None for a type that has no text."""
    if isinstance(cell, enum.Enum):
        return cell_text(cell.value)
    if isinstance(cell, _FLOATS):
        text = str(cell + 0) if cell == cell else ""
        return _as_polars_writes(cell) if "e" in text else text
    if isinstance(cell, str):
        return str.__str__(cell)
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    # pandas' markers are known by name, as pandas itself need not be installed.
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(cell, decimal.Decimal) and cell.is_finite():
        return re.sub(r"(\.\d+?)0+$", r"\1", f"{cell:f}")
    if isinstance(cell, _PLAIN):
        return str(cell) if cell == cell else ""
    if isinstance(cell, datetime.timedelta):
        return str(cell.total_seconds())
    if isinstance(cell, np.datetime64):
        return cell_text(cell.astype("M8[us]").item())
    if isinstance(cell, bytes):
        text = cell.decode(errors="surrogateescape")
        return str(uuid.UUID(bytes=cell)) if len(cell) == 16 and _NO_TEXT.search(text) else text
    return None


def _as_polars_writes(number: float | np.floating) -> str:
    """It spells the same digits as Python, but differs in when and how it uses exponents."""
    number, plain_exponents = (
        (number, range(-5, 16)) if isinstance(number, float) else (np.float32(number), range(-6, 13))
    )
    text = np.format_float_scientific(number, trim="-", exp_digits=1)
    return np.format_float_positional(number, trim="0") if int(text.partition("e")[2]) in plain_exponents else text


def _is_list(kind: type) -> bool:
    """Polars' series are known by name, too."""
    is_series = kind.__name__ == "Series" and kind.__module__.startswith("polars")
    return is_series or issubclass(kind, list | tuple | np.ndarray)
