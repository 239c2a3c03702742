"""What a user can say about their data."""

import codecs
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from effselect.errors import InputError, look_up, require

PRESET_NAMES = ("criteo", "avazu", "ipinyou", "ali-ccp", "ml-1m")
QUOTINGS = ("doubled", "backslash", "none")
MAX_BINS = 10_000

Data = Any
"""A file, folder or glob; a pandas, Polars or Arrow table; or a list of those."""


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """Which column plays which role, how rows are split, and how files are written.

    Where an option takes several texts, one may stand alone; they are stored as a tuple.
    """

    label: str | None = None
    preset: str | None = None
    valid: Data = None
    """Stored as None, or as a tuple of paths (as text) and tables; `test` likewise."""
    test: Data = None
    time: str | None = None
    split: str | None = None
    """`random` or `time`. By default, by time where the data has a date column and no preset is named."""
    ignore: Sequence[str] = ()
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    multi_valued: Sequence[str] = ()
    """`COL` for a column of lists, `COL=SEPARATOR` for text."""
    shared: Sequence[str] = ()
    """`COL+COL`: columns with one vocabulary, which is named after the first."""
    min_count: int = 2
    bins: int = 32
    """The most quantile bins that a numeric column gets."""
    weight: str | None = None
    group: str | None = None
    allow_leak: Sequence[str] = ()
    encoding: str = "utf-8"
    separator: str | None = None
    quoting: str | None = None
    """One of `QUOTINGS`: how a quote is written inside a quoted cell, or `none` where quotes are plain text."""
    decimal: str | None = None
    """`.` or `,`, where the numbers themselves leave it open."""
    time_format: str | None = None
    """A strftime pattern such as `%d/%m/%Y`, where the dates themselves leave it open."""
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("ignore", "numeric", "categorical", "multi_valued", "shared", "allow_leak"):
            object.__setattr__(self, name, _texts(getattr(self, name)))
        for name in ("label", "time", "weight", "group"):
            if getattr(self, name) is not None:  # pandas allows numbers as column names
                object.__setattr__(self, name, str(getattr(self, name)))
        object.__setattr__(self, "valid", as_sources(self.valid) or None)
        object.__setattr__(self, "test", as_sources(self.test) or None)
        object.__setattr__(self, "encoding", _codec_name(self.encoding or "utf-8"))
        if self.separator in ("\\t", "tab"):
            object.__setattr__(self, "separator", "\t")
        self._validate()

    def _validate(self) -> None:
        if self.preset is not None:
            look_up(dict.fromkeys(PRESET_NAMES), self.preset, "preset")
        require(self.split in (None, "random", "time"), f"--split is random or time, not {self.split!r}.")
        require(self.quoting in (None, *QUOTINGS), f"--quoting is doubled, backslash or none, not {self.quoting!r}.")
        require(self.decimal in (None, ".", ","), f"--decimal is '.' or ',', not {self.decimal!r}.")
        for name, least in (("min_count", 1), ("bins", 2), ("seed", 0)):
            value = getattr(self, name)
            whole = hasattr(value, "__index__") and not isinstance(value, bool)
            option = name.replace("_", "-")
            require(whole and value >= least, f"--{option} is a whole number from {least}, not {value!r}.")
            object.__setattr__(self, name, int(value))
        require(self.bins <= MAX_BINS, f"--bins is at most {MAX_BINS}, not {self.bins}.")
        if (separator := self.separator) is not None:
            require(
                len(separator) == 1 and separator.isascii() and separator not in '"\r\n',
                f"--separator is one ASCII character such as ';', or 'tab', not {separator!r}.",
            )
        if self.time_format is not None:
            require(
                "%" in self.time_format,
                f"--time-format is a strftime pattern such as %d/%m/%Y, not {self.time_format!r}.",
            )
        for text in self.shared:
            require("+" in text, f"--shared joins columns with '+', as in item+history; {text!r} has none.")


def as_sources(data: Data) -> tuple[Any, ...]:
    """Each path, as text, and each table that `data` stands for."""
    items = () if data is None else data if isinstance(data, list | tuple) else (data,)
    return tuple(os.fspath(item) if isinstance(item, os.PathLike) else item for item in items)


def _texts(given: Any) -> tuple[str, ...]:
    if isinstance(given, str | int):
        return (str(given),)
    return () if given is None else tuple(map(str, given))


def _codec_name(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(
            f"--encoding {encoding!r} is no known encoding. Examples are utf-8, cp1252 and utf-16."
        ) from None
    return codecs.lookup(encoding).name
