"""What a method may put between the table and the backbone, and the parts that such selectors share."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from effselect.models.tensors import on_device


class StepContext(NamedTuple):
    """Where in a training a micro-batch lies. Several run side by side, so a selector keeps no count itself."""

    step: int
    epoch: float
    seed: int
    random: np.random.Generator
    """This micro-batch's own."""
    leads: bool
    """True for one micro-batch of each step, which alone may update running statistics."""

    def batch_random(self) -> np.random.Generator:
        """The same draws in every micro-batch of the step."""
        return np.random.default_rng([self.seed, self.step])


class Selector(nn.Module):
    """Changes nothing. `context` is None outside training."""

    def on_values(self, rows: Tensor, ids: Tensor, context: StepContext | None) -> Tensor:
        """`[occurrences, columns]`, before lists are averaged."""
        return rows

    def on_fields(self, vectors: Tensor, context: StepContext | None) -> Tensor:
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

    def forward(self, inputs: Tensor, context: StepContext | None) -> Tensor:
        is_training = context is not None and len(inputs) > 1
        follows = context is not None and is_training and not context.leads
        mean, variance = (None, None) if follows else (self.mean, self.variance)
        return functional.batch_norm(inputs.float(), mean, variance, self.weight, self.bias, is_training)


def gumbel_softmax(logits: Tensor, temperature: float, random: np.random.Generator) -> Tensor:
    uniform = on_device(random.random(logits.shape, np.float32), logits.device).clamp_min(1e-20)
    return ((logits.float() - (-uniform.log()).log()) / temperature).softmax(-1)


def top_mask(scores: Tensor, count: int) -> Tensor:
    """1 at each row's `count` highest scores, and 0 elsewhere."""
    return torch.zeros_like(scores).scatter_(1, scores.topk(count, 1, sorted=False).indices, 1.0)
