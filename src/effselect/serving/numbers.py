"""Numbers as people write them: `1.5`, `1,5`, `1.5e3`, `$1,234.5` or `1 234,5`."""

import math
import re
from typing import NamedTuple

from effselect.errors import NotANumberError
from effselect.serving.cells import SPACES, Column, value_of

NUMBER_FIX = "Correct it, or name the column in --categorical."
_UNITS = tuple("$%£¥€")
_SIGNS = {"+": 1.0, "-": -1.0, "\N{MINUS SIGN}": -1.0}
_WORDS = dict.fromkeys(("na", "n/a", "#n/a", "nan", "null", "none", "\\n"), math.nan) | {
    "inf": math.inf,
    "infinity": math.inf,
}
_OTHER_MARK = {".": ",", ",": "."}
_UNDER_MARK = {
    mark: re.compile(
        rf"(?:(?P<grouped>[1-9][0-9]{{0,2}}(?:[{other}'{SPACES}][0-9]{{3}})+)(?![eE])|(?P<whole>[0-9]*))"
        rf"(?:[{mark}](?P<fraction>[0-9]*))?(?:[eE](?P<sign>[+-]?)(?P<exponent>[0-9]+))?"
    )
    for mark, other in _OTHER_MARK.items()
}
_PLAIN_NUMBER = re.compile(r"(-?[0-9]{1,14})(?:\.([0-9]{1,22}))?")
_POWERS_OF_TEN = [float(f"1e{power}") for power in range(310)]
_KEPT_DIGITS = 18


class _Reading(NamedTuple):
    number: float
    proven_mark: str | None = None
    """The decimal mark, where only one explains the text."""
    open_mark: str | None = None
    """The text's mark, where that could as well set off thousands."""


def numbers_in(column: Column, decimal: str = ".", thousands: bool = True, fix: str = NUMBER_FIX) -> list[float]:
    """With NaN where they are missing. `thousands` is whether `1,234` may be read with the other mark as grouping."""
    column.require_single()
    readings = {}
    for text in dict.fromkeys(column.texts):
        if (reading := _reading(text, decimal, column.from_floats)) is None:
            raise NotANumberError(str(column.refusal(column.texts.index(text), "which is not a number.")), fix)
        readings[text] = reading
    if any(reading.open_mark for reading in readings.values()):
        other = _OTHER_MARK[decimal]
        for text, reading in readings.items():
            if reading.proven_mark == other or (reading.open_mark == other and not thousands):
                problem = f"though its decimal mark is taken to be {decimal!r}. Name the right one in --decimal."
                raise column.refusal(column.texts.index(text), problem)
    return [readings[text].number for text in column.texts]


def plain_number(cell: object, decimal: str) -> float | None:
    """A short cut for one cell such as `12`, `-0.5` or a blank. None for any other."""
    if type(cell) is int or type(cell) is float:
        cell, decimal = repr(cell), "."
    if type(cell) is not str or not cell:
        return math.nan if cell is None or type(cell) is str else None
    if not (match := _PLAIN_NUMBER.fullmatch(cell)):
        return None
    whole, fraction = match.groups("")
    if abs(mantissa := int(whole + fraction)) >= 10**_KEPT_DIGITS or (fraction and decimal != "."):
        return None
    return mantissa / _POWERS_OF_TEN[len(fraction)]


def _reading(text: str, decimal: str, from_floats: bool) -> _Reading | None:
    text, sign = _without_unit(value_of(text)), 1.0
    if len(text) > 1 and text[0] in _SIGNS:
        text, sign = text[1:], _SIGNS[text[0]]
    text = _without_unit(text)
    (by_point, has_point), (by_comma, has_comma) = _unsigned(text, "."), _unsigned(text, ",")
    if by_point is None and by_comma is None:
        word = _WORDS.get(text.lstrip("\0").lower()) if text.isascii() and len(text) <= 8 else None
        return _Reading(math.nan) if not text else None if word is None else _Reading(sign * word)
    if by_point is not None and by_comma is not None:
        mark = "." if has_point and not from_floats else "," if has_comma else None
        return _Reading(
            sign * (by_comma if decimal == "," and (not from_floats or "," in text) else by_point), open_mark=mark
        )
    number, mark = (by_point, ".") if by_comma is None else (by_comma, ",")
    assert number is not None
    # What a float makes of a long id, and a float's own point, say nothing of how the texts are written.
    is_silent = ((has_point or has_comma) and number >= 2.0**53) or (has_point and from_floats)
    return _Reading(sign * number, proven_mark=None if is_silent else mark)


def _without_unit(text: str) -> str:
    """Without a currency or percent sign at either end, which spreadsheets save with the number."""
    if len(text) < 2 or not (text.startswith(_UNITS) or text.endswith(_UNITS)):
        return text
    first, last = (len(end.encode()) if end in _UNITS else math.inf for end in (text[0], text[-1]))
    return value_of(text[1:] if first <= last else text[:-1])


def _unsigned(text: str, mark: str) -> tuple[float | None, bool]:
    """The number under one decimal mark, where the other may group thousands, and whether it has that mark.

    It is rounded as in training, and not as by `float`: a number at the edge of a bin must fall on the same side.
    """
    if not (match := _UNDER_MARK[mark].fullmatch(text)):
        return None, False
    grouped, whole, fraction, sign, exponent = match.groups()
    if not (digits := (re.sub("[^0-9]", "", grouped) if grouped else whole) + (fraction or "")):
        return None, False
    digits = digits.lstrip("0")
    power = max(len(digits) - _KEPT_DIGITS, 0) - len(fraction or "")
    if exponent:
        power += min(int(exponent.lstrip("0")[:5] or 0), 9999) * (-1 if sign == "-" else 1)
    mantissa, scale = int(digits[:_KEPT_DIGITS] or 0), _POWERS_OF_TEN[min(abs(power), len(_POWERS_OF_TEN) - 1)]
    number = mantissa * scale if power > 0 else mantissa / scale
    return (number, fraction is not None) if number < math.inf else (None, False)
