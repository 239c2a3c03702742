"""What a run without `--previous` stores for its first refresh."""

from collections.abc import Collection

import polars as pl

from effselect.dataset import Dataset
from effselect.learners.built_in import BuiltInLearner
from effselect.reading.schema import Schema
from effselect.refresh.evidence import Evidence
from effselect.refresh.history import first_day, recorded
from effselect.refresh.learned_rows import LearnedRows
from effselect.refresh.ledger import day_ledger
from effselect.refresh.new_rows import Delivery
from effselect.runs.record import EVIDENCE, LEARNED, SCHEMA, Record
from effselect.runs.values import candidate_values
from effselect.scoring.loss_terms import loss_terms


def first_state(
    learner: BuiltInLearner, dataset: Dataset, valid: Record, given: Collection[str]
) -> tuple[Record, dict[str, pl.DataFrame]]:
    """Keys for `run.json`, and files by name.

    `valid` is the model's quality on the validation rows, and `given` names the splits that were not cut from DATA.
    """
    assert dataset.folder is not None
    values, delivery = candidate_values(dataset), Delivery.of(dataset, given)
    (terms,) = loss_terms(learner, dataset.train, learner.oov_baseline())
    ledger = day_ledger(values, dataset.layout, Evidence.of_day(dataset, terms, learner.row_map.kept))
    learned = LearnedRows.none().after(delivery.keys, delivery.times)
    day = first_day(dataset, Schema.load(dataset.folder / SCHEMA), values, valid)
    return {"history": recorded([day]), "deliveries": learned.deliveries}, {EVIDENCE: ledger, LEARNED: learned.keys}
