"""Which of the columns of dates and times says when each row happened. No label is looked at."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from effselect.reading.cells.chunks import folded
from effselect.reading.roles.doubts import Doubt
from effselect.reading.roles.names import names_an_attribute, names_an_id, names_the_event_time

DAY = 86_400
YEAR = 365 * DAY
EPOCH_1990, EPOCH_2010, EPOCH_2050 = 20 * YEAR, 40 * YEAR, 80 * YEAR
LONG_LOG = 400 * DAY
"""A click log seldom spans more, and the dates of users and items mostly do."""
MIN_DISTINCT_SHARE = 0.2
"""At least this share of a sample's exact times is distinct. A user's id repeats more often."""
MIN_AGREEMENT = 0.9
"""The share of pairs of rows that two orders must put the same way round. Late rows spoil a few."""
MIN_COUNTER_STEPS = 20
"""Among times that are this often one unit apart, some would be equal too."""
PLAIN_NAMES = ("time", "timestamp", "ts", "date", "datetime", "dt", "day")
_COMPACT_FORMATS = {8: ("%Y%m%d", "%y%m%d%H"), 10: ("%Y%m%d%H",), 12: ("%Y%m%d%H%M",), 14: ("%Y%m%d%H%M%S",)}


class TimeChoice(NamedTuple):
    column: str | None
    reason: str = ""
    doubt: Doubt | None = None


def stamp_seconds(name: str, numbers: np.ndarray) -> np.ndarray | None:
    """Seconds since 1970, if these numbers can be epoch times in any unit, or dates such as 20220425."""
    is_known = np.isfinite(numbers) & (numbers > 0)
    if names_an_id(name) or 2 * np.count_nonzero(is_known) <= len(numbers):
        return None
    numbers = np.where(is_known, numbers, np.nan)
    for seconds in (*_compact_readings(numbers), *(numbers / 1000**power for power in range(4))):
        if seconds[is_known].min() >= EPOCH_1990 and seconds[is_known].max() <= EPOCH_2050:
            return seconds
    return None


def behave_as_times(seconds: np.ndarray) -> bool:
    """Ids can lie in the range of times. Times are round or seldom repeat, and cover a recent or an ordered period."""
    known = seconds[np.isfinite(seconds)]
    first, span = known.min(), np.ptp(known)
    if not (known % 60).any():
        return bool(span)
    if len(np.unique(known)) < MIN_DISTINCT_SHARE * len(known):
        return False
    return follows_rows(seconds) if span > LONG_LOG else bool(first >= EPOCH_2010 and span >= DAY / 24)


def is_counter(numbers: np.ndarray) -> bool:
    """Whether the numbers are handed out one by one, as serial numbers are: often adjacent, and never equal."""
    steps = np.diff(np.sort(numbers[np.isfinite(numbers)]))
    return bool((steps >= 1).all() and np.count_nonzero(steps == 1) >= MIN_COUNTER_STEPS)


def follows_rows(times: np.ndarray) -> bool:
    """Whether the rows are sorted by these times, forwards or backwards."""
    positions = np.arange(len(times), dtype=float)
    return agree(times, positions) or agree(times, -positions)


def agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two columns put the rows in the same order, where neither ties."""
    partners = np.random.default_rng(0).permutation(len(first))
    signs = np.sign(first - first[partners]) * np.sign(second - second[partners])
    return bool(np.count_nonzero(signs > 0) > MIN_AGREEMENT * np.count_nonzero(np.abs(signs) > 0))


def counted_times(name: str, numbers: np.ndarray) -> np.ndarray | None:
    """The numbers, if they are times on a scale of their own, as the days of an experiment are."""
    if not np.isfinite(numbers).all() or folded(name) not in PLAIN_NAMES:
        return None
    return numbers if folded(name) == "timestamp" or ((np.diff(numbers) >= 0).all() and np.ptp(numbers)) else None


def choose_time(dates: Mapping[str, np.ndarray], owner_of: Callable[[np.ndarray], str | None]) -> TimeChoice:
    """`dates` holds the same rows of each column, in their order. `owner_of` names an id that determines such cells."""
    distinct = {name: len(np.unique(times)) for name, times in dates.items()}
    finest_first = sorted(dates, key=lambda name: -distinct[name])
    ordered = [name for name in finest_first if follows_rows(dates[name])]
    named = [name for name in finest_first if names_the_event_time(name)]
    others = [name for name in finest_first if name not in named and not names_an_attribute(name)]
    # Rows that are sorted by user follow the users' dates too.
    owners = {name: owner_of(dates[name]) for name in others}
    likely = [name for name in ordered if name in named or (name in others and not owners[name])]
    if not any(name in named for name in likely) and any(distinct[name] > 1 for name in named):
        likely = []  # the order and the names point to different columns
    if candidates := likely or named:
        best = candidates[0]
        for name in named:  # the time within sorted days, which need not be in order itself
            if distinct[name] > 2 * distinct[best] and agree(dates[name], dates[best]):
                best = name
        rivals = [
            name
            for name in (likely or dates)
            if name != best and distinct[name] > 1
            if not (agree(dates[name], dates[best]) and 2 * distinct[name] <= distinct[best])
        ]
        reason = "its times follow the order of the rows" if likely else "it holds times, and is named as the event's"
        if not rivals:
            return TimeChoice(best, reason)
        listed = ", ".join(repr(name) for name in dates if name in (best, *rivals))
        text = f"Several columns hold dates: {listed}. Name the event's in --time, or give --split random."
        return TimeChoice(best, reason, Doubt(best, text, "time", best))
    if not (others := [name for name in others if distinct[name] > 1]):
        return TimeChoice(None)
    best = min(others, key=lambda name: bool(owners[name]))
    sign = f"each {owners[best]!r} has one" if owners[best] else "they do not follow the order of the rows"
    text = (
        f"{best!r} holds dates, but {sign}. If they say when each row happened, name it in --time. "
        "If not, give --split random, and it is a feature."
    )
    if owners[best] or np.nanmax(dates[best]) - np.nanmin(dates[best]) > LONG_LOG:
        return TimeChoice(None, doubt=Doubt(best, text, "split", "random"))
    return TimeChoice(best, "it holds times", Doubt(best, text, "time", best))


def _compact_readings(numbers: np.ndarray) -> list[np.ndarray]:
    """NaN where a number is no such date. Milliseconds after the seconds are dropped."""
    digits = len(f"{np.nanmax(numbers):.0f}")
    if digits == 17:
        numbers, digits = numbers // 1000, 14
    if digits not in _COMPACT_FORMATS:
        return []
    texts = pl.Series(numbers, nan_to_null=True).cast(pl.Int64).cast(pl.String)
    readings = []
    for pattern in _COMPACT_FORMATS[digits]:
        rest = "%M" if pattern.endswith("%H") else ""  # Polars takes no hour without its minutes
        times = (texts + "00" if rest else texts).str.to_datetime(pattern + rest, time_unit="ms", strict=False)
        readings.append(times.to_physical().cast(pl.Float64).to_numpy() / 1000)
    return readings
