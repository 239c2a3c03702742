"""Sources whose cells have types: files that Polars reads, and tables in memory."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import polars as pl

from effselect.errors import InputError, require
from effselect.reading.cells.chunks import Chunk, Header, Source, chunk_rows, row_place
from effselect.reading.formats.structs import Nesting
from effselect.reading.formats.text_blocks import DAMAGE_ERRORS
from effselect.reading.formats.typed_cells import BEYOND_POLARS, pandas_cells, typed_columns, unusable
from effselect.reading.limits import FORMATS

TABLE = "The table"
JSON_RULES = "Each line must be one whole JSON object in UTF-8, with null for NaN, and each key must keep its type."
# Of a 128-bit decimal, the widest that Polars reads.
MAX_DECIMAL_DIGITS = 38


def table_source(table: Any, nesting: Nesting) -> Source:
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return PolarsTable(table, TABLE, nesting)
    if hasattr(table, "iloc") and hasattr(table, "columns"):
        return PandasTable(table, nesting)
    if hasattr(table, "__arrow_c_stream__") and hasattr(table, "schema"):
        return _arrow_source(table, nesting)
    raise InputError(
        f"Cannot read data of the type {type(table).__name__}. "
        "Give a path, a list of paths, or a pandas, Polars or Arrow table."
    )


class PolarsTable:
    def __init__(
        self,
        frame: pl.DataFrame | pl.LazyFrame,
        name: str,
        nesting: Nesting,
        file_format: str | None = None,
        unreadable: Mapping[str, str] | None = None,
    ) -> None:
        """`unreadable` gives the types of further columns, which are refused if they are asked for."""
        self._frame, self._format = frame, file_format
        self._first_row: int | None = None
        """Set in a part of a table."""
        with reading_errors(name, file_format):
            columns = nesting.typed_columns(frame.collect_schema())
        self._unreadable = {name: f"{dtype}, a 256-bit decimal" for name, _, dtype in columns if _is_too_wide(dtype)}
        self._unreadable |= unreadable or {}
        names = [*(name for name, _, _ in columns), *(unreadable or ())]
        Header(name, names)  # refuses repeated names before they become keys
        self._columns = {name: column for name, column, _ in columns}
        self._names = nesting.with_null_structs(names, [name for name, _, dtype in columns if dtype == pl.Null])
        self.header = Header.of_columns(name, self._names)

    def part(self, start: float, end: float) -> Self:
        with reading_errors(self.header.source, self._format):
            rows = self._frame.lazy().select(pl.len()).collect().item()
        first, last = round(start * rows), round(end * rows)
        part = copy.copy(self)
        part._frame, part._first_row = self._frame.slice(first, last - first), first
        return part

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        source, start, size = self.header.source, 0, chunk_rows(names)
        columns = [self._column(self._names[position]) for position in self.header.positions(names)]
        with reading_errors(source, self._format):
            frame = self._frame.select(column.alias(str(n)) for n, column in enumerate(columns or [_nulls()]))
            if isinstance(frame, pl.DataFrame):
                total, parts = len(frame), frame.iter_slices(size)
            else:
                total, parts = frame.select(pl.len()).collect().item(), frame.collect_batches(chunk_size=size)
            require(total > 0 or self._first_row is not None, f"{source} has no rows.")
            for part in filter(len, parts):
                place = partial(row_place, source, start + (self._first_row or 0))
                cells = typed_columns(dict(zip(names, part, strict=False)), place)
                start += len(part)
                yield Chunk(cells, len(part), place, start / total)
            if start < total:  # the batches just end where one of Polars' threads has panicked
                raise pl.exceptions.PanicException(f"only {start:,} of {total:,} rows were decoded")

    def _column(self, name: str) -> pl.Expr:
        if name in self._unreadable:
            raise unusable(self.header.source, name, f"cells of the type {self._unreadable[name]}")
        return self._columns[name] if name in self._columns else _nulls()


class PandasTable(Source):
    def __init__(self, frame: Any, nesting: Nesting) -> None:
        names = [str(name) for name in frame.columns]
        Header(TABLE, names)  # refuses repeated names before they become keys
        self._rows, nulls = len(frame), []
        self._columns: dict[str, Any] = {}
        for name, (_, series) in zip(names, frame.items(), strict=True):
            cells = series.array if series.dtype.kind in "OV" else [0]
            first = next((cell for cell in cells if cell is not None and not _is_nan(cell)), None)
            if isinstance(first, Mapping):
                rows = [nesting.flat_row({name: cell if isinstance(cell, Mapping) else None}) for cell in cells]
                for key in dict.fromkeys(key for row in rows for key in row):
                    self._columns[key] = [row.get(key) for row in rows]
                    nulls += [key] if all(cell is None for cell in self._columns[key]) else []
            else:
                self._columns[name] = series
                nulls += [name] if first is None else []
        self._names = nesting.with_null_structs(list(self._columns), nulls)
        self.header = Header.of_columns(TABLE, self._names)

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        keys, size = [self._names[position] for position in self.header.positions(names)], chunk_rows(names)
        require(self._rows > 0, f"{TABLE} has no rows.")
        for start in range(0, self._rows, size):
            end, place = min(start + size, self._rows), partial(row_place, TABLE, start)
            cells = {name: self._cells(key, start, end) for name, key in zip(names, keys, strict=True)}
            yield Chunk(typed_columns(cells, place), end - start, place, end / self._rows)

    def _cells(self, key: str, start: int, end: int) -> pl.Series | list[Any]:
        if (column := self._columns.get(key)) is None:
            return [None] * (end - start)
        return column[start:end] if isinstance(column, list) else pandas_cells(column.iloc[start:end])


@contextmanager
def reading_errors(source: str, file_format: str | None = None) -> Iterator[None]:
    """Turns the errors of Polars and of the decompressors into refusals."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, *DAMAGE_ERRORS) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        if isinstance(error, pl.exceptions.PanicException):
            raise InputError(
                f"{source} cannot be read: {cause}. Unless it is cut off, a column has a type that is not supported, "
                "such as a 256-bit decimal, an interval, a union or a list view. Convert that column to text."
            ) from None
        if file_format is None:
            raise InputError(f"{source} cannot be read: {cause}.") from None
        rules = JSON_RULES if file_format == "JSON Lines" else "It may be cut off, or in another format."
        raise InputError(f"{source} cannot be read as {file_format}: {cause}. {rules} {FORMATS}") from None


def _arrow_source(table: Any, nesting: Nesting) -> Source:
    Header(TABLE, table.schema.names)  # refuses repeated names in our own words
    unreadable = {field.name: str(field.type) for field in table.schema if BEYOND_POLARS.search(str(field.type))}
    if unreadable:
        whole = table.read_all() if hasattr(table, "read_all") else table
        table = whole.select([name for name in table.schema.names if name not in unreadable])
    with reading_errors(TABLE):
        return PolarsTable(pl.DataFrame(table), TABLE, nesting, unreadable=unreadable)


def _is_too_wide(dtype: Any) -> bool:
    if isinstance(dtype, pl.List | pl.Array):
        return _is_too_wide(dtype.inner)
    return isinstance(dtype, pl.Decimal) and dtype.precision > MAX_DECIMAL_DIGITS


def _is_nan(cell: Any) -> bool:
    return type(cell).__name__ == "NAType" or (isinstance(cell, float) and cell != cell)


def _nulls() -> pl.Expr:
    return pl.repeat(None, pl.len())
