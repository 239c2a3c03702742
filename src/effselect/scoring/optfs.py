"""OptFS (Lyu et al., 2023): a gate for each value, sharpened epoch by epoch, and then a rewind of the weights."""

import math

import torch
from torch import Tensor, nn

from effselect.dataset import Dataset
from effselect.models.selector import Selector, StepContext
from effselect.models.tensors import select_repeatably
from effselect.scoring.options import ScoringOptions
from effselect.scoring.protocol import Scores
from effselect.training.hooks import Hooks
from effselect.training.trainer import Trainer

START = 0.5
OPEN_GATE = 1 + math.exp(-START)
LAST_SHARPNESS = 200
STEPS = 400
MIN_EPOCHS = 5
REWOUND_EPOCHS = 1
RATE = 0.005
NATS_PER_ROW, FREE_ROWS = 3, 5
# Of the mean loss. With few values, a higher price would close the useful gates too.
MAX_PRICE = 0.001


class ValueGates(Selector):
    def __init__(self, ids: int, epochs: int) -> None:
        super().__init__()
        self.openings = nn.Parameter(torch.full((ids,), START))
        self.epochs, self.earlier_epochs = epochs, 0

    def shares(self, context: StepContext | None) -> Tensor:
        epoch = self.epochs - 1 if context is None else self.earlier_epochs + int(context.epoch)
        return (self.openings * LAST_SHARPNESS ** (epoch / (self.epochs - 1))).sigmoid()

    def on_values(self, rows: Tensor, ids: Tensor, context: StepContext | None) -> Tensor:
        return rows * select_repeatably(self.shares(context) * OPEN_GATE, ids)[:, None]


def optfs(dataset: Dataset, trainer: Trainer, options: ScoringOptions) -> Scores:
    """It has no budget of its own, so values are ranked by their openings, as the EffSelect paper does."""
    epochs = max(trainer.epochs_for(STEPS, dataset), min(MIN_EPOCHS, trainer.options.epochs), REWOUND_EPOCHS + 1)
    gate = ValueGates(dataset.layout.table_rows, epochs)
    model = trainer.build(dataset.layout, lambda: gate)
    price = (options.optfs_penalty or _usual_penalty(dataset)) / len(dataset.train)
    hooks = Hooks(
        penalty=lambda context: price * gate.shares(context).sum(), selector_rate=RATE * options.selector_pace
    )
    trainer.fit_for(REWOUND_EPOCHS, dataset, f"start of {options}", model, hooks)
    start = {
        name: weights.cpu().clone() for name, weights in model.state_dict().items() if not name.startswith("selector.")
    }
    start["table"] *= OPEN_GATE
    gate.earlier_epochs = REWOUND_EPOCHS
    trainer.fit_for(epochs - REWOUND_EPOCHS, dataset, f"selector of {options}", model, hooks)
    return Scores(gate.openings.detach().cpu().double().numpy(), start=start)


def _usual_penalty(dataset: Dataset) -> float:
    """In nats. Where values are frequent, one nat leaves nearly every gate open, and the openings rank nothing."""
    rows = len(dataset.train)
    return max(1, min(NATS_PER_ROW * (rows / dataset.candidates - FREE_ROWS), MAX_PRICE * rows))
