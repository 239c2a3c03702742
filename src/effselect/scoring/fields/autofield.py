"""AutoField (Wang et al., 2022): a keep-or-drop choice for each field, learned on validation batches."""

import torch
from torch import Tensor, nn

from effselect.dataset import Dataset
from effselect.models.selector import Selector, StepContext, gumbel_softmax
from effselect.scoring.options import ScoringOptions
from effselect.scoring.protocol import Scores
from effselect.training.hooks import Hooks, ValidationSteps
from effselect.training.trainer import Trainer

STEPS = 400
EVERY = 2
RATE = 0.01
LAST_TEMPERATURE = 0.3


class FieldChoices(Selector):
    def __init__(self, fields: int, epochs: int) -> None:
        super().__init__()
        self.logits, self._epochs = nn.Parameter(torch.full((fields, 2), 0.5)), epochs

    def on_fields(self, vectors: Tensor, context: StepContext | None) -> Tensor:
        if context is None:
            return vectors * self.logits.softmax(1)[:, 1:]
        temperature = 1 - (1 - LAST_TEMPERATURE) * context.epoch / self._epochs
        return vectors * gumbel_softmax(self.logits, temperature, context.batch_random())[:, 1:]


def autofield(dataset: Dataset, trainer: Trainer, options: ScoringOptions) -> Scores:
    epochs = trainer.epochs_for(STEPS, dataset)
    selector = FieldChoices(len(dataset.layout.fields), epochs)
    hooks = Hooks(validation_steps=ValidationSteps([selector.logits], RATE * options.selector_pace, EVERY))
    trainer.fit_for(epochs, dataset, f"selector of {options}", trainer.build(dataset.layout, lambda: selector), hooks)
    return Scores.of_fields(dataset.layout, selector.logits.detach().softmax(1)[:, 1].cpu().numpy(), "count")
