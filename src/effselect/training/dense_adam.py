"""Adam for the weights outside the table."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from effselect.training.row_adam import BETAS


class DenseAdam:
    """Over the functional form: the Adam class imports the compiler stack, which takes over a second."""

    def __init__(self, rates: Mapping[Tensor, float]) -> None:
        """`rates` has each weight's learning rate."""
        self.weights, self._rates = list(rates), list(rates.values())
        self._states = [
            (torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros(())) for weight in self.weights
        ]

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for state in self._states for tensor in state]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor]) -> None:
        for rate in set(self._rates):
            places = [place for place, its_rate in enumerate(self._rates) if its_rate == rate]
            first, second, steps = map(list, zip(*(self._states[place] for place in places), strict=True))
            adam(
                [self.weights[place] for place in places],
                [gradients[place].contiguous() for place in places],  # the fused kernel ignores strides
                first,
                second,
                [],
                steps,
                fused=True,
                amsgrad=False,
                beta1=BETAS[0],
                beta2=BETAS[1],
                lr=rate,
                weight_decay=0,
                eps=1e-8,
                maximize=False,
            )
