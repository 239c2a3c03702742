"""Typed cells, from Polars, pandas or plain Python, as the text that a CSV file would hold."""

import datetime
import decimal
import enum
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from effselect.errors import InputError
from effselect.reading.chunks import Column
from effselect.reading.limits import LONG_CELL, MAX_CELL_BYTES
from effselect.reading.texts import Texts

Place = Callable[[int], str]

_EXACT_BELOW = {2: 2.0**11, 4: 2.0**24, 8: 2.0**53}
"""By a float's size in bytes, the first whole number that may be a rounded neighbour."""
_FLOAT_BYTES = {pl.Float16: 2, pl.Float32: 4, pl.Float64: 8}
_LISTS = (list, tuple, np.ndarray, pl.Series)
_PLAIN = (int, np.integer, decimal.Decimal, uuid.UUID, datetime.date, datetime.time)


def polars_column(series: pl.Series, name: str, place: Place) -> Column:
    series = series.alias("cells")  # Polars would take a name such as * or ^a$ for a pattern
    if series.dtype == pl.Object:
        return python_columns({name: series.to_list()}, place)[name]
    lengths, inexact = None, None
    if isinstance(series.dtype, pl.Array):
        series = series.arr.to_list()
    if isinstance(series.dtype, pl.List):
        lengths = series.list.len().fill_null(0).to_numpy().astype(np.int64)
        series = series.filter(pl.Series(lengths > 0)).explode()
    if series.dtype.is_nested():
        raise _unusable(place(0), name, f"cells of the type {series.dtype}")
    if from_floats := series.dtype.is_float():
        series = series.fill_nan(None)
        limit = _EXACT_BELOW[_FLOAT_BYTES[series.dtype.base_type()]]  # type: ignore[index]
        large = (series.is_finite() & (series.abs() >= limit)).arg_true()
        inexact = large[0] if len(large) else None
        series = series.replace(0.0, 0.0)  # also meets -0.0
    elif from_floats := series.dtype.is_decimal():
        series = series.cast(pl.String).str.replace(r"(\.\d+?)0+$", "$1")
    elif isinstance(series.dtype, pl.Duration):
        series = series.dt.total_seconds(fractional=True)
    elif isinstance(series.dtype, pl.Datetime):
        series = series.dt.to_string("%Y-%m-%d %H:%M:%S%.f" + ("%:z" if series.dtype.time_zone else ""))
    try:
        texts = Texts.from_series(series.cast(pl.String))
    except pl.exceptions.PolarsError:
        raise _unusable(place(0), name, f"{series.dtype} cells that are not UTF-8 text") from None
    column = Column(texts, lengths, from_floats, inexact)
    _require_short_cells(texts, lambda position: place(column.row_of(position)))
    return column


def pandas_column(series: Any, name: str, place: Place) -> Column:
    """Works without pyarrow, and hands mixed objects to no library that might make floats of them."""
    dtype = series.dtype
    plain = getattr(dtype, "numpy_dtype", dtype)
    if dtype.name == "category":
        plain = dtype.categories.dtype
    if getattr(dtype, "storage", None) == "pyarrow":
        return polars_column(pl.Series(series.rename("cells")), name, place)
    if not isinstance(plain, np.dtype) or plain.kind not in "biuf":
        return python_columns({name: series.tolist()}, place)[name]
    present = series.notna().to_numpy()
    values = np.zeros(len(series), plain)
    values[present] = series[present].to_numpy(plain)
    return polars_column(pl.Series(values).set(pl.Series(~present), None), name, place)


def python_columns(cells: Mapping[str, Sequence[Any]], place: Place) -> dict[str, Column]:
    """All columns share one buffer, which keeps a single row quick."""
    strings: list[str] = []
    described = []
    for name, own in cells.items():
        start, lengths, from_floats, inexact = len(strings), None, False, None
        if all(type(cell) is str for cell in own):
            strings.extend(own)
        else:
            if any(isinstance(cell, _LISTS) for cell in own):
                lists = [cell if isinstance(cell, _LISTS) else [cell] for cell in own]
                lengths = np.array([len(elements) for elements in lists], np.int64)
                own = [element for elements in lists for element in elements]
            for position, cell in enumerate(own):
                if isinstance(cell, float | np.floating):
                    from_floats |= cell == cell
                    if inexact is None and _EXACT_BELOW[getattr(cell, "itemsize", 8)] <= abs(float(cell)) < np.inf:
                        inexact = position
                if (text := _text(cell)) is None:
                    row = position if lengths is None else lengths.cumsum().searchsorted(position, "right")
                    raise _unusable(place(int(row)), name, f"a cell of the type {type(cell).__name__}")
                strings.append(text)
        described.append((name, slice(start, len(strings)), lengths, bool(from_floats), inexact))
    try:
        texts = Texts.from_strings(strings)
    except UnicodeEncodeError as error:
        raise InputError(f"The text {error.object[:60]!a} is not valid Unicode. Decode it again.") from None
    columns = {name: Column(texts.take(part), *facts) for name, part, *facts in described}  # type: ignore[arg-type]
    if len(texts.data) > MAX_CELL_BYTES:
        for column in columns.values():
            _require_short_cells(column.texts, lambda position: place(column.row_of(position)))  # noqa: B023
    return columns


def _text(cell: Any) -> str | None:
    if isinstance(cell, enum.Enum):
        return _text(cell.value)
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
        return _text(cell.astype(f"{cell.dtype.char}8[us]").item())
    if isinstance(cell, bytes):
        return cell.decode(errors="surrogateescape")
    return None


def _unusable(place: str, name: str, what: str) -> InputError:
    return InputError(f"{place}: column {name!r} holds {what}. Convert it to text, or name it in --ignore.")


def _require_short_cells(texts: Texts, place: Place) -> None:
    if len(long := np.flatnonzero(texts.lengths() > MAX_CELL_BYTES)):
        raise InputError(f"{place(int(long[0]))}: {LONG_CELL}")
