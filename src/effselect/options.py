"""Declaring an option once, for its flag, its TOML key, its keyword in Python, its help and its default.

An option is a field of a frozen dataclass, made by `option`. Its annotation says which values it takes.
Modules that declare options import neither NumPy, PyTorch nor Polars, so that `--help` is quick.
"""

import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import Field, field, fields
from functools import partial
from inspect import get_annotations
from typing import Any, NamedTuple, TypeVar

from effselect.errors import InputError, look_up

T = TypeVar("T")

Place = str | os.PathLike[str]
Amount = str | float
"""A share, a count or a size."""
Given = dict[str, Any]
"""The options that the user set, by name. One that is left at its default is absent."""


def option(default: T, metavar: str, text: str, *, by_default: str = "") -> T:
    """A dataclass field that is an option. `by_default` says in words what happens where the default is empty."""
    if default and not isinstance(default, bool):
        by_default = ",".join(map(str, default)) if isinstance(default, tuple) else str(default)
    text += f" Default: {by_default or default}." if by_default or type(default) is int else ""
    return field(default=default, metadata={"metavar": metavar, "help": text})


class Kind(NamedTuple):
    """The values that options of one annotation take."""

    expected: str
    flag_type: Any
    """What the command line makes of the flag's text."""
    plain: Callable[[Any], Any]
    """Gives a value's one plain form, or raises TypeError or ValueError."""


def _scalar(accepted: Any, convert: Callable[[Any], Any], value: Any) -> Any:
    if not isinstance(value, accepted) or isinstance(value, bool) != (accepted is bool):
        raise TypeError
    return convert(value)


def _items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]


def _integers(value: Any) -> list[int]:
    return [int(TEXT.plain(item)) for item in (value.split(",") if isinstance(value, str) else _items(value))]


TEXT = Kind("a text", str, partial(_scalar, str | numbers.Integral, str))
AMOUNT = Kind("a share, a count or a size", str, partial(_scalar, str | numbers.Real, str))
PLACE = Kind("a path", str, partial(_scalar, str | os.PathLike, os.fspath))
SOURCES = Kind("paths or tables", list[str], lambda value: value)
TEXTS = Kind("a list of texts", list[str], lambda value: [AMOUNT.plain(item) for item in _items(value)])
_KINDS: dict[Any, Kind] = {
    str: TEXT,
    int: Kind("a whole number", int, partial(_scalar, numbers.Integral, int)),
    float: Kind("a number", float, partial(_scalar, numbers.Real, float)),
    bool: Kind("true or false", bool, partial(_scalar, bool, bool)),
    Amount: AMOUNT,
    Place: PLACE,
    Any: SOURCES,
    Sequence[str]: TEXTS,
    Amount | Sequence[Amount]: TEXTS,
    Sequence[int]: Kind("whole numbers with commas between them", str, _integers),
    int | Sequence[int]: Kind("whole numbers with commas between them", str, _integers),
}
_KINDS |= {annotation | None: kind for annotation, kind in _KINDS.items()}


class Option(NamedTuple):
    declared: Field[Any]
    heading: str | None
    """Its panel in `--help`: the `HEADING` of the class that declares it."""

    @property
    def kind(self) -> Kind:
        return _KINDS[self.declared.type]


def options_of(group: type[Any]) -> dict[str, Option]:
    """A dataclass's options by name: its own, then those of its bases from left to right."""
    declared, options = {each.name: each for each in fields(group)}, dict[str, Option]()
    for base in group.__mro__:
        for name in filter(declared.__contains__, get_annotations(base)):
            options.setdefault(name, Option(declared[name], vars(base).get("HEADING")))
    return options


def checked(given: Mapping[str, Any], known: Mapping[str, Option]) -> Given:
    """The options that are not None, each in its plain form. Unknown names and wrong types are refused."""
    options = {}
    for name, value in given.items():
        kind = look_up(known, name, "option").kind
        if value is not None:
            try:
                options[name] = kind.plain(value)
            except (TypeError, ValueError):
                raise InputError(f"{flag(name)} takes {kind.expected}, not {value!r}.") from None
    return options


def picked(group: type[T], given: Mapping[str, Any]) -> T:
    """A dataclass from those options that it has fields for."""
    return group(**{name: given[name] for name in options_of(group) if name in given})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def listed(texts: Iterable[str]) -> list[str]:
    """Each name once, whether they came apart or with commas between them."""
    return [*dict.fromkeys(part.strip() for text in texts for part in text.split(","))]
