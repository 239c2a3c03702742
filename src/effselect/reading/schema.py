"""Everything but the vocabulary that turning a raw row into ids takes. docs/runs.md gives its meaning."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Self

from effselect.dataset import Field, Layout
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
class Schema:
    """The role of each column, frozen when the training data was read."""

    fields: tuple[FieldRule, ...]
    label: str
    positive_above: float | None = None
    """Where set, the label column holds numbers, and those above this one are the positives."""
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
    def vocabularies(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(rule.vocabulary for rule in self.fields))

    def columns(self, *, labelled: bool = False) -> list[str]:
        """The columns behind the fields and, if `labelled`, those of the label, weight and group."""
        others = (self.label, self.weight, self.group) if labelled else ()
        return list(dict.fromkeys([*(rule.column for rule in self.fields), *filter(None, others)]))

    def layout(self, values: tuple[int, ...]) -> Layout:
        """The layout with this many values in each vocabulary."""
        numbers = {name: number for number, name in enumerate(self.vocabularies)}
        fields = tuple(Field(rule.name, numbers[rule.vocabulary], rule.multi_valued) for rule in self.fields)
        return Layout(fields, tuple(numbers), values, (0,) * len(values))

    def save(self, path: Path) -> None:
        stored = {"format": FORMAT, **asdict(self)}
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
            return cls(fields=tuple(fields), **stored | {"left_out": tuple(stored["left_out"])})
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is missing or damaged ({error}). Restore it, or run again.") from None
