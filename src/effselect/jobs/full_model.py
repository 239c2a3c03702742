"""The model that `compress` starts from, in the ids of the rows that it is compressed on."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from effselect.dataset import Dataset, RowMap
from effselect.jobs.packed_model import Candidates
from effselect.learners.built_in import BuiltInLearner
from effselect.models.click_model import ClickModel
from effselect.models.tensors import gather_rows
from effselect.refresh.first_run import RefreshState
from effselect.refresh.ledger import KEYS, per_id, vocabulary_numbers
from effselect.runs.values import candidate_values
from effselect.training.trainer import Trainer


class FullModel(NamedTuple):
    """With all that the next day needs of it."""

    model: ClickModel
    vocabulary: pl.DataFrame
    """`field`, `value` and `row`."""
    days: list[str]
    """As a run's record has them."""
    state: RefreshState | None
    """None for a model of interactions, which cannot be refreshed."""

    @property
    def unknown_shares(self) -> np.ndarray | None:
        """Per vocabulary, the mean look-ups of new values per row over its history. A first run's are too rough."""
        days = [day["fields"] for day in (self.state.history if self.state else ()) if not day["is_first"]]
        if not days:
            return None
        layout = self.model.layout
        shares = [np.mean([day[field.name]["unknown"] for day in days]) for field in layout.fields]
        return np.bincount(layout.field_vocabularies, shares)


def candidates_of(dataset: Dataset, full: FullModel, min_count: int) -> tuple[Candidates, np.ndarray]:
    """The values that the model tells apart, and the row in its table of each id that they give.

    A lookup has no hashed rows. So where the model has, the frequent values that share them are candidates too.
    """
    read, layout = candidate_values(dataset), full.model.layout
    has_hashed_rows = np.array(layout.hashed)[dataset.layout.vocabulary_of_ids()] > 0
    is_added = (has_hashed_rows & (dataset.occurrences >= min_count))[dataset.layout.value_mask()]
    added = read.filter(is_added).join(full.vocabulary, KEYS, "anti", nulls_equal=True, maintain_order="left")
    values = pl.concat([full.vocabulary.sort("row", maintain_order=True), added], how="diagonal")
    vocabularies = vocabulary_numbers(values, layout)
    values = values[np.argsort(vocabularies, kind="stable")]
    coded = replace(layout, values=tuple(np.bincount(vocabularies, minlength=len(layout.sizes)).tolist()))
    numbered = values.with_columns(row=pl.int_range(1, pl.len() + 1, dtype=pl.Int32).over("field"))
    row_map = RowMap(dataset.layout, coded, per_id(numbered, read, dataset.layout, "row")["row"])
    full_rows, hashes = np.zeros((2, coded.table_rows), np.int32)
    full_rows[coded.value_mask()] = values["row"].fill_null(0).to_numpy()
    hashes[row_map.table_ids(dataset.hashes)] = dataset.hashes
    ids = RowMap(coded, layout, full_rows).table_ids(hashes * coded.value_mask())
    ids[coded.hashed_ids()] = layout.hashed_ids()
    return Candidates(values.select(KEYS), row_map), ids


def learner_of(full: FullModel, table_ids: np.ndarray, dataset: Dataset, trainer: Trainer) -> BuiltInLearner:
    """The model, with a row for each id of `dataset`."""
    stored, layout = full.model, dataset.layout
    model = stored.with_table(layout, gather_rows(stored.table, table_ids)).to(trainer.device.place)
    # Unlike `RowMap.full`, this leaves hashed ids their rows.
    rows = np.arange(layout.table_rows) - np.repeat(layout.starts, layout.sizes)
    same_rows = RowMap(layout, layout, rows.astype(np.int32))
    return BuiltInLearner(model, same_rows, dataset, replace(trainer, model=model.options))
