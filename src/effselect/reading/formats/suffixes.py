"""Which format a file has, by its suffix, and the library call that reads it."""

import codecs
import glob
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import polars as pl

from effselect.errors import InputError, require
from effselect.reading.cells.chunks import Source
from effselect.reading.formats.data_files import DataFile
from effselect.reading.formats.delimited import DelimitedFile, TextFormat
from effselect.reading.formats.tables import PolarsTable, reading_errors
from effselect.reading.formats.text_blocks import DECOMPRESSORS, LINE_BREAK, UndecodableError, text_blocks
from effselect.reading.limits import FORMATS, MAX_ROW_BYTES

_BY_SUFFIX = {
    ".parquet": "Parquet",
    ".pq": "Parquet",
    ".arrow": "Arrow",
    ".feather": "Arrow",
    ".ipc": "Arrow",
    ".arrows": "an Arrow stream",
    ".jsonl": "JSON Lines",
    ".ndjson": "JSON Lines",
    ".json": "JSON Lines",  # as Spark names them
}
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_UNREADABLE = re.compile(
    r"\.(zip|tar|tgz|7z|rar|lz4|lzo|snappy|deflate|br|xls[xmb]?|ods|xml|orc|avro|tfrec(ords?)?(-.*)?|(lib)?(svm|f?fm)"
    r"|svmlight|vw|h5|hdf5?|pkl|pickle|np[yz]|pth?|db|sqlite3?|duckdb|rds|dta|sav|sas7bdat|mat)"
)
# Enough for the first two lines of nearly every file.
_FIRST_BLOCK_BYTES = 1 << 14


def format_of(path: Path) -> str | None:
    """A value of `_BY_SUFFIX`, `text` for delimited text, or None for a format that is not read."""
    suffix, is_compressed = data_suffix(path), path.suffix.lower() in DECOMPRESSORS
    if suffix in _BY_SUFFIX and (not is_compressed or _BY_SUFFIX[suffix] == "JSON Lines"):
        return _BY_SUFFIX[suffix]
    # Hive and Athena give their Parquet files no suffix. Binary data follows the magic, unlike a column named PAR1.
    with path.open("rb") as file:
        start = file.read(5)
    if start[:4] == b"PAR1" and start[4:] not in b",\t;|_\r\n":
        return "Parquet"
    return None if suffix in _BY_SUFFIX or _UNREADABLE.fullmatch(suffix) else "text"


def data_suffix(path: Path) -> str:
    """`.csv` for both `a.csv` and `a.CSV.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path).suffix.lower()


def file_source(file: DataFile, form: TextFormat) -> Source:
    path = file.path
    require(path.stat().st_size > 0, f"{path} is empty.")
    kind = format_of(path)
    require(kind is not None, f"{path} is in a format that cannot be read. {FORMATS}")
    if kind == "text":
        try:
            return DelimitedFile(path, form)
        except InputError as error:
            if data_suffix(path) in _TEXT_SUFFIXES:
                raise
            raise InputError(f"{error} Its suffix names no format, so it was taken for text. {FORMATS}") from None
    schema = file.table.schema if file.table else None
    with reading_errors(str(path), kind):
        frame = lazy_table(path, schema)
        # A column that a table gained later is missing in its older files.
        present = {*frame.collect_schema(), *file.partition}
        absent = {name: pl.lit(None, dtype) for name, dtype in (schema or {}).items() if name not in present}
        return PolarsTable(frame.with_columns(**absent), str(path), form.nesting, kind)


class JsonLinesTable:
    """JSON writers leave out the keys of nulls, so only all rows of all files show a table's columns."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths

    @cached_property
    def schema(self) -> pl.Schema:
        merged = pl.LazyFrame()
        for path in self._paths:
            with reading_errors(str(path), "JSON Lines"):
                frames = [merged, pl.LazyFrame(schema=lazy_table(path).collect_schema())]
                merged = pl.LazyFrame(schema=pl.concat(frames, how="diagonal_relaxed").collect_schema())
        return merged.collect_schema()


def has_rows(path: Path) -> bool:
    """Whether a Parquet or Arrow file has rows. Any other format is taken to, and is refused when it is opened."""
    if not path.stat().st_size:
        return False
    if (kind := format_of(path)) is None:
        return True
    with reading_errors(str(path), kind):
        return lazy_table(path).select(pl.len()).collect().item() > 0


def first_lines(path: Path) -> list[str]:
    """Up to two lines that are not blank, to be compared but not read: the encoding is not applied."""
    text, lines = "", []
    try:
        for block in text_blocks(path, "latin-1", _FIRST_BLOCK_BYTES) if path.stat().st_size else ():
            text += block.text
            lines = [line for line in LINE_BREAK.split(text) if line.strip(" \0")]
            if len(lines) > 1 or len(text) > MAX_ROW_BYTES:
                break
    except UndecodableError as error:
        raise error.refusal(path, 1) from None
    return lines[:2]


def lazy_table(path: Path, json_schema: pl.Schema | None = None) -> pl.LazyFrame:
    kind = format_of(path)
    if kind == "Parquet":
        return pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
    if kind == "Arrow":
        return pl.scan_ipc(path.absolute(), glob=False, hive_partitioning=False)
    if kind == "an Arrow stream":
        return pl.read_ipc_stream(path.absolute()).lazy()
    return pl.scan_ndjson(_json_source(path), schema=json_schema, infer_schema_length=None)


def _json_source(path: Path) -> str | bytes:
    """Polars streams a file that is plain, gzip or Zstandard and has no byte-order mark. Any other goes to memory."""
    suffix = path.suffix.lower()
    with DECOMPRESSORS.get(suffix, open)(path, "rb") as file:
        start = file.read(len(codecs.BOM_UTF8))
        if start == codecs.BOM_UTF8 or suffix in (".bz2", ".xz"):
            return start.removeprefix(codecs.BOM_UTF8) + file.read()
    return glob.escape(str(path.absolute()))
