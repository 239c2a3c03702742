"""A folder that a job wrote, opened once."""

import os
import tempfile
from io import BytesIO
from pathlib import Path
from typing import Any, ClassVar

from effselect.errors import require
from effselect.options import Place
from effselect.runs.record import REPORT, checksum
from effselect.runs.record_types import (
    typed,
)
from effselect.runs.snapshot import Snapshot, checked_snapshot
from effselect.runs.workspace import claim


class _LoadedPath(str):
    """A result's path with its open files, so that a job which is given the result gets it and not its successor."""

    snapshot: Snapshot

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def snapshot_of(place: Place | Snapshot) -> Snapshot:
    if isinstance(place, Snapshot):
        return place
    path = os.fspath(place)
    return path.snapshot if isinstance(path, _LoadedPath) else Snapshot(path)


class Result:
    """A folder that a job wrote, checked whole. Replacing or removing the folder later does not affect it."""

    CHECKED_WHEN_READ: ClassVar[tuple[str, ...]] = ()
    """The files that a subclass reads as it is made, or that predicting must not wait for."""

    def __init__(self, path: Place | Snapshot, *kinds: str) -> None:
        self.snapshot = snapshot_of(path)
        self.snapshot.check(skipped=self.CHECKED_WHEN_READ)
        self.path, self.record = self.snapshot.path, self.snapshot.record
        """The content of `run.json`."""
        found = self.record["kind"]
        require(found in kinds, f"{self.path} was written by {found}. Name a folder written by {' or '.join(kinds)}.")
        self.typed_record = typed(self.record)
        """The same as the dataclass for its kind of run."""
        self.temporary: tempfile.TemporaryDirectory[str] | None = None
        """Where no `out` was given, the folder lives only as long as this."""

    def __fspath__(self) -> str:
        path = _LoadedPath(self.path)
        path.snapshot = self.snapshot
        return path

    @property
    def report(self) -> Path:
        return self.path / REPORT

    def save(self, path: Place, *, overwrite: bool = False) -> None:
        """Write the folder, as it was when loaded, to `path`, under the same rules as `--out`."""
        record = self.typed_record
        with claim(Path(path), record.kind, record.settings, [], overwrite=overwrite) as workspace:
            workspace.input_digests.clear()  # the copy brings its own
            if not workspace.holds(record.fingerprint):
                with workspace.publishing(record.fingerprint) as draft:
                    self.snapshot.copy_to(draft)
                    checked_snapshot(draft)

    @property
    def checksum(self) -> str:
        """Differs between any two runs."""
        return checksum(self.record)

    def has(self, name: str) -> bool:
        return name in self.record["files"]

    def file(self, name: str) -> BytesIO:
        """The checked content of one of the folder's files, as it was when loaded."""
        return BytesIO(self.snapshot.read(name))
