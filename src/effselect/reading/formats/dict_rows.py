"""Rows as dicts, as a server gets them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from effselect.reading.cells.chunks import Chunk, Header, Source, chunk_rows, folded, row_place
from effselect.reading.formats.structs import Nesting
from effselect.reading.formats.typed_cells import python_columns

_SCALARS = frozenset((str, int, float, bool, type(None)))


class DictRows(Source):
    """A key that some of the rows lack is a missing value in those. Each row may spell a key in its own case."""

    def __init__(self, rows: Sequence[Mapping[Any, Any]], nesting: Nesting) -> None:
        self._rows = [row if _SCALARS.issuperset(map(type, row.values())) else nesting.flat_row(row) for row in rows]
        keys = list(dict.fromkeys(key for row in self._rows for key in row))
        self._spellings: dict[str, list[Any]] = {}
        for key in keys:
            self._spellings.setdefault(folded(str(key)), []).append(key)
        if len(self._spellings) < len(keys):
            keys = [key for alike in self._spellings.values() for key in self._distinct(alike, nesting.expected)]
        nulls = [key for key in keys if all(row.get(key) is None for row in self._rows)]
        self._keys = nesting.with_null_structs(keys, nulls)
        self.header = Header.of_columns("The input", [str(key) for key in self._keys])

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        keys, size = [self._keys[position] for position in self.header.positions(names)], chunk_rows(names)
        for start in range(0, len(self._rows), size):
            rows, place = self._rows[start : start + size], partial(row_place, self.header.source, start)
            cells = {name: self._cells(rows, key, keys) for name, key in zip(names, keys, strict=True)}
            yield Chunk(python_columns(cells, place), len(rows), place, (start + len(rows)) / len(self._rows))

    def _distinct(self, alike: Sequence[Any], expected: Sequence[str]) -> Sequence[Any]:
        """Of keys that differ only in case, those that are columns of their own."""
        if any(sum(key in row for key in alike) > 1 for row in self._rows):
            return alike
        return [key for key in alike if key in expected] or alike[:1]

    def _cells(self, rows: Sequence[Mapping[Any, Any]], key: Any, asked: Sequence[Any]) -> list[Any]:
        alike = self._spellings.get(folded(str(key)), ())
        if len(alike) < 2:
            return [row.get(key) for row in rows]
        spellings = [key, *(other for other in alike if other not in asked)]
        return [next((row[spelling] for spelling in spellings if spelling in row), None) for row in rows]
