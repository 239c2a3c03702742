"""Means over seeds, and paired differences between methods, with 95% intervals."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from statistics import fmean, stdev

import numpy as np

from effselect.dataset.metrics import Estimate, Predictions, auc_drop, loss_rise
from effselect.dataset.task import NumericHead
from effselect.experiments.grid import FULL, Cell
from effselect.runs.comparison_figures import CellMeans, Difference, heads_of
from effselect.runs.figures import LONE_LABEL
from effselect.runs.json_form import to_json
from effselect.runs.record import JsonObject

COSTS = ("values", "budget", "parameters", "seconds", "scoring_seconds")
MEASURES = ("auc", "logloss", "calibration", "mse", "rmse")
"""A head has the first three, or the last two."""
NORMAL_QUANTILE = 1.96


def compared_pairs(results: Sequence[JsonObject]) -> Iterator[tuple[JsonObject, JsonObject]]:
    """Of one seed's results: each with the earlier ones of its model and budget, and with its full model."""
    for other, result in combinations(results, 2):
        if result["model"] == other["model"] and (other["method"] == FULL or result["keep"] == other["keep"]):
            yield result, other


def paired_differences(
    result: JsonObject, other: JsonObject, predictions: Predictions, others: Predictions
) -> Iterator[JsonObject]:
    """For each head on one seed's test rows, with the standard errors that the choice of those rows brings."""
    names = {"model": result["model"], "keep": result["keep"], "method": result["method"], "other": other["method"]}
    for name, outcomes, of_other in zip(heads_of(result), predictions.heads, others.heads, strict=True):
        head, loss = outcomes.head, loss_rise(of_other, outcomes)
        if isinstance(head, NumericHead):
            gaps = {"mse": Estimate(head.squared_error(loss.value), head.squared_error(loss.error))}
        else:
            gaps = {"auc": auc_drop(outcomes, of_other), "logloss": loss}
        yield {"names": names | {"head": name or None}, "gaps": to_json(gaps)}


def means(by_seed: Sequence[Sequence[JsonObject]]) -> list[CellMeans]:
    return [_cell_means(results) for results in zip(*by_seed, strict=True)]


def _cell_means(results: Sequence[JsonObject]) -> CellMeans:
    first = results[0]
    heads = {
        name: {key: fmean(heads_of(result)[name][key] for result in results) for key in MEASURES if key in figures}
        for name, figures in heads_of(first).items()
    }
    entries: JsonObject = {key: first[key] for key in Cell._fields}
    entries |= {key: fmean(result[key] for result in results) for key in COSTS}
    entries |= heads.pop(LONE_LABEL, {})
    return CellMeans(**entries, heads=heads or None)


def mean_differences(by_seed: Sequence[Sequence[JsonObject]], overlap: float) -> list[Difference]:
    """`overlap` is the share of test rows that two seeds have in common."""
    differences = []
    for pair in zip(*by_seed, strict=True):
        entries = dict(pair[0]["names"])
        for name in pair[0]["gaps"]:
            gaps = [Estimate(**difference["gaps"][name]) for difference in pair]
            entries |= {name: fmean(gap.value for gap in gaps), f"{name}_margin": margin(gaps, overlap)}
        main = "auc" if "auc" in entries else "mse"
        differences.append(Difference(**entries, distinct=abs(entries[main]) > entries[f"{main}_margin"]))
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
