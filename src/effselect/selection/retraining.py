"""Training the built-in model anew at one size of a ranking."""

from dataclasses import replace

from effselect.dataset import Dataset, RowMap
from effselect.dataset.metrics import quality_drop
from effselect.learners.built_in import BuiltInLearner
from effselect.models.options import ModelOptions
from effselect.scoring.protocol import Scores
from effselect.selection.ranking import Ranking
from effselect.training.options import TrainingOptions
from effselect.training.trainer import Trainer

# Two small models, each trained briefly on a sample, are enough to tell whether hashed rows help.
TRIAL_MODEL = ModelOptions(hidden=(64, 64))
TRIAL_OPTIONS = TrainingOptions(epochs=4)
TRIAL_ROWS = 1_000_000


def better_plan(ranking: Ranking, rows: int, dataset: Dataset, trainer: Trainer) -> RowMap:
    """The ranking's plan, or its alternative with hashed rows where small models show that to help every head."""
    plain, hashing = ranking.plan(rows), ranking.starved_plan(rows)
    if hashing is None:
        return plain
    trainer = replace(trainer.within(f"{rows} rows"), model=TRIAL_MODEL, options=TRIAL_OPTIONS)
    sample = dataset.with_training_rows(dataset.train.subset(dataset.train.spread_rows(TRIAL_ROWS)))
    with_hashing, without = (
        BuiltInLearner.trained(sample, trainer, name, row_map).predict(dataset.valid, rough=True).heads
        for row_map, name in ((hashing, "trial with hashed rows"), (plain, "trial without hashed rows"))
    )
    leads = list(map(quality_drop, with_hashing, without))
    return hashing if all(lead.value > 2 * lead.error for lead in leads) else plain


def retrained(row_map: RowMap, scores: Scores, dataset: Dataset, trainer: Trainer, name: str) -> BuiltInLearner:
    """Trained anew, or from the weights that came with the scores."""
    start = None
    if scores.start:
        full = trainer.build(row_map.source)
        full.load_state_dict(scores.start)
        full.table[full.tensor(row_map.source.value_mask() & ~row_map.kept)] = 0
        start = BuiltInLearner(full, RowMap.full(row_map.source), dataset, trainer).under(row_map, dataset.counts).model
    return BuiltInLearner.trained(dataset, trainer, name, row_map, start)
