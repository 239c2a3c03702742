"""A plan for the built-in model as it would ship, predicting a dataset's rows through their values' real keys."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from effselect.compression.packing import packed_lookup
from effselect.compression.plan import CodedVocabulary, Plan
from effselect.dataset import Dataset, Layout, RowMap, Split
from effselect.dataset.metrics import Predictions
from effselect.dataset.row_map import BYTES_PER_WEIGHT
from effselect.jobs.compression_figures import table_codes
from effselect.learners.built_in import BuiltInLearner
from effselect.lookup.codebooks import Codebook, RowCodebook
from effselect.lookup.keys import value_keys
from effselect.lookup.table import Lookup
from effselect.models.click_model import ClickModel
from effselect.runs.figures import TableCodes
from effselect.runs.values import candidate_values
from effselect.training.evaluation import evaluate

# As Python's strings, so many values take some tens of MB.
HASHED_VALUES = 1 << 18
SWEPT_ROWS = 65_536


class Candidates(NamedTuple):
    """The values that the full model has a vector for."""

    values: pl.DataFrame
    """`field` and `value`, in the order of their ids."""
    row_map: RowMap
    """To those ids, from those of a dataset in which every value has one."""


class _DistinctValues(NamedTuple):
    """Some rows in ids of their own, which only the values in them have."""

    rows: Split
    vocabularies: np.ndarray
    keys: np.ndarray
    """Both are per id."""


class Packer:
    """Makes `PackedModel`s. In `read`, every value has an id, so even the rare and the unseen have their keys."""

    def __init__(self, full: BuiltInLearner, candidates: Candidates, read: Dataset) -> None:
        self.full, self._read_layout, self._read_values = full, read.layout, candidate_values(read)["value"]
        self.keys = _keys_per_id(full.layout, candidates.values["value"])
        self._distinct: list[tuple[Split, _DistinctValues]] = []

    def __call__(self, plan: Plan) -> "PackedModel":
        return PackedModel(self, plan, packed_lookup(plan, self.keys))

    def exact(self) -> "PackedModel":
        """The full model, with a row for each value."""
        layout, table, vocabularies = self.full.layout, self.full.model.table.cpu().numpy(), []
        for start, count in zip(layout.starts, layout.values, strict=True):
            rows = np.arange(1, count + 1, dtype=np.int32)
            vocabularies.append(CodedVocabulary.exact(table[start : start + 1 + count], start, rows, count))
        return self(Plan(vocabularies))

    def distinct_values(self, examples: Split) -> _DistinctValues:
        """Of this rank's rows. They are found once, as each plan is judged on the same examples."""
        if found := [distinct for rows, distinct in self._distinct if rows is examples]:
            return found[0]
        as_read = replace(examples, layout=self._read_layout, remap=None)
        is_present = np.zeros(as_read.layout.table_rows, bool)
        for batch in as_read.batches(SWEPT_ROWS):
            is_present[batch.ids] = True
        present = RowMap.keeping(as_read.layout, is_present)
        layout, values = present.layout, self._read_values.filter(is_present[as_read.layout.value_mask()])
        rows = as_read.remapped(layout, present.table_ids())
        distinct = _DistinctValues(rows, layout.vocabulary_of_ids(), _keys_per_id(layout, values))
        self._distinct.append((examples, distinct))
        return distinct


@dataclass(frozen=True)
class PackedModel:
    packer: Packer
    plan: Plan
    lookup: Lookup

    @property
    def nbytes(self) -> int:
        return self.lookup.nbytes

    @property
    def layout(self) -> Layout:
        """With the shared rows as its values. The form `codes` has none."""
        rows = (len(book.rows) - 1 if isinstance(book, RowCodebook) else 0 for book in self.lookup.codebooks)
        source = self.packer.full.layout
        return replace(source, values=tuple(rows), hashed=(0,) * len(source.sizes))

    @cached_property
    def code_bits(self) -> np.ndarray:
        """Per id of the full model; 0 where it has no code."""
        bits = np.zeros(self.packer.full.layout.table_rows, np.int32)
        for coded in self.plan.vocabularies:
            bits[coded.ids] = coded.codebook.code_bits[coded.tiers] * (coded.tiers > 0)
        return bits

    def vocabulary(self, values: pl.DataFrame) -> pl.DataFrame:
        """Those of the full model's `values` that have a code, with its `bits` and, in the form `rows`, its `row`."""
        source, has_code, rows = self.packer.full.layout, self.code_bits > 0, None
        if self.lookup.form == "rows":
            rows = pl.Series(self.lookup.rows(source.vocabulary_of_ids()[has_code], self.packer.keys[has_code]))
        coded = values.filter(has_code[source.value_mask()])
        return coded.with_columns(row=pl.lit(rows).cast(pl.Int32), bits=self.code_bits[has_code])

    def table_figures(self, before: Layout) -> list[TableCodes]:
        """Per vocabulary. All lie in one map, so each is given the file's bytes by its codes and its codebook."""
        source, books = self.packer.full.layout, cast(Sequence[Codebook], self.lookup.codebooks)
        codebooks = [book.rows.nbytes if isinstance(book, RowCodebook) else len(book.to_bytes()) for book in books]
        sizes = np.add.reduceat(self.code_bits, source.starts, dtype=np.int64) / 8 + codebooks
        after = np.diff(np.rint(sizes.cumsum() / sizes.sum() * self.nbytes).astype(int), prepend=0).tolist()
        full = (before.sizes * self.lookup.columns * BYTES_PER_WEIGHT).tolist()
        return list(map(table_codes, source.vocabularies, source.values, self.plan.vocabularies, full, after))

    def predict(self, examples: Split) -> Predictions:
        rows, vocabularies, keys = self.packer.distinct_values(examples)
        model = self.model(rows.layout, self.lookup.vectors(vocabularies, keys))
        return evaluate(model, rows, self.packer.full.trainer.device)

    def model(self, layout: Layout, table: np.ndarray) -> ClickModel:
        """The full model's backbone on this table."""
        full = self.packer.full.model
        return full.with_table(layout, full.tensor(table))


def _keys_per_id(layout: Layout, values: pl.Series) -> np.ndarray:
    parts = (values.slice(start, HASHED_VALUES).fill_null("") for start in range(0, len(values), HASHED_VALUES))
    keys = np.zeros(layout.table_rows, np.uint64)
    keys[layout.value_mask()] = np.concatenate([keys[:0], *(value_keys(part.to_list()) for part in parts)])
    return keys
