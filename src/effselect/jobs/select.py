"""`select`: from a click log to a smaller vocabulary and model."""

import logging
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from effselect.dataset import Dataset, RowMap
from effselect.errors import GateError, require
from effselect.jobs import measuring
from effselect.jobs.config import with_config
from effselect.jobs.publishing import Selection, publish
from effselect.jobs.refresh import refresh
from effselect.jobs.settings import Settings, in_folder, picked, versions
from effselect.learners.built_in import BuiltInLearner
from effselect.reading.options import Data
from effselect.reading.read import input_files, read
from effselect.reading.sources import inputs_by_split
from effselect.refresh.first_run import first_state
from effselect.runs.record import Record
from effselect.runs.run import Run
from effselect.runs.values import candidate_values, named_values, scores_table, vocabulary_table
from effselect.runs.workspace import Workspace, claim
from effselect.scoring.methods import require_used, score
from effselect.selection.budget import Budget
from effselect.selection.estimate import estimated_auc_drop
from effselect.selection.gate import Gate
from effselect.selection.options import SelectionOptions
from effselect.selection.ranking import Ranking
from effselect.selection.retraining import better_plan, retrained
from effselect.training.hooks import Schedule
from effselect.training.trainer import Trainer

logger = logging.getLogger(__name__)


def select(data: Data = None, *, config: str | os.PathLike[str] | None = None, **options: Any) -> Run:
    """Choose the values worth a row, train a model on them, and return the run.

    `data` is files, folders or globs, or a pandas, Polars or Arrow table. The options are the command
    line's, with `_` for `-` and `retrain=False` for `--no-retrain`; an unknown one is refused.
    Without `out`, the run lies in a temporary folder until `Run.save` copies it.
    """
    options = with_config("select", options | {"data": data}, config)
    if "previous" in options:
        return in_folder(options.get("out"), lambda out: refresh(out, options))
    require("ageing" not in options, "--ageing applies only with --previous.")
    require(not options.get("accept_shift"), "--accept-shift applies only with --previous.")
    settings, selection = Settings.of(options), picked(SelectionOptions, options)
    require_used(settings.scoring, [settings.scoring.method])
    recorded = settings.recorded("select", **asdict(selection), show_values=options.get("show_values", False))

    def run_at(out: Path) -> Run:
        inputs = input_files(settings.sources, settings.data)
        with claim(out, "select", recorded, inputs, overwrite=settings.overwrite) as workspace:
            with workspace.stage("read"):
                dataset = read(settings.sources, settings.data)
            if workspace.holds(dataset.fingerprint):
                logger.info("%s already holds this run.", out)
            else:
                job = _Job(dataset, settings, selection, workspace)  # which refuses before any stage is discarded
                workspace.resume({"fingerprint": dataset.fingerprint, "versions": versions()})
                job.run()
            return Run(workspace.published(), device=settings.device)

    return in_folder(options.get("out"), run_at)


@dataclass(frozen=True)
class _Choice:
    ranking: Ranking
    row_map: RowMap
    selected: BuiltInLearner | None = None
    full: BuiltInLearner | None = None
    gate: Record | None = None
    is_fine_tuned: bool = False


class _Job:
    def __init__(self, dataset: Dataset, settings: Settings, selection: SelectionOptions, workspace: Workspace) -> None:
        require_candidates(dataset)
        self.dataset, self.settings, self.selection, self.workspace = dataset, settings, selection, workspace
        self.trainer = settings.trainer(workspace.stages)
        self.always_kept = None
        if selection.always_keep:
            named = named_values(candidate_values(dataset), dataset.layout, selection.always_keep)
            self.always_kept = np.flatnonzero(dataset.layout.value_mask())[named]
        # How many values are required does not depend on their scores, so a budget is refused before any work.
        by_count = Ranking.by_count(dataset, self.always_kept, selection.min_per_field)
        self.fewest_rows, self.budget_rows = int(by_count.required.sum()), None
        if selection.keep is not None:
            self.budget_rows = Budget.parse(selection.keep).rows(dataset.layout, settings.model.columns)
            by_count.require_room(self.budget_rows)
            if not self.budget_rows:
                logger.warning("--keep %s rounds down to no value at all.", selection.keep)

    def run(self) -> None:
        tolerance = self.selection.tolerance
        choice = self._by_budget() if tolerance is None else self._by_gate(tolerance)
        dataset, row_map, learner, stage = self.dataset, choice.row_map, choice.selected, self.workspace.stage
        figures: Record = {"gate": choice.gate}
        tables = dict[str, pl.DataFrame]()
        if choice.gate is None and not row_map.is_full:
            with stage("evaluate"):
                figures["estimated_auc_drop"] = asdict(estimated_auc_drop(dataset, row_map, self.trainer))
        if learner:
            with stage("evaluate"):
                figures |= measuring.model_figures(learner, choice.full, dataset)
            if self.selection.refit:
                with stage("refit"):
                    learner = self._refit(choice)
            with stage("evidence"):
                given = inputs_by_split(self.settings.sources, self.settings.data)
                state, tables = first_state(learner, dataset, figures["metrics"]["selected"]["valid"], given)
                figures |= state
        scores = scores_table(dataset, np.asarray(choice.ranking.scores.values), row_map)
        selection = Selection(
            dataset=dataset,
            row_map=row_map,
            scores=scores,
            vocabulary=vocabulary_table(scores),
            figures=figures,
            model=learner.model if learner else None,
            tables=tables,
        )
        publish(selection, self.settings, self.workspace, dataset.fingerprint)

    def _rank(self, dataset: Dataset, trainer: Trainer) -> Ranking:
        scores = score(dataset, self.settings.scoring, trainer)
        rule = self.settings.scoring.field_rule or "fit"
        return Ranking(dataset, scores, self.always_kept, self.selection.min_per_field, rule)

    def _by_budget(self) -> _Choice:
        assert self.budget_rows is not None
        with self.workspace.stage("score"):
            ranking = self._rank(self.dataset, self.trainer)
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
        gate = Gate(self.dataset, self.trainer, self._rank, tolerance, searching=self.budget_rows is None)
        with self.workspace.stage("score"):
            ranking = gate.final.ranking
        with self.workspace.stage("full"):
            full = gate.final.full
        with self.workspace.stage("search"):
            if self.budget_rows is None:
                verdict = gate.search(max(self.fewest_rows, 1))
            else:
                verdict = gate.judge(self.budget_rows)
        if not verdict.passed:
            raise GateError(
                f"--keep {self.selection.keep} misses the gate, and nothing was written: {verdict}. "
                "Keep more, raise --max-auc-drop, or leave --keep out to search for a size."
            )
        with self.workspace.stage("retrain"):
            selected = gate.final.shrunk(verdict.rows)
        figures = measuring.verdict_figures(verdict) | {
            "judged_on": gate.judged_on,
            "trials": [measuring.verdict_figures(gate.verdicts[rows]) for rows in sorted(gate.verdicts)],
        }
        return _Choice(ranking, selected.row_map, selected, full, figures, gate.final.fine_tunes(selected.row_map))

    def _refit(self, choice: _Choice) -> BuiltInLearner:
        """With no rows left to validate on, the epochs and the calibration are those of an earlier training."""
        assert choice.selected is not None
        earlier = choice.full if choice.full and choice.is_fine_tuned else choice.selected
        smaller = choice.row_map.apply(self.dataset)
        everything = smaller.with_training_rows(smaller.train.joined(smaller.valid).joined(smaller.test))
        schedule = Schedule(epochs=earlier.history.best.epoch, early_stopping=False)
        final = self.trainer.fit(everything, "final model", schedule=schedule)
        final.model.calibration.copy_(earlier.model.calibration)
        return replace(choice.selected, model=final.model)


def require_candidates(dataset: Dataset) -> None:
    require(
        dataset.candidates > 0,
        "No value occurs --min-count times in the training rows, so there is nothing to select. "
        "Give more rows, or lower --min-count.",
    )
