"""What a method may put between the table and the backbone, and the parts that such gates share."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from effselect.models.transfer import on_device


class Moment(NamedTuple):
    """Where in a training a forward pass lies. Passes run side by side, so a gate keeps no count of its own."""

    step: int
    epoch: float
    seed: int
    random: np.random.Generator
    """This pass's own."""
    leads: bool
    """True for one pass of each step, which alone may update running statistics."""

    def batch_random(self) -> np.random.Generator:
        """The same draws in every pass of the step."""
        return np.random.default_rng([self.seed, self.step])


class Gate(nn.Module):
    """Changes nothing. `moment` is None outside training."""

    def on_values(self, rows: Tensor, ids: Tensor, moment: Moment | None) -> Tensor:
        """`[occurrences, columns]`, before lists are averaged."""
        return rows

    def on_fields(self, vectors: Tensor, moment: Moment | None) -> Tensor:
        """`[batch, fields, columns]`."""
        return vectors


class BatchNorm(nn.Module):
    """On `[rows, width]`."""

    mean: Tensor
    variance: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))

    def forward(self, inputs: Tensor, moment: Moment | None) -> Tensor:
        is_training = moment is not None and len(inputs) > 1
        follows = moment is not None and is_training and not moment.leads
        mean, variance = (None, None) if follows else (self.mean, self.variance)
        return functional.batch_norm(inputs.float(), mean, variance, self.weight, self.bias, is_training)


def gumbel_softmax(logits: Tensor, temperature: float, random: np.random.Generator) -> Tensor:
    uniform = on_device(random.random(logits.shape, np.float32), logits.device).clamp_min(1e-20)
    return ((logits.float() - (-uniform.log()).log()) / temperature).softmax(-1)


def top_mask(scores: Tensor, count: int) -> Tensor:
    """1 at each row's `count` highest scores, and 0 elsewhere."""
    return torch.zeros_like(scores).scatter_(1, scores.topk(count, 1, sorted=False).indices, 1.0)
