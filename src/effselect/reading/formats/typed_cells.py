"""Typed cells, from Polars, pandas or plain Python, as the text that a CSV file would hold."""

import datetime
import decimal
import enum
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from effselect.errors import InputError
from effselect.reading.cells.chunks import Column
from effselect.reading.cells.texts import Texts
from effselect.reading.limits import LONG_CELL, MAX_CELL_BYTES

Place = Callable[[int], str]

_EXACT_BELOW = {2: 2.0**11, 4: 2.0**24, 8: 2.0**53}
"""By a float's size in bytes, the first whole number that may be a rounded neighbour."""
_FLOAT_BYTES = {pl.Float16: 2, pl.Float32: 4, pl.Float64: 8}
UUID_BYTES = 16
BEYOND_POLARS = re.compile(
    r"\b(decimal256\(|(dense|sparse)_union<|run_end_encoded<|\w*list_view<|\w+_interval(?![\w:]))"
)
"""Finds the Arrow types that Polars cannot take, in a type's name."""
_NO_TEXT = re.compile(r"[\x00-\x08\x0e-\x1f\udc80-\udcff]")
_LISTS = (list, tuple, np.ndarray, pl.Series)
_PLAIN = (int, np.integer, decimal.Decimal, uuid.UUID, datetime.date, datetime.time)


class _CellsInfo(NamedTuple):
    """How many texts a column has in a shared buffer, and the other attributes of its `Column`."""

    cells: int
    lengths: np.ndarray | None
    from_floats: bool
    inexact: int | None
    text_rows: np.ndarray | None = None


def typed_columns(cells: Mapping[str, pl.Series | list[Any]], place: Place) -> dict[str, Column]:
    """Series become one buffer together, as each call to Polars costs as much as thousands of cells."""
    typed = {
        name: column for name, column in cells.items() if isinstance(column, pl.Series) and column.dtype != pl.Object
    }
    columns = python_columns({name: list(column) for name, column in cells.items() if name not in typed}, place)
    if typed:
        strings, facts = zip(*(_strings(series, name, place) for name, series in typed.items()), strict=True)
        columns |= _cut(Texts.from_series(pl.concat(strings)), dict(zip(typed, facts, strict=True)), place)
    return columns


def _strings(series: pl.Series, name: str, place: Place) -> tuple[pl.Series, _CellsInfo]:
    series = series.alias("cells")  # Polars would take a name such as * or ^a$ for a pattern
    dtype, lengths, inexact = series.dtype, None, None
    if isinstance(series.dtype, pl.Array):
        series = series.arr.to_list()
    if isinstance(series.dtype, pl.List):
        lengths = series.list.len().fill_null(0).to_numpy().astype(np.int64)
        series = series.filter(pl.Series(lengths > 0)).explode()
    if series.dtype.is_nested() or series.dtype.is_extension():
        raise unusable(place(0), name, f"cells of the type {dtype}")
    if from_floats := series.dtype.is_float():
        series = series.fill_nan(None)
        limit = _EXACT_BELOW[_FLOAT_BYTES[series.dtype.base_type()]]  # type: ignore[index]
        large = (series.is_finite() & (series.abs() >= limit)).arg_true()
        inexact = large[0] if len(large) else None
        series = series.replace(0.0, 0.0)  # also meets -0.0
    elif from_floats := series.dtype.is_decimal():
        series = series.cast(pl.String).str.replace(r"(\.\d+?)0+$", "$1")
    elif series.dtype == pl.Binary and _holds_uuids(series):
        series = series.bin.encode("hex").str.replace("(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")
    elif isinstance(series.dtype, pl.Duration):
        series = series.dt.total_seconds(fractional=True)
    elif isinstance(series.dtype, pl.Datetime):
        series = series.dt.to_string("%Y-%m-%d %H:%M:%S%.f" + ("%:z" if series.dtype.time_zone else ""))
    try:
        return series.cast(pl.String), _CellsInfo(len(series), lengths, from_floats, inexact)
    except pl.exceptions.PolarsError:
        raise unusable(place(0), name, f"{series.dtype} cells that are not UTF-8 text") from None


def _holds_uuids(binary: pl.Series) -> bool:
    """Polars gives a UUID column as plain bytes, like text that was stored without its type."""
    return (binary.bin.size() == UUID_BYTES).all() and any(map(_is_uuid, binary.drop_nulls()))


def _is_uuid(cell: bytes) -> bool:
    return len(cell) == UUID_BYTES and _NO_TEXT.search(cell.decode(errors="surrogateescape")) is not None


def pandas_cells(series: Any) -> pl.Series | list[Any]:
    """Works without pyarrow, and hands mixed objects to no library that might make floats of them."""
    dtype = series.dtype
    plain = getattr(dtype, "numpy_dtype", dtype)
    if dtype.name == "category":
        plain = dtype.categories.dtype
    if getattr(dtype, "storage", None) == "pyarrow":
        return series.tolist() if BEYOND_POLARS.search(str(dtype)) else pl.Series(series.rename("cells"))
    if not isinstance(plain, np.dtype) or plain.kind not in "biuf":
        return series.tolist()
    present = series.notna().to_numpy()
    values = np.zeros(len(series), plain)
    values[present] = series[present].to_numpy(plain)
    return pl.Series(values) if present.all() else pl.Series(values).set(pl.Series(~present), None)


def python_columns(cells: Mapping[str, Sequence[Any]], place: Place) -> dict[str, Column]:
    """All columns share one buffer, which keeps a single row quick."""
    strings: list[str] = []
    facts = {}
    for name, column in cells.items():
        start, lengths, from_floats, inexact, text_rows = len(strings), None, False, None, None
        if all(type(cell) is str for cell in column):
            strings.extend(column)
        else:
            if any(isinstance(cell, _LISTS) for cell in column):
                text_rows = np.flatnonzero([isinstance(cell, str) for cell in column])
                lists = [cell if isinstance(cell, _LISTS) else [cell] for cell in column]
                lengths = np.array([len(elements) for elements in lists], np.int64)
                column = [element for elements in lists for element in elements]
            for position, cell in enumerate(column):
                if isinstance(cell, float | np.floating):
                    from_floats |= cell == cell
                    if inexact is None and _EXACT_BELOW[getattr(cell, "itemsize", 8)] <= abs(float(cell)) < np.inf:
                        inexact = position
                if (text := cell_text(cell)) is None:
                    row = position if lengths is None else lengths.cumsum().searchsorted(position, "right")
                    raise unusable(place(int(row)), name, f"a cell of the type {type(cell).__name__}")
                strings.append(text)
        facts[name] = _CellsInfo(len(strings) - start, lengths, bool(from_floats), inexact, text_rows)
    try:
        texts = Texts.from_strings(strings)
    except UnicodeEncodeError as error:
        raise InputError(f"The text {error.object[:60]!a} is not valid Unicode. Decode it again.") from None
    return _cut(texts, facts, place)


def _cut(texts: Texts, facts: Mapping[str, _CellsInfo], place: Place) -> dict[str, Column]:
    """The columns whose texts lie end to end."""
    columns, start = {}, 0
    for name, (cells, lengths, from_floats, inexact, text_rows) in facts.items():
        columns[name] = Column(texts.take(slice(start, start + cells)), lengths, from_floats, inexact, text_rows)
        start += cells
    if len(texts.data) > MAX_CELL_BYTES and texts.lengths().max() > MAX_CELL_BYTES:
        for column in columns.values():
            if len(long := np.flatnonzero(column.texts.lengths() > MAX_CELL_BYTES)):
                raise InputError(f"{place(column.row_of(int(long[0])))}: {LONG_CELL}")
    return columns


def cell_text(cell: Any) -> str | None:
    """None for a type that has no text."""
    if isinstance(cell, enum.Enum):
        return cell_text(cell.value)
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    # pandas' markers are known by name, as pandas itself need not be installed.
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(cell, decimal.Decimal) and cell.is_finite():
        return re.sub(r"(\.\d+?)0+$", r"\1", f"{cell:f}")
    if isinstance(cell, _PLAIN):
        return str(cell) if cell == cell else ""
    if isinstance(cell, float | np.floating):
        text = str(cell + 0) if cell == cell else ""
        # Python and Polars spell the same digits, but differ in when and how they use exponents.
        return pl.Series(np.array([cell])).cast(pl.String).item() if "e" in text else text
    if isinstance(cell, datetime.timedelta):
        return str(cell.total_seconds())
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return cell_text(cell.astype(f"{cell.dtype.char}8[us]").item())
    if isinstance(cell, bytes):
        return str(uuid.UUID(bytes=cell)) if _is_uuid(cell) else cell.decode(errors="surrogateescape")
    return None


def unusable(place: str, name: str, what: str) -> InputError:
    return InputError(f"{place}: column {name!r} holds {what}. Convert it to text, or name it in --ignore.")
