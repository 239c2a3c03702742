"""Which table row each value gets."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import xxhash

from effselect.dataset.layout import Layout, shared_row

if TYPE_CHECKING:
    from effselect.dataset.dataset import Dataset

BYTES_PER_WEIGHT = 4
BYTES_PER_ROW_NUMBER = 4


@dataclass(frozen=True)
class RowMap:
    """From the ids of a `source` layout to the rows of another, usually smaller, table.

    A value without a row goes where unknown values go: to its vocabulary's OOV row, or by its hash to a hashed row.
    """

    source: Layout
    layout: Layout
    """Of the table that the rows lie in."""
    rows: np.ndarray
    """int32, per id of `source`: the value's row within its vocabulary, or 0 where it has none."""

    @classmethod
    def keeping(cls, source: Layout, kept: np.ndarray, hashed: tuple[int, ...] | None = None) -> Self:
        """The values that `kept` marks get a row each, in order. `hashed` is as in a layout; by default, `source`'s."""
        kept_so_far = np.cumsum(kept, dtype=np.int32)
        rows = (kept_so_far - np.repeat(kept_so_far[source.starts], source.sizes)) * kept
        values = tuple(np.maximum.reduceat(rows, source.starts).tolist())
        return cls(source, replace(source, values=values, hashed=hashed or source.hashed), rows)

    @classmethod
    def full(cls, source: Layout) -> Self:
        """Every value keeps its row."""
        return cls.keeping(source, source.value_mask())

    @cached_property
    def kept(self) -> np.ndarray:
        """bool, per id of `source`: whether the value has a row."""
        return self.rows > 0

    @property
    def size(self) -> int:
        """The table's rows besides OOV, which is what a budget counts."""
        return self.layout.table_rows - len(self.layout.sizes)

    @property
    def is_full(self) -> bool:
        return self.layout == self.source and np.array_equal(self.rows, self.full(self.source).rows)

    @property
    def digest(self) -> str:
        """The same for equal maps of one source, so that it can name what was trained on one."""
        return xxhash.xxh3_64_hexdigest(b"".join(array.tobytes() for array in self.arrays().values()))

    def table_ids(self, hashes: np.ndarray | None = None) -> np.ndarray:
        """For each id of `source`, its position in the table. Only hashed rows need each value's hash."""
        layout, vocabulary, rows = self.layout, self.source.vocabulary_of_ids(), self.rows
        if any(layout.hashed):
            values, hashed = np.array([layout.values, layout.hashed])[:, vocabulary]
            rows = np.where(self.kept, rows, shared_row(hashes, values, hashed))
        return (layout.starts[vocabulary] + rows).astype(np.int32)

    def nbytes(self, row_bytes: np.ndarray | int) -> int:
        """The table, and a row number for each kept value. `row_bytes` may differ by vocabulary."""
        return int((self.layout.sizes * row_bytes).sum()) + BYTES_PER_ROW_NUMBER * int(self.kept.sum())

    def apply(self, dataset: "Dataset") -> "Dataset":
        """The same examples, as a model with this table sees them."""
        return dataset.remapped(self.layout, self.table_ids(dataset.hashes))

    def arrays(self) -> dict[str, np.ndarray]:
        """All that `from_arrays` needs, in a form that `np.savez` or safetensors can store."""
        return {"rows": self.rows, "sizes": np.array([self.layout.values, self.layout.hashed])}

    @classmethod
    def from_arrays(cls, source: Layout, rows: np.ndarray, sizes: np.ndarray) -> Self:
        values, hashed = map(tuple, sizes.tolist())
        return cls(source, replace(source, values=values, hashed=hashed), rows)
