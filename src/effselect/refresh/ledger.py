"""`evidence.parquet`: the values that a run knows of, with what a refresh carries forward about each."""

from dataclasses import fields

import numpy as np
import polars as pl

from effselect.dataset import Layout
from effselect.refresh.evidence import Evidence

KEYS = ["field", "value"]
MEASURES = [field.name for field in fields(Evidence)]
# By default, a value seen once is forgotten after two weeks.
MIN_OCCURRENCES = 0.75


def day_ledger(values: pl.DataFrame, layout: Layout, evidence: Evidence) -> pl.DataFrame:
    """A layout's `values`, with `evidence` per id."""
    ids = layout.value_mask()
    return values.with_columns(**{name: sums[ids].astype(np.float32) for name, sums in evidence.columns().items()})


def evidence_in(ledger: pl.DataFrame, suffix: str = "") -> Evidence:
    return Evidence(*(ledger[name + suffix].fill_null(0).to_numpy().astype(float) for name in MEASURES))


def merged(earlier: pl.DataFrame, today: pl.DataFrame, vocabulary: pl.DataFrame, ageing: float) -> pl.DataFrame:
    """Both days' values with their evidence together, and each one's `row` in `vocabulary`, or 0."""
    both = earlier.join(today, KEYS, "full", suffix="_today", nulls_equal=True, coalesce=True)
    total = evidence_in(both, "_today").after(evidence_in(both), ageing)
    ledger = both.select(KEYS).with_columns(**{name: sums.astype(np.float32) for name, sums in total.columns().items()})
    ledger = ledger.join(vocabulary, KEYS, "left", nulls_equal=True).with_columns(pl.col("row").fill_null(0))
    return ledger.filter((pl.col("occurrences") >= MIN_OCCURRENCES) | (pl.col("row") > 0)).sort(KEYS)


def vocabulary_numbers(ledger: pl.DataFrame, layout: Layout) -> np.ndarray:
    return ledger["field"].cast(pl.Enum(layout.vocabularies)).to_physical().to_numpy().astype(np.int64)


def per_id(table: pl.DataFrame, values: pl.DataFrame, layout: Layout, *names: str) -> dict[str, np.ndarray]:
    """Some of a table's columns for each id of a layout with these `values`, with 0 where the table has none."""
    found = values.join(table.select(*KEYS, *names), KEYS, "left", nulls_equal=True, maintain_order="left")
    is_value, columns = layout.value_mask(), {}
    for name in names:
        column = found[name].fill_null(0).to_numpy()
        columns[name] = np.zeros(layout.table_rows, column.dtype)
        columns[name][is_value] = column
    return columns
