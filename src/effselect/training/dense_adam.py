"""Adam for a backbone's weights."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from effselect.training.row_adam import BETAS


class DenseAdam:
    """Over the functional form: the Adam class imports the compiler stack, which takes over a second."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self.weights = list(weights)
        self._first, self._second = ([torch.zeros_like(own) for own in weights] for _ in range(2))
        self._steps = [own.new_zeros(()) for own in weights]

    @property
    def tensors(self) -> list[Tensor]:
        return [*self._first, *self._second, *self._steps]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], learning_rate: float) -> None:
        adam(
            self.weights,
            [gradient.contiguous() for gradient in gradients],  # the fused kernel ignores strides
            self._first,
            self._second,
            [],
            self._steps,
            fused=True,
            amsgrad=False,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=learning_rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )
