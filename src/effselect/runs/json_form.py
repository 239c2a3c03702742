"""Dataclasses to and from what JSON can hold."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from functools import cache
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

T = TypeVar("T")
_hints = cache(get_type_hints)


class Absent(Enum):
    """The default of a field whose missing key means something other than null."""

    KEY = "no such key"


def to_json(value: Any) -> Any:
    """A field has no key while it is at a default of None or `Absent.KEY`."""
    if is_dataclass(value):
        entries = ((field, getattr(value, field.name)) for field in fields(value))
        return {
            field.name: to_json(entry)
            for field, entry in entries
            if not (entry is field.default and entry in (None, Absent.KEY))
        }
    if isinstance(value, dict):
        return {key: to_json(entry) for key, entry in value.items()}
    return [*map(to_json, value)] if isinstance(value, list | tuple) else value


def from_json(kind: type[T], stored: Any) -> T:
    """A missing key leaves its field at the default, and a key without a field is passed over."""
    return _built(kind, stored)


def _built(kind: Any, stored: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if stored is None:
        return None
    if origin in (Union, UnionType):
        return _built(next((member for member in arguments if _fits(member, stored)), arguments[0]), stored)
    if origin in (dict, Mapping):
        return {key: _built(arguments[1], entry) for key, entry in stored.items()}
    if origin in (list, tuple, Sequence):  # a tuple's entries are all of one type
        return (tuple if origin is tuple else list)(_built(arguments[0], entry) for entry in stored)
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{name: _built(hint, stored[name]) for name, hint in _hints(kind).items() if name in stored})
    return stored


def _fits(kind: Any, stored: Any) -> bool:
    """Whether it is a dataclass whose every field without a default is stored."""
    return is_dataclass(kind) and all(
        field.name in stored or field.default is not MISSING or field.default_factory is not MISSING
        for field in fields(kind)
    )
