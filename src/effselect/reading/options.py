"""What a user can say about their data."""

import codecs
import os
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from effselect.errors import InputError, look_up, require
from effselect.options import Amount, flag, option

PRESET_NAMES = ("criteo", "avazu", "ipinyou", "ali-ccp", "ml-1m")
QUOTINGS = ("doubled", "backslash", "none")
MAX_BINS = 10_000
_LISTS = ("regression", "positive_from", "ignore", "numeric", "categorical", "multi_valued", "shared", "allow_leak")

Data = Any
"""A file, folder or glob; a pandas, Polars or Arrow table; or a list of those."""


@dataclass(frozen=True, kw_only=True)
class FileFormatOptions:
    HEADING = "Files"

    multi_valued: Sequence[str] = option(
        (), "COL[=SEP]", "A column of lists; for text, with what separates the elements."
    )
    encoding: str = option("utf-8", "NAME", "The encoding of text files.")
    separator: str | None = option(None, "CHAR", "The separator of text files, where it is not recognised.")
    quoting: str | None = option(
        None, "HOW", 'Quotes in text files: doubled (""), backslash (\\", as Spark writes) or none.'
    )
    decimal: str | None = option(None, "MARK", "'.' or ',', where the numbers leave it open.")
    time_format: str | None = option(None, "PATTERN", "Such as %d/%m/%Y, where the dates leave it open.")


@dataclass(frozen=True, kw_only=True)
class DataOptions(FileFormatOptions):
    """Which column plays which role, how rows are split, and how files are written.

    Where an option takes several texts, one may stand alone; they are stored as a tuple, but a lone `label` as text.
    `valid` and `test` are stored as None, or as a tuple of paths (as text) and tables.
    """

    HEADING = "Data"

    label: Sequence[str] | None = option(None, "COLS", "Columns of two classes to predict, such as click,conversion.")
    regression: Sequence[str] = option((), "COLS", "Columns of numbers to predict.")
    positive_from: Amount | Sequence[Amount] = option(
        (), "[COL=]N", "Make a label of numbers, such as ratings: those from N up are positive."
    )
    preset: str | None = option(None, "NAME", f"A known layout: {', '.join(PRESET_NAMES)}.")
    valid: Data = option(None, "PATH", "Validation rows.", by_default="10% of DATA")
    test: Data = option(None, "PATH", "Test rows.", by_default="10% of DATA")
    time: str | None = option(None, "COL", "Split by this column's order.")
    split: str | None = option(None, "HOW", "random or time.", by_default="time, if a column holds the event's")
    ignore: Sequence[str] = option((), "COLS", "Columns to leave out.")
    numeric: Sequence[str] = option((), "COLS", "Columns to cut into quantile bins.")
    categorical: Sequence[str] = option((), "COLS", "Columns to take as ids.")
    shared: Sequence[str] = option((), "COL+COL", "Columns with one vocabulary, which is named after the first.")
    min_count: int = option(2, "N", "A candidate is seen this often in training.")
    bins: int = option(32, "N", "The most bins per numeric column.")
    weight: str | None = option(None, "COL", "Each row's weight.")
    group: str | None = option(None, "COL", "Also report AUC within each value of this column.")
    allow_leak: Sequence[str] = option((), "COLS", "Columns that may give the label away.")
    seed: int = option(0, "N", "Fixes the split, and the weights of any model.")

    def __post_init__(self) -> None:
        for name in _LISTS:
            object.__setattr__(self, name, _texts(getattr(self, name)))
        object.__setattr__(self, "label", self.labels[0] if len(self.labels) == 1 else self.labels or None)
        for name in ("time", "weight", "group"):
            if getattr(self, name) is not None:  # pandas allows numbers as column names
                object.__setattr__(self, name, str(getattr(self, name)))
        object.__setattr__(self, "valid", as_sources(self.valid) or None)
        object.__setattr__(self, "test", as_sources(self.test) or None)
        object.__setattr__(self, "encoding", _codec_name(self.encoding or "utf-8"))
        if self.separator in ("\\t", "tab"):
            object.__setattr__(self, "separator", "\t")
        self._validate()

    @property
    def labels(self) -> tuple[str, ...]:
        """The texts in `label`. Only the header can tell whether a comma in one is part of a name."""
        return _texts(self.label)

    @property
    def thresholds(self) -> tuple[str, ...]:
        """The texts in `positive_from`."""
        return _texts(self.positive_from)

    def _validate(self) -> None:
        if self.preset is not None:
            look_up(dict.fromkeys(PRESET_NAMES), self.preset, "preset")
        require(self.split in (None, "random", "time"), f"--split is random or time, not {self.split!r}.")
        require(self.quoting in (None, *QUOTINGS), f"--quoting is doubled, backslash or none, not {self.quoting!r}.")
        require(self.decimal in (None, ".", ","), f"--decimal is '.' or ',', not {self.decimal!r}.")
        for name, least in (("min_count", 1), ("bins", 2), ("seed", 0)):
            value = getattr(self, name)
            whole = hasattr(value, "__index__") and not isinstance(value, bool)
            require(whole and value >= least, f"{flag(name)} is a whole number from {least}, not {value!r}.")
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
    if isinstance(given, str | Real):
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
