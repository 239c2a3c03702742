"""The search for the smallest table that passes."""

from collections.abc import Callable

from effselect.selection.verdict import CONFIDENCE, Verdict

PERCENTAGES = (
    0.01,
    0.03,
    0.1,
    0.2,
    0.3,
    0.5,
    0.7,
    1,
    1.4,
    2,
    3,
    4,
    5,
    7,
    10,
    14,
    20,
    30,
    40,
    50,
    60,
    70,
    80,
    90,
)


def smallest_passing(judge: Callable[[int], Verdict], candidates: int, fewest: int) -> Verdict:
    """Bisect a ladder of sizes from `fewest` up. Its top is the full table, which passes by definition."""
    sizes = sorted({max(int(candidates * percentage / 100), fewest) for percentage in PERCENTAGES} | {candidates})
    low, high = 0, len(sizes) - 1
    while low < high:
        middle = (low + high) // 2
        if judge(sizes[middle]).passed:
            high = middle
        else:
            low = middle + 1
    # The smallest of several noisy passes is the likeliest to be luck, so an unsure one needs a second.
    if judge(sizes[high]).confidence < CONFIDENCE:
        return next(verdict for verdict in map(judge, sizes[high + 1 :]) if verdict.passed)
    return judge(sizes[high])
