"""Means over seeds, and paired differences between methods, with 95% intervals."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import combinations
from statistics import fmean, stdev

import numpy as np

from effselect.dataset.metrics import Estimate, Outcomes, auc_drop, loss_rise
from effselect.jobs.grid import FULL
from effselect.runs.record import Record

MEASURES = ("auc", "logloss", "calibration", "values", "budget", "parameters", "seconds", "scoring_seconds")
NORMAL_QUANTILE = 1.96


def compared_pairs(results: Sequence[Record]) -> Iterator[tuple[Record, Record]]:
    """Of one seed's results: each with the earlier ones of its model and budget, and with its full model."""
    for other, own in combinations(results, 2):
        if own["model"] == other["model"] and (other["method"] == FULL or own["keep"] == other["keep"]):
            yield own, other


def paired_difference(own: Record, other: Record, outcomes: Outcomes, others: Outcomes) -> Record:
    """On one seed's test rows, with the standard errors that the choice of those rows brings."""
    auc, logloss = auc_drop(outcomes, others), loss_rise(others, outcomes)
    names = {"model": own["model"], "keep": own["keep"], "method": own["method"], "other": other["method"]}
    return {"names": names, "auc": asdict(auc), "logloss": asdict(logloss)}


def summarise(results: Sequence[Sequence[Record]], differences: Sequence[Sequence[Record]], overlap: float) -> Record:
    """Both lists have one entry per seed. `overlap` is the share of test rows that two seeds have in common."""
    means = [
        {name: cell[0][name] for name in ("method", "model", "keep")}
        | {name: fmean(result[name] for result in cell) for name in MEASURES}
        for cell in zip(*results, strict=True)
    ]
    summaries = []
    for pair in zip(*differences, strict=True):
        summary = dict(pair[0]["names"])
        for name in ("auc", "logloss"):
            gaps = [Estimate(**difference[name]) for difference in pair]
            summary |= {name: fmean(gap.value for gap in gaps), f"{name}_margin": margin(gaps, overlap)}
        summaries.append(summary | {"distinct": abs(summary["auc"]) > summary["auc_margin"]})
    return {"means": means, "differences": summaries}


def margin(gaps: Sequence[Estimate], overlap: float) -> float:
    """Half the width of the mean's 95% interval.

    The spread over seeds misses the luck of the test rows that they all share, so that is added.
    """
    count, row_luck = len(gaps), NORMAL_QUANTILE * math.sqrt(fmean(gap.error**2 for gap in gaps))
    if count == 1:
        return row_luck
    seed_luck = t_quantile(count - 1) * stdev(gap.value for gap in gaps) / math.sqrt(count)
    return math.hypot(seed_luck, math.sqrt(overlap) * row_luck)


def t_quantile(freedom: int) -> float:
    """The 97.5% point of Student's t. With t = sqrt(freedom) tan(a), the angle's density is cos(a)^(freedom - 1)."""
    edges = np.linspace(0, np.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
