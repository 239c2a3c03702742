"""Concrete selectors: CAE (Balin et al., 2019), and IP-CAE's four ways to compute its logits (Nilsson et al., 2024).

Half as many slots as there are fields each draw a soft choice of one, and the backbone sees the slots.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from effselect.dataset import Dataset
from effselect.models.selector import Selector, StepContext, gumbel_softmax
from effselect.scoring.options import ScoringOptions
from effselect.scoring.protocol import Scores
from effselect.training.hooks import Hooks
from effselect.training.trainer import Trainer

STEPS = 400
TEMPERATURES = (10.0, 0.1)
LATENT_WIDTH = 32
# The fully connected map grows with the cube of the fields. Its latent width shrinks to keep it this small.
MAX_WEIGHTS = 8_000_000
MAX_CONNECTED_FIELDS = 400


class Direct(nn.Module):
    def __init__(self, slots: int, fields: int) -> None:
        super().__init__()
        self.logits = nn.Parameter(nn.init.xavier_normal_(torch.empty(slots, fields)))

    def forward(self) -> Tensor:
        return self.logits


class Shared(nn.Module):
    def __init__(self, slots: int, fields: int) -> None:
        super().__init__()
        self.latent, self.layer = nn.Parameter(torch.randn(slots, LATENT_WIDTH)), nn.Linear(LATENT_WIDTH, fields)

    def forward(self) -> Tensor:
        return self.layer(self.latent)


class Separate(nn.Module):
    def __init__(self, slots: int, fields: int) -> None:
        super().__init__()
        self.slots = nn.ModuleList(Shared(1, fields) for _ in range(slots))

    def forward(self) -> Tensor:
        return torch.cat([slot() for slot in self.slots])


class FullyConnected(nn.Module):
    def __init__(self, slots: int, fields: int) -> None:
        super().__init__()
        width = min(LATENT_WIDTH, max(MAX_WEIGHTS // (slots * slots * fields), 1))
        self.latent, self.layer = nn.Parameter(torch.randn(slots, width)), nn.Linear(slots * width, slots * fields)

    def forward(self) -> Tensor:
        return self.layer(self.latent.flatten()).view(len(self.latent), -1)


class Diagonal(nn.Module):
    def __init__(self, slots: int, fields: int) -> None:
        super().__init__()
        self.latent = nn.Parameter(torch.randn(slots, fields))
        self.scales, self.shifts = nn.Parameter(torch.randn(fields)), nn.Parameter(torch.randn(fields))

    def forward(self) -> Tensor:
        return self.latent * self.scales + self.shifts


class Slots(Selector):
    def __init__(self, logits: nn.Module, epochs: int) -> None:
        super().__init__()
        self.logits, self._epochs = logits, epochs

    def on_fields(self, vectors: Tensor, context: StepContext | None) -> Tensor:
        with torch.autocast(vectors.device.type, enabled=False):
            logits = self.logits()
            if context is None:
                return vectors[:, logits.argmax(1)]
            temperature = TEMPERATURES[0] * (TEMPERATURES[1] / TEMPERATURES[0]) ** (context.epoch / self._epochs)
            choices = gumbel_softmax(logits, temperature, context.batch_random())
            return (vectors.transpose(1, 2) @ choices.T).transpose(1, 2)


@dataclass(frozen=True)
class Concrete:
    """A field's importance is the number of slots that are expected to pick it."""

    logits: Callable[[int, int], nn.Module]
    rate: float

    def __call__(self, dataset: Dataset, trainer: Trainer, options: ScoringOptions) -> Scores:
        fields, epochs = len(dataset.layout.fields), trainer.epochs_for(STEPS, dataset)
        slots = max(fields // 2, 1)
        model = trainer.build(dataset.layout, lambda: Slots(self.logits(slots, fields), epochs), slots)
        assert isinstance(model.selector, Slots)
        trainer.fit_for(
            epochs, dataset, f"selector of {options}", model, Hooks(selector_rate=self.rate * options.selector_pace)
        )
        return Scores.of_fields(
            dataset.layout, model.selector.logits().detach().softmax(1).sum(0).cpu().numpy(), "count"
        )


cae = Concrete(Direct, 0.03)
shared = Concrete(Shared, 0.003)
separate = Concrete(Separate, 0.001)
fully_connected = Concrete(FullyConnected, 0.0003)
diagonal = Concrete(Diagonal, 0.03)
