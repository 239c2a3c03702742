"""A user's batches, sampled and surveyed: what they show of the tables and heads, and whether they can judge."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from effselect.dataset import Task
from effselect.dataset.metrics import Predictions
from effselect.errors import DivergedError, require
from effselect.learners.module.batch_samples import HeldBatches, held, overlap
from effselect.learners.module.embedding_hooks import HookedModel
from effselect.learners.module.forward_results import ForwardResult
from effselect.learners.module.learner import Batches, ModuleLearner
from effselect.learners.module.module_ids import ModuleIds
from effselect.learners.module.table_usage import TableUsage

logger = logging.getLogger(__name__)

# A paired difference in AUC is known to about a tenth of the usual tolerance from this many rows.
JUDGING_ROWS = 300_000
# With fewer rows, the gate needs them all. With fewer batches, the halves may be unlike each other.
ROWS_TO_HALVE, BATCHES_TO_HALVE = 20_000, 4
# Test rows are predicted only twice.
TEST_ROWS = 1_000_000
# With the held-out rows, enough to show which tables get the same ids, and where the fields of a fused one begin.
SURVEYED_ROWS = 8000
# What is held in memory of training batches that can be read only once.
STREAMED_ROWS = 4_000_000


@dataclass(frozen=True)
class _SurveyedLearner(ModuleLearner):
    known: dict[int, Predictions] = field(default_factory=dict, init=False)
    """By the id of the batches. A changed copy of the learner starts without any."""

    def predict(self, examples: Batches) -> Predictions:
        return self.known.get(id(examples)) or super().predict(examples)


class Examples:
    """`held_out`, `full` and `labelled` are by split: `valid`, and any `test`."""

    def __init__(self, hooked: HookedModel, train: Batches, valid: Batches, test: Batches | None) -> None:
        require(train is not valid, _SAME_ROWS)
        self._hooked = hooked
        self.train = held("train", train, STREAMED_ROWS, self._rows) if isinstance(train, Iterator) else train
        # A second pass over a whole loader could take as long as an epoch.
        sample = held(
            "train", self.train, SURVEYED_ROWS, self._rows, spread=isinstance(self.train, Sequence | HeldBatches)
        )
        self.held_out = {"valid": held("valid", valid, JUDGING_ROWS, self._rows)}
        training = self.train.batches if isinstance(self.train, HeldBatches) else train
        require(not overlap(training, sample, valid, self.held_out["valid"]), _SAME_ROWS)
        self._usage = TableUsage(hooked, sample, self.held_out["valid"], keep_rows=False)
        self._results = dict(zip(("train", "valid"), self._usage.by_split, strict=True))
        if test is not None:
            self.held_out["test"] = tested = (
                self.held_out["valid"] if test is valid else held("test", test, TEST_ROWS, self._rows)
            )
            if overlap(training, sample, test, tested) or overlap(self.held_out["valid"].batches, sample, test, tested):
                logger.warning("test repeats batches of train or valid, so its figures may flatter the result.")
            self._results["test"] = self._result(hooked.model, tested)
            ForwardResult.joined([self._results["valid"], self._results["test"]])  # refuses other heads
        self.labelled = {name: self._results[name].has_labels for name in self.held_out}

    def learner(self, output: str | None, numbers: Collection[str], *, keeps_id_0: bool) -> ModuleLearner:
        """The model with its heads told apart. It predicts the held-out batches at no further cost."""
        for split, result in self._results.items():
            if not result.predictions.isfinite().all():
                raise DivergedError(
                    f"Predictions for {split} are not finite. Check the model's weights and the batches."
                )
        results = [self._results["train"], self._results["valid"]]
        telling = ForwardResult.joined([result for result in results if result.has_labels] or results)
        task, groups = telling.task(numbers), self._usage.ids.groups
        if output != "probability":
            telling.require_logits(task, is_stated=output is not None)
        if keeps_id_0:
            groups = tuple(replace(group, padding=tuple(sorted({0, *group.padding}))) for group in groups)
        learner = _SurveyedLearner(self._hooked, ModuleIds(groups), task)
        for split, batches in self.held_out.items():
            if self.labelled[split]:
                _require_measurable(split, self._results[split], task)
            learner.known[id(batches)] = self._predictions(self._results[split], task)
        return learner

    def halved(self) -> tuple[HeldBatches, HeldBatches]:
        """The batches of `valid` whose labels may rescale vectors, and those that judge; or twice all, where few."""
        valid = self.held_out["valid"]
        if (
            not self.labelled["valid"]
            or len(self._results["valid"].labels) < ROWS_TO_HALVE
            or len(valid) < BATCHES_TO_HALVE
        ):
            return valid, valid
        # The second half judges, since it may be the later in time.
        half = len(valid) // 2
        return HeldBatches(valid.batches[:half]), HeldBatches(valid.batches[half:])

    def predictions(self, model: nn.Module, batches: Iterable[Any], task: Task) -> Predictions:
        """Those of any copy of the model."""
        return self._predictions(self._result(model, batches), task)

    def training_sample(self, rows: int) -> HeldBatches:
        return held("train", self.train, rows, self._rows)

    def outputs(self, model: nn.Module, batch: Any, task: Task) -> tuple[Tensor, np.ndarray]:
        """Those of any copy of the model, with their gradient, and the rows' weights. Both are `[rows, heads]`."""
        result = self._hooked.result_of(model, batch)
        return result.outputs(task, are_probabilities=self._hooked.gives_probabilities), result.weights

    def _predictions(self, result: ForwardResult, task: Task) -> Predictions:
        outputs = result.outputs(task, are_probabilities=self._hooked.gives_probabilities)
        return Predictions(outputs.cpu().numpy(), result.targets(task))

    @torch.no_grad()
    def _result(self, model: nn.Module, batches: Iterable[Any]) -> ForwardResult:
        return ForwardResult.joined([self._hooked.result_of(model, batch) for batch in batches])

    def _rows(self, batch: Any) -> int:
        return len(self._result(self._hooked.model, [batch]).labels)


_SAME_ROWS = (
    "valid repeats the batches of train, and rows that trained a model cannot judge it. "
    "Give batches that were held out from training as valid."
)


def _require_measurable(split: str, result: ForwardResult, task: Task) -> None:
    for head, labels, weights in zip(task.heads, result.labels.T, result.weights.T, strict=True):
        values = np.unique(labels[~np.isnan(labels) & (weights > 0)])
        require(
            not head.is_label or set(values) <= {0, 1},
            f"The head {head.name!r} has labels other than 0 and 1 in {split}. "
            f"For a number, give regression=[{head.name!r}].",
        )
        found = "labels of one class only" if len(values) else "no label"
        require(
            len(values) > head.is_label,
            f"The head {head.name!r} has {found} in {split}, so its "
            f"quality cannot be measured. Give {split} more rows, or no labels at all.",
        )
