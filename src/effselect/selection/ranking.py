"""Values in the order in which they get a row."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from effselect.dataset import Layout, RowMap
from effselect.errors import require
from effselect.scoring.protocol import Scores
from effselect.selection import whole_fields

# A budget is starved while its values hold less than this share of all the scores.
STARVED_SHARE = 0.5


class CountedValues(Protocol):
    """A dataset, or the ids that a user's model has looked up."""

    @property
    def layout(self) -> Layout: ...

    @property
    def counts(self) -> np.ndarray: ...


@dataclass(frozen=True)
class Ranking:
    """One order serves every budget, so a smaller plan keeps a subset of a larger one's, whole fields aside."""

    values: CountedValues
    scores: Scores
    always_kept: np.ndarray | None = None
    """Ids that every plan keeps."""
    min_per_field: int = 0
    """Every plan keeps this many of each vocabulary's best values, or all that it has."""
    field_rule: str = "fit"
    """For scores of whole fields. By the `paper`'s rule, a plan may be larger than its budget."""

    @classmethod
    def by_count(cls, values: CountedValues, always_kept: np.ndarray | None, min_per_field: int) -> Self:
        return cls(values, Scores(values.counts), always_kept, min_per_field)

    @cached_property
    def order(self) -> np.ndarray:
        """Ids, best first. Ties go to the more frequent value, then to the lower id."""
        ids = np.flatnonzero(self.values.layout.value_mask())
        return ids[np.lexsort((-self.values.counts[ids], -self.scores.values[ids]))]

    @cached_property
    def required(self) -> np.ndarray:
        """bool per id: the values that every plan keeps."""
        layout = self.values.layout
        required = np.zeros(layout.table_rows, bool)
        if self.always_kept is not None:
            required[self.always_kept] = True
        if self.min_per_field:
            # Those always kept come first, and so count towards the floor.
            first_by_vocabulary = np.lexsort((~required[self.order], layout.vocabulary_of_ids()[self.order]))
            for ids in np.split(self.order[first_by_vocabulary], np.cumsum(layout.values)):
                required[ids[: self.min_per_field]] = True
        return required

    def require_room(self, rows: int) -> None:
        required = int(self.required.sum())
        require(
            rows >= required,
            f"--always-keep and --min-per-field need {required:,} values, but --keep allows {rows:,}. "
            f"Give --keep {required} or more.",
        )

    def plan(self, rows: int) -> RowMap:
        """The map to a table with this many rows, besides the OOV rows."""
        self.require_room(rows)
        return self._whole_fields(rows) if self.scores.whole_fields else self._top(rows)

    def starved_plan(self, rows: int) -> RowMap | None:
        """The method's alternative with hashed rows, where so few rows hold too little of its scores."""
        if self.scores.starved is None or rows >= self._starved_below:
            return None
        return replace(self, scores=self.scores.starved).plan(rows)

    def _whole_fields(self, rows: int) -> RowMap:
        layout = self.values.layout
        if self.field_rule == "paper":
            chosen = whole_fields.by_the_paper(layout, self.scores, rows)
        else:
            chosen = whole_fields.that_fit(layout, self.scores, self.required, rows)
        return RowMap.keeping(layout, np.repeat(chosen, layout.sizes) & layout.value_mask() | self.required)

    @cached_property
    def _starved_below(self) -> int:
        running = np.cumsum(self.scores.values[self.order])
        return int(np.searchsorted(running, STARVED_SHARE * running[-1]))

    def _top(self, rows: int) -> RowMap:
        required = int(self.required.sum())
        hashed = min(int(rows * self.scores.hashed_share), rows - required)
        kept = self.required.copy()
        kept[self.order[~kept[self.order]][: rows - hashed - required]] = True
        return RowMap.keeping(self.values.layout, kept, self._share_out(hashed, kept))

    def _share_out(self, rows: int, kept: np.ndarray) -> tuple[int, ...]:
        """Hashed rows per vocabulary, by the square root of the number of values that will share them."""
        layout = self.values.layout
        if not rows:
            return (0,) * len(layout.values)
        claims = np.cumsum(np.sqrt(layout.values - np.add.reduceat(kept, layout.starts, dtype=np.int64)))
        return tuple(np.diff(np.rint(claims / claims[-1] * rows), prepend=0).astype(int).tolist())
