"""The lookup that gives each of a run's values the very vector that the run gives it."""

import numpy as np
import polars as pl

from effselect.compression.packing import packed_lookup
from effselect.compression.plan import CodedVocabulary, Plan
from effselect.lookup.keys import value_keys
from effselect.lookup.table import Lookup
from effselect.runs.compressed_run import CompressedRun
from effselect.runs.exports.int8 import Int8Table
from effselect.runs.run import Run

# Python's strings take ten times the bytes of Polars', so only so many exist at once.
HASHED_VALUES = 1 << 16


def lookup_of(run: Run, int8: Int8Table | None = None) -> Lookup:
    """A compressed run's own. In any other's, an unknown value gets a row by chance once in four billion times."""
    lookup = run.lookup if isinstance(run, CompressedRun) else _exact_lookup(run)
    return lookup.with_int8_rows(int8.codes.numpy(), int8.scales.numpy()) if int8 else lookup


def _exact_lookup(run: Run) -> Lookup:
    layout, table = run.layout, run.predictor.model.table.numpy()
    keys, vocabularies = np.zeros(layout.table_rows, np.uint64), []
    entries = run.vocabulary.with_columns(pl.col("field", "value").cast(pl.String)).sort("row")
    by_name = entries.partition_by("field", as_dict=True)
    for name, start, size, count in zip(layout.vocabularies, layout.starts, layout.sizes, layout.values, strict=True):
        kept = by_name.get((name,), entries.clear())
        rows = kept["row"].to_numpy().astype(np.int32)
        for first in range(0, len(kept), HASHED_VALUES):
            values = kept["value"].slice(first, HASHED_VALUES).fill_null("")
            keys[start + rows[first : first + HASHED_VALUES]] = value_keys(values.to_list())
        vocabularies.append(CodedVocabulary.exact(table[start : start + size], start, rows, count))
    return packed_lookup(Plan(vocabularies), keys)
