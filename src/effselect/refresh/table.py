"""The next table: which of the ledger's values get a row, and which row."""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from effselect.dataset import Layout
from effselect.dataset.task import Targets
from effselect.errors import require
from effselect.refresh.ledger import MIN_OCCURRENCES, column_name, evidence_in, vocabulary_numbers
from effselect.refresh.turnover import next_kept, next_rows
from effselect.runs.figures import (
    TableChanges,
)
from effselect.runs.values import named_values
from effselect.selection.budget import Budget
from effselect.selection.options import SelectionOptions


def scored_candidates(ledger: pl.DataFrame, layout: Layout, min_count: int, today: Targets) -> pl.DataFrame:
    """The values that have a row or may get one, with their `vocabulary`, `score` and each head's `effect`.

    `today` holds the training rows' targets, which say what each head's loss counts.
    """
    numbers, has_row = vocabulary_numbers(ledger, layout), ledger["row"].to_numpy() > 0
    effects, worths = zip(
        *(evidence_in(ledger, head).effect_and_worth(numbers, has_row) for head in range(len(today.task))), strict=True
    )
    values = ledger.with_columns(
        vocabulary=numbers,
        score=today.combined(np.column_stack(worths) / (2 * len(today) * today.known_shares())),
        **{column_name("effect", head): effect for head, effect in enumerate(effects)},
    )
    return values.filter((pl.col("occurrences").round() >= min_count) | (pl.col("row") > 0))


def with_next_rows(values: pl.DataFrame, layout: Layout, selection: SelectionOptions, columns: int) -> pl.DataFrame:
    """Adds `next_row`, which is 0 for a value without one. `columns` is the table's width."""
    values = values.with_columns(named=named_values(values, layout, selection.always_keep))
    place = pl.struct(~pl.col("named"), pl.col("row") == 0, -pl.col("score")).rank("ordinal").over("field")
    required = values.select(pl.col("named") | (place <= selection.min_per_field)).to_series().to_numpy()
    assert selection.keep is not None
    budget, vocabulary, rows = Budget.parse(selection.keep), values["vocabulary"].to_numpy(), values["row"].to_numpy()
    candidates = replace(layout, values=tuple(np.bincount(vocabulary, minlength=len(layout.values)).tolist()))
    size = budget.rows(candidates, columns) - sum(layout.hashed)
    kept = next_kept(values["score"].to_numpy(), rows, required, max(size, int(required.sum())))
    most_rows = size if budget.unit == "bytes" else math.inf
    values = values.with_columns(next_row=next_rows(kept, rows, vocabulary, most_rows))
    require(
        sum(next_layout(values, layout).values) <= most_rows,
        f"The values that stay keep their rows, and those do not fit --keep {budget.text}. "
        "Start afresh without --previous.",
    )
    return values


def with_rows_for_all(values: pl.DataFrame) -> pl.DataFrame:
    """Adds the `next_row` of a full model, which is 0 only for a value that has gone out of use.

    Nothing is served from that table, so its rows are numbered afresh and none is left free.
    """
    is_in_use = pl.col("occurrences") >= MIN_OCCURRENCES
    return values.with_columns(next_row=(is_in_use.cum_sum().over("field") * is_in_use).cast(pl.Int32))


def next_layout(values: pl.DataFrame, earlier: Layout) -> Layout:
    """Each vocabulary reaches to its last `next_row` in use."""
    lengths = dict(values.group_by("field").agg(pl.col("next_row").max()).rows())
    return replace(earlier, values=tuple(lengths.get(name, 0) for name in earlier.vocabularies))


def kept_values(values: pl.DataFrame) -> pl.DataFrame:
    return values.filter(pl.col("next_row") > 0).sort("vocabulary", "next_row")


def vocabulary_of(kept: pl.DataFrame) -> pl.DataFrame:
    return kept.select("field", "value", row="next_row")


def changes(kept: pl.DataFrame, layout: Layout, earlier: Layout, earlier_values: int) -> TableChanges:
    """How the table of the `kept` values differs from the earlier one."""
    stayed = int((kept["row"] > 0).sum())
    return TableChanges(
        entered=len(kept) - stayed,
        left=earlier_values - stayed,
        free_rows=sum(layout.values) - len(kept),
        returned_fields=[
            field.name
            for field in layout.fields
            if earlier.sizes[field.vocabulary] == 1 < layout.sizes[field.vocabulary]
        ],
    )
