"""Sources whose cells have types: Parquet files, tables in memory and rows as dicts."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from effselect.errors import InputError, require
from effselect.reading.cells import pandas_cells, python_columns, typed_columns
from effselect.reading.chunks import Chunk, Header, Source

CHUNK_CELLS = 1 << 21
TABLE = "The table"


def table_source(table: Any) -> Source:
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return PolarsTable(table, TABLE)
    if hasattr(table, "iloc") and hasattr(table, "columns"):
        return PandasTable(table)
    if hasattr(table, "__arrow_c_stream__") and hasattr(table, "schema"):
        Header(TABLE, table.schema.names)  # refuses repeated names in our own words
        with _reading(TABLE):
            return PolarsTable(pl.DataFrame(table), TABLE)
    raise InputError(
        f"Cannot read data of the type {type(table).__name__}. "
        "Give a path, a list of paths, or a pandas, Polars or Arrow table."
    )


def parquet_source(path: Path) -> Source:
    return PolarsTable(pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False), str(path))


class PolarsTable:
    def __init__(self, frame: pl.DataFrame | pl.LazyFrame, name: str, first_row: int | None = None) -> None:
        """`first_row` is given for a part of a table."""
        self._frame, self._first_row = frame, first_row
        with _reading(name):
            self.header = Header(name, frame.collect_schema().names())

    def part(self, start: float, end: float) -> "PolarsTable":
        with _reading(self.header.source):
            rows = self._frame.lazy().select(pl.len()).collect().item()
        first, last = round(start * rows), round(end * rows)
        return PolarsTable(self._frame.slice(first, last - first), self.header.source, first)

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        source, start, size = self.header.source, 0, _chunk_rows(names)
        frame = self._frame.select(pl.nth(self.header.positions(names)))
        with _reading(source):
            if isinstance(frame, pl.DataFrame):
                total, parts = len(frame), frame.iter_slices(size)
            else:
                total, parts = frame.select(pl.len()).collect().item(), frame.collect_batches(chunk_size=size)
            require(total > 0 or self._first_row is not None, f"{source} has no rows.")
            for part in filter(len, parts):
                place = partial(_place, source, start + (self._first_row or 0))
                columns = typed_columns(dict(zip(names, part, strict=True)), place)
                start += len(part)
                yield Chunk(columns, len(part), place, start / total)


class PandasTable:
    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self.header = Header(TABLE, [str(name) for name in frame.columns])

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        positions, total, size = self.header.positions(names), len(self._frame), _chunk_rows(names)
        require(total > 0, f"{TABLE} has no rows.")
        for start in range(0, total, size):
            part, place = self._frame.iloc[start : start + size], partial(_place, TABLE, start)
            cells = {
                name: pandas_cells(part.iloc[:, position]) for name, position in zip(names, positions, strict=True)
            }
            yield Chunk(typed_columns(cells, place), len(part), place, (start + len(part)) / total)


class DictRows:
    """A key that some of the rows lack is a missing value in those."""

    def __init__(self, rows: Sequence[Mapping[Any, Any]]) -> None:
        self._rows = rows
        self._keys = list(dict.fromkeys(key for row in rows for key in row))
        self.header = Header("The input", [str(key) for key in self._keys])

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        keys, size = [self._keys[position] for position in self.header.positions(names)], _chunk_rows(names)
        for start in range(0, len(self._rows), size):
            rows, place = self._rows[start : start + size], partial(_place, self.header.source, start)
            cells = {name: [row.get(key) for row in rows] for name, key in zip(names, keys, strict=True)}
            yield Chunk(python_columns(cells, place), len(rows), place, (start + len(rows)) / len(self._rows))


def _chunk_rows(names: Sequence[str]) -> int:
    return max(1, CHUNK_CELLS // max(32, len(names)))


def _place(source: str, start: int, row: int) -> str:
    return f"{source}, row {start + row + 1}"


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{source} cannot be read, and may be cut off or damaged: {cause}") from None
