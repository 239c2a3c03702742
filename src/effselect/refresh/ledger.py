"""`evidence.parquet`: the values that a run knows of, with what a refresh carries forward about each."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np
import polars as pl

from effselect.dataset import Layout
from effselect.refresh.evidence import Evidence

KEYS = ["field", "value"]
MEASURES = [field.name for field in fields(Evidence)]
# These describe the value; each head has its own of the others.
SHARED_MEASURES = ("occurrences", "count")
# By default, a value seen once is forgotten after two weeks.
MIN_OCCURRENCES = 0.75


def column_name(measure: str, head: int) -> str:
    """The first head's columns have the plain names, and the others' end in their number."""
    return measure if head == 0 or measure in SHARED_MEASURES else f"{measure}_{head}"


def day_ledger(values: pl.DataFrame, layout: Layout, by_head: Sequence[Evidence]) -> pl.DataFrame:
    """A layout's `values`, with each head's evidence per id."""
    ids = layout.value_mask()
    return values.with_columns(**{name: sums[ids] for name, sums in _columns(by_head).items()})


def evidence_in(ledger: pl.DataFrame, head: int, suffix: str = "") -> Evidence:
    columns = (ledger[column_name(measure, head) + suffix] for measure in MEASURES)
    return Evidence(*(column.fill_null(0).to_numpy().astype(float) for column in columns))


def merged(
    earlier: pl.DataFrame, today: pl.DataFrame, heads: int, vocabulary: pl.DataFrame, ageing: float
) -> pl.DataFrame:
    """Both days' values with their evidence together, and each one's `row` in `vocabulary`, or 0."""
    both = earlier.join(today, KEYS, "full", suffix="_today", nulls_equal=True, coalesce=True)
    totals = [evidence_in(both, head, "_today").after(evidence_in(both, head), ageing) for head in range(heads)]
    ledger = both.select(KEYS).with_columns(**_columns(totals))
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


def _columns(by_head: Sequence[Evidence]) -> dict[str, np.ndarray]:
    return {
        column_name(measure, head): sums.astype(np.float32)
        for head, evidence in enumerate(by_head)
        for measure, sums in evidence.columns().items()
    }
