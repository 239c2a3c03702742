"""`evidence.parquet`: the values that a run knows of, with what a refresh carries forward about each."""

from dataclasses import fields

import numpy as np
import polars as pl

from effselect.dataset import Dataset, Layout
from effselect.refresh.evidence import Evidence
from effselect.runs.values import candidate_values

KEYS = ["field", "value"]
MEASURES = [field.name for field in fields(Evidence)]
# By default, a value seen once is forgotten after two weeks.
MIN_OCCURRENCES = 0.75


def day_ledger(dataset: Dataset, evidence: Evidence) -> pl.DataFrame:
    """The dataset's values, with `evidence` per id."""
    ids = dataset.layout.value_mask()
    return candidate_values(dataset).with_columns(
        **{name: own[ids].astype(np.float32) for name, own in evidence.columns().items()}
    )


def evidence_in(ledger: pl.DataFrame, suffix: str = "") -> Evidence:
    return Evidence(*(ledger[name + suffix].fill_null(0).to_numpy().astype(float) for name in MEASURES))


def merged(earlier: pl.DataFrame, today: pl.DataFrame, vocabulary: pl.DataFrame, ageing: float) -> pl.DataFrame:
    """Both days' values with their evidence together, and each one's `row` in `vocabulary`, or 0."""
    both = earlier.join(today, KEYS, "full", suffix="_today", nulls_equal=True, coalesce=True)
    total = evidence_in(both, "_today").after(evidence_in(both), ageing)
    ledger = both.select(KEYS).with_columns(**{name: own.astype(np.float32) for name, own in total.columns().items()})
    ledger = ledger.join(vocabulary, KEYS, "left", nulls_equal=True).with_columns(pl.col("row").fill_null(0))
    return ledger.filter((pl.col("occurrences") >= MIN_OCCURRENCES) | (pl.col("row") > 0)).sort(KEYS)


def vocabulary_numbers(ledger: pl.DataFrame, layout: Layout) -> np.ndarray:
    return ledger["field"].cast(pl.Enum(layout.vocabularies)).to_physical().to_numpy().astype(np.int64)


def per_id(ledger: pl.DataFrame, dataset: Dataset, measure: str) -> np.ndarray:
    """One of the ledger's columns for each of the dataset's ids, with 0 where it has none."""
    found = candidate_values(dataset).join(
        ledger.select(*KEYS, measure), KEYS, "left", nulls_equal=True, maintain_order="left"
    )
    own = found[measure].fill_null(0).to_numpy()
    values = np.zeros(dataset.layout.table_rows, own.dtype)
    values[dataset.layout.value_mask()] = own
    return values
