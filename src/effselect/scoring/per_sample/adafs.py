"""AdaFS (Lin et al., 2022), with hard selection. Its controller learns on half of the validation rows."""

from dataclasses import replace

from torch import Tensor, nn

from effselect.dataset import Dataset
from effselect.dataset.folds import stratified_parts
from effselect.models.selector import BatchNorm, StepContext, top_mask
from effselect.models.tensors import on_device
from effselect.scoring.options import ScoringOptions
from effselect.scoring.per_sample.controller import Controller, controlled_model
from effselect.training.hooks import Hooks, ValidationSteps
from effselect.training.trainer import Trained, Trainer

RATE = 0.003
EVERY = 4
DROPOUT = 0.2


class AdaFS(Controller):
    def __init__(self, fields: int, columns: int, kept: int) -> None:
        super().__init__(fields, columns, kept)
        self.input_norm, self.layer, self.norm = (
            BatchNorm(columns),
            nn.Linear(fields * columns, fields),
            BatchNorm(fields),
        )

    def weights(self, vectors: Tensor, context: StepContext | None) -> Tensor:
        inputs = self.input_norm(vectors.flatten(0, 1), context).view(len(vectors), -1)
        logits = self.norm(self.layer(inputs), context).relu()
        if context:
            logits = logits * on_device(context.random.random(logits.shape) > DROPOUT, logits.device) / (1 - DROPOUT)
        chosen = logits.softmax(1) * top_mask(logits, self.kept)
        # They add up to the number kept, not to 1, so that the pretrained backbone's inputs keep their size.
        return chosen * self.kept / chosen.sum(1, keepdim=True)


def adafs(dataset: Dataset, trainer: Trainer, options: ScoringOptions, share: float) -> Trained:
    model = controlled_model(AdaFS, dataset, trainer, share)
    assert model.selector is not None
    teaching, stopping = next(stratified_parts(dataset.valid, 2, trainer.seed))
    steps = ValidationSteps(list(model.selector.parameters()), RATE * options.selector_pace, EVERY, rows=teaching)
    return trainer.fit(
        replace(dataset, valid=stopping),
        f"model of {options} at {share:g}",
        start=model,
        hooks=Hooks(validation_steps=steps),
    )
