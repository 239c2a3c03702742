"""Writing one row per input row, in constant memory."""

import logging
import os
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import polars as pl

from effselect.errors import InputError, require
from effselect.files import expanded, replacing
from effselect.reading.formats.typed_cells import typed_columns
from effselect.runs.overwriting import OverwriteRule

logger = logging.getLogger(__name__)

SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
# Enough rows of an existing file to tell an earlier output from other data.
COMPARED_ROWS = 100_000
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
SIGNED_NUMBER = r"^[+-](inf|([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?)$"


def write_rows(path: Path, frames: Iterator[pl.DataFrame], rule: OverwriteRule) -> int:
    """Write the frames as one table, in the format that the name asks for. Returns the number of rows."""
    path, suffix = expanded(path), path.suffix.lower()
    require(
        suffix in (*SEPARATORS, ".parquet") and (path.is_file() or not path.exists()),
        f"--out {path} must be a file whose name ends in .csv, .tsv or .parquet.",
    )
    path = Path(os.path.realpath(path))
    rule.require_no_input(path)
    if path.exists() and path.stat().st_size:
        first = next(frames)
        if not _is_earlier_output(path, suffix, first.columns, rule):
            rule.require_replaceable(path)
        frames = chain([first], frames)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"{path.parent} cannot be written to: {error.strerror}. Name another --out.") from None
    with replacing(path) as partial:
        return (
            _write_parquet(partial, frames)
            if suffix == ".parquet"
            else _write_text(partial, frames, SEPARATORS[suffix], len(rule.carried))
        )


def write_parquet(path: Path, frame: pl.DataFrame | pl.LazyFrame) -> None:
    try:
        frame.lazy().sink_parquet(path)
    except pl.exceptions.ComputeError as error:  # which is how Polars reports a full disk
        raise OSError(f"{path} could not be written: {error}") from error


def _is_earlier_output(path: Path, suffix: str, columns: list[str], rule: OverwriteRule) -> bool:
    try:
        if suffix == ".parquet":
            existing = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        else:
            existing = pl.scan_csv(path, separator=SEPARATORS[suffix], infer_schema=False, glob=False)
        return rule.is_own_kind(existing.head(COMPARED_ROWS).collect(), columns)
    except (pl.exceptions.PolarsError, OSError):
        return False


def as_text(cells: pl.Series) -> pl.Series:
    """Lists become JSON, and bytes and durations are spelled as the reader spells them."""
    if cells.dtype.is_nested():
        encoded = cells.alias("a").to_frame().to_struct().struct.json_encode().str.slice(len('{"a":')).str.head(-1)
        return encoded.set(cells.is_null(), None).alias(cells.name)
    if cells.dtype in (pl.Binary, pl.Duration):
        return typed_columns({cells.name: cells}, lambda _: "DATA")[cells.name].texts.to_series().alias(cells.name)
    return cells.cast(pl.String)


def _write_text(path: Path, frames: Iterable[pl.DataFrame], separator: str, carried: int) -> int:
    rows, escaped = 0, dict[str, int]()
    with path.open("wb") as file:
        for frame in frames:
            columns = frame.get_columns()
            for number, cells in enumerate(columns):
                if number < carried:
                    columns[number], count = _inert_cells(as_text(cells))
                    escaped[cells.name] = escaped.get(cells.name, 0) + count
                elif cells.dtype == pl.List:
                    columns[number] = cells.alias("rows").cast(pl.List(pl.String)).list.join(" ").alias(cells.name)
            flat = pl.DataFrame(columns)
            if not rows:
                flat.columns = [_inert(name) for name in flat.columns]
            file.write(flat.write_csv(separator=separator, include_header=not rows).encode())
            rows += len(frame)
    for name in filter(escaped.get, escaped):
        logger.warning(
            "In %r, %d cells get a leading apostrophe, so that no spreadsheet runs them as formulas. "
            "A .parquet file keeps them as they were.",
            name,
            escaped[name],
        )
    return rows


def _inert_cells(texts: pl.Series) -> tuple[pl.Series, int]:
    """With how many had to change. A signed number is no formula."""
    cell = pl.col("cell")
    is_formula = cell.str.head(1).is_in(FORMULA_STARTS) & ~cell.str.contains(SIGNED_NUMBER)
    found = texts.to_frame("cell").select(
        pl.when(is_formula).then("'" + cell).otherwise(cell).alias("cell"), changed=is_formula
    )
    return found["cell"].alias(texts.name), int(found["changed"].sum())


def _write_parquet(path: Path, frames: Iterable[pl.DataFrame]) -> int:
    # Polars cannot append to a Parquet file, but it streams many files into one.
    with tempfile.TemporaryDirectory(prefix=".effselect-", dir=path.parent) as folder:
        parts: list[Path] = []
        rows = 0
        for frame in frames:
            parts.append(Path(folder, f"{len(parts)}.parquet"))
            write_parquet(parts[-1], frame)
            rows += len(frame)
        write_parquet(path, pl.scan_parquet(parts, glob=False, hive_partitioning=False))
    return rows


def _inert(name: str) -> str:
    if not name.startswith(FORMULA_STARTS):
        return name
    logger.warning("The header of %r gets a leading apostrophe, so that no spreadsheet runs it as a formula.", name)
    return f"'{name}"
