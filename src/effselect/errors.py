"""The errors that users are meant to see. Each message names the cause and the fix."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, TypeVar

T = TypeVar("T")


class EffselectError(Exception):
    """A failure that the command line prints as one message."""

    exit_status = 2


class InputError(EffselectError, ValueError):
    """The data, an option or a stored run cannot be used as it is."""


class NotANumberError(InputError):
    """A column of numbers holds other text. The arguments are the finding and the fix."""

    def __str__(self) -> str:
        return " ".join(self.args)


class DivergedError(EffselectError, ArithmeticError):
    """A loss or a score is not finite."""


class GateError(EffselectError):
    """The smaller model lost more quality than was allowed."""

    exit_status = 3

    def __init__(self, message: str, figures: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.figures = dict(figures or {})
        """What was measured, under the keys that `run.json` would have had, such as `gate`."""


class RankError(EffselectError):
    """Another process of a distributed job has gone."""

    exit_status = 1


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names nearest to a mistyped one."""
    names = list(known)
    if nearest := get_close_matches(name, names, n=3):
        return f"Did you mean {' or '.join(map(repr, nearest))}?"
    return f"Choose from {', '.join(map(repr, names[:30]))}{' and more' if len(names) > 30 else ''}."


def look_up(table: Mapping[str, T], name: str, kind: str) -> T:
    """The entry for a name that the user typed."""
    if name not in table:
        raise InputError(f"There is no {kind} {name!r}. {suggest(name, table)}")
    return table[name]


def require(condition: bool, message: str) -> None:
    """Refuse the user's input unless the condition holds."""
    if not condition:
        raise InputError(message)
