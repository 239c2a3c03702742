"""A bundle in a server."""

import os
from pathlib import Path
from typing import Any, Self

import numpy as np

from effselect.files import expanded
from effselect.runs.record import SCHEMA
from effselect.serving.files import GRAPH, BundleFiles
from effselect.serving.model import served_model
from effselect.serving.rows import Rows
from effselect.system import release_freed_memory

# Reading more leaves megabytes with the allocator, and takes far longer than handing them back.
_MANY_ROWS = 4096


def load(path: str | os.PathLike[str]) -> "Bundle":
    """Open the folder that `export --to bundle` wrote. A damaged, mixed or newer one is refused."""
    return Bundle(path)


class Bundle:
    """It keeps no lock and no thread, so threads and forks can share it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = expanded(path).absolute()
        """Links are kept, so that `reload` follows one that has been moved."""
        self._load(BundleFiles(self.path))

    def __repr__(self) -> str:
        return f"<Bundle at {self.path}: {self.record['summary']}>"

    def __reduce__(self) -> tuple[type[Self], tuple[Path]]:
        return type(self), (self.path,)

    @property
    def record(self) -> dict[str, Any]:
        """The content of `run.json`."""
        return self._loaded[0].record

    @property
    def targets(self) -> list[str]:
        """The columns that it predicts, in order."""
        return self.record["bundle"]["targets"]

    def predict(self, rows: Rows) -> np.ndarray:
        """For a dict, or each of a list of dicts: a label's probability, or a number in its own units.

        The result is float64 `[rows]`, or with several targets `[rows, targets]`.
        """
        files, model = self._loaded
        files.require_unchanged()
        predictions = model.predict(rows)
        if len(predictions) > _MANY_ROWS:
            release_freed_memory()
        return predictions

    def reload(self, path: str | os.PathLike[str] | None = None) -> bool:
        """Serve what the folder, or another, holds now. False if that is the bundle which is being served.

        Calls that have begun finish on the old bundle, which also stays if the new one is refused.
        """
        folder = self.path if path is None else expanded(path).absolute()
        files = BundleFiles(folder)
        if is_new := files.identity != self._loaded[0].identity:
            self._load(files)
        self.path = folder
        return is_new

    def _load(self, files: BundleFiles) -> None:
        model = served_model(files.record["bundle"], files.read(SCHEMA), files.lookup(), files.read(GRAPH))
        self._loaded = files, model  # one assignment, so that no call sees parts of two bundles
        release_freed_memory()
