"""What the rows leave open, gathered into one refusal that ends with the options to paste."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from effselect.errors import InputError
from effselect.reading.options import DataOptions

Suggested = dict[str, str | list[str]]


class Doubt(NamedTuple):
    column: str
    text: str
    """What the rows show, and the options that would settle it either way."""
    option: str
    """The likelier answer, as the name of an option in Python, with its `value`."""
    value: str


def suggested_options(doubts: Sequence[Doubt], given: DataOptions) -> Suggested:
    """A list repeats what was given, as it takes the place of the list in a TOML file or a call."""
    options: Suggested = {}
    for doubt in doubts:
        earlier = options.get(doubt.option, getattr(given, doubt.option))
        if isinstance(earlier, list | tuple):
            options[doubt.option] = list(dict.fromkeys([*earlier, doubt.value]))
        else:
            options.setdefault(doubt.option, doubt.value)
    return options


def as_flags(options: Suggested) -> str:
    """Quoted for a POSIX shell."""
    words = []
    for name, value in options.items():
        texts = [value] if isinstance(value, str) else value
        if name != "multi_valued" and not any("," in text for text in texts):
            texts = [",".join(texts)]
        words += [word for text in texts for word in (f"--{name.replace('_', '-')}", text)]
    return shlex.join(words)


def described(doubts: Sequence[Doubt], options: Suggested) -> str:
    lines = [f"- {doubt.text}" for doubt in doubts]
    return "\n".join([*lines, "If these likelier answers are right, add them to the command:", as_flags(options)])


def refusal(doubts: Sequence[Doubt], given: DataOptions) -> InputError:
    return InputError(f"The rows leave some doubt.\n{described(doubts, suggested_options(doubts, given))}")
