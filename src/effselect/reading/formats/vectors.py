"""Vectors of numbers are refused, since each coordinate would become an id."""

import shlex
from collections.abc import Iterator, Sequence

from effselect.errors import require
from effselect.reading.cells.chunks import Chunk, Column, Source


class WithoutVectors:
    """A source that refuses to give a column of vectors. Lists of whole floats are ids."""

    def __init__(self, source: Source, declared_ids: Sequence[str]) -> None:
        """`declared_ids` are columns that hold ids whatever they look like."""
        self._source, self._declared_ids, self.header = source, declared_ids, source.header

    def part(self, start: float, end: float) -> "WithoutVectors | None":
        part = self._source.part(start, end)
        return WithoutVectors(part, self._declared_ids) if part else None

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        header = self.header
        allowed = set(map(header.match, self._declared_ids))
        checked = [name for name in names if header.find(name) not in allowed]
        for chunk in self._source.chunks(names):
            vectors = [name for name in checked if name in header.vectors or _lists_fractions(chunk.columns[name])]
            require(
                not vectors,
                f"{header.source} has vectors of numbers in {', '.join(map(repr, vectors))}, which cannot be fields. "
                f"Give --ignore {shlex.quote(','.join(vectors))}, or --multi-valued if the numbers are ids.",
            )
            yield chunk


def _lists_fractions(column: Column) -> bool:
    if column.lengths is None or not column.from_floats:
        return False
    return column.texts.values().to_series().str.contains(r"\.|e-").any()
