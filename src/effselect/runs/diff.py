"""What changed between two runs' vocabularies."""

import polars as pl

from effselect.forks import call_with_polars
from effselect.options import Place
from effselect.runs.run import Run


def diff(before: Place, after: Place) -> pl.DataFrame:
    """Each value of either run: `field`, `value`, `row_before`, `row_after`, and its `change`.

    That is `entered`, `left`, `stayed`, or `moved` where its row differs.
    """
    old, new = ((run if isinstance(run, Run) else Run(run)).vocabulary for run in (before, after))
    return call_with_polars(_changes, old, new)


def _changes(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    change = (
        pl.when(pl.col("row_before").is_null())
        .then(pl.lit("entered"))
        .when(pl.col("row_after").is_null())
        .then(pl.lit("left"))
        .when(pl.col("row_before") == pl.col("row_after"))
        .then(pl.lit("stayed"))
        .otherwise(pl.lit("moved"))
    )
    old, new = old.rename({"row": "row_before"}), new.rename({"row": "row_after"})
    both = old.join(new, ["field", "value"], "full", nulls_equal=True, coalesce=True, maintain_order="left_right")
    return both.with_columns(change=change)
