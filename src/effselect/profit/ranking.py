"""The strongest combinations of each order, without visiting them all."""

import heapq
import math
from dataclasses import dataclass
from itertools import chain, combinations, islice
from typing import Self

import numpy as np
import torch
from torch import Tensor

from effselect.models.tensors import select_repeatably
from effselect.profit.options import MAX_LISTED
from effselect.profit.space import LowRankSpace

# So many products at a time stay in the processor's cache.
BLOCK_CELLS = 1 << 20
GROWN_SETS = 100


@dataclass(frozen=True)
class Ranked:
    """Combinations of one order, best first."""

    sets: np.ndarray
    """int64 `[count, order]`: positions of fields, ascending."""
    weights: np.ndarray
    scores: np.ndarray
    """The standard deviation that each adds to the logit, beyond what its fields' means explain."""

    def __len__(self) -> int:
        return len(self.sets)

    def take(self, places: slice | np.ndarray) -> Self:
        return type(self)(self.sets[places], self.weights[places], self.scores[places])


@torch.no_grad()
def rank(space: LowRankSpace, vectors: Tensor, order: int) -> Ranked:
    """On some rows' looked-up `vectors`. A weight alone says little, since it trades scale with the embeddings."""
    factors, vectors = space.factors[order - 1].cpu(), space.by_order(vectors)[order - 1].cpu()
    centred = (vectors - vectors.mean(0)).transpose(0, 1).contiguous()
    sets = strongest_sets(factors, centred.square().mean(1), order, MAX_LISTED)
    weights = factors.T[sets].prod(1).sum(1).double() * float(space.scales[order - 1])
    blocks = sets.split(max(BLOCK_CELLS // centred[0].numel(), 1))
    spreads = torch.cat([products(centred, block).sum(2).square().mean(1).sqrt() for block in blocks])
    scores = (weights.abs() * spreads).numpy()
    return Ranked(sets.numpy(), weights.numpy(), scores).take(np.argsort(-scores, kind="stable"))


def promising(lower: Ranked, fields: int, count: int) -> list[tuple[int, ...]]:
    """The sets of the next order whose subsets score well: in turn by the worst of those, and by their product."""
    floor = float(np.median(lower.scores)) + 1e-12
    scores = dict(zip(map(tuple, lower.sets.tolist()), lower.scores.tolist(), strict=True))
    subsets = {
        members: [scores.get(subset, 0) + floor for subset in combinations(members, len(smaller))]
        for smaller in islice(scores, GROWN_SETS)
        for members in (tuple(sorted((*smaller, field))) for field in range(fields) if field not in smaller)
    }
    by_worst = heapq.nlargest(count, subsets, key=lambda members: min(subsets[members]))
    by_product = heapq.nlargest(count, subsets, key=lambda members: math.prod(subsets[members]))
    return list(dict.fromkeys(chain.from_iterable(zip(by_worst, by_product, strict=True))))[:count]


def products(by_field: Tensor, sets: Tensor) -> Tensor:
    """From `[fields, rows, dim]`, each set's element-wise product: `[sets, rows, dim]`."""
    first, *others = sets.unbind(1)
    product = select_repeatably(by_field, first)
    for members in others:
        product = product * select_repeatably(by_field, members)
    return product


def strongest_sets(factors: Tensor, variances: Tensor, order: int, count: int) -> Tensor:
    """Up to `count` sets, by a beam search that adds one field at a time. It is exact where smaller sets all fit.

    A set counts by the variance that its term would have if fields and axes were independent.
    `variances` is `[fields, dim]`.
    """
    by_field, variances, fields = factors.T.double(), variances.double(), factors.shape[1]
    sets = torch.empty(1, 0, dtype=torch.long)
    for size in range(1, order + 1):
        so_far = by_field[sets].prod(1)
        # Components that cancel in part of a set need not cancel in the whole.
        squared = (so_far @ by_field.T).square() if size == order else so_far.square() @ by_field.T.square()
        worth = (squared * (variances[sets].prod(1) @ variances.T)).scatter_(1, sets, -1.0).flatten()
        # A set is reached from up to `size` smaller ones.
        best = worth.topk(min(size * count, len(sets) * (fields - size + 1))).indices
        grown = torch.column_stack([sets[best // fields], best % fields]).sort(1).values
        sets = grown[np.sort(np.unique(grown.numpy(), axis=0, return_index=True)[1])[:count]]
    return sets
