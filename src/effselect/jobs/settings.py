"""A job's options, sorted by the stage that uses them."""

import json
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self, TypeVar

from effselect.checkpoints import Checkpoints
from effselect.errors import look_up, require
from effselect.jobs.config import write_config
from effselect.jobs.options import options_of
from effselect.models.backbones import BACKBONES
from effselect.models.options import ModelOptions
from effselect.reading.options import Data, DataOptions, as_sources
from effselect.runs.record import CONFIG, Record
from effselect.runs.run import Result
from effselect.scoring.methods import scoring_method
from effselect.scoring.options import ScoringOptions
from effselect.training.device import Device
from effselect.training.options import PROFILES, TrainingOptions
from effselect.training.trainer import Trainer

T = TypeVar("T")
R = TypeVar("R", bound=Result)


@dataclass(frozen=True)
class Settings:
    """What every job that trains is given."""

    sources: Data
    data: DataOptions
    model: ModelOptions
    training: TrainingOptions
    scoring: ScoringOptions
    device: str
    precision: str
    overwrite: bool

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """Refuses what it can before any data is read."""
        require(len(as_sources(options.get("data"))) > 0, "No data was given. Name files, folders or globs.")
        settings = cls(
            options["data"],
            picked(DataOptions, options),
            picked(ModelOptions, options),
            picked(
                TrainingOptions, {**look_up(PROFILES, options.get("profile", "default"), "profile").defaults, **options}
            ),
            picked(ScoringOptions, options),
            options.get("device", "auto"),
            options.get("precision", "auto"),
            options.get("overwrite", False),
        )
        look_up(BACKBONES, settings.model.model, "model")
        scoring_method(settings.scoring.method)
        require(settings.data.seed < 2**32, f"--seed is {settings.data.seed}; give a number below 2^32.")
        settings.trainer(None)
        return settings

    def trainer(self, folder: Path | None) -> Trainer:
        return Trainer(
            self.model, self.training, Device.choose(self.device, self.precision), self.data.seed, Checkpoints(folder)
        )

    def recorded(self, command: str, **own: Any) -> Record:
        """The command's options as `run.json` holds them. The data is not among them: its fingerprint stands for it."""
        data = {
            field.name: getattr(self.data, field.name)
            for field in fields(self.data)
            if field.name not in ("valid", "test")
        }
        shared = data | asdict(self.model) | asdict(self.training) | asdict(self.scoring)
        given, known = shared | {"device": self.device, "precision": self.precision} | own, options_of(command)
        return json.loads(json.dumps({name: value for name, value in given.items() if name in known}))

    def write_config(self, folder: Path, command: str, recorded: Record) -> None:
        places = {"data": self.sources, "valid": self.data.valid, "test": self.data.test, "out": "."}
        # What the profile gave is left out, so that another --profile can take its place.
        # A refresh would take what is left out from the previous run instead.
        usual = {} if "previous" in recorded else asdict(TrainingOptions(**PROFILES[self.training.profile].defaults))
        own = {name: value for name, value in recorded.items() if name not in usual or usual[name] != value}
        write_config(folder / CONFIG, command, places | own)


def picked(kind: type[T], options: Mapping[str, Any]) -> T:
    """A dataclass from those options that it has fields for."""
    return kind(**{name: options[name] for name in vars(kind)["__dataclass_fields__"] if name in options})


def versions() -> dict[str, str]:
    return {name: version(name) for name in ("effselect", "torch", "numpy", "polars", "numba")}


def in_folder(out: str | None, job: Callable[[Path], R]) -> R:
    """Run the job at `out`, or in a temporary folder that lasts as long as its result."""
    if out is not None:
        require(bool(out.strip()), "--out is empty. Name a folder.")
        return job(Path(out))
    temporary = tempfile.TemporaryDirectory(prefix="effselect-")
    result = job(Path(temporary.name, "run"))
    result.temporary = temporary
    return result
