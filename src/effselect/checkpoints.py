"""Results that an interrupted job finds again. The first rank keeps them, so machines need no common disk."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar

import torch

from effselect import ranks
from effselect.files import load_tensors, save_tensors

T = TypeVar("T")
Saved = tuple[dict[str, torch.Tensor], Any]
"""Named tensors, and a note that JSON can hold."""


@dataclass(frozen=True)
class Checkpoints:
    folder: Path | None = None
    """With None, nothing is kept."""
    reused_seconds: list[float] = field(default_factory=list)
    """What each result that `once` found again had taken, so that a method can be charged for it."""

    def within(self, name: str) -> Self:
        """Checkpoints whose names do not meet these."""
        return replace(self, folder=self.folder and self.folder / name)

    def once(self, name: str, compute: Callable[[], Saved]) -> Saved:
        """The result that is stored under `name`, or else a new one, which is then stored."""
        if stored := self.load(name):
            tensors, (note, seconds) = stored
            self.reused_seconds.append(seconds)
        else:
            (tensors, note), seconds = self.timed(compute)
            self.save(name, tensors, [note, seconds])
        return tensors, note

    def timed(self, work: Callable[[], T]) -> tuple[T, float]:
        """The work's result and its seconds, with those of the stored results that it used."""
        earlier, started = len(self.reused_seconds), time.perf_counter()
        return work(), time.perf_counter() - started + sum(self.reused_seconds[earlier:])

    def load(self, name: str) -> Saved | None:
        if self.folder is None:
            return None
        path, tensors = self._path(name), dict[str, torch.Tensor]()

        def described() -> tuple[dict[str, tuple[torch.Size, torch.dtype]], str] | None:
            if not path.exists():
                return None
            found, note = load_tensors(path)
            tensors.update(found)
            return {key: (tensor.shape, tensor.dtype) for key, tensor in found.items()}, note

        if (description := ranks.on_first(described)) is None:
            return None
        # One at a time, since pickling them together would take several times their size.
        for key, (shape, dtype) in description[0].items() if ranks.count() > 1 else ():
            ranks.from_first(tensors.setdefault(key, torch.empty(shape, dtype=dtype)))
        return tensors, json.loads(description[1])

    def save(self, name: str, tensors: dict[str, torch.Tensor], note: Any = None) -> None:
        def write() -> None:
            self._path(name).parent.mkdir(parents=True, exist_ok=True)
            save_tensors(self._path(name), tensors, json.dumps(note))

        if self.folder:
            ranks.on_first(write)

    def remove(self, name: str) -> None:
        if self.folder and ranks.is_first():
            self._path(name).unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        assert self.folder is not None
        return self.folder / f"{name}.safetensors"
