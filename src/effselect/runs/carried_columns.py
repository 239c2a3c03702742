"""Columns of the input that `predict` passes on to its output, such as a request's id.

They are read beside the features, and not from them: a feature's cell has lost its type by the time it is a value.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from effselect.errors import InputError, require
from effselect.reading.cells.chunks import Header, Source, chunk_rows, folded
from effselect.reading.formats.data_files import DataFile
from effselect.reading.formats.delimited import TextFormat
from effselect.reading.formats.suffixes import format_of, lazy_table
from effselect.reading.formats.tables import reading_errors
from effselect.reading.formats.typed_cells import cell_text, pandas_cells
from effselect.reading.options import Data, as_sources
from effselect.reading.presets.catalog import PRESETS
from effselect.reading.schema import Schema
from effselect.reading.sources import Input, expand, open_source
from effselect.runs.encoding import FileOptions
from effselect.runs.outputs import as_text, write_parquet


def repeatable(data: Data, folder: Path) -> list[Any]:
    """The same rows, so that they come twice alike. A stream comes only once, and a query may change its order."""
    tables = list(as_sources(data))
    for number, table in enumerate(tables):
        if isinstance(table, pl.LazyFrame):
            write_parquet(path := folder / f"{number}.parquet", table)
            tables[number] = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        elif hasattr(table, "read_all"):
            tables[number] = table.read_all()
    return tables


class CarriedColumns:
    """Inside, columns go by their positions, since Polars would take a name such as * for a pattern."""

    def __init__(self, asked: Sequence[str], data: Data, schema: Schema, options: FileOptions) -> None:
        preset = PRESETS.get(schema.preset or "")
        inputs = expand(data, preset)
        require(bool(inputs), "No rows were given. Name a file, a folder or a table.")
        self._form = form = TextFormat(
            options.get("encoding") or schema.encoding,
            options.get("separator") or schema.separator,
            schema.columns(),
            schema.target_columns,
            preset.headerless if preset else {},
            options.get("quoting") or schema.quoting,
        )
        sources = [open_source(item, form, preset, training=False) for item in inputs]
        pairs = [pair for text in asked for pair in _columns_and_names(text, sources[0].header)]
        self.names = [name for _, name in pairs]
        """In the output."""
        self._parts = [
            self._part(item, source, [source.header.find(column, " to carry") for column, _ in pairs])
            for item, source in zip(inputs, sources, strict=True)
        ]
        self._types = [_common_type(types) for types in zip(*(types for types, _ in self._parts), strict=True)]

    def require_other_names(self, predictions: Sequence[str]) -> None:
        for number, name in enumerate(self.names):
            require(
                folded(name) not in map(folded, [*predictions, *self.names[:number]]),
                f"--carry would give the output two columns named {name!r}. "
                "Carry it once, or under another name, as in --carry COLUMN=NAME.",
            )

    def before(self, predictions: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Each frame, after the carried cells of its rows."""
        coming = (self._in_common_types(frame) for _, frames in self._parts for frame in frames)
        waiting, changed = list[pl.DataFrame](), "DATA changed while it was read, so nothing was written. Try again."
        for frame in predictions:
            while sum(map(len, waiting)) < len(frame):
                if (cells := next(coming, None)) is None:
                    raise InputError(changed)
                waiting.append(cells)
            cells = pl.concat(waiting)
            waiting = [cells[len(frame) :]]
            yield pl.DataFrame(dict(zip([*self.names, *frame.columns], [*cells[: len(frame)], *frame], strict=True)))
        require(not any(map(len, [*waiting, *coming])), changed)

    def _in_common_types(self, frame: pl.DataFrame) -> pl.DataFrame:
        columns = zip(frame, self._types, strict=True)
        return pl.DataFrame([as_text(cells) if dtype == pl.String else cells.cast(dtype) for cells, dtype in columns])

    def _part(self, item: Input, source: Source, columns: list[str]) -> tuple[list[Any], Iterator[pl.DataFrame]]:
        """One input's types, and its cells, which are read when they are asked for."""
        if isinstance(item, DataFile) and format_of(item.path) == "text":
            return [pl.String()] * len(columns), _text_frames(source, columns)
        with reading_errors(source.header.source):
            table = self._typed(item, columns)
            return table.collect_schema().dtypes(), _batches(table, source.header.source, chunk_rows(columns))

    def _typed(self, item: Any, columns: list[str]) -> pl.LazyFrame:
        nesting = self._form.nesting
        if isinstance(item, tuple) or hasattr(item, "iloc"):
            return _numbered(self._python_cells(item, column) for column in columns).lazy()
        if isinstance(item, DataFile):
            table, partition = lazy_table(item.path, item.table.schema if item.table else None), item.partition
        else:
            table, partition = (item if isinstance(item, pl.LazyFrame) else pl.DataFrame(item).lazy()), {}
        leaves = nesting.typed_columns(table.collect_schema())
        header = Header.of_columns("", [name for name, _, _ in leaves])
        cells = (
            leaves[header.positions([column])[0]][1]
            if header.match(column)
            else pl.repeat(partition.get(column) or None, pl.len())
            for column in columns
        )
        return table.select(column.alias(str(number)) for number, column in enumerate(cells))

    def _python_cells(self, table: Any, column: str) -> pl.Series:
        """From dicts or pandas. Cells of several types become text, as a common type could round them."""
        if isinstance(table, tuple):
            rows = map(self._form.nesting.flat_row, table)
        elif (header := Header.of_columns("", [*map(str, table.columns)])).match(column):
            cells = pandas_cells(table.iloc[:, header.positions([column])[0]])
            return cells if isinstance(cells, pl.Series) else _series(cells)
        else:
            rows = map(self._form.nesting.flat_row, table.to_dict("records"))
        key = folded(column)
        spelled = ((row, column if column in row else next((k for k in row if folded(k) == key), "")) for row in rows)
        return _series([row.get(name) for row, name in spelled])


def _columns_and_names(text: str, header: Header) -> list[tuple[str, str]]:
    """An option's text is one column, or several with commas between, each of which may be `COLUMN=NAME`."""
    pairs = []
    for part in [text] if header.match(text) else text.split(","):
        column, _, name = (part, "", "") if header.match(part) or "=" not in part else part.rpartition("=")
        pairs.append((column, name.strip() or column.strip()))
    return pairs


def _common_type(types: Sequence[Any]) -> Any:
    """One that holds every input's cells exactly."""
    distinct = set(types) - {pl.Null()}
    if len(distinct) > 1 and all(dtype.is_integer() for dtype in distinct):
        widest = pl.concat([pl.DataFrame(schema={"": dtype}) for dtype in distinct], how="vertical_relaxed").dtypes[0]
        return widest if widest.is_integer() else pl.String
    return distinct.pop() if len(distinct) == 1 else pl.String


def _series(cells: list[Any]) -> pl.Series:
    cells = [None if type(cell) is not str and cell_text(cell) == "" else cell for cell in cells]
    elements = [element for cell in cells if isinstance(cell, list | tuple) for element in cell]
    # Polars would cast mixed types to the first one's.
    if all(len(set(map(type, each)) - {type(None)}) <= 1 for each in (cells, elements)):
        with suppress(TypeError, OverflowError, pl.exceptions.PolarsError):
            if (series := pl.Series(cells)).dtype != pl.Object:
                return series
    return pl.Series([None if cell is None else cell_text(cell) or str(cell) for cell in cells], dtype=pl.String)


def _numbered(columns: Iterable[pl.Series]) -> pl.DataFrame:
    return pl.DataFrame({str(number): cells for number, cells in enumerate(columns)})


def _text_frames(source: Source, columns: list[str]) -> Iterator[pl.DataFrame]:
    for chunk in source.chunks(list(dict.fromkeys(columns))):
        yield _numbered(chunk.columns[column].texts.to_series() for column in columns)


def _batches(table: pl.LazyFrame, source: str, rows: int) -> Iterator[pl.DataFrame]:
    with reading_errors(source):
        yield from table.collect_batches(chunk_size=rows)
