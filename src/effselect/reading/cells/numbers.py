"""Numbers as people write them: `1.5`, `1,5`, `1.5e3`, `$1,234.5` or `1 234,5`."""

import numba
import numpy as np

from effselect.errors import NotANumberError
from effselect.kernels import kernel
from effselect.reading.cells.chunks import Chunk, Column
from effselect.reading.cells.texts import space_length, value_span

# The form of a cell: what it tells about its column.
BLANK = 0  # missing, or a word such as NA or inf
WHOLE = 1
FRACTION = 2  # with no decimal mark of the user's choice: 1e-5, or any float in a table
POINT, COMMA = 3, 4  # 1.5 and 1,5
POINT_OR_GROUP, COMMA_OR_GROUP = 5, 6  # 1.234 and 1,234
GROUPED_BY_COMMA, GROUPED_BY_POINT = 7, 8  # 1,234,567 and 1.234.567
ROUNDED = 9  # 1.23457E+18, which is what a float makes of a long id
OTHER = 10
FORMS = 11

AMBIGUOUS = [POINT_OR_GROUP, COMMA_OR_GROUP]
PROOF_OF = {".": [POINT, GROUPED_BY_COMMA], ",": [COMMA, GROUPED_BY_POINT]}
"""The forms that only one decimal mark explains."""
GROUPED_UNDER = {".": [COMMA_OR_GROUP, GROUPED_BY_COMMA], ",": [POINT_OR_GROUP, GROUPED_BY_POINT]}
"""The forms that a decimal mark reads as thousands; the first of them could be a fraction too."""

_POINT, _COMMA, _PLUS, _MINUS, _ZERO, _NINE, _E, _APOSTROPHE = b".,+-09e'"
_LOWER_CASE = 0x20
_MISSING_WORDS = tuple(int.from_bytes(word) for word in (b"na", b"n/a", b"#n/a", b"nan", b"null", b"none", b"\\n"))
_UNITS = tuple(int.from_bytes(unit.encode()) for unit in "$%£¥€")
_INFINITE_WORDS = (int.from_bytes(b"inf"), int.from_bytes(b"infinity"))
_POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(310)])
_INVALID, _PLAIN, _SMALL, _GROUPED, _MARKED = range(5)


def parse_numbers(column: Column, decimal: str) -> tuple[np.ndarray, np.ndarray, int]:
    """Each text's number or NaN, its form, and a bit for each form that occurs.

    `decimal` settles only those texts that either mark would explain.
    """
    texts = column.texts
    numbers, forms = np.empty(len(texts.spans)), np.empty(len(texts.spans), np.uint8)
    return numbers, forms, _parse(texts.data, texts.spans, decimal == ",", column.from_floats, numbers, forms)


def numbers_in(chunk: Chunk, name: str, decimal: str, fix: str, thousands: bool = True) -> np.ndarray:
    """A column's numbers, with NaN where they are missing. `fix` says what to do about any other text."""
    numbers, forms, seen = parse_numbers(chunk.single(name), decimal)
    if seen >> OTHER & 1:
        raise NotANumberError(str(chunk.refusal(name, int(np.argmax(forms == OTHER)), "which is not a number.")), fix)
    if any(seen >> form & 1 for form in AMBIGUOUS):
        contrary = PROOF_OF["," if decimal == "." else "."] + ([] if thousands else GROUPED_UNDER[decimal][:1])
        if np.isin(forms, contrary).any():
            raise chunk.refusal(
                name,
                int(np.isin(forms, contrary).argmax()),
                f"though its decimal mark is taken to be {decimal!r}. Name the right one in --decimal.",
            )
    return numbers


@kernel(_nrt=False)
def _parse(
    data: np.ndarray,
    spans: np.ndarray,
    comma: bool,
    from_floats: bool,
    numbers: np.ndarray,
    forms: np.ndarray,
) -> int:
    seen = 0
    for i in range(len(spans)):
        start, end = value_span(data, np.int64(spans[i, 0]), np.int64(spans[i, 1]))
        start, end = _without_unit(data, start, end)
        number, form, sign = np.nan, BLANK, 1.0
        if end - start > 1 and (data[start] == _MINUS or data[start] == _PLUS):
            sign = -1.0 if data[start] == _MINUS else 1.0
            start += 1
        elif end - start > 3 and data[start] == 0xE2 and data[start + 1] == 0x88 and data[start + 2] == 0x92:
            sign = -1.0  # the typographic minus
            start += 3
        start, end = _without_unit(data, start, end)
        if start < end:
            # A float is written with a point, so a cell with a comma is a text, even beside floats.
            is_text = not from_floats
            for at in range(start, end if comma and from_floats else start):
                is_text |= data[at] == _COMMA
            number, form = _classify(data, start, end, comma and is_text)
        numbers[i] = sign * number
        forms[i] = FRACTION if from_floats and form in (POINT, POINT_OR_GROUP) else form
        seen |= 1 << forms[i]
    return seen


@kernel(_nrt=False)
def _without_unit(data: np.ndarray, start: int, end: int) -> tuple[int, int]:
    """The span without a currency or percent sign at either end, which spreadsheets save with the number."""
    if start == end or (_ZERO <= data[start] <= _NINE and _ZERO <= data[end - 1] <= _NINE):
        return start, end
    first = last = 0
    for length in range(1, min(4, end - start)):
        first = first << 8 | data[start + length - 1]
        last |= numba.int64(data[end - length]) << 8 * (length - 1)
        if first in _UNITS:
            return value_span(data, start + length, end)
        if last in _UNITS:
            return value_span(data, start, end - length)
    return start, end


@kernel(_nrt=False)
def _classify(data: np.ndarray, start: int, end: int, comma: bool) -> tuple[float, int]:
    by_point, point_shape = _unsigned(data, start, end, np.int64(_POINT))
    if point_shape in (_PLAIN, _SMALL):
        return by_point, WHOLE if point_shape == _PLAIN else FRACTION
    by_comma, comma_shape = _unsigned(data, start, end, np.int64(_COMMA))
    if point_shape and comma_shape:
        if point_shape == comma_shape:  # grouped by spaces
            return by_point, WHOLE
        return by_comma if comma else by_point, POINT_OR_GROUP if point_shape == _MARKED else COMMA_OR_GROUP
    if point_shape == _MARKED:
        return by_point, ROUNDED if by_point >= 2.0**53 else POINT
    if comma_shape == _MARKED:
        return by_comma, ROUNDED if by_comma >= 2.0**53 else COMMA
    if point_shape or comma_shape:
        return (by_point, GROUPED_BY_COMMA) if point_shape else (by_comma, GROUPED_BY_POINT)
    word = 0
    for at in range(start, end if end - start <= 8 else start):
        word = word << 8 | (data[at] | _LOWER_CASE if 65 <= data[at] <= 90 else data[at])
    if word in _INFINITE_WORDS:
        return np.inf, BLANK
    return np.nan, BLANK if word in _MISSING_WORDS else OTHER


@kernel(_nrt=False)
def _unsigned(data: np.ndarray, at: int, end: int, mark: int) -> tuple[float, int]:
    """The number under one decimal mark, where the other mark may group thousands, and how it was written.

    `_PLAIN` is digits only, `_SMALL` has a negative exponent, `_GROUPED` thousands and `_MARKED` decimals.
    """
    start, shape = at, _PLAIN
    mantissa = power = digits = run = 0
    while at < end and data[at] | _LOWER_CASE != _E:
        byte = data[at]
        if _ZERO <= byte <= _NINE:
            if mantissa < 10**17:
                mantissa = 10 * mantissa + byte - _ZERO
                power -= shape == _MARKED
            else:
                power += shape != _MARKED
            digits, run, at = digits + 1, run + 1, at + 1
            continue
        if shape == _MARKED or (shape == _GROUPED and run != 3):
            return 0.0, _INVALID
        if byte == mark:
            shape, at = _MARKED, at + 1
            continue
        length = 1 if byte == _POINT + _COMMA - mark or byte == _APOSTROPHE else space_length(data, at)
        if not length or not 1 <= run <= 3 or data[start] == _ZERO:
            return 0.0, _INVALID
        shape, run, at = _GROUPED, 0, at + length
    if not digits or (shape == _GROUPED and (run != 3 or at < end)):
        return 0.0, _INVALID
    if at < end:
        negative, exponent = data[at + 1] == _MINUS, 0
        at += 2 if negative or data[at + 1] == _PLUS else 1
        if at >= end:
            return 0.0, _INVALID
        for place in range(at, end):
            if not _ZERO <= data[place] <= _NINE:
                return 0.0, _INVALID
            exponent = min(10 * exponent + data[place] - _ZERO, 9999)
        power += -exponent if negative else exponent
        shape = _SMALL if negative and shape == _PLAIN else shape
    scale = _POWERS_OF_TEN[min(abs(power), len(_POWERS_OF_TEN) - 1)]
    number = mantissa * scale if power > 0 else mantissa / scale
    return (number, shape) if number < np.inf else (0.0, _INVALID)
