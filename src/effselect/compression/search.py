"""The search for the fewest bytes that pass the gate, or for the best model of a given size."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import repeat
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from effselect import progress, ranks
from effselect.compression.axis_codes import axis_codes
from effselect.compression.options import CompressionOptions
from effselect.compression.plan import Plan
from effselect.compression.planner import Coder, Planner
from effselect.compression.shared_rows import shared_rows
from effselect.compression.survey import Survey
from effselect.dataset.metrics import Predictions
from effselect.errors import require
from effselect.learners.protocol import Learner
from effselect.selection.gate import Gate, Predictor, tolerated_losses
from effselect.selection.options import DEFAULT_MAX_AUC_DROP
from effselect.selection.posterior import ANY_MODEL, Prior
from effselect.selection.verdict import Cost, Verdict

logger = logging.getLogger(__name__)

# The first plan aims at this share of the tolerated loss, since the planner's estimate is usually too low.
FIRST_SHARE = 0.6
# A rescaled model is used only if, before any compression, it takes less than this share of each limit.
RESCALING_SHARE = 0.2
# The loss grows about as this power of the price, and the bytes as that one.
LOSS_POWER, BYTES_POWER = 0.8, -0.4
LONGEST_STEP = 16
# The search ends once it could save no more than this share of the bytes, or has tried so many sizes.
CLOSE_ENOUGH = 0.04
USUAL_TRIALS, MOST_TRIALS = 6, 12
# Aim a little inside the limit, so that most steps pass.
AIMED_CONFIDENCE = 0.92


class Packed(Predictor, Protocol):
    """A plan as it would ship, with its real map. It predicts the judging examples, chance hits included."""

    @property
    def nbytes(self) -> int:
        """As stored, the map included."""
        ...


P = TypeVar("P", bound=Packed)


@dataclass(frozen=True, kw_only=True)
class Problem:
    """A trained model, with the examples to compress it on."""

    full: Learner[Any]
    full_bytes: int
    """Of its tables, as `--size 50x` counts them."""
    train: Any
    """Training examples, or a sample. Their labels are not needed."""
    held_out: Any
    """Examples that trained nothing. They show how often unknown and rare values recur."""
    judging: Any
    """As the gate takes them. They may be `held_out` itself, whose labels then rescale no vectors."""
    is_labelled: bool = True
    is_timed: bool = False
    prior: Prior = ANY_MODEL
    padding: np.ndarray | None = None
    """Per id, whether it keeps its exact vector. Plans leave those ids out."""
    needs_exact_rows: bool = False
    """For the form `rows`: whether the map must agree with a plain vocabulary on unknown values too."""


@dataclass(frozen=True)
class Outcome(Generic[P]):
    packed: P | None
    plan: Plan | None
    """Both are None where no size was asked for, and nothing but the full model holds."""
    verdict: Verdict
    """On that very model. Its size is in bytes. Only a size that was asked for can have failed."""
    trials: list[Verdict]
    """Each size that was tried, from the smallest up."""


@dataclass(frozen=True)
class _Attempt(Generic[P]):
    price: float
    plan: Plan
    packed: P


@dataclass(frozen=True)
class _Known:
    """A model whose predictions for the judging examples have been made."""

    predictions: Predictions

    def predict(self, _: Any) -> Predictions:
        return self.predictions


def compressed(problem: Problem, options: CompressionOptions, pack: Callable[[Plan], P]) -> Outcome[P]:
    """Every rank calls it, and gets the same plans. With a size and no tolerance, verdicts use the default one."""
    tolerance = DEFAULT_MAX_AUC_DROP if options.tolerance is None else options.tolerance
    survey, gate = _prepared(problem, tolerance)
    coder: Coder = partial(shared_rows, is_exact=problem.needs_exact_rows) if options.form == "rows" else axis_codes
    planner = Planner.of(survey, coder)
    del survey  # most of its memory is gradients

    def attempt(price: float) -> _Attempt[P]:
        # Processors may round differently, and all ranks must ship the same plan.
        plan = ranks.on_first(lambda: planner.plan(price))
        return _Attempt(price, plan, pack(plan))

    heads, gain = len(problem.full.task), gate.gains()[0] if problem.full.task.is_one_label else 0
    # Each head's loss counts in units of what it tolerates.
    price = planner.price_for(FIRST_SHARE * heads**0.5 * (1 + gain / (tolerance or DEFAULT_MAX_AUC_DROP)))
    with progress.task("Compressing"):
        if (most_bytes := options.most_bytes(problem.full_bytes)) is None:
            chosen = _smallest_passing(gate, attempt, price)
        else:
            chosen = _largest_within(most_bytes, attempt, price)
            gate.judge(chosen.packed.nbytes, lambda _: chosen.packed)
    trials = [trial.verdict for trial in gate.best_by_size()]
    for verdict in trials:
        logger.info("%s bytes %s: %s.", f"{verdict.size:,}", "passed" if verdict.passed else "failed", verdict)
    if chosen is None:
        return Outcome(None, None, gate.full.verdict, [*trials, gate.full.verdict])
    verdict = next(trial.verdict for trial in gate.trials if trial.model is chosen.packed)
    return Outcome(chosen.packed, chosen.plan, verdict, trials)


def _prepared(problem: Problem, tolerance: float) -> tuple[Survey, Gate[Any]]:
    predictions = problem.full.predict(problem.judging)
    tolerated = ranks.on_first(
        lambda: tolerated_losses(predictions, tolerance or DEFAULT_MAX_AUC_DROP, problem.is_labelled)
    )
    padding = np.zeros(problem.full.layout.table_rows, bool) if problem.padding is None else problem.padding
    survey = Survey.of(problem.full, problem.train, problem.held_out, padding, 1 / tolerated)
    gate_with = partial(
        Gate[Any],
        _Known(predictions),
        problem.full_bytes,
        problem.judging,
        tolerance,
        is_labelled=problem.is_labelled,
        is_timed=problem.is_timed,
        prior=problem.prior,
    )
    if problem.is_labelled and problem.held_out is not problem.judging:
        rescaled = survey.rescaled(problem.full, problem.held_out)
        # A rescaling also adds to the gate's uncertainty, most of all for a head with few positives.
        if rescaled.improved:
            gate = gate_with(improved=rescaled.improved)
            if all(cost.value + cost.error < RESCALING_SHARE * cost.limit for cost in gate.verdict_on_a_copy().costs):
                return rescaled, gate
    return survey, gate_with()


def _smallest_passing(gate: Gate[Any], attempt: Callable[[float], _Attempt[P]], price: float) -> _Attempt[P] | None:
    """Each verdict shows how much room is left, and so which price to try next. Each can also change earlier ones."""
    attempts: list[_Attempt[P]] = []
    is_provable, gains = cache(lambda: gate.verdict_on_a_copy().passed), gate.gains()
    while True:
        attempts.append(latest := attempt(price))
        gate.judge(latest.packed.nbytes, lambda _: attempts[-1].packed)
        verdicts = [trial.verdict for trial in gate.trials]
        passed = [pair for pair in zip(attempts, verdicts, strict=True) if pair[1].passed]
        if not passed:
            if len(attempts) == MOST_TRIALS or verdicts[-1].size >= gate.full.verdict.size or not is_provable():
                return None
            finest, verdict = min(zip(attempts, verdicts, strict=True), key=lambda pair: pair[0].price)
            price = finest.price * min(_room(verdict, gains), 0.9 ** len(attempts))
            continue
        best, verdict = min(passed, key=lambda pair: pair[1].size)
        price = best.price * _room(verdict, gains)
        if dearer := [other.price for other in attempts if other.price > best.price]:
            price = min(price, best.price**0.3 * min(dearer) ** 0.7)
        if len(attempts) >= USUAL_TRIALS or (price / best.price) ** BYTES_POWER > 1 - CLOSE_ENOUGH:
            return best if verdict.size < gate.full.verdict.size else None


def _room(verdict: Verdict, gains: list[float]) -> float:
    """The factor on the price at which the verdict would just pass, if losses and their errors kept their trend."""

    def grown(cost: Cost, gain: float, growth: float) -> Cost:
        # Labels may show a gain at this price, but a higher one still adds a part of what is expected.
        loss = max(cost.value + gain, ((cost.expected or 0) + gain) / 2)
        return replace(
            cost, value=cost.value + loss * (growth - 1), error=cost.error * growth ** (0.4 if gain else 0.75)
        )

    def confidence_at(factor: float) -> float:
        costs = map(grown, verdict.costs, gains, repeat(factor**LOSS_POWER))
        return replace(verdict, costs=tuple(costs)).confidence

    factors = np.geomspace(LONGEST_STEP, 1 / LONGEST_STEP, 161).tolist()
    return next((factor for factor in factors if confidence_at(factor) >= AIMED_CONFIDENCE), factors[-1])


def _largest_within(most_bytes: int, attempt: Callable[[float], _Attempt[P]], price: float) -> _Attempt[P]:
    """By the secant method on logarithms, between the nearest prices on either side once there are such."""
    fitting: _Attempt[P] | None = None
    too_large: _Attempt[P] | None = None
    aim = max(most_bytes, 1) * (1 - CLOSE_ENOUGH / 2)
    for trial in range(MOST_TRIALS):
        latest = attempt(price)
        if latest.packed.nbytes > most_bytes:
            too_large = latest
        elif not fitting or latest.packed.nbytes > fitting.packed.nbytes:
            fitting = latest
        if fitting and (trial >= USUAL_TRIALS or fitting.packed.nbytes >= most_bytes * (1 - CLOSE_ENOUGH)):
            break
        if fitting and too_large:
            share = math.log(aim / fitting.packed.nbytes) / math.log(too_large.packed.nbytes / fitting.packed.nbytes)
            price = fitting.price * (too_large.price / fitting.price) ** min(max(share, 0.1), 0.9)
        else:
            # Ever bolder, as the bytes level off at both ends.
            price *= min(max((aim / latest.packed.nbytes) ** ((1 + trial / 2) / BYTES_POWER), 1e-3), 1e3)
    if not fitting:
        fitting = attempt(math.inf)
        require(
            fitting.packed.nbytes <= most_bytes,
            f"The size allows {most_bytes:,} bytes, which do not hold even one vector for each field. "
            f"Give at least {fitting.packed.nbytes}B.",
        )
    return fitting
