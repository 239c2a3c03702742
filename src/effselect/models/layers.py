"""Dense layers that take the fastest matrix product on the processor at hand."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from effselect.models.sparse import is_sparse, sparse_linear

# Below this many multiplications, setting up a convolution costs more than it saves.
CONVOLUTION_THRESHOLD = 20_000_000
# With AVX2 alone, MKL is at the processor's limit, and a convolution's weight gradient takes three times as long.
HAS_FASTER_CONVOLUTIONS = torch.backends.mkl.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


class Dense(nn.Linear):
    """`nn.Linear` on `[batch, features]`.

    On x86, PyTorch sends fp32 matrix products to MKL and convolutions to oneDNN. MKL leaves
    AVX-512 unused on AMD processors, so large products are written as 1x1 convolutions.
    """

    def reset_parameters(self) -> None:
        super().reset_parameters()
        # PyTorch's default shrinks the signal with each layer, which costs a DCN much of its first epoch.
        nn.init.kaiming_uniform_(self.weight, nonlinearity="relu")

    def forward(self, inputs: Tensor) -> Tensor:
        if not self._is_large_fp32_on_cpu(inputs):
            return super().forward(inputs)
        if not torch.is_grad_enabled() and self.bias is not None and is_sparse(inputs):
            return sparse_linear(inputs, self.weight, self.bias)
        if not HAS_FASTER_CONVOLUTIONS:
            return super().forward(inputs)
        channels_last = inputs[None, :, None, :].permute(0, 3, 1, 2)
        # Dilating a 1x1 kernel changes nothing, but without it a single thread is sent back to MKL.
        outputs = functional.conv2d(channels_last, self.weight[:, :, None, None], self.bias, dilation=(1, 2))
        return outputs.permute(0, 2, 3, 1).reshape(len(inputs), -1)

    def _is_large_fp32_on_cpu(self, inputs: Tensor) -> bool:
        return (
            not torch.compiler.is_exporting()
            and inputs.dim() == 2
            and len(inputs) * self.weight.numel() > CONVOLUTION_THRESHOLD
            and inputs.dtype == torch.float32
            and inputs.is_cpu
            and not torch.is_autocast_enabled("cpu")
        )


class OutputLayer(nn.Linear):
    """Features to `[batch, heads]` outputs, never in less than fp32."""

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, enabled=False):
            if inputs.dtype == self.weight.dtype:
                return super().forward(inputs)
            return _WideningProduct.apply(inputs, self.weight) + self.bias


class _WideningProduct(torch.autograd.Function):
    """bf16 features times fp32 weights, in fp32. The gradient is formed in bf16, at a third of the cost."""

    @staticmethod
    def forward(context: Any, features: Tensor, weights: Tensor) -> Tensor:
        context.save_for_backward(features, weights)
        return features.to(weights.dtype) @ weights.T

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        features, weights = context.saved_tensors
        narrow = gradient.to(features.dtype)
        for_weights = (narrow.T @ features).to(weights.dtype) if context.needs_input_grad[1] else None
        # For one head, broadcasting is several times faster than a matrix product so thin.
        product = torch.mul if len(weights) == 1 else torch.mm
        return product(narrow, weights.to(features.dtype)), for_weights


def mlp(inputs: int, hidden: Sequence[int], heads: int = 1) -> nn.Sequential:
    """Dense layers with ReLU, ending in an output for each head."""
    layers: list[nn.Module] = []
    for width, next_width in pairwise((inputs, *hidden)):
        layers += [Dense(width, next_width), Rectifier()]
    return nn.Sequential(*layers, OutputLayer(hidden[-1], heads))


class SharedTerm(nn.Module):
    """Adds one number per row, such as a wide sum, to every head. Each of several heads learns how much it takes."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.shares = nn.Parameter(torch.ones(heads)) if heads > 1 else None

    def forward(self, term: Tensor) -> Tensor:
        return term[:, None] if self.shares is None else term[:, None] * self.shares


class Rectifier(nn.Module):
    """ReLU, in place unless the input is a view, whose gradient would then be copied twice."""

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.relu(inputs, inplace=not torch.compiler.is_exporting() and inputs._base is None)
