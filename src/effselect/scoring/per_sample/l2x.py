"""L2X (Chen et al., 2018): an explainer draws each row's fields from a relaxed distribution."""

from torch import Tensor, nn

from effselect.dataset import Dataset
from effselect.models.layers import Dense
from effselect.models.selector import StepContext, gumbel_softmax, top_mask
from effselect.scoring.options import ScoringOptions
from effselect.scoring.per_sample.controller import Controller, controlled_model
from effselect.training.hooks import Hooks
from effselect.training.trainer import Trained, Trainer

RATE = 0.003
WIDTH = 100
TEMPERATURE = 0.5


class L2X(Controller):
    def __init__(self, fields: int, columns: int, kept: int) -> None:
        super().__init__(fields, columns, kept)
        self.explainer = nn.Sequential(
            Dense(fields * columns, WIDTH), nn.ReLU(), Dense(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, fields)
        )

    def weights(self, vectors: Tensor, context: StepContext | None) -> Tensor:
        logits = self.explainer(vectors.flatten(1))
        if context is None:
            return top_mask(logits, self.kept)
        return gumbel_softmax(logits.expand(self.kept, -1, -1), TEMPERATURE, context.random).amax(0)


def l2x(dataset: Dataset, trainer: Trainer, options: ScoringOptions, share: float) -> Trained:
    model, hooks = controlled_model(L2X, dataset, trainer, share), Hooks(selector_rate=RATE * options.selector_pace)
    return trainer.fit(dataset, f"model of {options} at {share:g}", start=model, hooks=hooks)
