"""Rows as dicts, on which an export is compared with its run."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import polars as pl

from effselect.errors import InputError, require
from effselect.reading.cells.chunks import Chunk, Column
from effselect.reading.formats.delimited import TextFormat
from effselect.reading.options import Data
from effselect.reading.presets.catalog import PRESETS
from effselect.reading.schema import BINNED, CALENDAR, FieldRule
from effselect.reading.sources import expand, open_source
from effselect.runs.inputs import named_sources
from effselect.runs.run import Run

# Enough to meet most forms of cell, and few enough to be predicted twice in a second.
CHECKED_ROWS = 5000
CHECKED_FILES = 4

Rows = list[dict[str, Any]]


def checked_rows(run: Run, data: Data) -> tuple[Rows, str]:
    """From `data`, or else the run's own files, or else its values; and the name that the record has for that."""
    if data is not None:
        return _rows_of_data(run, data), "data"
    with suppress(InputError, OSError):  # the files are gone, or hold something else by now
        if sources := named_sources(run.snapshot).get("data"):
            rows = _rows_of_data(run, sources)
            list(run.encoder.encode(rows))
            return rows, "run_files"
    return _rows_of_values(run), "run_values"


def _rows_of_data(run: Run, data: Data) -> Rows:
    """The first rows of a few files or tables, spread over the data. Only their first chunks are read."""
    schema, preset = run.schema, PRESETS.get(run.schema.preset or "")
    names, headerless = schema.columns(), preset.headerless if preset else {}
    form = TextFormat(schema.encoding, schema.separator, names, schema.target_columns, headerless, schema.quoting)
    inputs, rows = expand(data, preset), []
    inputs = inputs[:: -(-len(inputs) // CHECKED_FILES) or 1]
    for item in inputs:
        if chunk := next(open_source(item, form, preset, training=False).chunks(names), None):
            rows += _as_dicts(chunk, min(chunk.rows, CHECKED_ROWS // len(inputs)))
    require(bool(rows), "DATA has no rows to check the export on. Give others, or leave it out.")
    return rows


def _rows_of_values(run: Run) -> Rows:
    """Random rows of the run's own values, among them the missing one and some that it does not know."""
    random, columns = np.random.default_rng(0), {}
    for rule in run.schema.fields:
        cells = [None, *_cells(run, rule)]
        drawn = [cells[number] for number in random.integers(len(cells), size=3 * CHECKED_ROWS)]
        lists = (drawn[3 * row : 3 * row + row % 4] for row in range(CHECKED_ROWS))
        columns[rule.column] = list(lists) if rule.multi_valued else drawn[:CHECKED_ROWS]
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _as_dicts(chunk: Chunk, count: int) -> Rows:
    columns = [_first_cells(column, count) for column in chunk.columns.values()]
    return [dict(zip(chunk.columns, cells, strict=True)) for cells in zip(*columns, strict=True)]


def _first_cells(column: Column, count: int) -> Sequence[Any]:
    ends = [0, *accumulate([1] * count if column.lengths is None else column.lengths[:count].tolist())]
    texts = [column.texts[position] for position in range(ends[-1])]
    cells = [*map(_as_float, texts)] if column.from_floats else texts
    if column.lengths is None:
        return cells
    text_rows = set() if column.text_rows is None else set(column.text_rows.tolist())
    return [texts[start] if row in text_rows else cells[start:end] for row, (start, end) in enumerate(pairwise(ends))]


def _as_float(text: str) -> float | str:
    """The float that was written so. As text, its point could be taken to set off thousands."""
    try:
        return float(text) if repr(float(text)) == text else text
    except ValueError:
        return text


def _cells(run: Run, rule: FieldRule) -> list[Any]:
    if rule.transform in CALENDAR:
        return [14_10_00_00 + 100 * day + hour for day in range(21, 28) for hour in range(24)]
    if rule.transform == "log_square":
        return [*range(-2, 3), *(round(1.3**power) for power in range(4, 60))]
    if rule.transform in BINNED:
        numbers = [edge + step for edge in rule.edges or (0.0,) for step in (-1.0, 0.0)]
        is_date = rule.transform == "time_bins" and rule.time_format
        return [np.datetime64(round(1e6 * seconds), "us") for seconds in numbers] if is_date else numbers
    values = run.vocabulary.filter(pl.col("field") == rule.vocabulary)["value"].drop_nulls()
    known = values.gather_every(len(values) // CHECKED_ROWS + 1).to_list()
    return [*known, *(f"unknown {number}" for number in range(len(known) // 10 + 5))]
