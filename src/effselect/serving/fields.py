"""From a column's cells to a field's values, by the rules in `schema.json`."""

import datetime
import json
import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

from effselect.errors import look_up, require
from effselect.reading.limits import MAX_CELL_BYTES
from effselect.serving.cells import Column, value_of
from effselect.serving.lists import elements_in
from effselect.serving.numbers import numbers_in, plain_number
from effselect.serving.times import require_readable, times_in

SCHEMA_FORMAT = 2
_BOOLEANS = ("false", "true", "False", "True", "FALSE", "TRUE")

Values = tuple[Sequence[str], list[int] | None]
"""The values of some rows and, for a multi-valued field, how many each row has."""


def read_fields(schema: bytes, name: str = "schema.json") -> list["Field"]:
    stored = json.loads(schema)
    require(stored["format"] <= SCHEMA_FORMAT, f"{name} has a newer format than this version reads. Upgrade effselect.")
    names = dict.fromkeys(rule["vocabulary"] for rule in stored["fields"])
    numbers = {vocabulary: number for number, vocabulary in enumerate(names)}
    return [
        (_ListField if rule["multi_valued"] else look_up(_KINDS, rule["transform"], "transform"))(
            rule, numbers[rule["vocabulary"]]
        )
        for rule in stored["fields"]
    ]


class Field:
    """One input of the model. This base class is the transform `text`."""

    def __init__(self, rule: Mapping[str, Any], vocabulary: int) -> None:
        self.rule, self.column, self.vocabulary = rule, rule["column"], vocabulary
        self._booleans = dict(zip(_BOOLEANS, 3 * (rule.get("booleans") or []), strict=False))

    def values(self, column: Column) -> Values:
        column.require_exact()
        column.require_single()
        return self._respelled(column, column.values()), None

    def plain_value(self, cell: Any) -> str | None:
        """A short cut for one cell of the commonest kinds. None for any other, which `values` reads or refuses."""
        if type(cell) is str:
            if not cell.isascii() or len(cell) > MAX_CELL_BYTES:
                return None
            value = cell if cell.isalnum() else value_of(cell)
            return self._booleans.get(value, value)
        return str(cell) if type(cell) is int else "" if cell is None else None

    def _respelled(self, column: Column, values: Sequence[str]) -> Sequence[str]:
        if not self._booleans or not column.may_hold_booleans():
            return values
        return list(map(self._booleans.get, values, values))


class _ListField(Field):
    def values(self, column: Column) -> Values:
        values, lengths = elements_in(column, self.rule["separator"], self.rule.get("brackets", False))
        return self._respelled(column, values), lengths

    def plain_value(self, cell: Any) -> None:
        return None


class _LogSquareField(Field):
    def values(self, column: Column) -> Values:
        return list(map(self._value, self._numbers(column))), None

    def plain_value(self, cell: Any) -> str | None:
        number = plain_number(cell, self.rule["decimal"])
        return None if number is None else self._value(number)

    def _numbers(self, column: Column) -> list[float]:
        return numbers_in(column, self.rule["decimal"], self.rule.get("thousands", True))

    def _value(self, number: float) -> str:
        if not math.isfinite(number):
            return ""
        logarithm = math.log(max(number, 2))
        return str(int(logarithm * logarithm if number > 2 else max(number, -1e18)))


class _BinnedField(_LogSquareField):
    def _value(self, number: float) -> str:
        return self.rule["bins"][bisect_right(self.rule["edges"] or (), number)] if number == number else ""


class _TimeField(_BinnedField):
    def __init__(self, rule: Mapping[str, Any], vocabulary: int) -> None:
        super().__init__(rule, vocabulary)
        require_readable(rule["time_format"] or "")

    def plain_value(self, cell: Any) -> None:
        return None

    def _numbers(self, column: Column) -> list[float]:
        return times_in(column, self.rule["time_format"])


class _CalendarField(_LogSquareField):
    def values(self, column: Column) -> Values:
        stamps = self._numbers(column)
        parts = {stamp: self._part(stamp) for stamp in set(stamps)}
        if None in parts.values():
            wrong = next(position for position, stamp in enumerate(stamps) if parts[stamp] is None)
            raise column.refusal(wrong, "which is no hour of the form YYMMDDHH. Correct it.")
        return [parts[stamp] or "" for stamp in stamps], None

    def plain_value(self, cell: Any) -> str | None:
        stamp = plain_number(cell, self.rule["decimal"])
        return None if stamp is None else self._part(stamp)

    def _part(self, stamp: float) -> str | None:
        """None unless it is a YYMMDDHH of this century."""
        if stamp != stamp:
            return ""
        if not 0 <= stamp < 1e8 or stamp % 1:
            return None
        year, month, day, hour = (int(stamp) // 100**place % 100 for place in (3, 2, 1, 0))
        try:
            weekday = datetime.datetime(2000 + year, month, day, hour).isoweekday() % 7
        except ValueError:
            return None
        return str({"hour": hour, "weekday": weekday, "weekend": int(weekday in (0, 6))}[self.rule["transform"]])


_KINDS: dict[str, type[Field]] = {
    "text": Field,
    "log_square": _LogSquareField,
    "bins": _BinnedField,
    "time_bins": _TimeField,
    **dict.fromkeys(("hour", "weekday", "weekend"), _CalendarField),
}
