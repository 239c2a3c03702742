"""The sequence that every job follows: claim `--out`, read, resume, compute and publish."""

import logging
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Generic, TypeVar

from effselect import ranks
from effselect.errors import require
from effselect.jobs.options import OutOptions
from effselect.options import Given, picked
from effselect.runs.json_form import to_json
from effselect.runs.record import JsonObject, seal
from effselect.runs.record_types import RunRecord
from effselect.runs.result import Result
from effselect.runs.workspace import Workspace, claim

logger = logging.getLogger(__name__)

Outcome = TypeVar("Outcome")
R = TypeVar("R", bound=Result)


class Job(ABC, Generic[Outcome]):
    """A subclass refuses bad options as it is made, and gives the steps that `run` takes in turn."""

    kind: str
    """The command's name."""
    noun = "run"
    """What messages call its result."""
    recorded: JsonObject
    """The options that decide the result, as `run.json` holds them."""
    workspace: Workspace
    """Set before `read`."""
    fingerprint: str
    """What `read` returned."""

    def __init__(self, options: Given) -> None:
        self._output = picked(OutOptions, options)

    @abstractmethod
    def inputs(self) -> list[Path]:
        """The files and folders that it reads, which `--out` must not hold."""

    @abstractmethod
    def read(self) -> str:
        """Read the inputs, and return their fingerprint."""

    def is_done(self) -> bool:
        return self.workspace.holds(self.fingerprint)

    def check(self) -> None:
        """Refuse what the inputs rule out. This comes before an interrupted job's stages could be discarded."""

    def resume_key(self) -> JsonObject:
        """What, besides `recorded`, an interrupted job must share with this one for its stages to be used."""
        return {"fingerprint": self.fingerprint, "versions": _versions()}

    @abstractmethod
    def compute(self) -> Outcome:
        """The work, which every rank does. Each part of it is timed by `workspace.stage`."""

    @abstractmethod
    def write(self, outcome: Outcome, folder: Path) -> RunRecord:
        """On the first rank, write every file but `run.json`, and return what that will hold."""

    def base_record(self) -> RunRecord:
        return RunRecord(kind=self.kind, settings=self.recorded, versions=_versions(), fingerprint=self.fingerprint)

    def run(self, opened: Callable[[Path], R]) -> R:
        """Make the run and open it: at `--out`, or else in a temporary folder that lasts as long as the result."""
        if (out := self._output.out) is not None:
            require(bool(str(out).strip()), "--out is empty. Name a folder.")
            return self._run_at(Path(out), opened)
        temporary = tempfile.TemporaryDirectory(prefix="effselect-")
        result = self._run_at(Path(temporary.name, "run"), opened)
        result.temporary = temporary
        return result

    def _run_at(self, out: Path, opened: Callable[[Path], R]) -> R:
        with claim(out, self.kind, self.recorded, self.inputs(), overwrite=self._output.overwrite) as self.workspace:
            with self.workspace.stage("read"):
                self.fingerprint = self.read()
            if self.is_done():
                logger.info("%s already holds this %s.", out, self.noun)
            else:
                self.check()
                self.workspace.resume(self.resume_key())
                outcome = self.compute()
                ranks.on_first(lambda: self._publish(outcome))
            return opened(self.workspace.published())

    def _publish(self, outcome: Outcome) -> None:
        with self.workspace.publishing(self.fingerprint) as draft:
            seal(draft, to_json(self.write(outcome, draft)))


def _versions() -> dict[str, str]:
    return {name: version(name) for name in ("effselect", "torch", "numpy", "polars", "numba")}
