"""Everything but the vocabulary that turning a raw row into ids takes. docs/runs.md gives its meaning."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np

from effselect.dataset import Field, Layout
from effselect.dataset.task import Head, NumericHead, Task
from effselect.errors import InputError, require

FORMAT = 2
BINNED = ("bins", "time_bins")
CALENDAR = ("hour", "weekday", "weekend")
TRANSFORMS = ("text", "log_square", *BINNED, *CALENDAR)


@dataclass(frozen=True, kw_only=True)
class FieldRule:
    """How one column's cells become one field's values."""

    name: str
    column: str
    vocabulary: str
    transform: str = "text"
    multi_valued: bool = False
    separator: str | None = None
    """What joins the elements of a multi-valued field that comes as text."""
    brackets: bool = False
    """Whether such text is read as a printed list if it is in brackets. With no separator, it always is."""
    booleans: tuple[str, str] | None = None
    """The values that `false` and `true` become, and so do `False`, `FALSE`, `True` and `TRUE`."""
    decimal: str = "."
    """The decimal mark of numbers such as `1,234`, which can be read either way."""
    thousands: bool = True
    """Whether such a number may be read with the other mark setting off thousands. If not, it is refused."""
    time_format: str | None = None
    edges: tuple[float, ...] | None = None
    """Where one bin ends and the next begins. None until they are learned."""

    @classmethod
    def of(cls, column: str, transform: str = "text") -> Self:
        return cls(name=column, column=column, vocabulary=column, transform=transform)

    @cached_property
    def bins(self) -> tuple[str, ...]:
        """The value of each bin, such as `[0.5, 2.25)`."""
        bounds = ["-inf", *(repr(edge).removesuffix(".0") for edge in self.edges or ()), "inf"]
        return tuple(f"[{low}, {high})" for low, high in pairwise(bounds))


@dataclass(frozen=True, kw_only=True)
class TargetRule:
    """How one column's cells become one head's targets."""

    column: str
    numeric: bool = False
    """Whether the numbers themselves are predicted. If not, it is a label."""
    positive_from: float | None = None
    """Where set, the label's column holds numbers, and those from this one up are the positives."""
    positive_above: float | None = None
    """The same for those above this one, as a preset gives it."""
    decimal: str = "."
    mean: float | None = None
    """Of a numeric target in the training rows, like its standard `deviation`. None until they are fitted."""
    deviation: float | None = None

    @property
    def holds_numbers(self) -> bool:
        return self.numeric or self.positive_from is not None or self.positive_above is not None

    @property
    def head(self) -> Head:
        if not self.numeric:
            return Head(self.column)
        assert self.mean is not None
        assert self.deviation is not None
        return NumericHead(self.column, self.mean, self.deviation)


@dataclass(frozen=True, kw_only=True)
class Schema:
    """The role of each column, frozen when the training data was read."""

    fields: tuple[FieldRule, ...]
    targets: tuple[TargetRule, ...]
    """One for each head: the labels, then the numbers."""
    weight: str | None = None
    weight_decimal: str = "."
    group: str | None = None
    time: str | None = None
    time_format: str | None = None
    split: str = "random"
    """`random`, `time`, or `given` where the user brought both validation and test rows."""
    left_out: tuple[str, ...] = ()
    preset: str | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    quoting: str | None = None

    @property
    def task(self) -> Task:
        return Task(tuple(rule.head for rule in self.targets))

    @property
    def target_columns(self) -> tuple[str, ...]:
        return tuple(rule.column for rule in self.targets)

    @property
    def label(self) -> str:
        """The first target's column."""
        return self.targets[0].column

    @property
    def has_one_label(self) -> bool:
        """Whether a label is the only target."""
        return len(self.targets) == 1 and not self.targets[0].numeric

    def stored_targets(self, as_read: np.ndarray) -> np.ndarray:
        """`Shard.labels`, from what `TargetReader.labels` gave."""
        return as_read if self.has_one_label else self.task.scaled(as_read).astype(np.float32)

    @property
    def vocabularies(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(rule.vocabulary for rule in self.fields))

    def columns(self, *, labelled: bool = False) -> list[str]:
        """The columns behind the fields and, if `labelled`, those of the targets, weight and group."""
        others = (*self.target_columns, self.weight, self.group) if labelled else ()
        return list(dict.fromkeys([*(rule.column for rule in self.fields), *filter(None, others)]))

    def layout(self, values: tuple[int, ...]) -> Layout:
        """The layout with this many values in each vocabulary."""
        numbers = {name: number for number, name in enumerate(self.vocabularies)}
        fields = tuple(Field(rule.name, numbers[rule.vocabulary], rule.multi_valued) for rule in self.fields)
        return Layout(fields, tuple(numbers), values, (0,) * len(values))

    def save(self, path: Path) -> None:
        entries = asdict(self)
        stored = {"format": FORMAT, "fields": entries.pop("fields")}
        short = {"label": self.label, "positive_above": self.targets[0].positive_above}
        if self.targets == _lone_label(**short):
            del entries["targets"]
            stored |= short
        stored |= entries
        for rule, entry in zip(self.fields, stored["fields"], strict=True):
            entry["bins"] = rule.bins if rule.transform in BINNED else None
        path.write_text(json.dumps(stored, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: Path | str) -> Self:
        try:
            stored = json.loads(Path(path).read_text(encoding="utf-8"))
            newer = stored.pop("format") > FORMAT
            require(not newer, f"{path} has a newer format than this version reads. Upgrade effselect.")
            fields = []
            for entry in stored.pop("fields"):
                del entry["bins"]
                edges = None if entry["edges"] is None else tuple(map(float, entry["edges"]))
                booleans = tuple(entry.get("booleans") or ()) or None
                fields.append(FieldRule(**entry | {"edges": edges, "booleans": booleans}))
                require(entry["transform"] in TRANSFORMS, f"{path} is damaged: unknown transform.")
            if "label" in stored:
                targets = _lone_label(stored.pop("label"), stored.pop("positive_above"))
            else:
                targets = tuple(TargetRule(**entry) for entry in stored.pop("targets"))
                require(bool(targets), f"{path} is damaged: it names no target.")
            return cls(fields=tuple(fields), targets=targets, **stored | {"left_out": tuple(stored["left_out"])})
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is missing or damaged ({error}). Restore it, or run again.") from None


def _lone_label(label: Any, positive_above: Any) -> tuple[TargetRule, ...]:
    """The targets that these two keys stand for, in a file without `targets`."""
    return (TargetRule(column=label, positive_above=positive_above),)
