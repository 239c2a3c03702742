"""Means over seeds, and paired differences between methods, with 95% intervals."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from statistics import fmean, stdev

import numpy as np

from effselect.runs.record import Record

FULL = "full"


def summarise(results: Sequence[Record]) -> Record:
    """`means` per method, model and budget; `differences` between those of a budget, and from the full model."""
    cells: dict[tuple[str, str, str], list[Record]] = defaultdict(list)
    for result in sorted(results, key=lambda result: result["seed"]):
        cells[result["method"], result["model"], result["keep"]].append(result)
    means = [
        {"method": method, "model": model, "keep": keep, "auc_margin": margin([row["auc"] for row in rows])}
        | {
            name: fmean(row[name] for row in rows)
            for name in ("auc", "logloss", "calibration", "values", "parameters", "seconds")
        }
        for (method, model, keep), rows in cells.items()
    ]
    differences = []
    for (other, model, other_keep), (method, second_model, keep) in combinations(cells, 2):
        if model == second_model and (other == FULL or keep == other_keep):
            pairs = list(zip(cells[method, model, keep], cells[other, model, other_keep], strict=True))
            difference: Record = {"model": model, "keep": keep, "method": method, "other": other}
            for name in ("auc", "logloss"):
                gaps = [own[name] - others[name] for own, others in pairs]
                difference |= {name: fmean(gaps), f"{name}_margin": margin(gaps)}
            distinct = difference["auc_margin"] is not None and abs(difference["auc"]) > difference["auc_margin"]
            differences.append(difference | {"distinct": distinct})
    return {"means": means, "differences": differences}


def margin(samples: Sequence[float]) -> float | None:
    """Half the width of the mean's 95% interval. One sample gives none."""
    count = len(samples)
    return t_quantile(count - 1) * stdev(samples) / math.sqrt(count) if count > 1 else None


def t_quantile(freedom: int) -> float:
    """The 97.5% point of Student's t. With t = sqrt(freedom) tan(a), the angle's density is cos(a)^(freedom - 1)."""
    edges = np.linspace(0, np.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
