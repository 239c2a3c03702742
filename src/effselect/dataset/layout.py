"""Which rows of the one embedding table belong to which field."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np


def shared_row(value_hash: Any, values: Any, hashed: Any) -> Any:
    """Within a vocabulary, the row of a value that has none of its own: OOV, or one of the hashed rows.

    It takes numbers or arrays, so that compiled loops and NumPy code use this one rule.
    """
    bucket = value_hash % (hashed + 1)
    return (bucket > 0) * (values + bucket)


@dataclass(frozen=True)
class Field:
    """One model input. Several fields may name the same vocabulary."""

    name: str
    vocabulary: int
    multi_valued: bool = False


@dataclass(frozen=True)
class Layout:
    """Vocabularies laid end to end. Each is its OOV row, then its values, then its hashed rows.

    An id is a position in the whole table: `starts[vocabulary] + row`.
    """

    fields: tuple[Field, ...]
    vocabularies: tuple[str, ...]
    values: tuple[int, ...]
    """Per vocabulary, how many values have a row of their own."""
    hashed: tuple[int, ...]
    """Per vocabulary, how many rows besides OOV the other values share, by `shared_row`."""

    @cached_property
    def sizes(self) -> np.ndarray:
        """Rows per vocabulary."""
        return 1 + np.array(self.values, np.int64) + np.array(self.hashed, np.int64)

    @cached_property
    def starts(self) -> np.ndarray:
        """The id of each vocabulary's OOV row."""
        return np.cumsum(self.sizes) - self.sizes

    @property
    def table_rows(self) -> int:
        return int(self.sizes.sum())

    @cached_property
    def field_vocabularies(self) -> np.ndarray:
        return np.array([field.vocabulary for field in self.fields], np.int64)

    @cached_property
    def single_fields(self) -> np.ndarray:
        """Positions of the fields that hold one id per row."""
        return np.flatnonzero([not field.multi_valued for field in self.fields])

    @cached_property
    def list_fields(self) -> np.ndarray:
        return np.flatnonzero([field.multi_valued for field in self.fields])

    def vocabulary_of_ids(self) -> np.ndarray:
        """For each id, its vocabulary."""
        return np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes)

    def value_mask(self) -> np.ndarray:
        """For each id, whether it is a value's own row, and not an OOV or hashed one."""
        runs = np.column_stack([np.ones_like(self.sizes), self.values, self.hashed])
        return np.repeat(np.tile([False, True, False], len(runs)), runs.ravel())

    def hashed_ids(self) -> np.ndarray:
        return np.setdiff1d(np.flatnonzero(~self.value_mask()), self.starts)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`, after a trip through JSON."""
        fields = tuple(Field(**field) for field in stored["fields"])
        return cls(fields, tuple(stored["vocabularies"]), tuple(stored["values"]), tuple(stored["hashed"]))
