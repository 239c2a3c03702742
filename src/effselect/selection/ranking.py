"""Values in the order in which they get a row."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from effselect.dataset import Dataset, Plan
from effselect.errors import require
from effselect.models.options import ModelOptions
from effselect.scoring.protocol import Scores
from effselect.selection import whole_fields
from effselect.training.evaluation import evaluate
from effselect.training.metrics import auc_drop
from effselect.training.options import TrainingOptions
from effselect.training.trainer import Trained, Trainer

# A budget is starved while its values hold less than this share of all the scores.
STARVED_SHARE = 0.5
REFEREE = ModelOptions(hidden=(64, 64))
REFEREE_OPTIONS = TrainingOptions(epochs=4)
REFEREE_ROWS = 1_000_000


@dataclass(frozen=True)
class Ranking:
    """One order serves every budget, so a smaller plan keeps a subset of a larger one's, whole fields aside."""

    dataset: Dataset
    scores: Scores
    always_kept: np.ndarray | None = None
    """Ids that every plan keeps."""
    min_per_field: int = 0
    """Every plan keeps this many of each vocabulary's best values, or all that it has."""
    trainer: Trainer | None = None
    """Trains the small models that choose between the scores and their `starved` form."""
    field_rule: str = "fit"
    """For scores of whole fields. By the `paper`'s rule, a plan may be larger than its budget."""

    @classmethod
    def by_count(cls, dataset: Dataset, always_kept: np.ndarray | None, min_per_field: int) -> Self:
        return cls(dataset, Scores(dataset.counts), always_kept, min_per_field)

    @cached_property
    def order(self) -> np.ndarray:
        """Ids, best first. Ties go to the more frequent value, then to the lower id."""
        ids = np.flatnonzero(self.dataset.layout.value_mask())
        return ids[np.lexsort((-self.dataset.counts[ids], -self.scores.values[ids]))]

    @cached_property
    def required(self) -> np.ndarray:
        """bool per id: the values that every plan keeps."""
        layout = self.dataset.layout
        required = np.zeros(layout.table_rows, bool)
        if self.always_kept is not None:
            required[self.always_kept] = True
        if self.min_per_field:
            # Those always kept come first, and so count towards the floor.
            first_by_vocabulary = np.lexsort((~required[self.order], layout.vocabulary_of_ids()[self.order]))
            for ids in np.split(self.order[first_by_vocabulary], np.cumsum(layout.values)):
                required[ids[: self.min_per_field]] = True
        return required

    def require_room(self, rows: int) -> None:
        required = int(self.required.sum())
        require(
            rows >= required,
            f"--always-keep and --min-per-field need {required:,} values, but --keep allows {rows:,}. "
            f"Give --keep {required} or more.",
        )

    def plan(self, rows: int) -> Plan:
        """The plan with this many rows, besides the OOV rows."""
        self.require_room(rows)
        if self.scores.whole_fields:
            return self._whole_fields(rows)
        plan = self._top(rows)
        if not (self.trainer and self.scores.starved) or rows >= self._starved_below:
            return plan
        if rows not in self._starved_plans:
            hashing = replace(self, scores=self.scores.starved)._top(rows)
            self._starved_plans[rows] = _better(plan, hashing, self.dataset, self.trainer.within(f"{rows} rows"))
        return self._starved_plans[rows]

    def fit(self, plan: Plan, trainer: Trainer, name: str) -> Trained:
        """A model trained on the plan: anew, or from the weights that came with the scores."""
        start = None
        if self.scores.start:
            full = trainer.build(plan.source)
            full.load_state_dict(self.scores.start)
            full.table[full.tensor(plan.source.value_mask() & ~plan.kept)] = 0
            start = full.pruned(plan, self.dataset)
        return trainer.fit(plan.apply(self.dataset), name, start=start)

    def _whole_fields(self, rows: int) -> Plan:
        layout = self.dataset.layout
        if self.field_rule == "paper":
            chosen = whole_fields.by_the_paper(layout, self.scores, rows)
        else:
            chosen = whole_fields.that_fit(layout, self.scores, self.required, rows)
        return Plan(layout, np.repeat(chosen, layout.sizes) & layout.value_mask() | self.required, layout.hashed)

    @cached_property
    def _starved_below(self) -> int:
        running = np.cumsum(self.scores.values[self.order])
        return int(np.searchsorted(running, STARVED_SHARE * running[-1]))

    @cached_property
    def _starved_plans(self) -> dict[int, Plan]:
        return {}

    def _top(self, rows: int) -> Plan:
        required = int(self.required.sum())
        hashed = min(int(rows * self.scores.hashed_share), rows - required)
        kept = self.required.copy()
        kept[self.order[~kept[self.order]][: rows - hashed - required]] = True
        return Plan(self.dataset.layout, kept, self._share_out(hashed, kept))

    def _share_out(self, rows: int, kept: np.ndarray) -> tuple[int, ...]:
        """Hashed rows per vocabulary, by the square root of the number of values that will share them."""
        layout = self.dataset.layout
        if not rows:
            return (0,) * len(layout.values)
        claims = np.cumsum(np.sqrt(layout.values - np.add.reduceat(kept, layout.starts, dtype=np.int64)))
        return tuple(np.diff(np.rint(claims / claims[-1] * rows), prepend=0).astype(int).tolist())


def _better(plain: Plan, hashing: Plan, dataset: Dataset, trainer: Trainer) -> Plan:
    """The plan with hashed rows only where a small model shows it to be clearly better."""
    trainer = replace(trainer, model=REFEREE, options=REFEREE_OPTIONS)
    sample = dataset.train.subset(dataset.train.spread_rows(REFEREE_ROWS))
    outcomes = []
    for plan, name in ((hashing, "trial with hashed rows"), (plain, "trial without hashed rows")):
        smaller = plan.apply(dataset.with_training_rows(sample))
        outcomes.append(evaluate(trainer.fit(smaller, name).model, smaller.valid, trainer.device, rough=True))
    lead = auc_drop(*outcomes)
    return hashing if lead.value > 2 * lead.error else plain
