"""What a run stores for its next refresh."""

from collections.abc import Collection
from dataclasses import dataclass

import polars as pl

from effselect.dataset import Dataset
from effselect.dataset.metrics import Predictions
from effselect.learners.built_in import BuiltInLearner
from effselect.reading.schema import Schema
from effselect.refresh.evidence import Evidence
from effselect.refresh.history import first_day, history_of, recorded
from effselect.refresh.learned_rows import LearnedRows
from effselect.refresh.ledger import day_ledger
from effselect.refresh.new_rows import Delivery
from effselect.runs.record import EVIDENCE, LEARNED, SCHEMA, JsonObject
from effselect.runs.run import Run
from effselect.runs.values import candidate_values
from effselect.scoring.loss_terms import loss_terms


@dataclass(frozen=True)
class RefreshState:
    history: list[JsonObject]
    ledger: pl.DataFrame
    learned: LearnedRows

    def parquet_files(self) -> dict[str, pl.DataFrame]:
        return {EVIDENCE: self.ledger, LEARNED: self.learned.stored()}


def stored_state(run: Run) -> RefreshState:
    """That of a run which has one."""
    ledger = pl.read_parquet(run.file(EVIDENCE), glob=False)
    return RefreshState(recorded(history_of(run, ledger)), ledger, LearnedRows.of(run))


def first_state(learner: BuiltInLearner, dataset: Dataset, valid: Predictions, given: Collection[str]) -> RefreshState:
    """That of a run without `--previous`.

    `valid` are the model's predictions for the validation rows. `given` names the splits not cut from DATA.
    """
    assert dataset.folder is not None
    values, delivery = candidate_values(dataset), Delivery.of(dataset, given)
    terms = loss_terms(learner, dataset.train, learner.oov_baseline())
    by_head = [Evidence.of_day(dataset, of_head, learner.row_map.kept) for of_head in terms]
    ledger = day_ledger(values, dataset.layout, by_head).filter(pl.col("occurrences") > 0)
    learned = LearnedRows.none().after(delivery.keys, delivery.times)
    day = first_day(dataset, Schema.load(dataset.folder / SCHEMA), values, valid)
    return RefreshState(recorded([day]), ledger, learned)
