"""From rows as dicts to each field's values. What all rows share, as a request's user, is read once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from effselect.serving.cells import Column, joined_texts
from effselect.serving.fields import Field, Values
from effselect.serving.rows import ColumnReader, Row

_COMPARABLE = ({str}, {int}, {float}, {bool}, {type(None)})
"""Cells that are equal, and of one of these types, have one text. 1, 1.0 and True are equal, but do not."""


@dataclass(slots=True)
class Chunk:
    """The values of some rows."""

    rows: int
    shared: list[Any]
    """Per field, the one value that all rows have. None for the fields in `others`."""
    others: dict[int, Values]
    """By the field's number. Where all rows have the same cell, it is there once."""


class ValueReader:
    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields, self._columns = fields, ColumnReader([field.column for field in fields])
        places = {name: place for place, name in enumerate(self._columns.names)}
        self._places = [places[field.column] for field in fields]
        self._short_cuts = [(field.plain_value, place) for field, place in zip(fields, self._places, strict=True)]

    def chunks(self, rows: Sequence[Row]) -> Iterator[Chunk]:
        return self._columns.mapped(rows, self._chunk)

    def _chunk(self, cells: Sequence[Sequence[Any]], first_row: int) -> Chunk:
        first = cells[0]
        shared = [plain_value(first[place]) for plain_value, place in self._short_cuts]
        if len(cells) == 1 and None not in shared:
            return Chunk(1, shared, {})
        by_column = [column[:1] if _are_alike(column) else column for column in zip(*cells, strict=True)]
        unread, columns = {}, {}
        for number, place in enumerate(self._places):
            if shared[number] is None or len(by_column[place]) > 1:
                if place not in columns:
                    columns[place] = Column(self._columns.names[place], by_column[place], first_row)
                shared[number], unread[number] = None, columns[place]
        return Chunk(len(cells), shared, {number: self._fields[number].values(unread[number]) for number in unread})


def _are_alike(cells: Sequence[Any]) -> bool:
    first, last = cells[0], cells[-1]
    if len(cells) == 1:
        return True
    if type(first) in (str, int) and type(last) is type(first) and first != last:
        return False
    if joined_texts(cells) is not None:
        return cells.count(first) == len(cells)
    if first is last and len(set(map(id, cells))) == 1:
        return True
    kinds = set(map(type, cells))
    if kinds == {list}:
        kinds = set(map(type, chain.from_iterable(cells)))
    return kinds in _COMPARABLE and cells.count(first) == len(cells)
