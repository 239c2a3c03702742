"""Dates and times, as seconds since 1970 in UTC."""

import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import polars as pl

from effselect.errors import InputError
from effselect.reading.cells.chunks import Chunk, Column
from effselect.reading.cells.numbers import numbers_in, parse_numbers
from effselect.reading.cells.texts import Texts

ISO = "%Y-%m-%d"
DATE_FORMATS = (
    *(mark.join(order) for mark in "-/." for order in (("%Y", "%m", "%d"), ("%d", "%m", "%Y"), ("%m", "%d", "%Y"))),
    *(mark.join(order) for mark in "-/" for order in (("%d", "%m", "%y"), ("%m", "%d", "%y"), ("%y", "%m", "%d"))),
    *("%d %B %Y", "%B %d, %Y", "%B %d %Y", "%d-%B-%Y", "%d-%B-%y", "%d/%B/%Y"),
)
CLOCKS = (
    "",
    *(f"{joint}%H:%M{rest}{zone}" for joint in " T" for rest in (":%S%.f", "") for zone in ("", "%#z")),
    *(" %H:%M:%S%.f UTC", " %H:%M:%S%.f %z", ":%H:%M:%S %z", " %I:%M:%S%.f %p", " %I:%M %p"),
)
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    rf"^(\d{{1,4}}[-/]\d\d?[-/]\d{{1,4}}|\d{{4}}\.\d\d?\.\d\d?|\d\d?\.\d\d?\.\d{{4}}"
    rf"|\d\d?[-/ ]{_MONTH}[-/ ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})($|[ T:]\d\d?:\d\d)"
)
_YEAR_1000 = -30_610_224_000
_SAMPLE = 5000  # values that show the share of dates to about 1%


def are_dates(values: pl.Series) -> bool:
    """Whether nearly all of these distinct values are dates."""
    cells = values.head(_SAMPLE)
    dated = cells.filter(cells.str.contains(_DATE))
    # Codes such as 40-51-62 have the shape of a date, too.
    return len(dated) >= max(1, 0.9 * len(cells)) and any(fits_format(dated, pattern) for pattern in DATE_FORMATS)


def fits_format(values: pl.Series, time_format: str) -> bool:
    """Whether nearly all of the first values are dates of this format."""
    return len(values) > 0 and bool(np.isfinite(_seconds(values.head(20), time_format)).mean() >= 0.9)


def seconds_of(texts: Texts, time_format: str | None) -> np.ndarray:
    return _seconds(texts.values().to_series(), time_format or ISO)


def find_date_format(chunks: Iterable[Chunk], name: str) -> tuple[str, str | None]:
    """The format that fits. Reads only as far as it takes to tell days from months.

    If no row does, this is the format under which the dates lie closest together, with a message that says so.
    """
    formats, doubt, ends = list(DATE_FORMATS), None, defaultdict[str, list[float]](list)
    for chunk in chunks:
        cells = chunk.single(name).texts.values().to_series()
        if not len(distinct := cells.drop_nulls().unique(maintain_order=True)):
            continue
        readings = {pattern: _seconds(distinct, pattern) for pattern in formats}
        fits = {pattern: np.isfinite(seconds).sum() for pattern, seconds in readings.items()}
        formats = [pattern for pattern in formats if fits[pattern] == max(fits.values())]
        first = readings[formats[0]]
        if len(formats) == 1 or fits[formats[0]] < len(distinct):
            return formats[0], None  # a cell that fits nothing is refused when it is read
        for pattern in formats:
            ends[pattern] += [readings[pattern].min(), readings[pattern].max()]
        differing = np.flatnonzero(np.any([readings[pattern] != first for pattern in formats], axis=0))
        if not len(differing) and formats[0] == ISO:
            return ISO, None
        if len(differing) and doubt is None:
            doubt = chunk, int((cells == distinct[int(differing[0])]).arg_true()[0])
    if doubt:
        choices = " or ".join(f"--time-format {pattern}" for pattern in formats)
        error = doubt[0].refusal(name, doubt[1], f"where day and month are ambiguous. Name {choices}.")
        return min(formats, key=lambda pattern: np.ptp(ends[pattern])), str(error)
    return formats[0], None


def times_in(chunk: Chunk, name: str, time_format: str | None) -> np.ndarray:
    """Seconds, with NaN for a missing time. Without a format, the column holds plain numbers."""
    fix = "Correct it, or name the column's --time-format."
    if time_format is None:
        return numbers_in(chunk, name, ".", fix)
    cells = chunk.single(name).texts.values().to_series()
    seconds = _seconds(cells, time_format)
    if len(wrong := np.flatnonzero(np.isnan(seconds) & cells.is_not_null().to_numpy())):
        raise chunk.refusal(name, int(wrong[0]), f"which is no date of the form {time_format}. {fix}")
    return seconds


def readable_times(column: Column, time_format: str | None) -> np.ndarray:
    """As `times_in`, but a cell that is no time gives NaN and no error."""
    if column.lengths is not None:
        return np.full(len(column.lengths), np.nan)
    if time_format is None:
        return parse_numbers(column, ".")[0]
    cells = column.texts.values().to_series()
    seconds, is_filled = _seconds(cells, time_format), cells.is_not_null().to_numpy()
    for pattern in _patterns(time_format):
        if len(left := np.flatnonzero(np.isnan(seconds) & is_filled)):
            seconds[left] = _parsed(cells.gather(left), pattern)
    return seconds


def _patterns(time_format: str) -> list[str]:
    """The format with each way to write a time of day. ISO dates are always among them, as tables give those."""
    clocks = ("",) if re.search("%[HITRs+]", time_format) else CLOCKS
    return list(dict.fromkeys([*(time_format + clock for clock in clocks), *(ISO + clock for clock in CLOCKS)]))


def _seconds(cells: pl.Series, time_format: str) -> np.ndarray:
    """The first unread cell picks the pattern for all unread ones. If it fits none, they stay NaN."""
    patterns, seconds = _patterns(time_format), np.full(len(cells), np.nan)
    left = np.flatnonzero(cells.is_not_null().to_numpy())
    while len(left):
        first = cells.slice(int(left[0]), 1)
        if not (fitting := next((pattern for pattern in patterns if np.isfinite(_parsed(first, pattern)[0])), None)):
            break
        seconds[left] = _parsed(cells.gather(left), fitting)
        left = left[np.isnan(seconds[left])]
    return seconds


def _parsed(cells: pl.Series, pattern: str) -> np.ndarray:
    try:
        times = cells.str.to_datetime(pattern, time_unit="us", strict=False)
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"--time-format {pattern!r} cannot be used. {cause}") from None
    seconds = times.to_physical().cast(pl.Float64).to_numpy() / 1e6
    return np.where(seconds >= _YEAR_1000, seconds, np.nan)  # %Y would take 24 for the year 24
