"""A job's options, sorted by the stage that uses them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from effselect.checkpoints import Checkpoints
from effselect.errors import look_up, require
from effselect.jobs.options import HardwareOptions
from effselect.models.backbones import BACKBONES
from effselect.models.options import ModelOptions
from effselect.options import picked
from effselect.reading.options import Data, DataOptions, as_sources
from effselect.scoring.methods import scoring_method
from effselect.scoring.options import ScoringOptions
from effselect.training.device import Device
from effselect.training.options import PROFILES, TrainingOptions
from effselect.training.trainer import Trainer


@dataclass(frozen=True)
class Settings:
    """What every job that trains is given."""

    sources: Data
    data: DataOptions
    model: ModelOptions
    training: TrainingOptions
    scoring: ScoringOptions
    hardware: HardwareOptions

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """Refuses what it can before any data is read."""
        require(len(as_sources(options.get("data"))) > 0, "No data was given. Name files, folders or globs.")
        profile = look_up(PROFILES, options.get("profile", TrainingOptions.profile), "profile")
        settings = cls(
            options["data"],
            picked(DataOptions, options),
            picked(ModelOptions, options),
            picked(TrainingOptions, {**profile.defaults, **options}),
            picked(ScoringOptions, options),
            picked(HardwareOptions, options),
        )
        look_up(BACKBONES, settings.model.model, "model")
        scoring_method(settings.scoring.method)
        require(settings.data.seed < 2**32, f"--seed is {settings.data.seed}; give a number below 2^32.")
        settings.trainer(None)
        return settings

    def trainer(self, checkpoints: Path | None) -> Trainer:
        device = Device.choose(self.hardware.device, self.hardware.precision)
        return Trainer(self.model, self.training, device, self.data.seed, Checkpoints(checkpoints))
