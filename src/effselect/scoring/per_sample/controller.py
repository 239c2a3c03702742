"""What the per-sample methods share."""

from collections.abc import Callable

from torch import Tensor

from effselect.dataset import Dataset
from effselect.models.click_model import ClickModel
from effselect.models.selector import Selector, StepContext
from effselect.scoring.protocol import fields_for
from effselect.training.trainer import Trainer

PRETRAINING_EPOCHS = 2


class Controller(Selector):
    """Weighs each row's fields, and leaves all but `kept` of them at 0."""

    def __init__(self, fields: int, columns: int, kept: int) -> None:
        super().__init__()
        self.kept = kept

    def on_fields(self, vectors: Tensor, context: StepContext | None) -> Tensor:
        return vectors * self.weights(vectors, context).float()[:, :, None]

    def weights(self, vectors: Tensor, context: StepContext | None) -> Tensor:
        raise NotImplementedError


def controlled_model(
    controller: Callable[[int, int, int], Controller], dataset: Dataset, trainer: Trainer, share: float
) -> ClickModel:
    """A backbone that has been trained for a while alone, with a new controller."""
    fields = len(dataset.layout.fields)
    model = trainer.build(dataset.layout, lambda: controller(fields, trainer.model.columns, fields_for(share, fields)))
    selector, model.selector = model.selector, None
    trainer.fit_for(min(PRETRAINING_EPOCHS, trainer.options.epochs), dataset, "model without a controller", model)
    model.selector = selector
    return model
