"""`select`: from a click log to a smaller vocabulary and model."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from effselect.dataset import Dataset, RowMap
from effselect.errors import GateError
from effselect.jobs import run_metrics
from effselect.jobs.head_metrics import by_head, of_lone_label
from effselect.jobs.options import SelectArguments
from effselect.jobs.refresh import RefreshJob
from effselect.jobs.signatures import takes
from effselect.jobs.table_job import RunContents, TableJob
from effselect.learners.built_in import BuiltInLearner
from effselect.options import Given, picked
from effselect.reading.sources import inputs_by_split
from effselect.reading.splits.events import later_validation_times
from effselect.refresh.first_run import first_state
from effselect.refresh.inherited_options import require_no_refresh_options
from effselect.runs.gate_figures import GateFigures, gate_figures
from effselect.runs.json_form import to_json
from effselect.runs.record import SCORES, VOCABULARY
from effselect.runs.record_types import (
    SelectRecord,
)
from effselect.runs.run import Run
from effselect.runs.values import candidate_values, named_values, scores_table, vocabulary_table
from effselect.scoring.methods import require_used, score
from effselect.selection.budget import Budget
from effselect.selection.estimate import estimated_drops
from effselect.selection.gated import choose
from effselect.selection.holdout import set_aside
from effselect.selection.options import SelectionOptions
from effselect.selection.ranking import Ranking
from effselect.selection.retraining import better_plan, retrained
from effselect.training.hooks import Schedule

logger = logging.getLogger(__name__)


@takes(SelectArguments)
def select(options: Given) -> Run:
    """Choose the values worth a row, train a model on them, and return the run.

    `data` is files, folders or globs, or a pandas, Polars or Arrow table. The options are the command
    line's, with `_` for `-` and `retrain=False` for `--no-retrain`; an unknown one is refused.
    Without `out`, the run lies in a temporary folder until `Run.save` copies it.
    """
    job = RefreshJob(options) if "previous" in options else _SelectJob(options)
    return job.run(job.load)


@dataclass(frozen=True)
class _Choice:
    ranking: Ranking
    row_map: RowMap
    selected: BuiltInLearner | None = None
    full: BuiltInLearner | None = None
    gate: GateFigures | None = None


class _SelectJob(TableJob):
    kind = "select"

    def __init__(self, options: Given) -> None:
        require_no_refresh_options(options)
        self.selection = picked(SelectionOptions, options)
        super().__init__(options, **vars(self.selection))
        require_used(self.settings.scoring, [self.settings.scoring.method])

    def check(self) -> None:
        super().check()
        dataset, selection = self.dataset, self.selection
        self.always_kept = None
        if selection.always_keep:
            named = named_values(candidate_values(dataset), dataset.layout, selection.always_keep)
            self.always_kept = np.flatnonzero(dataset.layout.value_mask())[named]
        # How many values are required does not depend on their scores, so a budget is refused before any work.
        by_count = Ranking.by_count(dataset, self.always_kept, selection.min_per_field)
        self.budget_rows = None
        if selection.keep is not None:
            self.budget_rows = Budget.parse(selection.keep).rows(dataset.layout, self.settings.model.columns)
            by_count.require_room(self.budget_rows)
            if not self.budget_rows:
                logger.warning("--keep %s rounds down to no value at all.", selection.keep)

    def compute(self) -> RunContents:
        tolerance = self.selection.tolerance
        choice = self._by_budget() if tolerance is None else self._by_gate(tolerance)
        dataset, row_map, learner, stage = self.dataset, choice.row_map, choice.selected, self.workspace.stage
        estimates = evaluation = state = None
        if choice.gate is None and not row_map.is_full:
            with stage("evaluate"):
                estimates = estimated_drops(dataset, row_map, self.trainer)
        if learner:
            with stage("evaluate"):
                evaluation = run_metrics.evaluated(learner, choice.full, dataset)
                valid = learner.predict(dataset.valid)  # before a refit learns these rows
            if self.selection.refit:
                with stage("refit"):
                    learner = self._refit(choice)
            with stage("evidence"):
                given = inputs_by_split(self.settings.sources, self.settings.data)
                state = first_state(learner, dataset, valid, given)
        model = learner.model if learner else None
        scores = scores_table(dataset, np.asarray(choice.ranking.scores.values), row_map)
        record = SelectRecord(
            **vars(self.table_record(row_map, scores, model, evaluation)),
            gate=choice.gate,
            estimated_auc_drop=of_lone_label(dataset.task, estimates),
            estimated_drops=by_head(dataset.task, estimates),
            history=state.history if state else None,
            deliveries=state.learned.deliveries if state else None,
        )
        files = {SCORES: scores, VOCABULARY: vocabulary_table(scores)}
        return RunContents(record, model, files | (state.parquet_files() if state else {}))

    def _rank(self, dataset: Dataset) -> Ranking:
        scores = score(dataset, self.settings.scoring, self.trainer)
        rule = self.settings.scoring.field_rule or "fit"
        return Ranking(dataset, scores, self.always_kept, self.selection.min_per_field, rule)

    def _by_budget(self) -> _Choice:
        assert self.budget_rows is not None
        with self.workspace.stage("score"):
            ranking = self._rank(self.dataset)
            row_map = better_plan(ranking, self.budget_rows, self.dataset, self.trainer)
        if self.budget_rows and not row_map.size:
            logger.warning("No whole field fits --keep %s, so no value is kept.", self.selection.keep)
        if (kept := int(row_map.kept.sum())) > self.budget_rows:
            logger.warning("By the paper's rule, %d values are kept, where --keep allows %d.", kept, self.budget_rows)
        if not self.selection.retrain:
            return _Choice(ranking, row_map)
        with self.workspace.stage("retrain"):
            return _Choice(
                ranking, row_map, retrained(row_map, ranking.scores, self.dataset, self.trainer, "smaller model")
            )

    def _by_gate(self, tolerance: float) -> _Choice:
        dataset, judging = set_aside(self.dataset, later_validation_times(self.dataset), self.trainer.seed)
        with self.workspace.stage("score"):
            ranking = self._rank(dataset)
        with self.workspace.stage("full"):
            full = BuiltInLearner.trained(dataset, self.trainer, "full model")
        with self.workspace.stage("search"):
            choice = choose(full, ranking, judging, tolerance, self.budget_rows)
        if not choice.verdict.passed:
            raise GateError(
                f"--keep {self.selection.keep} misses the gate, and nothing was written: {choice.verdict}. "
                "Keep more, raise --max-auc-drop, or leave --keep out to search for a size.",
                {"gate": to_json(gate_figures(choice))},
            )
        return _Choice(ranking, choice.model.row_map, choice.model, full, gate_figures(choice))

    def _refit(self, choice: _Choice) -> BuiltInLearner:
        """With no rows left to validate on, the epochs and the calibration are those of an earlier training."""
        assert choice.selected is not None
        earlier = choice.selected
        smaller = choice.row_map.apply(self.dataset)
        everything = smaller.with_training_rows(smaller.train.joined(smaller.valid).joined(smaller.test))
        schedule = Schedule(epochs=earlier.history.best.epoch, early_stopping=False)
        final = self.trainer.fit(everything, "final model", schedule=schedule)
        final.model.calibration.copy_(earlier.model.calibration)
        return replace(choice.selected, model=final.model)
