"""What every kind of input becomes: named columns, read as runs of rows of text."""

import copy
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

import numpy as np

from effselect.errors import InputError, require, suggest
from effselect.reading.cells.texts import Texts
from effselect.reading.limits import MAX_COLUMNS

T = TypeVar("T")

CHUNK_CELLS = 1 << 21
"""Cells of a table that become text at a time: some tens of MB, and few enough calls to Polars."""
# RecBole's types, as in `item:token`, and the role that each states.
_ROLES = {"token": "ids", "float": "numeric", "token_seq": "list", "float_seq": "list"}
_TYPED_NAME = re.compile(rf"(.*\S)\s*:\s*({'|'.join(_ROLES)})")
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__|Unnamed: 0(\.\d+)*")


@dataclass(slots=True)
class Column:
    """One column of a `Chunk`: its cells as text."""

    texts: Texts
    lengths: np.ndarray | None = None
    """For a column of lists, how many of `texts` each row holds."""
    from_floats: bool = False
    """The texts were written from floats, so that a point in them is a decimal point."""
    inexact: int | None = None
    """The first of `texts` that was a whole float too large for its type to tell it from its neighbours."""
    text_rows: np.ndarray | None = None
    """In a column of lists, the rows that came as one text, which may be a printed list."""

    def row_of(self, position: int) -> int:
        if self.lengths is None:
            return position
        return int(np.searchsorted(self.lengths.cumsum(), position, side="right"))


@dataclass(slots=True)
class Chunk:
    """Some rows of a source. Columns go by the names that the caller asked for."""

    columns: dict[str, Column]
    rows: int
    place: Callable[[int], str]
    """Where a row lies, as in `clicks.csv, line 7`."""
    progress: float = 1.0
    """The share of the source that has been read."""

    def refusal(self, name: str, position: int, problem: str) -> InputError:
        """The error for one of a column's texts. `problem` continues a sentence about it."""
        column = self.columns[name]
        text = column.texts[position].strip()
        holds = f"holds {_shortened(text)!r}" if text else "is empty"
        return InputError(f"{self.place(column.row_of(position))}: column {name!r} {holds}, {problem}")

    def single(self, name: str) -> Column:
        """A column that must hold one value per row."""
        if self.columns[name].lengths is not None:
            raise InputError(f"{self.place(0)}: column {name!r} holds lists, where single values belong.")
        return self.columns[name]


class Source(Protocol):
    """One file or table."""

    header: "Header"

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        """All rows, in order, in chunks that are never empty."""
        ...

    def part(self, start: float, end: float) -> "Source | None":
        """The rows between two shares of the file. None, for all shares alike, where it cannot be cut."""
        return None


class Header:
    """A source's column names, found regardless of case and of the space around them."""

    def __init__(
        self, source: str, names: Sequence[str], hint: str = "", declared: Mapping[str, str] | None = None
    ) -> None:
        """An empty name marks a column that cannot be used. `hint` ends the message for a missing one."""
        self.declared = dict(declared or {})
        """By name, the role that the source itself states: `ids`, `numeric`, or `list` of ids with spaces between."""
        require_few_columns(source, len(names))
        self.source, self._hint, self._all = source, hint, [name.strip() for name in names]
        self._positions = {name: position for position, name in enumerate(self._all) if name}
        self.names = tuple(self._positions)
        """The columns on offer. Others, such as pandas' index, are found only when asked for by name."""
        self.vectors: set[str] = set()
        """The columns that the source itself states to hold vectors of numbers."""
        if len(self.names) < len(self._all) - self._all.count(""):
            twice = next(name for name, count in Counter(self._all).items() if name and count > 1)
            first, second, *_ = (n for n, name in enumerate(self._all, 1) if name == twice)
            raise InputError(f"{source}: columns {first} and {second} are both named {twice!r}. Rename one.")

    @classmethod
    def of_columns(cls, source: str, names: Sequence[str], hint: str = "") -> Self:
        """For a user's file or table: RecBole's types are taken off the names, and pandas' index is unlisted."""
        names, types = [name.strip() for name in names], {}
        if typed := [
            (n, match) for n, name in enumerate(names) if ":" in name if (match := _TYPED_NAME.fullmatch(name))
        ]:
            counts = Counter(map(untyped, names))
            for position, match in typed:
                names[position] = match[1] if counts[match[1]] == 1 else match[0]
                types[names[position]] = match[2]
        header = cls(source, names, hint, {name: _ROLES[kind] for name, kind in types.items()})
        header.names = tuple(name for name in header.names if not _PANDAS_INDEX.fullmatch(name))
        header.vectors = {name for name, kind in types.items() if kind == "float_seq"}
        return header

    def extended(self, names: Sequence[str], unlisted: Collection[str]) -> Self:
        """With further columns at the end."""
        header = copy.copy(self)
        header._all = [*self._all, *names]
        header._positions = self._positions | {name: n for n, name in enumerate(names, len(self._all))}
        header.names = (*self.names, *(name for name in names if name not in unlisted))
        return header

    def match(self, name: str) -> str | None:
        """The header's own spelling of a name, if exactly one column can be meant."""
        if name in self._positions:
            return name
        if name.strip() in self._positions:
            return name.strip()
        alike = [column for column in self._positions if folded(column) == folded(name)]
        if not alike and untyped(name) != name:
            return self.match(untyped(name))
        return alike[0] if len(alike) == 1 else None

    def find(self, name: str, purpose: str = "") -> str:
        if (found := self.match(name)) is None:
            advice = suggest(name, self.names) if self.names else "It has no named columns."
            raise InputError(f"{self.source} has no column {name!r}{purpose}. {advice}{self._hint}")
        return found

    def positions(self, names: Sequence[str]) -> list[int]:
        found = [self._positions[self.find(name)] for name in names]
        if len(set(found)) < len(found):  # `a` and `A` are both needed, and one of them is there
            absent = next(
                name
                for name, position in zip(names, found, strict=True)
                if found.count(position) > 1 and name not in self._positions
            )
            raise InputError(f"{self.source} has no column {absent!r}.")
        return found


def require_few_columns(source: str, count: int) -> None:
    require(count <= MAX_COLUMNS, f"{source} has {count:,} columns; the limit is {MAX_COLUMNS:,}.")


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def untyped(name: str) -> str:
    """`item` for RecBole's `item:token`."""
    return match[1] if (match := _TYPED_NAME.fullmatch(name.strip())) else name


def chunk_rows(names: Sequence[str]) -> int:
    """How many of a table's rows to take at a time."""
    return max(1, CHUNK_CELLS // max(32, len(names)))


def row_place(source: str, start: int, row: int) -> str:
    return f"{source}, row {start + row + 1}"


def _shortened(text: str) -> str:
    return text if len(text) <= 60 else text[:57] + "..."


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, none of which is None. Another thread makes the next one while the caller works."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
