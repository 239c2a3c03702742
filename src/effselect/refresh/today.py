"""Today's rows as the previous run sees them: what they say about the day, and about each value."""

from dataclasses import replace

import numpy as np
import polars as pl

from effselect.dataset import Dataset, Layout, RowMap
from effselect.learners.built_in import BuiltInLearner
from effselect.refresh.evidence import Evidence
from effselect.refresh.history import Day, history_of, next_day
from effselect.refresh.joint_effects import joint_pulls
from effselect.refresh.ledger import column_name, day_ledger, evidence_in, merged, per_id, vocabulary_numbers
from effselect.refresh.renamed_values import renamed_values
from effselect.refresh.shifts import shifts
from effselect.runs.record import EVIDENCE
from effselect.runs.run import Run
from effselect.runs.values import candidate_values
from effselect.scoring.loss_terms import LossTerms, loss_terms
from effselect.training.trainer import Trainer


class Today:
    def __init__(self, dataset: Dataset, previous: Run, trainer: Trainer) -> None:
        self.dataset, self._previous = dataset, previous
        self._values = candidate_values(dataset)
        self._ledger = pl.read_parquet(previous.file(EVIDENCE), glob=False)
        carried = [column_name(name, head) for name in ("pull", "curvature") for head in range(len(dataset.task))]
        self._earlier = per_id(self._ledger, self._values, dataset.layout, "occurrences", *carried)
        old_map = self.row_map(previous.vocabulary, previous.layout)
        self.old = BuiltInLearner(previous.predictor.model, old_map, dataset, trainer)
        self._before = self.old.predict(dataset.train, rough=True)

    def row_map(self, vocabulary: pl.DataFrame, layout: Layout) -> RowMap:
        """From today's ids to the rows that a vocabulary gives their values."""
        return RowMap(self.dataset.layout, layout, per_id(vocabulary, self._values, self.dataset.layout, "row")["row"])

    def inspected(self, allowed_leaks: set[str]) -> tuple[list[Day], list[str]]:
        """The run's history with today at its end, and each way in which today differs from the days before."""
        dataset, schema, is_known = self.dataset, self._previous.schema, self._earlier["occurrences"] > 0
        history = history_of(self._previous, self._ledger)
        day = next_day(dataset, schema, self._values, is_known, self._before)
        is_value = dataset.layout.value_mask()
        values = self._values.with_columns(occurrences=dataset.occurrences[is_value], known=is_known[is_value])
        ids = pl.col("field").is_in([rule.vocabulary for rule in schema.fields if rule.transform == "text"])
        renamed = renamed_values(values.filter(ids), self._ledger.filter(ids))
        # After such a change was accepted, the ledger still leans to the old values for some days.
        found = [sentence for field, sentence in renamed.items() if field not in history[-1].renamed]
        found += shifts(day, history, schema, self._before, allowed_leaks)
        return [*history, replace(day, accepted=bool(found), renamed=list(renamed))], found

    def ledger(self, ageing: float) -> pl.DataFrame:
        """All days' evidence. The previous model has seen none of today's rows, so nothing in it is memorised."""
        terms = loss_terms(self.old, self.dataset.train, self.old.oov_baseline())
        by_head = [self._evidence(head, of_head, ageing) for head, of_head in enumerate(terms)]
        today = day_ledger(self._values, self.dataset.layout, by_head)
        return merged(self._ledger, today, len(by_head), self._previous.vocabulary, ageing)

    def _evidence(self, head: int, terms: LossTerms, ageing: float) -> Evidence:
        dataset, layout, had_row = self.dataset, self.dataset.layout, self.old.row_map.kept
        numbers, before = vocabulary_numbers(self._ledger, layout), self._before.heads[head]
        variances = evidence_in(self._ledger, head).variances(numbers, len(layout.sizes))
        train = dataset.train.for_head(head)
        pulls = joint_pulls(
            replace(dataset, train=train),
            before.outputs if len(train) == len(dataset.train) else before.outputs[before.row_weights() > 0],
            terms.change / np.maximum(terms.curvature, 1e-12) * had_row,
            had_row,
            ageing * self._earlier[column_name("pull", head)].astype(float),
            ageing * self._earlier[column_name("curvature", head)] + np.repeat(1 / variances, layout.sizes),
        )
        return replace(Evidence.of_day(dataset, terms, had_row), pull=pulls)
