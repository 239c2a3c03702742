"""A budget of values, spent on whole vocabularies."""

import numpy as np

from effselect.dataset import Layout
from effselect.scoring.protocol import Scores, fields_for


def that_fit(layout: Layout, scores: Scores, required: np.ndarray, rows: int) -> np.ndarray:
    """bool per vocabulary. Best first, each is kept if its values still fit."""
    kept, costs = np.zeros(len(layout.sizes), bool), layout.values - np.add.reduceat(required, layout.starts, dtype=int)
    room = rows - int(required.sum())
    for vocabulary in _best_first(layout, scores):
        kept[vocabulary] = costs[vocabulary] <= room
        room -= int(costs[vocabulary] * kept[vocabulary])
    return kept


def by_the_paper(layout: Layout, scores: Scores, rows: int) -> np.ndarray:
    """The best, until their importance first exceeds the budget's share (section 4.1), or that share of them."""
    order, share = _best_first(layout, scores), rows / sum(layout.values)
    running = np.cumsum(scores.values[layout.starts[order]].clip(0))
    count = fields_for(share, len(order))
    if scores.whole_fields == "importance" and running[-1] > 0:
        count = 1 + int(running.searchsorted(share * running[-1], "right"))
    return np.isin(np.arange(len(order)), order[:count])


def _best_first(layout: Layout, scores: Scores) -> np.ndarray:
    return np.argsort(-scores.values[layout.starts], kind="stable")
