"""What changed between two runs' vocabularies."""

import polars as pl

from effselect.forks import call_with_polars
from effselect.options import Place
from effselect.runs.loading import opened
from effselect.runs.run import Run


def diff(before: Place, after: Place) -> pl.DataFrame:
    """Each value of either run: `field`, `value`, `row_before`, `row_after`, and its `change`.

    That is `entered`, `left`, `stayed`, or `moved` where its row differs. After `compress`, the values are those with
    a code. Two such runs also give `bits_before` and `bits_after`, and a value has `moved` where those differ too.
    """
    old, new = ((run if isinstance(run, Run) else opened(run)).vocabulary for run in (before, after))
    return call_with_polars(_changes, old, new)


def _changes(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    compared = [name for name in ("row", "bits") if name in old.columns and name in new.columns]
    old, new = (
        table.select("field", "value", pl.col(compared).name.suffix(f"_{side}"), pl.lit(True).alias(side))
        for table, side in ((old, "before"), (new, "after"))
    )
    # The form `codes` has no rows, and null differs from nothing.
    differs = pl.any_horizontal(pl.col(f"{name}_before") != pl.col(f"{name}_after") for name in compared)
    change = (
        pl.when(pl.col("before").is_null())
        .then(pl.lit("entered"))
        .when(pl.col("after").is_null())
        .then(pl.lit("left"))
        .when(differs)
        .then(pl.lit("moved"))
        .otherwise(pl.lit("stayed"))
    )
    both = old.join(new, ["field", "value"], "full", nulls_equal=True, coalesce=True, maintain_order="left_right")
    return both.select(
        "field", "value", *(f"{name}_{side}" for name in compared for side in ("before", "after")), change=change
    )
