"""Where ids meet their text: the vocabulary and the scores as tables."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from effselect.dataset import Dataset, Layout, RowMap
from effselect.errors import require, suggest
from effselect.reading.cells.texts import Texts


def candidate_values(dataset: Dataset) -> pl.DataFrame:
    """`field` and `value` of each candidate, in the order of their ids."""
    assert dataset.folder is not None, "only a dataset as it was read knows its values' text"
    return pl.read_parquet(dataset.folder / "values.parquet", glob=False)


def scores_table(dataset: Dataset, scores: np.ndarray, row_map: RowMap) -> pl.DataFrame:
    ids = dataset.layout.value_mask()
    counts = dataset.occurrences if dataset.train.weights is None else dataset.counts
    return candidate_values(dataset).with_columns(count=counts[ids], score=scores[ids], kept=row_map.kept[ids])


def vocabulary_table(scores: pl.DataFrame) -> pl.DataFrame:
    row = pl.int_range(1, pl.len() + 1, dtype=pl.Int32).over("field")
    return scores.filter("kept").select("field", "value", row=row)


def named_values(values: pl.DataFrame, layout: Layout, names: Sequence[str]) -> np.ndarray:
    """Which of `values` are named as `FIELD=VALUE`. `FIELD=` is the missing value, and `FIELD` all of its values."""
    vocabularies = {field.name: layout.vocabularies[field.vocabulary] for field in layout.fields}
    whole, wanted = [], []
    for name in names:
        # The longest match, since a field's name may itself hold "=".
        field = max((field for field in vocabularies if f"{name}=".startswith(f"{field}=")), key=len, default=None)
        require(
            field is not None,
            f"--always-keep {name!r} names no field. {suggest(name.partition('=')[0], vocabularies)}",
        )
        assert field is not None
        if name == field:
            whole.append(vocabularies[field])
        else:
            wanted.append((vocabularies[field], name[len(field) + 1 :]))
    named = pl.DataFrame(
        {
            "field": pl.Series([field for field, _ in wanted], dtype=pl.String),
            "value": Texts.from_strings([value for _, value in wanted]).values().to_series(),
        }
    ).join(values.select("field", "value").with_row_index("place"), on=["field", "value"], how="left", nulls_equal=True)
    absent = [f"{field}={value or ''}" for field, value, _ in named.filter(pl.col("place").is_null()).head(5).rows()]
    require(
        not absent,
        f"--always-keep names values that the training rows hold fewer than --min-count times: {', '.join(absent)}. "
        "A row cannot be learned for them. Check the spelling, or lower --min-count.",
    )
    chosen = values["field"].is_in(whole).to_numpy(writable=True)
    chosen[named["place"].to_numpy()] = True
    return chosen
