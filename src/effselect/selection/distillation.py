"""Smaller models cut from the built-in full model, and tuned to predict as it does."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from effselect.dataset import RowMap, Split, Targets
from effselect.learners.built_in import BuiltInLearner
from effselect.selection.holdout import first_of_each_class
from effselect.training.hooks import Schedule

# Slower, and kept values do not take over from dropped ones in time; faster, and the steps' noise costs more.
PACE = 0.4
# A tuning sees this share of the rows that the full training saw, so that a search costs about one training.
TRAINING_SHARE = 0.25
# More gained next to nothing.
MAX_ROWS = 400_000
# Training rows hold few unknown values, and new rows many. Without held-out rows, dropped values take over OOV.
HELD_OUT_SHARE = 0.3


@dataclass(frozen=True)
class Distiller:
    """It reads the full model's training rows, and the values but not the labels of the rows that stopped it."""

    full: BuiltInLearner

    def cut(self, row_map: RowMap) -> BuiltInLearner:
        """The full model under the map, untuned."""
        return self.full if row_map.is_full else self.full.under(row_map, self._traffic)

    def distilled(self, row_map: RowMap, label_share: float = 0.0) -> BuiltInLearner:
        """The cut model, tuned towards the full one's predictions with this share of the labels mixed in."""
        full, stopping = self.full, self.full.dataset.valid
        if row_map.is_full:
            return full
        options = replace(
            full.trainer.options,
            # The teacher has been regularised already.
            id_dropout=0.0,
            weight_decay=0.0,
            # So short a training gains more from twice the steps than it loses by their noise.
            batch_size=math.ceil(full.trainer.options.batch_size_for(len(self._examples)) / 2),
            epochs=1,
        )
        student = replace(
            self.cut(row_map),
            trainer=replace(full.trainer.within(f"{row_map.digest}, {label_share} of the labels"), options=options),
            # The loop validates, though nothing here depends on the result.
            dataset=replace(full.dataset, valid=stopping.subset(first_of_each_class(stopping.targets))),
        )
        schedule = Schedule(pace=PACE, early_stopping=False)
        model = student.tuned(self._examples, self._targets(label_share), schedule).model
        model.calibration.copy_(full.model.calibration)
        return replace(full, model=model, row_map=row_map)

    def _targets(self, label_share: float) -> Targets:
        labels, taught = self._examples.targets, self._teacher_targets
        takes_label = (np.arange(len(labels)) < len(self._training_rows))[:, None]
        if labels.weights is not None:
            takes_label = takes_label & (labels.weights > 0)
        mixed = taught + label_share * takes_label * (labels.values - taught)
        # The teacher has an answer where a label is missing too.
        return Targets.of(labels.task, mixed.astype(np.float32), self._examples.weights)

    @cached_property
    def _traffic(self) -> np.ndarray:
        """Per id, in training and held-out rows alike: only those show how much of it is OOV's."""
        dataset = self.full.dataset
        held_out = dataset.with_training_rows(dataset.valid).counts
        return dataset.counts + held_out * len(dataset.train) / len(dataset.valid)

    @cached_property
    def _training_rows(self) -> np.ndarray:
        """A sample of them on large data, and on small data all of them, some more than once."""
        rows, random = len(self.full.dataset.train), np.random.default_rng(self.full.trainer.seed)
        count = math.ceil(min(TRAINING_SHARE * self.full.history.rows, MAX_ROWS) / (1 + HELD_OUT_SHARE))
        return np.resize(np.sort(random.choice(rows, min(rows, count), replace=False)), count)

    @cached_property
    def _examples(self) -> Split:
        dataset, count = self.full.dataset, math.ceil(HELD_OUT_SHARE * len(self._training_rows))
        held_out = np.arange(count) * len(dataset.valid) // count
        return dataset.train.subset(self._training_rows).joined(dataset.valid.subset(held_out))

    @cached_property
    def _teacher_targets(self) -> np.ndarray:
        """Before calibration, which is how a model trains. The student takes the calibration over."""
        scales, shifts = self.full.model.calibration.cpu().numpy()
        return self.full.task.expected((self.full.predict(self._examples, rough=True).outputs - shifts) / scales)
