"""One way to build and train models, shared by everything that is compared."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Self

from effselect.checkpoints import Checkpoints, Saved
from effselect.dataset import Dataset, Layout
from effselect.models.click_model import ClickModel
from effselect.models.options import ModelOptions
from effselect.models.selector import Selector
from effselect.models.tensors import seeded
from effselect.training.device import Device
from effselect.training.history import History
from effselect.training.hooks import Hooks, Schedule
from effselect.training.loop import TrainingLoop, last_epoch_of
from effselect.training.options import PROFILES, TrainingOptions
from effselect.training.stepping import Stepper


@dataclass(frozen=True)
class Trained:
    model: ClickModel
    history: History


@dataclass(frozen=True)
class Trainer:
    model: ModelOptions = field(default_factory=ModelOptions)
    options: TrainingOptions = field(default_factory=TrainingOptions)
    device: Device = field(default_factory=Device.choose)
    seed: int = 0
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    """Where trainings are kept by name, so that a repeated call goes on where the last one stopped."""

    def within(self, name: str) -> Self:
        """A trainer whose names do not meet this one's."""
        return replace(self, checkpoints=self.checkpoints.within(name))

    def build(
        self, layout: Layout, selector: Callable[[], Selector] | None = None, slots: int | None = None, heads: int = 1
    ) -> ClickModel:
        """A new model on the device, with seeded weights. The selector passes on `slots` fields, or all."""
        model = ClickModel(layout, self.model, self.seed, slots, heads)
        if PROFILES[self.options.profile].is_plain:
            model.start_as_xavier(self.seed)
        if selector:
            with seeded(self.seed):
                model.selector = selector()
        return model.to(self.device.place)

    def fit(
        self,
        dataset: Dataset,
        name: str = "model",
        *,
        start: ClickModel | None = None,
        schedule: Schedule | None = None,
        hooks: Hooks | None = None,
    ) -> Trained:
        """Train a new model, or `start` in place. `name` labels the progress bar and the stored files."""
        schedule, hooks = schedule or Schedule(), hooks or Hooks()
        model = start.to(self.device.place) if start else self.build(dataset.layout, heads=len(dataset.task))

        def trained() -> Saved:
            with self.device.workers() as workers:
                stepper = Stepper(model, dataset, self.options, self.device, workers, hooks, schedule.pace, self.seed)
                history = TrainingLoop(stepper, schedule).run(self.checkpoints, name)
            return model.state_dict(), asdict(history)

        weights, history = self.checkpoints.once(name, trained)
        self.checkpoints.remove(last_epoch_of(name))
        model.load_state_dict(weights)
        return Trained(model, History.from_dict(history))

    def fit_for(
        self, epochs: float, dataset: Dataset, name: str, model: ClickModel, hooks: Hooks | None = None
    ) -> Trained:
        """Train for a fixed time, as a search or an annealing needs. Validation rows stop nothing."""
        trainer = replace(self, options=replace(self.options, epochs=math.ceil(epochs)))
        schedule = Schedule(epochs=epochs, early_stopping=False)
        return trainer.fit(dataset, name, start=model, schedule=schedule, hooks=hooks)

    def epochs_for(self, steps: int, dataset: Dataset) -> int:
        """The whole epochs that hold this many steps, within `--epochs`."""
        return min(math.ceil(steps / self.options.steps_per_epoch(len(dataset.train))), self.options.epochs)
