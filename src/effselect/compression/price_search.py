"""Searching the price of a bit: for the fewest bytes that pass the gate, or for the most that fit a size."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import repeat
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from effselect.compression.plan import Plan
from effselect.errors import require
from effselect.selection.gate import Gate, Predictor
from effselect.selection.verdict import Cost, Verdict

# The loss grows about as this power of the price, and the bytes as that one.
LOSS_POWER, BYTES_POWER = 0.8, -0.4
# A verdict's error grows as this power of its loss; more slowly where a part of it is that of a gain.
ERROR_POWER, ERROR_POWER_WITH_GAIN = 0.75, 0.4
# The most by which one step changes the price: the trend of one verdict holds no further.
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


@dataclass(frozen=True)
class Attempt(Generic[P]):
    price: float
    plan: Plan
    packed: P


def fewest_passing_bytes(gate: Gate[Any], attempt: Callable[[float], Attempt[P]], price: float) -> Attempt[P] | None:
    """Each verdict shows how much room is left, and so which price to try next. Each can also change earlier ones."""
    attempts: list[Attempt[P]] = []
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
        # Where a higher price has been tried, stay well short of it.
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
            cost,
            value=cost.value + loss * (growth - 1),
            error=cost.error * growth ** (ERROR_POWER_WITH_GAIN if gain else ERROR_POWER),
        )

    def confidence_at(factor: float) -> float:
        costs = map(grown, verdict.costs, gains, repeat(factor**LOSS_POWER))
        return replace(verdict, costs=tuple(costs)).confidence

    factors = np.geomspace(LONGEST_STEP, 1 / LONGEST_STEP, 161).tolist()
    return next((factor for factor in factors if confidence_at(factor) >= AIMED_CONFIDENCE), factors[-1])


def most_bytes_within(
    allowed: int, full_bytes: int, attempt: Callable[[float], Attempt[P]], price: float
) -> Attempt[P]:
    """By the secant method on logarithms, between the nearest prices on either side once there are such."""
    most_bytes = min(allowed, full_bytes)
    fitting: Attempt[P] | None = None
    too_large: Attempt[P] | None = None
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
            fitting.packed.nbytes <= allowed,
            f"The size is {allowed:,}B, which does not hold even one vector for each field. "
            f"Give at least {fitting.packed.nbytes}B.",
        )
    return fitting
