"""The search for the smallest model that passes the gate, with few tunings."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

import numpy as np

from effselect.dataset.task import sigmoid
from effselect.selection.gate import Gate, Model, Trial

# Shares from 0.01% to 95%, even in their log-odds: steps of a fifth among the small ones, and finer ones near the top.
SHARES = sigmoid(np.arange(-46, 16) / 5)
TUNED_SIZES = 3
# The smallest tuned model that passes usually lies within this many rungs of the first one tried.
FIRST_STRIDE = 2


def ladder(full_size: int, least: int = 1) -> list[int]:
    """Sizes from `least` up, all below `full_size`."""
    return sorted({size for share in SHARES if (size := max(int(full_size * share), least)) < full_size})


def smallest_passing(
    gate: Gate[Model],
    sizes: Sequence[int],
    cut: Callable[[int], Model],
    tunings: Sequence[Callable[[int], Model]] = (),
) -> Trial[Model]:
    """The smallest model that was found to pass, or else the full one. `sizes` ascend.

    `cut` makes a model of a size cheaply, and is called six to ten times for a `ladder`. `tunings` are dearer ways to
    make a better one. Each is tried where a cut model has even odds, and the best of them at up to two more sizes.
    """
    if tunings and sizes:
        even_odds = bisect_left(sizes, True, key=lambda size: gate.judge(size, cut).confidence >= 0.5)
        _tune_around(gate, sizes, min(even_odds + 1, len(sizes) - 1), tunings)
    # Tuning can harm, so cut models have the last word. Each can change earlier verdicts, and with them the bounds.
    while True:
        best = gate.smallest_passing()
        tried = [trial.verdict.size for trial in gate.trials if trial.made_by is cut]
        largest_failed = max((size for size in tried if size < best.verdict.size), default=-1)
        if not (untried := [size for size in sizes if largest_failed < size < best.verdict.size]):
            return best
        gate.judge(untried[len(untried) // 2], cut)


def _tune_around(gate: Gate[Model], sizes: Sequence[int], rung: int, tunings: Sequence[Callable[[int], Model]]) -> None:
    """Stride ever further from `rung` until the outcome turns, and then bisect."""
    for tuning in tunings:
        gate.judge(sizes[rung], tuning)
    verdicts = [trial.verdict for trial in gate.trials[-len(tunings) :]]
    verdict, tuning = max(zip(verdicts, tunings, strict=True), key=lambda pair: pair[0].margin)
    low, high, stride = 0, len(sizes), FIRST_STRIDE
    for _ in range(TUNED_SIZES - 1):
        low, high = (low, rung) if verdict.passed else (rung + 1, high)
        if low == high:
            return
        middle = (low + high) // 2
        rung = max(rung - stride, middle) if verdict.passed else min(rung + stride, middle)
        verdict, stride = gate.judge(sizes[rung], tuning), 2 * stride
