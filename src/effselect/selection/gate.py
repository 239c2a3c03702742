"""Judging smaller models against the full one, whoever wrote it and however they were made. See docs/gate.md."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from effselect import ranks
from effselect.dataset.metrics import Outcomes, Predictions
from effselect.errors import DivergedError, require
from effselect.selection.differences import Difference, Reference
from effselect.selection.posterior import ANY_MODEL, PRIOR_ROWS, Prior, true_losses
from effselect.selection.verdict import LOSS_MULTIPLE, Cost, Metric, Verdict, loss_metric

# A change can hurt a kind of row that is too rare to be among those that judge. That is taken to cost this much AUC
# over their number, so a handful of rows on which nothing changed proves nothing.
UNSEEN_ROW_COST = 0.1
# Noise of this share of the outputs' standard deviation costs a few thousandths of AUC.
PROBE_SHARE = 0.15
PROBED_ROWS = 50_000


class Predictor(Protocol):
    """The part of a `Learner` that the gate needs."""

    def predict(self, examples: Any, /) -> Predictions: ...


Model = TypeVar("Model", bound=Predictor)


@dataclass(frozen=True)
class Trial(Generic[Model]):
    """A model, with the verdict on that very model."""

    model: Model
    verdict: Verdict
    made_by: Callable[[int], Model] | None = None
    """None for the full model."""


@dataclass(frozen=True)
class _Criterion:
    """One metric of one head."""

    head: int
    metric: Metric
    reference: Reference
    compare: Callable[[Outcomes], Difference]
    allowance: float = 1.0
    """What may be lost by this metric for each unit of AUC that may be."""
    unit: float = 1.0
    """Turns the metric into the user's units."""

    @cached_property
    def gain(self) -> float:
        """What the improved model expects to have gained."""
        return max(-self.compare(self.reference.improved).expected, 0) if self.reference.improved else 0

    def no_cost(self, max_auc_drop: float) -> Cost:
        limit = self.unit * self.allowance * max_auc_drop
        return Cost(self.reference.outcomes.head.name, self.metric, 0.0, 0.0, limit, measured=0.0, expected=0.0)

    def costs(
        self, differences: Sequence[Difference], max_auc_drop: float, prior: Prior, is_timed: bool
    ) -> Iterator[Cost]:
        rows, unit = self.reference.effective_rows, self.unit
        losses = true_losses(differences, rows, prior, is_timed=is_timed, gain=self.gain)
        for difference, loss in zip(differences, losses, strict=True):
            yield replace(
                self.no_cost(max_auc_drop),
                value=unit * (loss.value + difference.unjudged),
                error=unit * math.hypot(loss.error, self.allowance * UNSEEN_ROW_COST / rows, difference.unjudged_error),
                measured=None if difference.measured is None else unit * difference.measured,
                expected=unit * difference.expected,
            )


class Gate(Generic[Model]):
    """Each model that is judged adds to the evidence on all the others, so verdicts are final only after the last.

    The `judging` examples must have trained and scored nothing, and come in the same order each time. `is_timed` says
    that they are in the order of time, and stand for yet later ones. Without labels, verdicts rest on the full model's
    expectation alone, and the values of the targets that come with its predictions are not read.

    A number's squared error has no bound, so most of a loss can lie in a few rare values that the judging examples
    lack. `traffic` is further examples that hold them. They may be training ones, as they can only fail a model.

    Where the smaller models are made from an `improved` one, its predictions stand for the truth instead.
    """

    def __init__(
        self,
        full: Model,
        full_size: int,
        judging: Any,
        max_auc_drop: float,
        *,
        is_labelled: bool = True,
        is_timed: bool = False,
        prior: Prior = ANY_MODEL,
        traffic: Any = None,
        improved: Predictor | None = None,
    ) -> None:
        self._judging, self._max_auc_drop, self._is_timed, self._prior = judging, max_auc_drop, is_timed, prior
        predictions = full.predict(judging)
        self._criteria = list(_criteria(predictions, is_labelled, improved.predict(judging) if improved else None))
        self._targets, self._traffic = predictions.targets, traffic
        self._on_traffic = {}
        if traffic is not None and not all(head.is_label for head in self._targets.task.heads):
            self._on_traffic = {
                number: Reference(outcomes, is_labelled)
                for number, outcomes in enumerate(full.predict(traffic).heads)
                if not outcomes.head.is_label and outcomes.row_weights().any()
            }
        self._differences: list[list[Difference]] = []
        no_costs = tuple(criterion.no_cost(max_auc_drop) for criterion in self._criteria)
        self.full = Trial(full, Verdict(full_size, len(predictions.outputs), no_costs))
        """It passes by definition."""
        self.trials: list[Trial[Model]] = []
        """In the order in which they were judged."""

    def judge(self, size: int, make: Callable[[int], Model]) -> Verdict:
        """Make a model of that size, and keep it with its verdict. Nothing may change it afterwards."""
        model = make(size)
        self.trials.append(Trial(model, replace(self.full.verdict, size=size), make))
        self._differences.append(self._differences_of(model))
        self.trials = [
            trial if trial.model is self.full.model else replace(trial, verdict=replace(trial.verdict, costs=costs))
            for trial, costs in zip(self.trials, self._costs(self._differences), strict=True)
        ]
        return self.trials[-1].verdict

    def compare(self, size: int, rival: Model) -> Verdict:
        """The verdict on a model that is not to be chosen. It changes no other verdict."""
        costs = self._costs([*self._differences, self._differences_of(rival)])[-1]
        return replace(self.full.verdict, size=size, costs=costs)

    def gains(self) -> list[float]:
        """For each of a verdict's costs, what the improved model expects to have gained."""
        return ranks.on_first(lambda: [criterion.unit * criterion.gain for criterion in self._criteria])

    def verdict_on_a_copy(self) -> Verdict:
        """Of the improved model, or else the full one. It fails where the rows are too few or the limit too tight."""
        same = [criterion.compare(criterion.reference.best_known) for criterion in self._criteria]
        return replace(self.full.verdict, costs=self._costs([same])[0])

    def best_by_size(self) -> list[Trial[Model]]:
        """For each size that was judged, from the smallest up, the model that is surest to hold."""
        surest_last = sorted(self.trials, key=lambda trial: (trial.verdict.confidence, trial.verdict.margin))
        by_size = {trial.verdict.size: trial for trial in surest_last}
        return [by_size[size] for size in sorted(by_size)]

    def smallest_passing(self) -> Trial[Model]:
        """The full model, if no other has passed."""
        return next((trial for trial in self.best_by_size() if trial.verdict.passed), self.full)

    def _differences_of(self, model: Model) -> list[Difference]:
        predictions = model.predict(self._judging)
        require(
            np.array_equal(predictions.targets.values, self._targets.values),
            "The held-out examples came in another order the second time. Give them unshuffled.",
        )
        if not np.isfinite(predictions.outputs).all():
            raise DivergedError("A smaller model's predictions are not finite, so it cannot be judged.")
        on_traffic = model.predict(self._traffic).heads if self._on_traffic else []
        differences = []
        for criterion in self._criteria:
            difference = criterion.compare(predictions.heads[criterion.head])
            if reference := self._on_traffic.get(criterion.head):
                difference = difference.widened_by(reference.loss_rise(on_traffic[criterion.head]))
            differences.append(difference)
        return differences

    def _costs(self, by_model: Sequence[Sequence[Difference]]) -> list[tuple[Cost, ...]]:
        by_criterion = (
            criterion.costs(differences, self._max_auc_drop, self._prior, self._is_timed)
            for criterion, differences in zip(self._criteria, zip(*by_model, strict=True), strict=True)
        )
        # Processors may round differently, and all ranks must take the same path.
        return ranks.on_first(lambda: list(zip(*by_criterion, strict=True)))


def _criteria(full: Predictions, is_labelled: bool, improved: Predictions | None) -> Iterator[_Criterion]:
    for number, outcomes in enumerate(full.heads):
        if outcomes.row_weights().any():
            reference = Reference(outcomes, is_labelled, improved.heads[number] if improved else None)
        else:
            reference = Reference(replace(outcomes, weights=None), is_labelled=False)
        if outcomes.head.is_label:
            yield _Criterion(number, "auc", reference, reference.auc_drop)
        metric, unit = loss_metric(outcomes.head)
        yield _Criterion(number, metric, reference, reference.loss_rise, LOSS_MULTIPLE * reference.loss(), unit)


def tolerated_losses(full: Predictions, max_auc_drop: float, is_labelled: bool) -> np.ndarray:
    """Per head, about the loss at which random changes to its outputs would just pass, margin included.

    That loss is the one that the model's own curvature gives, whether or not the model is calibrated.
    """
    rows, tolerated = len(full.outputs), np.full(full.outputs.shape[1], np.inf)
    sample = slice(None, None, 1 + rows // PROBED_ROWS)
    for criterion in _criteria(Predictions(full.outputs[sample], full.targets.take(sample)), is_labelled, None):
        head, outputs = criterion.reference.outcomes.head, criterion.reference.outcomes.outputs
        noise = np.random.default_rng(0).normal(0, PROBE_SHARE * outputs.std() or 1, len(outputs))
        loss = criterion.reference.shares @ head.curvature(head.expected(outputs)) * noise.var() / 2
        # Both signs, so that only the second order is left.
        noisy = [criterion.compare(replace(criterion.reference.outcomes, outputs=outputs + n)) for n in (noise, -noise)]
        cost = noisy[0].expected + noisy[1].expected
        margin = 2 * np.linalg.norm(noisy[0].label_effects) * (len(outputs) / (rows + PRIOR_ROWS)) ** 0.5
        if cost > 0:
            # The cost grows as the square of the noise's scale, and the margin as the scale.
            scale = ((margin**2 + 4 * cost * criterion.allowance * max_auc_drop) ** 0.5 - margin) / (2 * cost)
            tolerated[criterion.head] = min(tolerated[criterion.head], loss * scale**2)
    return np.where(np.isfinite(tolerated) & (tolerated > 0), tolerated, max_auc_drop)
