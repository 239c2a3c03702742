"""Means over seeds, and paired differences between methods, with 95% intervals."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import combinations
from statistics import fmean, stdev

import numpy as np

from effselect.dataset.metrics import Estimate, Outcomes, auc_drop, loss_rise
from effselect.experiments.grid import FULL
from effselect.runs.figures import (
    CellMeans,
    Difference,
)
from effselect.runs.record import JsonObject

MEASURES = ("auc", "logloss", "calibration", "values", "budget", "parameters", "seconds", "scoring_seconds")
NORMAL_QUANTILE = 1.96


def compared_pairs(results: Sequence[JsonObject]) -> Iterator[tuple[JsonObject, JsonObject]]:
    """Of one seed's results: each with the earlier ones of its model and budget, and with its full model."""
    for other, result in combinations(results, 2):
        if result["model"] == other["model"] and (other["method"] == FULL or result["keep"] == other["keep"]):
            yield result, other


def paired_difference(result: JsonObject, other: JsonObject, outcomes: Outcomes, others: Outcomes) -> JsonObject:
    """On one seed's test rows, with the standard errors that the choice of those rows brings."""
    auc, logloss = auc_drop(outcomes, others), loss_rise(others, outcomes)
    names = {"model": result["model"], "keep": result["keep"], "method": result["method"], "other": other["method"]}
    return {"names": names, "auc": asdict(auc), "logloss": asdict(logloss)}


def means(by_seed: Sequence[Sequence[JsonObject]]) -> list[CellMeans]:
    return [
        CellMeans(
            cell[0]["method"],
            cell[0]["model"],
            cell[0]["keep"],
            **{name: fmean(result[name] for result in cell) for name in MEASURES},
        )
        for cell in zip(*by_seed, strict=True)
    ]


def mean_differences(by_seed: Sequence[Sequence[JsonObject]], overlap: float) -> list[Difference]:
    """`overlap` is the share of test rows that two seeds have in common."""
    differences = []
    for pair in zip(*by_seed, strict=True):
        entries = dict(pair[0]["names"])
        for name in ("auc", "logloss"):
            gaps = [Estimate(**difference[name]) for difference in pair]
            entries |= {name: fmean(gap.value for gap in gaps), f"{name}_margin": margin(gaps, overlap)}
        differences.append(Difference(**entries, distinct=abs(entries["auc"]) > entries["auc_margin"]))
    return differences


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
