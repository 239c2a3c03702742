"""One way to build and train models, shared by everything that is compared."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self

from effselect.dataset import Dataset, Layout
from effselect.models.click_model import ClickModel
from effselect.models.gate import Gate
from effselect.models.options import ModelOptions
from effselect.models.seeding import seeded, start_as_xavier
from effselect.stages import Stage
from effselect.training.device import Device
from effselect.training.history import History
from effselect.training.hooks import Hooks, Schedule
from effselect.training.loop import train
from effselect.training.options import PROFILES, TrainingOptions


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
    folder: Path | None = None
    """Where trainings are kept by name, so that a repeated call goes on where the last one stopped."""
    reused_seconds: list[float] = field(default_factory=list)
    """What each training that was found there had taken, so that a method can be charged for it."""

    def within(self, name: str) -> Self:
        """A trainer whose names do not meet this one's."""
        return replace(self, folder=self.folder and self.folder / name)

    def build(self, layout: Layout, gate: Callable[[], Gate] | None = None, slots: int | None = None) -> ClickModel:
        """A new model on the device, with seeded weights. `slots` is how many fields the gate passes on, if not all."""
        model = ClickModel(layout, self.model, self.seed, slots)
        if PROFILES[self.options.profile].is_plain:
            start_as_xavier(model, self.seed)
        if gate:
            with seeded(self.seed):
                model.gate = gate()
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
        model = start.to(self.device.place) if start else self.build(dataset.layout)
        finished, checkpoint = self.stage(name), self.stage(f"{name}, last epoch")
        if stored := finished.load():
            model.load_state_dict(stored[0])
            history = History.from_dict(json.loads(stored[1]))
            self.reused_seconds.append(history.all_seconds)
            return Trained(model, history)
        started = time.perf_counter()
        history = train(
            model,
            dataset,
            self.options,
            self.device,
            seed=self.seed,
            schedule=schedule or Schedule(),
            hooks=hooks or Hooks(),
            checkpoint=checkpoint,
            description=f"Training the {name}",
        )
        history.all_seconds = time.perf_counter() - started
        finished.save(model.state_dict(), json.dumps(asdict(history)))
        checkpoint.remove()
        return Trained(model, history)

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

    def stage(self, name: str) -> Stage:
        """Where a result is kept, if anywhere."""
        return Stage(self.folder and self.folder / f"{name}.safetensors")
