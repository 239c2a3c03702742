"""A step's gradients, summed over its micro-batches and all-reduced over the ranks."""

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
    sums = (
        [reduce(torch.add, each) for each in by_weight] if parts else [torch.zeros_like(tensor) for tensor in weights]
    )
    rows = [touched for part in parts for touched in part.rows]
    if ranks.count() == 1:
        return Gradients(sums, rows)
    flat = ranks.add_up(torch.cat([tensor.reshape(-1) for tensor in sums])).split([tensor.numel() for tensor in sums])
    sums = [tensor.view(like.shape) for tensor, like in zip(flat, weights, strict=True)]
    return Gradients(sums, _exchanged(table.compacted(rows)) if table else ())


def _exchanged(touched: RowGradients) -> list[RowGradients]:
    """Only the touched rows travel, each with the bits of its id as a first column."""
    lengths = ranks.summed(np.eye(ranks.count(), dtype=np.int64)[ranks.own()] * len(touched.ids)).tolist()
    message = touched.values.new_zeros(max(lengths), 1 + touched.values.shape[1], dtype=torch.int32)
    message[: len(touched.ids), 0] = on_device(touched.ids, message.device)
    message[: len(touched.ids), 1:] = touched.values.view(torch.int32)
    return [
        RowGradients(part[:length, 0], part[:length, 1:].view(torch.float32))
        for part, length in zip(ranks.stacked(message), lengths, strict=True)
    ]
