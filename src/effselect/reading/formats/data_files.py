"""One file of a table, and the columns that its partition folders stand for."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote

import numpy as np
import polars as pl

from effselect.reading.cells.chunks import Chunk, Column, Source
from effselect.reading.cells.texts import Texts

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class TableSchema(Protocol):
    """A table whose files may each lack some of its columns."""

    @property
    def schema(self) -> pl.Schema: ...


@dataclass(frozen=True)
class DataFile:
    path: Path
    partition: Mapping[str, str] = field(default_factory=dict)
    """By key, the value that all the file's rows have. The empty text is the missing value."""
    unlisted: frozenset[str] = frozenset()
    """Keys that are read only when they are asked for by name."""
    table: TableSchema | None = None

    @classmethod
    def found(cls, path: Path, named: Path) -> "DataFile":
        """A file under the folder or glob `named`, with its `key=value` folders as its partition.

        Keys that `named` spells out are unlisted: `runs/seed=1/clicks.csv` has no feature called `seed`.
        """
        partition, spelled_out = _keys_and_values(path.parent), _keys_and_values(named)
        return cls(path, partition, frozenset(key for key, value in partition.items() if spelled_out.get(key) == value))


def with_varying_keys_listed(files: Sequence[DataFile]) -> list[DataFile]:
    """Naming several partitions one by one, as a shell's glob does, is the same as naming their table."""
    values: dict[str, set[str]] = {}
    for file in files:
        for key, value in file.partition.items():
            values.setdefault(key, set()).add(value)
    shared = {key for key in values if all(key in file.partition for file in files)}
    varying = {key for key in shared if len(values[key]) > 1}
    return [replace(file, unlisted=file.unlisted - varying) for file in files]


class Partitioned:
    """A source with its partition's keys as further columns. A column in the file itself comes before a key."""

    def __init__(self, source: Source, file: DataFile) -> None:
        self._source, self._file = source, file
        self._values = {key: value for key, value in file.partition.items() if not source.header.match(key)}
        self.header = source.header.extended(list(self._values), file.unlisted)

    def part(self, start: float, end: float) -> "Partitioned | None":
        part = self._source.part(start, end)
        return Partitioned(part, self._file) if part else None

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        self.header.positions(names)
        keys = {name: key for name in names if (key := self.header.find(name)) in self._values}
        values = Texts.from_strings([self._values[key] for key in keys.values()])
        for chunk in self._source.chunks([name for name in names if name not in keys]):
            for position, name in enumerate(keys):
                chunk.columns[name] = Column(values.take(np.full(chunk.rows, position)))
            yield chunk


def _keys_and_values(folder: Path) -> dict[str, str]:
    # Links are not followed, since the folders that the user sees are the ones that count.
    pairs = (name.partition("=") for name in Path(os.path.abspath(folder)).parts)  # noqa: PTH100
    return {
        unquote(key).strip(): "" if value == HIVE_NULL else unquote(value)
        for key, equals, value in pairs
        if key.strip() and equals
    }
