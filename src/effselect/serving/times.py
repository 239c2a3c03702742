"""Dates and times, as seconds since 1970 in UTC.

Formats are those of Polars, which has them from Rust's chrono. Python's `strptime` reads them differently: it has
no `%.f`, takes 69 for 1969, and follows the locale.
"""

import datetime
import math
import re
from collections.abc import Mapping
from functools import cache

from effselect.errors import InputError
from effselect.serving.cells import SPACES, Column
from effselect.serving.numbers import numbers_in

ISO = "%Y-%m-%d"
CLOCKS = (
    "",
    *(f"{joint}%H:%M{rest}{zone}" for joint in " T" for rest in (":%S%.f", "") for zone in ("", "%#z")),
    *(" %H:%M:%S%.f UTC", " %H:%M:%S%.f %z", ":%H:%M:%S %z", " %I:%M:%S%.f %p", " %I:%M %p"),
)
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_DAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_GAP = f"[{SPACES}]*+"
_SHORTHANDS = {
    "F": ISO,
    "T": "%H:%M:%S",
    "X": "%H:%M:%S",
    "R": "%H:%M",
    "r": "%I:%M:%S %p",
    "D": "%m/%d/%y",
    "x": "%m/%d/%y",
    "v": "%d-%b-%Y",
    "c": "%a %b %d %H:%M:%S %Y",
    "t": " ",
    "n": " ",
    **{alias: f"%{code}" for alias, code in ("ed", "hb", "kH", "lI", "Pp")},
}
_ZONE = rf"[+\-\N{{MINUS SIGN}}][0-9]{{2}}[:{SPACES}]*+"
_PARTS = {
    **dict.fromkeys("CymdHIMSUWVg", f"{_GAP}([0-9]{{1,2}}+)"),
    **dict.fromkeys("YG", f"{_GAP}([0-9]{{1,4}}+|[+-][0-9]++)"),
    **{code: f"{_GAP}([0-9]{{1,{width}}}+)" for code, width in (("j", 3), ("f", 9), ("u", 1), ("w", 1), ("s", 18))},
    **dict.fromkeys((".f", ".3f", ".6f", ".9f"), r"(?:\.([0-9]++))?+"),
    **{f"{width}f": f"([0-9]{{{width}}})" for width in (3, 6, 9)},
    **dict.fromkeys(("z", ":z", "::z", ":::z"), f"{_GAP}({_ZONE}[0-5][0-9])"),
    "#z": f"{_GAP}([Zz]|{_ZONE}(?:[0-5][0-9]|\\Z))",
    "+z": f"{_GAP}([Zz]|(?ai:utc)|{_ZONE}[0-5][0-9])",
    "Z": f"([^{SPACES}]*+)",
    "p": "((?ai:[ap]m))",
    **{code: f"((?ai:{'|'.join(name[:3] for name in names)}))" for code, names in (("b", _MONTHS), ("a", _DAYS))},
    **{
        code: f"((?ai:{'|'.join(f'{name[:3]}(?:{name[3:]})?+' for name in names)}))"
        for code, names in (("B", _MONTHS), ("A", _DAYS))
    },
}
_TOKEN = re.compile(r"%[-0_]?(\.?[369]?f|[#:]+z|.)|.", re.DOTALL)
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_YEAR_1000 = -30_610_224_000
_DAYS_IN_400_YEARS = 146_097
_LAST_YEAR = 262_142


def times_in(column: Column, time_format: str | None) -> list[float]:
    """With NaN for a missing time. Without a format, the column holds plain numbers."""
    fix = "Correct it, or name the column's --time-format."
    if time_format is None:
        return numbers_in(column, fix=fix)
    column.require_single()
    values, seconds = column.values(), {"": math.nan}
    unread = [text for text in dict.fromkeys(values) if text]
    while unread:  # the first unread cell picks the pattern for all unread ones
        pattern = next((each for each in _patterns(time_format) if _seconds(unread[0], each) is not None), None)
        if pattern is None:
            raise column.refusal(values.index(unread[0]), f"which is no date of the form {time_format}. {fix}")
        seconds |= {text: found for text in unread if (found := _seconds(text, pattern)) is not None}
        unread = [text for text in unread if text not in seconds]
    return [seconds[text] for text in values]


def require_readable(time_format: str) -> None:
    _compiled(time_format)


@cache
def _patterns(time_format: str) -> list[str]:
    """The format with each way to write a time of day. ISO dates are always among them, as tables give those."""
    clocks = ("",) if re.search("%[HITRs+]", time_format) else CLOCKS
    return list(dict.fromkeys([*(time_format + clock for clock in clocks), *(ISO + clock for clock in CLOCKS)]))


@cache
def _compiled(pattern: str) -> tuple[re.Pattern[str], list[str]]:
    """The expression, and the code of each of its groups."""
    codes = []

    def expression(token: re.Match[str]) -> str:
        if (code := token[1]) is None or code == "%":
            return _GAP if token[0] in SPACES else re.escape(token[0][-1])
        if code in _SHORTHANDS:
            return _TOKEN.sub(expression, _SHORTHANDS[code])
        if code == "+":
            day, clock = (_TOKEN.sub(expression, part) for part in ("%Y -%m -%d", "%H :%M :%S%.f"))
            codes.append("z")
            return f"{day}[Tt ]{clock}{_PARTS['+z']}"
        if code not in _PARTS:
            raise InputError(
                f"--time-format {pattern!r} cannot be served, because of {token[0]}. Write it another way."
            )
        codes.append("z" if code[-1] == "z" else ".f" if code[1:].endswith("f") else code)
        return _PARTS[code]

    return re.compile(_TOKEN.sub(expression, pattern)), codes


def _seconds(text: str, pattern: str) -> float | None:
    expression, codes = _compiled(pattern)
    if not (match := expression.fullmatch(text)):
        return None
    parts = {code: part for code, part in zip(codes, match.groups(), strict=True) if part is not None}
    if parts.keys() <= {"Y", "y", "m"} and len(text) != len(pattern) + 2 * ("Y" in parts):
        return None  # without a day, Polars reads only numbers of full width
    try:
        whole = int(parts["s"]) if "s" in parts else 86_400 * _days(parts) + _clock(parts) - _offset(parts)
    except (ValueError, OverflowError):
        return None
    micros = int(parts["f"]) // 1000 if "f" in parts else int(parts.get(".f", "")[:6].ljust(6, "0"))
    seconds = float(whole * 1_000_000 + micros) / 1e6
    return seconds if seconds >= _YEAR_1000 else None  # %Y would take 24 for the year 24


def _days(parts: Mapping[str, str]) -> int:
    """Since 1970."""
    short = int(parts.get("y", parts.get("g", 0)))
    century = int(parts.get("C", 20 if short < 70 else 19))
    year = int(parts.get("Y", parts.get("G", 100 * century + short if parts.keys() & "yg" else 1)))
    if year > _LAST_YEAR:
        raise ValueError(year)
    cycles, year = divmod(year - 2000, 400)  # Python's years end at 9999, and the calendar repeats itself
    year += 2000
    name, weekday = parts.get("B", parts.get("b")), _weekday(parts)
    if "j" in parts:
        date = datetime.date(year, 1, 1) + datetime.timedelta(int(parts["j"]) - 1)
    elif weekday is not None and "V" in parts and "d" not in parts:
        date = datetime.date.fromisocalendar(year, int(parts["V"]), weekday + 1)
        year = date.year
    elif weekday is not None and (week := next((code for code in "UW" if code in parts), None)) and "d" not in parts:
        date = datetime.datetime.strptime(f"{year} {parts[week]} {weekday + 1}", f"%Y %{week} %u").date()
    else:
        month = [month[:3] for month in _MONTHS].index(name[:3].lower()) + 1 if name else int(parts.get("m", 1))
        date = datetime.date(year, month, int(parts.get("d", 0 if parts.keys() & "HI" else 1)))  # a clock needs a day
    if date.year != year or weekday not in (None, date.weekday()):
        raise ValueError(date)
    return date.toordinal() - _EPOCH + cycles * _DAYS_IN_400_YEARS


def _weekday(parts: Mapping[str, str]) -> int | None:
    """Monday is 0."""
    if name := parts.get("A", parts.get("a")):
        return [day[:3] for day in _DAYS].index(name[:3].lower())
    return "1234567".index(parts["u"]) if "u" in parts else "1234560".index(parts["w"]) if "w" in parts else None


def _clock(parts: Mapping[str, str]) -> int:
    hour, minute, second = int(parts.get("H", 0)), int(parts.get("M", 0)), int(parts.get("S", 0))
    if "I" in parts:
        hour = range(1, 13).index(int(parts["I"])) + 1
        hour = hour % 12 + 12 * (parts.get("p", "am").lower() == "pm")
    if hour > 23 or minute > 59 or second > 60:
        raise ValueError(parts)
    return 3600 * hour + 60 * minute + second


def _offset(parts: Mapping[str, str]) -> int:
    if not (digits := re.sub("[^0-9]", "", parts["z"]) if "z" in parts else ""):
        return 0
    seconds = 3600 * range(24).index(int(digits[:2])) + 60 * int(digits[2:] or 0)
    return seconds if parts["z"][0] == "+" else -seconds
