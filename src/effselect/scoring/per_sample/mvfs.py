"""MvFS (Lee et al., 2023): several views vote on each row's fields. As in the EffSelect paper, only the best stay."""

from torch import Tensor, nn

from effselect.dataset import Dataset
from effselect.models.selector import BatchNorm, StepContext, top_mask
from effselect.scoring.options import ScoringOptions
from effselect.scoring.per_sample.controller import Controller, controlled_model
from effselect.training.hooks import Hooks
from effselect.training.trainer import Trained, Trainer

RATE = 0.003
VIEWS = 5
THRESHOLD = 0.1
SHARPENING_PER_STEP, MAX_SHARPNESS = 0.001, 5.0


class MvFS(Controller):
    sharpness: Tensor

    def __init__(self, fields: int, columns: int, kept: int) -> None:
        super().__init__(fields, columns, kept)
        self.views, self.norm = nn.Linear(fields * columns, VIEWS * fields), BatchNorm(VIEWS * fields)
        self.trust = nn.Linear(VIEWS * fields, VIEWS)
        self.register_buffer("sharpness", self.trust.bias.new_ones(()))

    def weights(self, vectors: Tensor, context: StepContext | None) -> Tensor:
        sharpness = min(1 + SHARPENING_PER_STEP * context.step, MAX_SHARPNESS) if context else self.sharpness
        if context and context.leads:
            self.sharpness.fill_(sharpness)
        views = self.norm(self.views(vectors.flatten(1)), context).relu().view(len(vectors), VIEWS, -1).softmax(2)
        importance = (self.trust(views.flatten(1)).sigmoid()[:, :, None] * views).sum(1)
        return (1 + (sharpness * (importance - THRESHOLD)).tanh()) / 2 * top_mask(importance, self.kept)


def mvfs(dataset: Dataset, trainer: Trainer, options: ScoringOptions, share: float) -> Trained:
    model, hooks = controlled_model(MvFS, dataset, trainer, share), Hooks(selector_rate=RATE * options.selector_pace)
    return trainer.fit(dataset, f"model of {options} at {share:g}", start=model, hooks=hooks)
