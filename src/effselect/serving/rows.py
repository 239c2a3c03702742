"""From rows as dicts to the cells of the columns that a model needs."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, TypeVar

from effselect.errors import InputError, require, suggest
from effselect.reading.limits import MAX_COLUMNS
from effselect.serving.cells import SOURCE, Column

T = TypeVar("T")
Row = Mapping[Any, Any]
Rows = Row | Sequence[Row]

CHUNK_CELLS = 1 << 21
"""As in training, since a few rules look at a whole column of a chunk."""
_TYPED_NAME = re.compile(r"(.*\S)\s*:\s*(token|float|token_seq|float_seq)")
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__|Unnamed: 0(\.\d+)*")


def as_rows(given: Rows) -> Sequence[Row]:
    if type(given) is dict:
        return [given]
    rows = given if isinstance(given, list | tuple) else [] if given is None else [given]
    require(bool(rows), "No rows were given. Give a dict, or a list of dicts.")
    for kind in set(map(type, rows)) - {dict}:
        require(issubclass(kind, Mapping), f"A row cannot be a {kind.__name__}. Give a dict, or a list of dicts.")
    return rows  # type: ignore[return-value]


class ColumnReader:
    """Keys are found regardless of case. One that some of the rows lack is a missing value in those."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(dict.fromkeys(names))
        self.chunk_rows = max(1, CHUNK_CELLS // max(32, len(self.names)))
        self._exact = itemgetter(*self.names) if len(self.names) > 1 else lambda row: (row[self.names[0]],)

    def chunks(self, rows: Sequence[Row]) -> Iterator[list[Column]]:
        return self.mapped(rows, self._columns)

    def mapped(self, rows: Sequence[Row], read: Callable[[Sequence[Sequence[Any]], int], T]) -> Iterator[T]:
        """`read` gets a chunk's rows, as cells in the order of `names`, and the number of the first."""
        keyed = None
        for start in range(0, len(rows), self.chunk_rows):
            if (cells := self._by_exact_keys(rows[start : start + self.chunk_rows])) is not None:
                try:
                    yield read(cells, start)
                    continue
                except InputError:  # a nested dict is refused as a cell, but it holds columns of its own
                    if not any(isinstance(cell, Mapping) for row in cells for cell in row):
                        raise
            keyed = keyed or _KeyedRows(rows, self.names)
            yield read(keyed.cells(start, start + self.chunk_rows), start)

    def _columns(self, cells: Sequence[Sequence[Any]], first_row: int) -> list[Column]:
        return [Column(*named, first_row) for named in zip(self.names, zip(*cells, strict=True), strict=True)]

    def _by_exact_keys(self, rows: Sequence[Row]) -> list[Sequence[Any]] | None:
        try:
            # A defaultdict would make up what it lacks.
            return list(map(self._exact, rows)) if set(map(type, rows)) == {dict} else None
        except KeyError:
            return None


class _KeyedRows:
    """Rows whose keys are nested, left out or spelled in other ways."""

    def __init__(self, rows: Sequence[Row], names: Sequence[str]) -> None:
        nested = {kind for row in rows for kind in map(type, row.values())}
        is_flat = not any(issubclass(kind, Mapping) for kind in nested)
        self._rows = rows if is_flat else [_flat_row(row) for row in rows]
        self._spellings: dict[str, list[Any]] = {}
        keys = list(dict.fromkeys(key for row in self._rows for key in row))
        for key in keys:
            self._spellings.setdefault(_folded(str(key)), []).append(key)
        if len(self._spellings) < len(keys):
            keys = [key for alike in self._spellings.values() for key in self._distinct(alike, names)]
        nulls = [key for key in keys if all(row.get(key) is None for row in self._rows)]
        keys = _with_null_structs(keys, nulls, names)
        self._keys = [keys[position] for position in _positions([str(key) for key in keys], names)]

    def cells(self, start: int, end: int) -> list[Sequence[Any]]:
        return list(zip(*(self._column(self._rows[start:end], key) for key in self._keys), strict=True))

    def _distinct(self, alike: Sequence[Any], names: Sequence[str]) -> Sequence[Any]:
        """Of keys that differ only in case, those that are columns of their own."""
        if len(alike) > 1 and any(sum(key in row for key in alike) > 1 for row in self._rows):
            return alike
        return [key for key in alike if key in names] or alike[:1]

    def _column(self, rows: Sequence[Row], key: Any) -> list[Any]:
        others = [other for other in self._spellings.get(_folded(str(key)), ()) if other not in self._keys]
        if not others:
            return [row.get(key) for row in rows]
        return [next((row[spelling] for spelling in (key, *others) if spelling in row), None) for row in rows]


def _flat_row(row: Row, prefix: str = "") -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for key, cell in row.items():
        name = f"{prefix}{key}"
        if isinstance(cell, Mapping):
            cells |= _flat_row(cell, f"{name}.") if cell else {name: None}
        else:
            cells[name] = cell
    return cells


def _with_null_structs(keys: Sequence[Any], nulls: Sequence[Any], names: Sequence[str]) -> list[Any]:
    """`keys`, then the `names` that are fields of the `nulls` among them. A null with fields is no column itself."""
    prefixes = tuple(f"{_folded(str(key))}." for key in nulls)
    present, asked = {_folded(str(key)) for key in keys}, set(map(_folded, names))
    fields = [name for name in names if _folded(name).startswith(prefixes) and _folded(name) not in present]
    structs = {
        key
        for key, prefix in zip(nulls, prefixes, strict=True)
        if prefix[:-1] not in asked and any(other.startswith(prefix) for other in present)
    }
    return [*(key for key in keys if key not in structs), *fields]


def _positions(keys: Sequence[str], names: Sequence[str]) -> list[int]:
    """Where each name is among the keys, which may carry RecBole's types."""
    require(len(keys) <= MAX_COLUMNS, f"{SOURCE} has {len(keys):,} columns; the limit is {MAX_COLUMNS:,}.")
    counts = Counter(_untyped(key.strip()) for key in keys)
    header = [bare if counts[bare := _untyped(key.strip())] == 1 else key.strip() for key in keys]
    if twice := next((key for key, count in Counter(header).items() if key and count > 1), None):
        first, second, *_ = (number for number, key in enumerate(header, 1) if key == twice)
        raise InputError(f"{SOURCE}: columns {first} and {second} are both named {twice!r}. Rename one.")
    places, found = {key: position for position, key in enumerate(header) if key}, []
    for name in names:
        if (key := _match(name, places)) is None:
            offered = [key for key in places if not _PANDAS_INDEX.fullmatch(key)]
            advice = suggest(name, offered) if offered else "It has no named columns."
            raise InputError(f"{SOURCE} has no column {name!r}. {advice}")
        found.append(places[key])
    for name, position in zip(names, found, strict=True):  # `a` and `A` are both needed, and one of them is there
        require(name in places or found.count(position) == 1, f"{SOURCE} has no column {name!r}.")
    return found


def _match(name: str, keys: Mapping[str, int]) -> str | None:
    if name.strip() in keys:
        return name.strip()
    alike = [key for key in keys if _folded(key) == _folded(name)]
    if not alike and _untyped(name) != name:
        return _match(_untyped(name), keys)
    return alike[0] if len(alike) == 1 else None


@lru_cache(MAX_COLUMNS)
def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _untyped(name: str) -> str:
    return match[1] if ":" in name and (match := _TYPED_NAME.fullmatch(name.strip())) else name
