"""Raw rows to ids under a run's vocabulary, also where a fork has left Polars without threads."""

from collections.abc import Iterable, Mapping, Sequence
from io import BytesIO
from typing import TypedDict

import numpy as np
import polars as pl

from effselect import progress
from effselect.dataset import Batch, Layout, Shard
from effselect.errors import look_up, require
from effselect.forks import call_with_polars
from effselect.reading.encoder import BaseEncoder, Encoder
from effselect.reading.formats.suffixes import format_of
from effselect.reading.key_encoder import KeyEncoder
from effselect.reading.options import Data, as_sources
from effselect.reading.schema import Schema
from effselect.runs.record import LOOKUP, VOCABULARY, checksum
from effselect.runs.snapshot import Snapshot

# A server holds a few runs at once, and loads a new one each day.
KEPT_ENCODERS = 8
_encoders: dict[str, BaseEncoder] = {}
"""In the subprocess, by the run's checksum."""


class FileOptions(TypedDict, total=False):
    """How the given files are written, where that differs from the training files."""

    encoding: str | None
    separator: str | None
    quoting: str | None
    decimal: str | None
    time_format: str | None
    multi_valued: Sequence[str]


def encoded_shards(
    encoder: BaseEncoder, data: Data, options: FileOptions, advance: progress.Advance | None = None
) -> Iterable[Shard]:
    """Refuses an option that could change nothing for this run and this data."""
    for name, value in options.items():
        look_up(FileOptions.__annotations__, name, "option")
        if not value:
            continue
        flag, rules = f"--{name.replace('_', '-')}", encoder.schema.fields
        if name in ("encoding", "separator", "quoting"):
            has_text = any(format_of(path) == "text" for path in encoder.input_files(data))
            require(has_text, f"{flag} describes CSV and TSV files, and DATA has none. Leave it out.")
        elif name == "decimal":
            has_numbers = any(rule.transform != "text" for rule in rules)
            require(has_numbers, f"{flag} describes numeric columns, and the run has none. Leave it out.")
        elif name == "time_format":
            require(_has_dates(encoder.schema), f"{flag} describes dates, and the run reads none. Leave it out.")
    return encoder.encode(data, advance=advance, **options)


def needs_polars(schema: Schema, data: Data) -> bool:
    """Rows given as dicts are encoded without Polars' threads, unless dates or printed lists have to be parsed."""
    rows, lists = as_sources(data), any(rule.multi_valued for rule in schema.fields)
    if _has_dates(schema) or not all(isinstance(row, Mapping) for row in rows):
        return True
    return lists and any(isinstance(cell, str) and "[" in cell for row in rows for cell in row.values())


def shards_from_subprocess(
    run: Snapshot, layout: Layout, vocabulary: str, data: Data, options: FileOptions
) -> list[Shard]:
    """`vocabulary` names one of the run's files. It is sent only if the subprocess does not have it yet."""
    key, parts = checksum(run.record) + vocabulary, None
    while (shards := call_with_polars(_shards, key, parts, data, options)) is None:
        parts = run.schema, layout, None if LOOKUP in run.files and vocabulary == VOCABULARY else run.read(vocabulary)
    return shards


def read_table(content: BytesIO) -> pl.DataFrame:
    return call_with_polars(pl.read_parquet, content)


def rows_frame(batch: Batch, layout: Layout) -> pl.DataFrame:
    """A column per field, holding each value's row in its vocabulary."""
    starts = layout.starts[layout.field_vocabularies].astype(np.int32)
    singles = batch.single_ids(len(layout.single_fields)) - starts[layout.single_fields]
    columns = {field: pl.Series(rows) for field, rows in zip(layout.single_fields, singles.T, strict=True)}
    for field in layout.list_fields:
        ids, rows, _ = batch.list_ids(field)
        elements = pl.DataFrame({"row": rows, "id": ids - starts[field]})
        columns[field] = elements.group_by("row", maintain_order=True).agg("id")["id"]
    return pl.DataFrame({field.name: columns[number] for number, field in enumerate(layout.fields)})


def joined_rows(batches: Iterable[Batch], layout: Layout) -> pl.DataFrame:
    return pl.concat(rows_frame(batch, layout) for batch in batches)


def _has_dates(schema: Schema) -> bool:
    return any(rule.time_format or rule.transform == "time_bins" for rule in schema.fields)


def _shards(
    key: str, parts: tuple[Schema, Layout, bytes | None] | None, data: Data, options: FileOptions
) -> list[Shard] | None:
    if parts:
        if len(_encoders) >= KEPT_ENCODERS:
            del _encoders[next(iter(_encoders))]
        schema, layout, vocabulary = parts
        _encoders[key] = Encoder(schema, layout, pl.read_parquet(vocabulary)) if vocabulary else KeyEncoder(schema)
    return list(encoded_shards(_encoders[key], data, options)) if key in _encoders else None
