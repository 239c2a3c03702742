"""What the jobs that read labelled rows and train on them have in common."""

from dataclasses import asdict
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from effselect.dataset import Dataset
from effselect.errors import require
from effselect.jobs.config import write_config
from effselect.jobs.head_metrics import positives, target_rows
from effselect.jobs.job import Job, Outcome
from effselect.jobs.options import ARGUMENTS
from effselect.jobs.provenance import provenance
from effselect.jobs.settings import Settings
from effselect.options import Given, options_of
from effselect.reading.read import input_files, read
from effselect.runs.json_form import to_json
from effselect.runs.record import CONFIG
from effselect.runs.record_types import TrainingRecord
from effselect.training.options import PROFILES, TrainingOptions
from effselect.training.trainer import Trainer


class TrainingJob(Job[Outcome]):
    dataset: Dataset
    """Set by `read`."""

    def __init__(self, options: Given, **particular: Any) -> None:
        """`particular` holds the values of the options to record besides those in `Settings`."""
        super().__init__(options)
        self.settings = settings = Settings.of(options)
        groups = (settings.data, settings.model, settings.training, settings.scoring, settings.hardware)
        values = {name: value for group in groups for name, value in vars(group).items()} | particular
        # Rows are not recorded: the fingerprint stands for them.
        names = options_of(ARGUMENTS[self.kind]).keys() - {"valid", "test"}
        self.recorded = to_json({name: value for name, value in values.items() if name in names})

    @cached_property
    def trainer(self) -> Trainer:
        """It keeps its checkpoints in the workspace."""
        return self.settings.trainer(self.workspace.stages)

    def inputs(self) -> list[Path]:
        return input_files(self.settings.sources, self.settings.data)

    def read(self) -> str:
        self.dataset = read(self.settings.sources, self.settings.data)
        return self.dataset.fingerprint

    def check(self) -> None:
        self.require_candidates(self.dataset.candidates)

    def require_candidates(self, count: int) -> None:
        require(
            count > 0,
            "No value occurs --min-count times in the training rows, so none can have a row. "
            "Give more rows, or lower --min-count.",
        )

    def require_one_label(self, remedy: str) -> None:
        """For a job that takes no other task."""
        task = self.dataset.task
        require(
            task.is_one_label,
            f"{self.kind} takes one label of two classes, and no further or numeric targets, but has "
            f"{', '.join(map(repr, task.names))}. {remedy}",
        )

    def training_record(self) -> TrainingRecord:
        """Its `seconds` are the workspace's own, so stages that end later still enter them."""
        splits = {"train": self.dataset.train, "valid": self.dataset.valid, "test": self.dataset.test}
        assert self.dataset.folder is not None
        is_one_label = self.dataset.task.is_one_label
        return TrainingRecord(
            **vars(self.base_record()),
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            data=provenance(self.settings, self.dataset.folder),
            rows={name: len(split) for name, split in splits.items()},
            positives={name: positives(split) for name, split in splits.items()},
            target_rows=None if is_one_label else {name: target_rows(split) for name, split in splits.items()},
            seconds=self.workspace.seconds,
        )

    def write_config(self, folder: Path) -> None:
        settings, recorded = self.settings, self.recorded
        places = {"data": settings.sources, "valid": settings.data.valid, "test": settings.data.test, "out": "."}
        # What the profile gave is left out, so that another --profile can take its place.
        # A refresh would take what is left out from the previous run instead.
        profile = PROFILES[settings.training.profile]
        usual = {} if "previous" in recorded else asdict(TrainingOptions(**profile.defaults))
        unusual = {name: value for name, value in recorded.items() if name not in usual or usual[name] != value}
        write_config(folder / CONFIG, self.kind, places | unusual)
