"""Measuring what a table size costs, on rows whose labels neither scored values nor stopped training."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from effselect.dataset import Dataset, RowMap, Split
from effselect.dataset.folds import rows_by_class, stratified_parts
from effselect.dataset.metrics import Outcomes
from effselect.learners.built_in import BuiltInLearner
from effselect.selection.ranking import Ranking
from effselect.selection.retraining import better_plan, retrained
from effselect.selection.search import smallest_passing
from effselect.selection.verdict import Verdict
from effselect.training.hooks import Schedule
from effselect.training.trainer import Trainer

logger = logging.getLogger(__name__)

# With fewer judging rows than this, noise in a difference of AUC is as large as the default tolerance.
JUDGING_ROWS = 40_000
FOLDS = 5
# Further folds are skipped once a verdict is this unlikely to be wrong.
BEYOND_DOUBT = 0.005
# On less data, going on from the full model overfits, and training anew is cheap.
FINE_TUNING_ROWS = 400_000
DRIFT_SHARE = 0.05
FINE_TUNING = Schedule(pace=0.02, epochs=0.25, may_stay=True)

Ranker = Callable[[Dataset, Trainer], Ranking]


@dataclass(frozen=True)
class Attempt:
    """Some training rows, with their ranking, their full model and the smaller models cut from it."""

    dataset: Dataset
    trainer: Trainer
    ranker: Ranker
    is_search: bool = False

    @cached_property
    def ranking(self) -> Ranking:
        return self.ranker(self.dataset, self.trainer)

    @cached_property
    def full(self) -> BuiltInLearner:
        return BuiltInLearner.trained(self.dataset, self.trainer, "full model")

    def fine_tunes(self, row_map: RowMap) -> bool:
        is_large = len(self.dataset.train) >= FINE_TUNING_ROWS
        return self.is_search and is_large and not any(row_map.layout.hashed) and not self.ranking.scores.start

    def shrunk(self, rows: int) -> BuiltInLearner:
        """A model trained anew or, to search quickly on large data, the full one pruned and fine-tuned."""
        dataset = self.dataset
        row_map = better_plan(self.ranking, rows, dataset, self.trainer)
        # The search's last resort is the full table, also for a method that would hash its values.
        if row_map.is_full or (self.is_search and rows == dataset.candidates):
            return self.full
        if self.fine_tunes(row_map):
            return self.full.under(row_map, dataset.counts).tuned(dataset.train, dataset.train.targets, FINE_TUNING)
        return retrained(row_map, self.ranking.scores, dataset, self.trainer, f"model of {rows} rows")


class Gate:
    """Judges sizes on the rows that `judged_on` names. `final` is the attempt whose model is shipped."""

    def __init__(
        self, dataset: Dataset, trainer: Trainer, ranker: Ranker, max_auc_drop: float, *, searching: bool = True
    ) -> None:
        self.max_auc_drop = max_auc_drop
        self.verdicts: dict[int, Verdict] = {}
        self._against_first: dict[int, Verdict] = {}
        self._second_trials: list[_Trial] = []
        self.final = whole = Attempt(dataset, trainer, ranker, searching)
        train, valid = dataset.train, dataset.valid
        is_large = len(valid) >= 2 * JUDGING_ROWS
        is_the_better_judge = is_large or len(train) < 2.5 * len(valid) or _ids_have_moved_on(dataset)
        if is_the_better_judge and min(map(len, rows_by_class(valid))) >= FOLDS:
            self.judged_on = "validation rows"
            halves = stratified_parts(valid, 2, trainer.seed)
            self._trials = [
                _Trial(
                    replace(whole, dataset=replace(dataset, valid=stopping), trainer=trainer.within(f"half {n}")),
                    judging,
                )
                for n, (stopping, judging) in enumerate(islice(halves, 1 if is_large else 2))
            ]
            if is_large:
                self.final = self._trials[0].attempt
        else:
            self.judged_on = "training rows"
            folds = islice(stratified_parts(train, FOLDS, trainer.seed), math.ceil(JUDGING_ROWS * FOLDS / len(train)))
            self._trials = [
                _Trial(
                    replace(whole, dataset=dataset.with_training_rows(rest), trainer=trainer.within(f"fold {n}")),
                    judging,
                )
                for n, (rest, judging) in enumerate(folds)
            ]

    def search(self, fewest: int) -> Verdict:
        """The smallest size that passes, from `fewest` rows up."""
        candidates = self.final.dataset.candidates
        verdict = smallest_passing(self.judge, candidates, fewest)
        was_close = any(not own.passed and own.confidence > BEYOND_DOUBT for own in self.verdicts.values())
        if verdict.rows == candidates and was_close and self._trials[0].attempt is not self.final:
            # A full model that trained luckily makes every size miss by the same little, however few values go.
            logger.info("Every size missed, some narrowly. They are judged again, against a second full model too.")
            self._second_trials, self.verdicts = [replace(trial, has_new_reference=True) for trial in self._trials], {}
            verdict = smallest_passing(self.judge, candidates, fewest)
        return verdict

    def judge(self, rows: int) -> Verdict:
        if rows not in self.verdicts:
            if rows not in self._against_first:
                self._against_first[rows] = self._measured(rows, self._trials)
            verdict = self._against_first[rows]
            if self._second_trials:
                verdict = verdict.joined(self._measured(rows, self._second_trials))
            self.verdicts[rows] = verdict
            logger.info("With %s table rows, %s: %s.", f"{rows:,}", verdict, "passed" if verdict.passed else "failed")
        return self.verdicts[rows]

    def _measured(self, rows: int, trials: Sequence["_Trial"]) -> Verdict:
        pairs = []
        for trial in trials:
            pairs.append((trial.full_outcomes, trial.outcomes(rows)))
            verdict = Verdict.of(rows, pairs, self.max_auc_drop)
            if not BEYOND_DOUBT < verdict.confidence < 1 - BEYOND_DOUBT:
                break
        return verdict


@dataclass(frozen=True)
class _Trial:
    attempt: Attempt
    judging: Split
    has_new_reference: bool = False

    @cached_property
    def full_outcomes(self) -> Outcomes:
        attempt, trainer = self.attempt, self.attempt.trainer
        if self.has_new_reference:
            attempt = replace(attempt, trainer=replace(trainer.within("again"), seed=trainer.seed + 1))
        return attempt.full.predict(self.judging, rough=True).only

    def outcomes(self, rows: int) -> Outcomes:
        smaller = self.attempt.shrunk(rows)
        return self.full_outcomes if smaller is self.attempt.full else smaller.predict(self.judging, rough=True).only


def _ids_have_moved_on(dataset: Dataset) -> bool:
    """Whether validation holds clearly more new values than a random fold of the training rows would."""
    layout, seen = dataset.layout, dataset.occurrences
    is_value = layout.value_mask()
    # Left out of the counts, a row takes the rarest candidates below the threshold (Good-Turing).
    new_if_left_out = ~is_value | (seen == seen[is_value].min())
    valid = dataset.with_training_rows(dataset.valid).occurrences
    expected = np.add.reduceat(seen * new_if_left_out, layout.starts) / np.add.reduceat(seen, layout.starts)
    total = np.add.reduceat(valid, layout.starts)
    return bool((valid[layout.starts] / total > expected + DRIFT_SHARE + 2 / np.sqrt(total)).any())
