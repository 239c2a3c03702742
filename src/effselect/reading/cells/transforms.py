"""From a column's cells to a field's values: the one definition that training and prediction share."""

import math

import numpy as np

from effselect.errors import InputError
from effselect.kernels import kernel
from effselect.reading.cells.booleans import BooleanSpeller
from effselect.reading.cells.chunks import Chunk
from effselect.reading.cells.lists import elements_in
from effselect.reading.cells.numbers import numbers_in
from effselect.reading.cells.texts import PADDING, Texts
from effselect.reading.cells.times import times_in
from effselect.reading.limits import MAX_LIST_LENGTH
from effselect.reading.schema import BINNED, CALENDAR, FieldRule

NUMBER_FIX = "Correct it, or name the column in --categorical."
_LONGEST_INTEGER = 20  # bytes of an int64 with its sign
_MINUS, _ZERO = b"-0"


class Transform:
    """A field's rule, ready to apply."""

    def __init__(self, rule: FieldRule) -> None:
        self.rule = rule
        self._booleans = BooleanSpeller(rule.booleans) if rule.booleans else None
        if rule.transform in BINNED:
            self._edges, self._bins = np.array(rule.edges or (), float), Texts.from_strings([*rule.bins, ""])

    def __call__(self, chunk: Chunk) -> tuple[Texts, np.ndarray | None]:
        """The values and, for a multi-valued field, how many each row has."""
        rule = self.rule
        if rule.multi_valued:
            return self._elements(chunk)
        if rule.transform == "text":
            return self.respelled(ids_in(chunk, rule.column)), None
        if rule.transform in BINNED:
            return self.binned(self.numbers(chunk)), None
        if rule.transform in CALENDAR:
            return _integer_texts(self._calendar(chunk), log_square=False), None
        return _integer_texts(self.numbers(chunk), log_square=True), None

    def respelled(self, texts: Texts) -> Texts:
        return self._booleans(texts) if self._booleans else texts

    def numbers(self, chunk: Chunk) -> np.ndarray:
        if self.rule.transform == "time_bins":
            return times_in(chunk, self.rule.column, self.rule.time_format)
        return numbers_in(chunk, self.rule.column, self.rule.decimal, NUMBER_FIX, self.rule.thousands)

    def binned(self, numbers: np.ndarray) -> Texts:
        bins = self._edges.searchsorted(numbers, side="right")
        bins[np.isnan(numbers)] = -1
        return Texts(self._bins.data, self._bins.spans.take(bins, axis=0))

    def _calendar(self, chunk: Chunk) -> np.ndarray:
        stamps = self.numbers(chunk)
        parts = np.empty(len(stamps))
        if (wrong := _calendar_parts(stamps, CALENDAR.index(self.rule.transform), parts)) >= 0:
            raise chunk.refusal(self.rule.column, wrong, "which is no hour of the form YYMMDDHH. Correct it.")
        return parts

    def _elements(self, chunk: Chunk) -> tuple[Texts, np.ndarray]:
        name = self.rule.column
        require_exact(chunk, name)
        texts, lengths = elements_in(chunk, self.rule)
        if lengths.max() > MAX_LIST_LENGTH:
            raise InputError(
                f"{chunk.place(int(lengths.argmax()))}: column {name!r} holds a list of {lengths.max():,} "
                f"elements; the limit is {MAX_LIST_LENGTH:,}. Keep only the latest ones."
            )
        # Empty elements are dropped, and a row with none left holds the missing value.
        kept = texts.values().lengths() > 0
        ends = np.concatenate([[0], kept.cumsum()])[lengths.cumsum()]
        counts = np.diff(ends, prepend=0)
        spans = np.insert(texts.spans[kept], ends[counts == 0], 0, axis=0)
        return self.respelled(Texts(texts.data, spans)), np.maximum(counts, 1)


def ids_in(chunk: Chunk, name: str) -> Texts:
    require_exact(chunk, name)
    return chunk.single(name).texts


def require_exact(chunk: Chunk, name: str) -> None:
    if (position := chunk.columns[name].inexact) is not None:
        raise lost_digits(chunk, name, position)


def lost_digits(chunk: Chunk, name: str, position: int) -> InputError:
    return chunk.refusal(
        name,
        position,
        "a float too large to be an exact id: its last digits are already lost. "
        "Load the ids as text or integers, or name the column in --numeric if it is a quantity.",
    )


def _integer_texts(numbers: np.ndarray, log_square: bool) -> Texts:
    data = np.empty(len(numbers) * _LONGEST_INTEGER + PADDING, np.uint8)
    spans = np.empty((len(numbers), 2), np.uint32)
    _write_integers(numbers, log_square, data, spans)
    return Texts(data, spans)


@kernel(_nrt=False)
def _write_integers(numbers: np.ndarray, log_square: bool, data: np.ndarray, spans: np.ndarray) -> None:
    """Digits are written backwards from the buffer's end. What is not finite is missing."""
    at = len(data) - PADDING
    for i in range(len(numbers)):
        spans[i, 1] = at
        number = numbers[i]
        if math.isfinite(number):
            whole = int(math.log(number) ** 2 if log_square and number > 2 else max(number, -1e18))
            rest = abs(whole)
            while rest or at == spans[i, 1]:
                at -= 1
                data[at] = _ZERO + rest % 10
                rest //= 10
            if whole < 0:
                at -= 1
                data[at] = _MINUS
        spans[i, 0] = at


@kernel(_nrt=False)
def _calendar_parts(stamps: np.ndarray, part: int, out: np.ndarray) -> int:
    """One of `CALENDAR` for each YYMMDDHH of this century. Returns the first invalid position, or -1."""
    for i in range(len(stamps)):
        out[i] = np.nan
        if math.isnan(stamps[i]):
            continue
        if not 0 <= stamps[i] < 1e8 or stamps[i] % 1:
            return i
        stamp = int(stamps[i])
        year, month, day, hour = stamp // 10**6, stamp // 10**4 % 100, stamp // 100 % 100, stamp % 100
        last_day = 28 + (year % 4 == 0) if month == 2 else 30 + (month + month // 8) % 2
        if not (1 <= month <= 12 and 1 <= day <= last_day and hour < 24):
            return i
        # Counted from March, a leap day is its year's last. 1 March 2000 was a Wednesday.
        years = year - (month < 3)
        weekday = (3 + 365 * years + years // 4 + (153 * ((month + 9) % 12) + 2) // 5 + day - 1) % 7
        out[i] = (hour, weekday, int(weekday in (0, 6)))[part]
    return -1
