"""Results that an interrupted job finds again. The first rank keeps them, so machines need no common disk."""

from dataclasses import dataclass
from pathlib import Path

import torch

from effselect import ranks
from effselect.files import load_tensors, save_tensors


@dataclass(frozen=True)
class Stage:
    path: Path | None
    """With None, nothing is kept."""

    def load(self) -> tuple[dict[str, torch.Tensor], str] | None:
        if self.path is None:
            return None
        path, tensors = self.path, dict[str, torch.Tensor]()

        def described() -> tuple[dict[str, tuple[torch.Size, torch.dtype]], str] | None:
            if not path.exists():
                return None
            found, note = load_tensors(path)
            tensors.update(found)
            return {name: (own.shape, own.dtype) for name, own in found.items()}, note

        if (description := ranks.on_first(described)) is None:
            return None
        # One at a time, since pickling them together would take several times their size.
        for name, (shape, dtype) in description[0].items() if ranks.count() > 1 else ():
            ranks.from_first(tensors.setdefault(name, torch.empty(shape, dtype=dtype)))
        return tensors, description[1]

    def save(self, tensors: dict[str, torch.Tensor], note: str = "") -> None:
        def write(path: Path) -> None:
            path.parent.mkdir(parents=True, exist_ok=True)
            save_tensors(path, tensors, note)

        if path := self.path:
            ranks.on_first(lambda: write(path))

    def remove(self) -> None:
        if self.path and ranks.is_first():
            self.path.unlink(missing_ok=True)
