"""Measuring what a table size costs, on rows whose labels neither scored values nor stopped training."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from effselect.dataset import Dataset, Split
from effselect.errors import require
from effselect.selection.ranking import Ranking
from effselect.selection.verdict import Verdict
from effselect.training.evaluation import evaluate
from effselect.training.loop import Schedule
from effselect.training.metrics import Outcomes
from effselect.training.trainer import Trained, Trainer

logger = logging.getLogger(__name__)

# With fewer judging rows than this, noise in a difference of AUC is as large as the default tolerance.
JUDGING_ROWS = 40_000
FOLDS = 5
# Further folds are skipped once a verdict is this unlikely to be wrong.
BEYOND_DOUBT = 0.005
# On less data, going on from the full model overfits, and training anew is cheap.
FINE_TUNING_ROWS = 400_000
FINE_TUNING = Schedule(pace=0.02, epochs=0.25, may_stay=True)

Ranker = Callable[[Dataset, Trainer], Ranking]


@dataclass(frozen=True)
class Study:
    """Some training rows, with their ranking, their full model and the smaller models cut from it."""

    dataset: Dataset
    trainer: Trainer
    ranker: Ranker
    may_fine_tune: bool = False

    @cached_property
    def ranking(self) -> Ranking:
        return self.ranker(self.dataset, self.trainer)

    @cached_property
    def full(self) -> Trained:
        return self.trainer.fit(self.dataset, "full model")

    def shrunk(self, rows: int) -> Trained:
        """A model trained anew or, to search quickly on large data, the full one pruned and fine-tuned."""
        if rows == self.dataset.candidates:
            return self.full
        plan = self.ranking.plan(rows)
        smaller, name = plan.apply(self.dataset), f"model of {rows} rows"
        if not self.may_fine_tune or len(self.dataset.train) < FINE_TUNING_ROWS or any(plan.hashed):
            return self.trainer.fit(smaller, name)
        return self.trainer.fit(smaller, name, start=self.full.model.pruned(plan, self.dataset), schedule=FINE_TUNING)


class Gate:
    """On large data, half of the validation rows judge the very model that is shipped.

    On small data, folds of the training rows each judge a repeat of the whole procedure made without them.
    """

    def __init__(
        self, dataset: Dataset, trainer: Trainer, ranker: Ranker, max_auc_drop: float, *, searching: bool = True
    ) -> None:
        self.max_auc_drop = max_auc_drop
        self.verdicts: dict[int, Verdict] = {}
        valid_positives = int(dataset.valid.labels.sum())
        self.cross_fitted = len(dataset.valid) < 2 * JUDGING_ROWS and len(dataset.train) > 2.5 * len(dataset.valid)
        self.cross_fitted |= min(valid_positives, len(dataset.valid) - valid_positives) < FOLDS
        if self.cross_fitted:
            self.final = Study(dataset, trainer, ranker, searching)
            part = _stratified_parts(dataset.train, FOLDS, trainer.seed)
            self._trials = [
                _Trial(
                    Study(
                        dataset.with_training_rows(dataset.train.subset(np.flatnonzero(part != fold))),
                        trainer.within(f"fold {fold}"),
                        ranker,
                        searching,
                    ),
                    dataset.train.subset(np.flatnonzero(part == fold)),
                )
                for fold in range(min(math.ceil(JUDGING_ROWS * FOLDS / len(dataset.train)), FOLDS))
            ]
        else:
            part = _stratified_parts(dataset.valid, 2, trainer.seed)
            stopping, judging = (dataset.valid.subset(np.flatnonzero(part == half)) for half in (0, 1))
            self.final = Study(replace(dataset, valid=stopping), trainer, ranker, searching)
            self._trials = [_Trial(self.final, judging)]

    def judge(self, rows: int) -> Verdict:
        if rows not in self.verdicts:
            pairs = []
            for trial in self._trials:
                pairs.append((trial.full_outcomes, trial.outcomes(rows)))
                verdict = Verdict.of(rows, pairs, self.max_auc_drop)
                if not BEYOND_DOUBT < verdict.confidence < 1 - BEYOND_DOUBT:
                    break
            self.verdicts[rows] = verdict
            logger.info("With %s rows, %s: %s.", f"{rows:,}", verdict, "passed" if verdict.passed else "failed")
        return self.verdicts[rows]


@dataclass(frozen=True)
class _Trial:
    study: Study
    judging: Split

    @cached_property
    def full_outcomes(self) -> Outcomes:
        return evaluate(self.study.full.model, self.judging, self.study.trainer.device, rough=True)

    def outcomes(self, rows: int) -> Outcomes:
        study = self.study
        if rows == study.dataset.candidates:
            return self.full_outcomes
        judging = study.ranking.plan(rows).apply(replace(study.dataset, valid=self.judging)).valid
        return evaluate(study.shrunk(rows).model, judging, study.trainer.device, rough=True)


def _stratified_parts(split: Split, parts: int, seed: int) -> np.ndarray:
    """A part for each row, with each class dealt out evenly."""
    random, part = np.random.default_rng(seed), np.empty(len(split), np.int8)
    for label in (0, 1):
        rows = np.flatnonzero(split.labels == label)
        require(
            len(rows) >= parts,
            f"Only {len(rows)} training rows have the label {label}: too few to judge a table size. "
            "Give more data, or --keep without --max-auc-drop.",
        )
        part[random.permutation(rows)] = np.arange(len(rows)) % parts
    return part
