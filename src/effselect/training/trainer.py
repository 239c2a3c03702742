"""One way to build and train models, shared by everything that is compared."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self

from effselect.dataset import Dataset
from effselect.files import load_tensors, save_tensors
from effselect.models.click_model import ClickModel
from effselect.models.options import ModelOptions
from effselect.training.device import Device
from effselect.training.history import History
from effselect.training.loop import Hooks, Schedule, train
from effselect.training.options import TrainingOptions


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

    def within(self, name: str) -> Self:
        """A trainer whose names do not meet this one's."""
        return replace(self, folder=self.folder and self.folder / name)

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
        model = (start or ClickModel(dataset.layout, self.model, self.seed)).to(self.device.place)
        finished, checkpoint = self.path(f"{name}.safetensors"), self.path(f"{name}, last epoch.safetensors")
        if finished and finished.exists():
            weights, history_text = load_tensors(finished)
            model.load_state_dict(weights)
            return Trained(model, History.from_dict(json.loads(history_text)))
        history = train(
            model,
            dataset,
            self.options,
            self.device,
            seed=self.seed,
            schedule=schedule,
            hooks=hooks,
            checkpoint=checkpoint,
            description=f"Training the {name}",
        )
        if finished and checkpoint:
            save_tensors(finished, model.state_dict(), json.dumps(asdict(history)))
            checkpoint.unlink(missing_ok=True)
        return Trained(model, history)

    def forget(self, name: str) -> None:
        """Remove a finished training's stored weights."""
        if finished := self.path(f"{name}.safetensors"):
            finished.unlink(missing_ok=True)

    def path(self, name: str) -> Path | None:
        """Where to keep a stage's result, if anywhere."""
        if self.folder is None:
            return None
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder / name
