"""The gate as `select` uses it: a ranking's sizes, cut from the built-in full model."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from effselect.learners.built_in import BuiltInLearner
from effselect.selection.distillation import Distiller
from effselect.selection.gate import Gate, Trial
from effselect.selection.holdout import Judging
from effselect.selection.posterior import DROPPED_VALUES
from effselect.selection.ranking import Ranking
from effselect.selection.retraining import better_plan, retrained
from effselect.selection.search import ladder, smallest_passing
from effselect.selection.verdict import Verdict

logger = logging.getLogger(__name__)

# Some of the labels helps where the full model stopped early for the sake of rare values, and overfits elsewhere.
LABEL_SHARE = 0.15
# Fewer judging rows cannot tell which is the case.
ROWS_TO_TRY_LABELS = 20_000
# Enough to hold the values that matter to a number, at a small part of a training's time.
TRAFFIC_ROWS = 50_000

Maker = Callable[[int], BuiltInLearner]


@dataclass(frozen=True)
class GatedChoice:
    model: BuiltInLearner
    verdict: Verdict
    """On that very model. Only a size that was asked for can have failed."""
    trials: list[Verdict]
    """The best at each size that was tried, from the smallest up."""
    frequency_cutoff: Verdict | None
    """On as many of the most frequent values, made into a model in the same way. None where no value was dropped."""


def choose(
    full: BuiltInLearner, ranking: Ranking, judging: Judging, max_auc_drop: float, size: int | None = None
) -> GatedChoice:
    """The smallest model that passes or, for a given `size`, the one that is surest to."""
    train = full.dataset.train
    gate = Gate(
        full,
        full.dataset.candidates,
        judging.rows,
        max_auc_drop,
        is_timed=judging.is_timed,
        prior=DROPPED_VALUES,
        traffic=train.subset(train.spread_rows(TRAFFIC_ROWS)),
    )
    distiller = Distiller(full)
    label_shares = [0.0, LABEL_SHARE] if len(judging.rows) >= ROWS_TO_TRY_LABELS else [0.0]
    cut, anew, *tunings = makers = _makers(ranking, distiller, label_shares)
    if size is None:
        sizes = ladder(full.dataset.candidates, max(int(ranking.required.sum()), 1))
        chosen = smallest_passing(gate, sizes, cut, tunings)
    else:
        chosen = _surest(gate, size, tunings, [cut, anew])
    trials = [trial.verdict for trial in gate.best_by_size()]
    for verdict in trials:
        logger.info("%s table rows %s: %s.", f"{verdict.size:,}", "passed" if verdict.passed else "failed", verdict)

    cutoff = None
    if chosen.made_by and chosen.verdict.passed and chosen.model is not full:
        by_count = Ranking.by_count(full.dataset, ranking.always_kept, ranking.min_per_field)
        make = _makers(by_count, distiller, label_shares)[makers.index(chosen.made_by)]
        cutoff = gate.compare(chosen.model.row_map.size, make(chosen.model.row_map.size))
    return GatedChoice(
        chosen.model, chosen.verdict, [*trials, chosen.verdict] if chosen is gate.full else trials, cutoff
    )


def _makers(ranking: Ranking, distiller: Distiller, label_shares: list[float]) -> list[Maker]:
    """The ways from a size to a model: cutting, training anew, and distilling with each share of the labels."""
    dataset, trainer = distiller.full.dataset, distiller.full.trainer

    def anew(size: int) -> BuiltInLearner:
        row_map = better_plan(ranking, size, dataset, trainer)
        return retrained(row_map, ranking.scores, dataset, trainer.within(row_map.digest), "smaller model")

    def distilling(label_share: float) -> Maker:
        return lambda size: distiller.distilled(ranking.plan(size), label_share)

    return [lambda size: distiller.cut(ranking.plan(size)), anew, *map(distilling, label_shares)]


def _surest(gate: Gate[BuiltInLearner], size: int, first: list[Maker], others: list[Maker]) -> Trial[BuiltInLearner]:
    """All of the `first` ways are tried, and the `others` until one passes."""
    for make in [*first, *others]:
        if make in first or not gate.best_by_size()[0].verdict.passed:
            gate.judge(size, make)
    return gate.best_by_size()[0]
