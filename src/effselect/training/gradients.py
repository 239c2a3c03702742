"""A step's gradients, summed over its passes and over the ranks."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from effselect import ranks
from effselect.models.tensors import on_device
from effselect.training.row_adam import RowAdam, RowGradients


class Gradients(NamedTuple):
    weights: Sequence[Tensor]
    rows: Sequence[RowGradients] = ()


def total(parts: Sequence[Gradients], weights: Sequence[Tensor], table: RowAdam | None) -> Gradients:
    """The same on every rank. One that holds none of the batch gives no parts."""
    by_weight = zip(*(part.weights for part in parts), strict=True)
    sums = [reduce(torch.add, each) for each in by_weight] if parts else [torch.zeros_like(own) for own in weights]
    rows = [own for part in parts for own in part.rows]
    if ranks.count() == 1:
        return Gradients(sums, rows)
    flat = ranks.add_up(torch.cat([own.reshape(-1) for own in sums])).split([own.numel() for own in sums])
    sums = [own.view(like.shape) for own, like in zip(flat, weights, strict=True)]
    return Gradients(sums, _exchanged(table.compacted(rows)) if table else ())


def _exchanged(own: RowGradients) -> list[RowGradients]:
    """Only the touched rows travel, each with the bits of its id as a first column."""
    lengths = ranks.summed(np.eye(ranks.count(), dtype=np.int64)[ranks.own()] * len(own.ids)).tolist()
    message = own.values.new_zeros(max(lengths), 1 + own.values.shape[1], dtype=torch.int32)
    message[: len(own.ids), 0] = on_device(own.ids, message.device)
    message[: len(own.ids), 1:] = own.values.view(torch.int32)
    return [
        RowGradients(part[:length, 0], part[:length, 1:].view(torch.float32))
        for part, length in zip(ranks.stacked(message), lengths, strict=True)
    ]
